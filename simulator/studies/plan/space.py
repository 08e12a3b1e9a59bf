"""The plans to choose among: the usual values of each choice, unless the user pins it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import islice
from math import isqrt, prod
from typing import Any

from simulator.base.errors import InputError
from simulator.graph import dtype_bits
from simulator.hardware.cluster import Cluster
from simulator.workloads.inference.modes import Encode, Inference, Serve
from simulator.workloads.inference.replica import DTYPES, splits_heads
from simulator.workloads.parallel import AXES
from simulator.workloads.pipeline.registry import SCHEDULES, scheme_named
from simulator.workloads.training.frameworks import load_framework
from simulator.workloads.training.workload import Training

# The value of each choice, by its key in the `plan` section.
Plan = Mapping[str, Any]
Plannable = Training | Inference
# The usual values of a choice, given those made before it.
_Usual = Callable[[Plan], Iterable[Any]]

MAX_PLANS = 200_000
# Context parallelism pays only while each rank keeps this much of a sequence.
_SHORTEST_CONTEXT_SHARE = 4096
# Past this many tokens a micro-batch only costs memory.
_MOST_MICRO_BATCH_TOKENS = 65_536
_MOST_INTERLEAVE = 10
# The two end chunks may hold a layer less, beside the embedding and the head.
_LAYERS_SPARED = 2
# A served pipeline may be this many times as deep as its weights need.
_MOST_SPARE_DEPTH = 4
_STEP_TOKENS = (512, 2048, 8192)


@cache
def divisors(number: int) -> tuple[int, ...]:
    low = [each for each in range(1, isqrt(number) + 1) if number % each == 0]
    return tuple(sorted({*low, *(number // each for each in low)}))


def plans_of(
    workload: Plannable, cluster: Cluster, pinned: Mapping[str, tuple[Any, ...]]
) -> list[Plan]:
    """Those whose degrees multiply to the cluster's size and split the batch evenly."""
    if isinstance(workload, Training):
        choices = _training_choices(workload, cluster, pinned)
    else:
        choices = _inference_choices(workload, cluster)
    for key, values in pinned.items():
        if key not in choices and not (key in AXES and values == (1,)):
            problem = f"mode {getattr(workload, 'mode', '')} has no such choice. Remove it."
            raise InputError(problem, key=("plan", key))
    batch = None if isinstance(workload, Serve) else workload.global_batch

    def is_whole(plan: Plan, key: str) -> bool:
        used = prod(plan.get(axis, 1) for axis in AXES)
        at_once = _data_ranks(plan) * plan.get("micro_batch", 1)
        fills = used == cluster.devices if key == "dp" else cluster.devices % used == 0
        return fills and (batch or at_once) % at_once == 0

    def extended(plan: Plan, keys: list[str]) -> Iterator[Plan]:
        if not keys:
            yield plan
            return
        for value in pinned.get(keys[0]) or choices[keys[0]](plan):
            if is_whole(longer := {**plan, keys[0]: value}, keys[0]):
                yield from extended(longer, keys[1:])

    plans = list(islice(extended({}, list(choices)), MAX_PLANS + 1))
    if len(plans) > MAX_PLANS:
        problem = f"there are over {MAX_PLANS:,} plans to choose among. Pin some choices."
        raise InputError(problem, key=("plan",))
    if not plans:
        held = "".join(f", {key} {' or '.join(map(str, each))}" for key, each in pinned.items())
        raise InputError(
            f"no plan fills {cluster.devices:,} GPUs with {workload.model.name}{held}"
            f"{f' and splits a batch of {batch:,} evenly' if batch else ''}. "
            "Change the batch, the cluster's size or what `plan` pins.",
            key=("plan",) if pinned else ("workload", "global_batch"),
        )
    return plans


def _data_ranks(plan: Plan) -> int:
    return prod(plan.get(axis, 1) for axis in ("dp", "fsdp", "ep"))


def _left(plan: Plan, cluster: Cluster) -> int:
    return cluster.devices // prod(plan.get(axis, 1) for axis in AXES)


def _training_choices(
    workload: Training, cluster: Cluster, pinned: Mapping[str, object]
) -> dict[str, _Usual]:
    model, batch = workload.model, workload.global_batch or 1
    seq_len = workload.seq_len or min(model.max_seq_len or 4096, 4096)
    framework = load_framework(workload.framework, workload.software_year)

    def cp(plan: Plan) -> Iterator[int]:
        # With too few sequences for the GPUs, it is the way to use them.
        needed = -(-_left(plan, cluster) // (batch * model.layers))
        most = max(seq_len // _SHORTEST_CONTEXT_SHARE, 2 * needed - 1, 1)
        return (each for each in divisors(_left(plan, cluster)) if each <= most)

    def fsdp(plan: Plan) -> Iterable[int]:
        """A pipeline shards over all its data ranks or none."""
        left = _left(plan, cluster)
        return divisors(left) if plan["pp"] == 1 or "dp" in pinned else sorted({1, left})

    def micro_batch(plan: Plan) -> Iterator[int]:
        most = max(_MOST_MICRO_BATCH_TOKENS * plan["cp"] // seq_len, 1)
        return (each for each in divisors(batch // _data_ranks(plan)) if each <= most)

    def schedule(plan: Plan) -> Iterable[str]:
        """The scenario's own, if it names one. GPipe is never faster than 1F1B."""
        if "schedule" in workload.pipeline.model_fields_set or plan["pp"] == 1:
            return (workload.pipeline.schedule,)
        microbatches = batch // (_data_ranks(plan) * plan["micro_batch"])
        return (
            name
            for name in framework.schedules
            for scheme in [SCHEDULES[name]]
            if name != "gpipe" and (scheme.is_looped or plan["fsdp"] == 1)
            if plan["pp"] * (scheme.chunks or 1) <= model.layers + _LAYERS_SPARED
            if not scheme.is_dual or (plan["ep"] > 1 and microbatches >= 2 * plan["pp"])
            if not scheme.is_mirrored or plan["pp"] % 2 == microbatches % 2 == 0
        )

    def overlap_ep(plan: Plan) -> Iterable[bool]:
        scheme, given = scheme_named(plan["schedule"]), workload.overlap.ep
        if given is not None or plan["ep"] == 1 or scheme.is_dual:
            return (plan["ep"] > 1 and given is not False,)
        is_plain = plan["pp"] > 1 == plan["interleave"]
        is_alone = batch == _data_ranks(plan) * plan["micro_batch"]
        has_it = plan["schedule"] in framework.joined_schedules and plan["recompute"] != "full"
        has_it &= not workload.moe.overlap_shared and model.mtp_layers < 2
        return (False, True) if has_it and not (is_plain or is_alone) else (False,)

    def interleave(plan: Plan) -> Iterator[int]:
        pp, microbatches = plan["pp"], batch // (_data_ranks(plan) * plan["micro_batch"])
        yield 1
        if scheme_named(plan["schedule"]).chunks or (microbatches % pp and framework.whole_rounds):
            return
        for chunks in range(2, _MOST_INTERLEAVE + 1) if 1 < pp <= microbatches else ():
            is_even = -model.layers % (pp * chunks) <= _LAYERS_SPARED
            if pp * chunks <= model.layers + _LAYERS_SPARED and (is_even or chunks == 2):
                yield chunks

    def zero_stage(plan: Plan) -> Iterable[int]:
        if plan["fsdp"] > 1:
            return (3,)
        return (
            (0,)
            if plan["dp"] * plan["ep"] * plan["cp"] == 1
            else (0, 1, 2)[: 2 + (plan["pp"] == 1)]
        )

    return {
        "tp": lambda plan: (n for n in divisors(model.heads) if n <= cluster.nvlink_domain),
        "cp": cp,
        "ep": lambda plan: divisors(model.experts if model.is_moe else 1),
        "pp": lambda plan: (n for n in divisors(_left(plan, cluster)) if n <= model.layers),
        "fsdp": fsdp,
        "dp": lambda plan: (_left(plan, cluster),),
        "micro_batch": micro_batch,
        "schedule": schedule,
        "interleave": interleave,
        "recompute": lambda plan: ("none", "selective", "full"),
        "zero_stage": zero_stage,
        "overlap_ep": overlap_ep,
    }


def _inference_choices(workload: Inference, cluster: Cluster) -> dict[str, _Usual]:
    model, batch = workload.model, workload.global_batch or 1
    precision = getattr(workload, "weights_precision", "bf16")
    weight_bytes = model.parameters * dtype_bits(DTYPES[precision]) // 8

    def tp(plan: Plan) -> Iterator[int]:
        inside = (n for n in divisors(cluster.devices) if n <= cluster.nvlink_domain)
        return (n for n in inside if splits_heads(model, n))

    def pp(plan: Plan) -> Iterator[int]:
        needed = -(-weight_bytes // (plan["tp"] * plan["ep"] * cluster.gpu.memory_bytes))
        most = min(_MOST_SPARE_DEPTH * needed, model.layers)
        return (each for each in divisors(_left(plan, cluster)) if each <= most)

    def micro_batch(plan: Plan) -> Iterator[int]:
        """Enough micro-batches to fill a pipeline, or to save memory, and not many more."""
        each_rank = batch // _data_ranks(plan)
        return (each_rank // n for n in reversed(divisors(each_rank)) if n <= 8 * plan.get("pp", 1))

    choices: dict[str, _Usual] = {}
    if not isinstance(workload, Encode):
        choices = {
            "tp": tp,
            "ep": lambda plan: divisors(model.experts if model.is_moe else 1),
            "pp": pp,
            "two_batch_overlap": lambda plan: (False, True) if plan["ep"] > 1 else (False,),
        }
    choices["dp"] = lambda plan: (_left(plan, cluster),)
    if isinstance(workload, Serve):
        return choices | {"max_step_tokens": lambda plan: _STEP_TOKENS}
    return choices | {"micro_batch": micro_batch}


def workload_keys(plan: Plan, workload: Plannable) -> dict[str, Any]:
    """A plan as keys of `workload`, to paste in place of a scenario's own."""
    parallel: dict[str, Any] = {axis: plan.get(axis, 1) for axis in AXES}
    if workload.parallel and "order" in workload.parallel.model_fields_set:
        parallel["order"] = list(workload.parallel.order)
    keys = {"parallel": parallel} | {key: plan[key] for key in plan if key not in AXES}
    if isinstance(workload, Training):
        chunks = keys.pop("interleave")
        keys["pipeline"] = {"schedule": keys.pop("schedule"), "interleave": chunks}
        if keys.pop("overlap_ep"):
            keys["overlap"] = workload.overlap.model_dump(exclude_none=True) | {"ep": True}
    return keys


def label_of(plan: Plan) -> str:
    """Such as "pp 4 × dp 32 × tp 4, micro-batch 1, 5 chunks, ZeRO-1"."""
    degrees = " × ".join(f"{axis} {plan[axis]}" for axis in AXES if plan.get(axis, 1) > 1)
    parts = {
        "micro_batch": "micro-batch {}",
        "schedule": "{}" * (plan.get("schedule") != "1f1b" and plan.get("pp", 1) > 1),
        "overlap_ep": "EP overlap" * plan.get("overlap_ep", False),
        "interleave": "{} chunks" * (plan.get("interleave", 1) > 1),
        "recompute": "recompute {}" * (plan.get("recompute") != "none"),
        "zero_stage": "ZeRO-{}" * (plan.get("zero_stage") != 3 * (plan.get("fsdp", 1) > 1)),
        "max_step_tokens": "{} tokens a step",
        "two_batch_overlap": "two-batch overlap" * plan.get("two_batch_overlap", False),
    }
    said = (text.format(plan[key]) for key, text in parts.items() if text and key in plan)
    return ", ".join([degrees or "one GPU", *said])
