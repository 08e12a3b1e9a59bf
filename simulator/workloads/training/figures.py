"""What a step time means for a training job, and how far to trust it."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from simulator.base.bundled import bundled_path
from simulator.base.documents import read_document
from simulator.base.units import format_us
from simulator.hardware.gpu import Gpu
from simulator.workloads.training.job import Job
from simulator.workloads.workload import Figure

FLOP_CONVENTION = "3 × the forward pass's matmuls and unmasked attention, without recomputation"
_USUAL_TOKENS = 1e12
_SECONDS_A_DAY = 86_400
# Of a step at the peak rate.
_SHORT_STEP_S = 0.1
VALIDATED_PATH = bundled_path("models/training/validated.yaml")


@cache
def _validated() -> dict[str, Any]:
    data: dict[str, Any] = read_document(VALIDATED_PATH).data
    return data


def model_flops(job: Job) -> float:
    """Of a whole step, on all GPUs."""
    return 3.0 * job.model.flops(job.seq_len) * job.global_batch


def class_of(job: Job) -> str:
    if job.model.is_moe:
        return "mixture of experts"
    return "dense, FP8" if job.is_narrow else "dense, 16-bit"


def range_class_of(job: Job) -> str:
    """In a short step the host and each kernel's floor weigh more, and both vary."""
    is_short = mfu(job, _SHORT_STEP_S) < 1 and not job.model.is_moe
    return "dense, short" if is_short else class_of(job)


def figures(job: Job, step_time_us: float, budget_tokens: float | None) -> list[Figure]:
    seconds, devices = max(step_time_us, 1e-3) / 1e6, job.plan.devices
    rate = job.global_batch * job.seq_len / seconds
    tokens = _USUAL_TOKENS if budget_tokens is None else budget_tokens
    days = tokens / rate / _SECONDS_A_DAY
    peak_tflops = job.cluster.gpu.matmul_flops_per_s(job.matmul_dtype) / 1e12
    tflops = model_flops(job) / seconds / devices / 1e12
    peak = f"the dense {job.precision.upper().removesuffix('-BLOCK')} peak of {peak_tflops:,.0f}"
    batch = f"{job.global_batch:,} × {job.seq_len:,} tokens a step"
    return [
        _error_range(job, step_time_us),
        *job.model.figures,
        Figure("tokens_per_s", rate, "tokens/s", f"{rate:,.0f}; {rate / devices:,.0f} a GPU"),
        Figure("tokens_per_s_per_gpu", rate / devices, "", ""),
        Figure("days", days, f"days for {_count(tokens)} tokens", f"{days:,.1f}; {batch}"),
        Figure("budget_tokens", tokens, "", ""),
        Figure("mfu", tflops / peak_tflops, "MFU", f"{tflops / peak_tflops:.1%}; of {peak}"),
        Figure("model_tflops_per_gpu", tflops, "model TFLOP/s a GPU", f"{tflops:,.0f}; {_SHORT}"),
        Figure("peak_tflops", peak_tflops, "", ""),
        Figure("flop_convention", FLOP_CONVENTION, "", ""),
        Figure(
            "microbatches",
            job.microbatches,
            "microbatches",
            f"{job.microbatches}; {job.stated_plan}",
        ),
        Figure("parallel", job.stated_plan.model_dump(mode="json"), "", ""),
    ]


_SHORT = "causal attention, no recomputation"


def mfu(job: Job, step_time_s: float) -> float:
    peak_flops_per_s = job.cluster.gpu.matmul_flops_per_s(job.matmul_dtype)
    return model_flops(job) / step_time_s / job.plan.devices / peak_flops_per_s


def error_ratios(job: Job, validated: Mapping[str, Any] | None = None) -> tuple[float, float]:
    """Factors on a predicted step, between which 80% of measured ones lie."""
    validated = validated or _validated()
    low, high = validated["classes"][range_class_of(job)]["measured_over_predicted"]
    widening = _widening(job, validated)
    return low**widening, high**widening


def widest_error(gpu: Gpu) -> tuple[float, float]:
    """The same for the step of a graph file, which does not tell its class of job."""
    validated = _validated()
    ends = [each["measured_over_predicted"] for each in validated["classes"].values()]
    widening = _widening_on(gpu, gpu.name not in validated["gpus"], validated)
    return min(low for low, _ in ends) ** widening, max(high for _, high in ends) ** widening


def ratio_error(job: Job) -> tuple[float, float]:
    """The same on the ratio of two plans' steps, in which much of their error cancels."""
    high = _validated()["ratio_of_plans"] ** _widening(job, _validated())
    return 1 / high, high


def _widening(job: Job, validated: Mapping[str, Any]) -> float:
    return _widening_on(job.cluster.gpu, bool(beyond_measured(job, validated)), validated)


def _widening_on(gpu: Gpu, is_outside: bool, validated: Mapping[str, Any]) -> float:
    """On the logarithms of a range's ends. A GPU that is a guess lies outside twice over."""
    return float(validated["widening_outside"] ** (is_outside + (not gpu.is_known_architecture)))


def _error_range(job: Job, step_time_us: float) -> Figure:
    low, high = (step_time_us * ratio for ratio in error_ratios(job))
    # No step is shorter than at the GPU's peak.
    low = min(max(low, mfu(job, 1e-6)), step_time_us)
    rows = _validated()["classes"][range_class_of(job)]["rows"]
    wider = ", widened" * (_widening(job, _validated()) > 1)
    text = f"{format_us(low)} to {format_us(high)}; 80% range, from {rows} like runs{wider}"
    return Figure("step_time_range_us", [low, high], "likely on real GPUs", text)


def traits(job: Job) -> dict[str, float]:
    """What the validated range is stated in."""
    plan = job.stated_plan
    return {
        "GPUs": plan.devices,
        "sequence length": job.seq_len,
        "hidden size": job.model.hidden,
        "tokens in a micro-batch": job.tokens,
        **{axis: plan.size(axis) for axis in ("tp", "pp", "cp", "ep")},
    }


def kind_of(job: Job) -> str:
    sort = "mixture-of-experts" if job.model.is_moe else "dense"
    return f"{sort} {job.framework.name}"


def beyond_measured(job: Job, validated: Mapping[str, Any]) -> list[str]:
    beyond = [
        f"{name} {value:,} (measured: {low:,} to {high:,})"
        for name, value in traits(job).items()
        for low, high in [validated["ranges"][name]]
        if not low <= value <= high
    ]
    gpu = job.cluster.gpu
    if gpu.name not in validated["gpus"]:
        beyond.append(f"no run on {gpu.name} (taken as {gpu.nearest_generation.capitalize()})")
    if kind_of(job) not in validated["kinds"]:
        beyond.append(f"no {kind_of(job)} run")
    unmeasured = (name for name in techniques(job) if name not in validated["techniques"])
    return beyond + [f"no run with {name}" for name in unmeasured]


def techniques(job: Job) -> list[str]:
    is_plain = job.framework.autocast and not job.model.gated_mlp
    used = {
        job.precision: True,
        "Muon": job.optimizer.name == "muon",
        f"a plain MLP under {job.framework.name}": is_plain,
        f"fused norms under {job.framework.name}": job.framework.autocast
        and "rms-norm" not in job.unfused,
    }
    return [name for name, is_used in used.items() if is_used]


def outside_validation(job: Job) -> Iterator[str]:
    if beyond := beyond_measured(job, _validated()):
        yield (
            f"This job lies outside the measured runs that lhsim was checked on: "
            f"{'; '.join(beyond)}. Its range is widened, and its error may be larger still."
        )


def _count(tokens: float) -> str:
    for unit, scale in (("T", 1e12), ("B", 1e9), ("M", 1e6)):
        if tokens >= scale:
            return f"{tokens / scale:,.4g} {unit}"
    return f"{tokens:,.0f}"
