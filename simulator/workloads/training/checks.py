"""What makes a plan impossible, and what a user should know of one that is possible."""

from collections.abc import Iterator

from simulator.base.errors import InputError
from simulator.workloads.blocks.ops import Tag
from simulator.workloads.pipeline.registry import SCHEDULES
from simulator.workloads.training.job import Job

# Forward passes of a chunk, on all stages together.
MAX_PASSES = 500_000
MAX_RING_RANKS = 4096


def check(job: Job) -> None:
    model, plan = job.model, job.plan
    at_once = plan.data_ranks * job.micro_batch
    if job.global_batch % at_once:
        below = job.global_batch // at_once * at_once
        nearest = " or ".join(f"{each:,}" for each in (below, below + at_once) if each)
        raise InputError(
            f"{job.global_batch:,} sequences do not split over {plan.data_ranks:,} data ranks "
            f"(dp {plan.dp:,} × fsdp {plan.fsdp:,} × ep {plan.ep:,}) in micro-batches of "
            f"{job.micro_batch:,}. Use a multiple of {at_once:,}, such as {nearest}.",
            key=("global_batch",),
        )
    if model.heads % plan.tp:
        problem = f"{model.heads} attention heads do not split over tp {plan.tp}."
        raise InputError(f"{problem} Choose a degree that divides them.", key=("parallel", "tp"))
    if job.ep > 1 and not model.is_moe:
        problem = f"ep is {job.ep}, but {model.name} has no experts. Move that degree to dp."
        raise InputError(problem, key=("parallel", "ep"))
    if model.is_moe and model.experts % job.ep:
        problem = f"{model.experts} experts do not split over ep {job.ep}."
        raise InputError(f"{problem} Choose a degree that divides them.", key=("parallel", "ep"))
    if plan.cp > min(job.seq_len, MAX_RING_RANKS):
        problem = f"{job.seq_len:,} tokens cannot be split over cp {plan.cp:,}."
        raise InputError(f"{problem} Lower it.", key=("parallel", "cp"))
    if job.context_parallel == "all-to-all" and model.heads % (plan.tp * plan.cp):
        problem = f"{model.heads} heads do not split over tp {plan.tp} × cp {plan.cp}."
        raise InputError(f"{problem} Use ring or all-gather.", key=("context_parallel",))
    _check_pipeline(job)
    if job.splits_experts and plan.cp % job.folded:
        problem = f"ep {job.ep} takes ranks of the tensor-parallel group, so experts stay whole."
        raise InputError(problem, key=("moe", "split_by_tp"))
    passes = job.microbatches * plan.pp * job.interleave
    if passes > MAX_PASSES:
        raise InputError(
            f"{job.microbatches:,} microbatches make {passes:,} passes, over the limit of "
            f"{MAX_PASSES:,}. Lower the batch, which counts sequences and not tokens.",
            key=("global_batch",),
        )


def _check_pipeline(job: Job) -> None:
    ranks, microbatches = job.plan.pp, job.microbatches
    if job.scheme.is_dual and microbatches < 2 * ranks:
        problem = (
            f"DualPipe needs {2 * ranks} microbatches for {ranks} ranks, and has {microbatches}."
        )
        raise InputError(f"{problem} Raise the batch, or lower pp.", key=("global_batch",))
    if job.scheme.is_mirrored and (ranks % 2 or microbatches % 2):
        problem = f"DualPipe halves both the {ranks} ranks and the {microbatches} microbatches."
        raise InputError(f"{problem} Make both even, or use dualpipe-v.", key=("pipeline",))


def refusal(job: Job, schedule: str) -> str:
    """What its framework would not run, though lhsim can."""
    framework, plan = job.framework, job.plan
    if plan.pp > 1 and schedule in SCHEDULES and schedule not in framework.schedules:
        return f"the pipeline schedule {schedule}"
    if framework.whole_rounds and job.interleave > 1 and job.microbatches % plan.pp:
        return "interleaving where the microbatches are no multiple of pp"
    if not (job.overlap_ep and schedule in SCHEDULES):
        return ""
    if schedule not in framework.joined_schedules:
        return f"`overlap.ep` under {schedule}"
    obstacles = {
        "in a pipeline that is not interleaved": plan.pp > 1 == job.interleave,
        "with `moe.overlap_shared`": job.overlap_shared_experts,
        "with the experts recomputed": Tag.UP in job.recomputed or "moe" in job.recomputed_modules,
        "with several `mtp_layers`": job.model.mtp_layers > 1,
    }
    found = (name for name, holds in obstacles.items() if holds and job.scheme.is_looped)
    return next((f"`overlap.ep` {name}" for name in found), "")


def notes(job: Job, imbalance: float) -> Iterator[str]:
    model, plan, gpu = job.model, job.plan, job.cluster.gpu
    yield from model.caveats
    if job.is_narrow and not gpu.fp8_tflops:
        yield f"{gpu.name} has no FP8 units, so its matmuls run at the 16-bit rate."
    elif job.precision in ("mxfp8", "nvfp4") and not gpu.fp4_tflops:
        yield f"{gpu.name} has no units for {job.precision}, which needs Blackwell or later."
    if job.cuda_graphs and model.is_moe and not job.framework.compiled:
        yield "A CUDA graph of the whole step needs a dispatch that never waits for the host."
    is_plain = plan.pp > 1 == job.interleave and job.scheme.is_looped
    if is_plain and job.overlap_dp and 0 < job.zero_stage < 3 and _gathers_are_slow(job):
        yield (
            "With no interleaving, a stage gathers its weights only once its first microbatch has "
            "come, as in Megatron, so the stages gather in turn. Try `overlap.dp: false`."
        )
    if job.dispatch == "deepep" and plan.ep > 1 and not gpu.nvlink_bytes_per_s:
        yield f"DeepEP needs NVLink, which {gpu.name} lacks. It is priced as if it ran over PCIe."
    if imbalance > 1 and abs(imbalance / job.expert_load - 1) > 0.01:
        yield (
            f"The busiest rank takes {job.expert_load:g} times an even share of the tokens, not "
            f"`moe.imbalance`'s {imbalance:g}: a capacity, as under `einsum`, fixes its share, and "
            "it can take no more than all of them."
        )
    if job.zero_stage == 2 and plan.pp > 1:
        yield "A pipeline keeps whole gradients to its last microbatch, so ZeRO-2 acts as ZeRO-1."
    if plan.tp > model.kv_heads and not model.is_mla:
        yield f"tp {plan.tp} is above the {model.kv_heads} key-value heads, so ranks repeat them."
    if plan.tp > 1 and job.cluster.crosses_domains(plan.groups("tp")):
        yield f"The tensor-parallel groups of {plan.tp} leave their NVLink domain, which is slow."


def _gathers_are_slow(job: Job) -> bool:
    """Whether the weights take longer over a NIC than a tenth of the step's matmuls."""
    cluster, plan, model = job.cluster, job.plan, job.model
    if not cluster.crosses_domains(plan.groups("dp", "fsdp")):
        return False
    gathers_us = cluster.network_link.transfer_us(2 * model.parameters / (plan.tp * job.ep))
    flops = 3 * model.flops(job.seq_len) * job.global_batch / plan.devices
    return gathers_us > 0.1 * flops / cluster.gpu.matmul_flops_per_s("bf16") * 1e6
