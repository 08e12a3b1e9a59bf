"""What a step time means for a training job, and how far to trust it."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from simulator.base.bundled import bundled_path
from simulator.base.documents import read_document
from simulator.base.units import format_us
from simulator.workloads.training.job import Job
from simulator.workloads.workload import Figure

FLOP_CONVENTION = "3 × the forward pass's matmuls and unmasked attention, without recomputation"
_USUAL_TOKENS = 1e12
_SECONDS_A_DAY = 86_400
VALIDATED_PATH = bundled_path("models/training/validated.yaml")


@cache
def _validated() -> dict[str, Any]:
    data: dict[str, Any] = read_document(VALIDATED_PATH).data
    return data


def model_flops(job: Job) -> float:
    """Of a whole step, on all GPUs."""
    return 3.0 * job.model.flops(job.seq_len) * job.global_batch


def class_of(job: Job) -> str:
    """The class whose validation errors apply."""
    if job.model.is_moe:
        return "mixture of experts"
    return "dense, FP8" if job.is_narrow else "dense, 16-bit"


def figures(job: Job, step_time_us: float, budget_tokens: float | None) -> list[Figure]:
    seconds, devices = max(step_time_us, 1e-3) / 1e6, job.plan.devices
    rate = job.global_batch * job.seq_len / seconds
    tokens = budget_tokens or _USUAL_TOKENS
    days = tokens / rate / _SECONDS_A_DAY
    peak_tflops = job.cluster.gpu.matmul_flops_per_s(job.matmul_dtype) / 1e12
    tflops = model_flops(job) / seconds / devices / 1e12
    peak = f"the dense {job.precision.upper().removesuffix('-BLOCK')} peak of {peak_tflops:,.0f}"
    batch = f"{job.global_batch:,} × {job.seq_len:,} tokens a step"
    return [
        *_error_range(job, step_time_us),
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


def ratio_error(job: Job) -> tuple[float, float]:
    """Factors on a predicted ratio of two plans' steps, between which 80% of measured ones lie."""
    low, high = _validated()["classes"][class_of(job)]["measured_over_predicted"]
    return (low / high) ** 0.5, (high / low) ** 0.5


def _error_range(job: Job, step_time_us: float) -> Iterator[Figure]:
    found = _validated()["classes"].get(class_of(job))
    if found:
        low, high = (step_time_us * ratio for ratio in found["measured_over_predicted"])
        text = f"{format_us(low)} to {format_us(high)}; held 80% of {found['rows']} like runs"
        yield Figure("step_time_range_us", [low, high], "likely on real GPUs", text)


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


def outside_validation(job: Job) -> Iterator[str]:
    validated = _validated()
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
    techniques = {
        job.precision: job.is_block_scaled,
        "Muon": job.optimizer.name == "muon",
    }
    beyond += [f"no run with {name}" for name, is_used in techniques.items() if is_used]
    if beyond:
        yield (
            f"This job lies outside the measured runs that lhsim was checked on: "
            f"{'; '.join(beyond)}. Its error may be larger than the range given."
        )


def _count(tokens: float) -> str:
    for unit, scale in (("T", 1e12), ("B", 1e9), ("M", 1e6)):
        if tokens >= scale:
            return f"{tokens / scale:,.4g} {unit}"
    return f"{tokens:,.0f}"
