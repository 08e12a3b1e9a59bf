"""XLA's flags that may help a module, in the order in which they are tried.

A move looks at the best compile so far, and proposes flags only if they would find something to
change. Where `what_if` or the scheduler can imitate them, they must also win there.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from simulator.graph import Collective, CollectiveKind, Graph, Kind, Op
from simulator.graph.graph import Origin
from simulator.scenario.chain import result_of
from simulator.scenario.result import Result
from simulator.studies.tune.trials import Flags

# A smaller gain in a what-if is not worth a compile.
_LEAST_GAIN = 0.003
_MIB = 1 << 20
_COMBINED = (CollectiveKind.ALL_GATHER, CollectiveKind.REDUCE_SCATTER, CollectiveKind.ALL_REDUCE)
_SCHEDULER = "--xla_gpu_enable_latency_hiding_scheduler=true"
_DOUBLE_BUFFERING = "--xla_gpu_enable_while_loop_double_buffering=true"


class Change(NamedTuple):
    name: str
    flags: Flags
    # It stands in place of the changes before it.
    from_scratch: bool = False


Move = Callable[[Result], Iterator[Change]]


def _flag_name(kind: CollectiveKind) -> str:
    return kind.replace("-", "_")


def _pipelined(*kinds: CollectiveKind) -> Flags:
    return tuple(f"--xla_gpu_enable_pipelined_{_flag_name(kind)}=true" for kind in kinds)


def _thresholds(*sizes_bytes: int) -> Flags:
    """One for each kind that XLA combines."""
    return (
        *(
            f"--xla_gpu_{_flag_name(kind)}_combine_threshold_bytes={size_bytes}"
            for kind, size_bytes in zip(_COMBINED, sizes_bytes, strict=True)
        ),
        "--xla_gpu_enable_all_gather_combine_by_dim=false",
        "--xla_gpu_enable_reduce_scatter_combine_by_dim=false",
    )


# As MaxText's launch scripts for Llama on H100s have them.
MAXTEXT_FLAGS = (
    *(_SCHEDULER, *_pipelined(*_COMBINED), _DOUBLE_BUFFERING),
    *_thresholds(1024 * _MIB, 32 * _MIB, 128 * _MIB),
)


def _graph(result: Result) -> Graph:
    return result.timeline.schedule.graph


def _in_loops(graph: Graph) -> Iterator[tuple[Op, Collective]]:
    for name, runs in graph.executions().items():
        for op in graph.computations[name].ops if runs > 1 else ():
            if op.kind is Kind.START and isinstance(op.work, Collective):
                yield op, op.work


def _gain(result: Result, change: dict[str, Any]) -> float:
    """Of a change, both sides scheduled anew by true costs."""
    usual = {"scheduler.name": "lhs", "estimator": result.scenario.settings.truth}
    before, after = (
        result_of(result.scenario.with_overrides(keys), result.stages)
        for keys in (usual, usual | change)
    )
    return before.step_time_us / after.step_time_us - 1 if after.fits or not before.fits else -1.0


def _latency_hiding(result: Result) -> Iterator[Change]:
    """XLA turns it on by itself only where it has tables for the GPU and prices every op."""
    graph = _graph(result)
    if all(op.sync for op in graph.ops() if op.kind is Kind.START):
        yield Change("latency hiding", (_SCHEDULER,))


def _pipelining(result: Result) -> Iterator[Change]:
    graph = _graph(result)
    kinds = {
        work.kind
        for op, work in _in_loops(graph)
        if not graph.origins.get(op.name, Origin()).pipelined
    }
    if chosen := [kind for kind in _COMBINED if kind in kinds]:
        yield Change(f"pipelined {', '.join(f'{k}s' for k in chosen)}", _pipelined(*chosen))


def _double_buffering(result: Result) -> Iterator[Change]:
    if any(_in_loops(_graph(result))):
        yield Change("double buffering", (_DOUBLE_BUFFERING,))


def _combining(result: Result) -> Iterator[Change]:
    gains = {mib: _gain(result, {"what_if.combine": mib * _MIB}) for mib in (128, 1024)}
    if gains[mib := max(gains, key=gains.__getitem__)] >= _LEAST_GAIN:
        yield Change(f"combining up to {mib:,} MiB", _thresholds(*[mib * _MIB] * 3))
    # XLA combines pipelined collectives as far as memory allows, unless it is given a threshold.
    graph = _graph(result)
    sizes_bytes = [
        op.work.buffer_bytes
        for op in graph.ops()
        if isinstance(op.work, Collective) and graph.origins.get(op.name, Origin()).parts > 1
    ]
    if max(sizes_bytes, default=0) > 64 * _MIB:
        yield Change("combining up to 32 MiB only", _thresholds(*[32 * _MIB] * 3))


def _overlap_limit(result: Result) -> Iterator[Change]:
    if _gain(result, {"scheduler.overlap_limit": 2}) >= _LEAST_GAIN:
        flag = "--xla_gpu_experimental_parallel_collective_overlap_limit=2"
        yield Change("two collectives in flight", (flag,))


def _collective_matmul(result: Result) -> Iterator[Change]:
    if _gain(result, {"what_if.decompose": 4}) >= _LEAST_GAIN:
        flags = "threshold_for_windowed_einsum_mib=0", "multi_streamed_windowed_einsum=true"
        yield Change("collective matmuls", tuple(f"--xla_gpu_{flag}" for flag in flags))


def _memory_slop(result: Result) -> Iterator[Change]:
    is_pressed = result.fits and _gain(result, {"scheduler.memory_slop": 120}) >= _LEAST_GAIN
    for slop in [120] if is_pressed else [] if result.fits else [70, 40]:
        yield Change(f"memory slop {slop}", (f"--xla_gpu_memory_limit_slop_factor={slop}",))


def maxtext(result: Result) -> Iterator[Change]:
    """Flags that lose one by one may win together."""
    if any(_in_loops(_graph(result))):
        yield Change("MaxText's flags", MAXTEXT_FLAGS, from_scratch=True)


MOVES: tuple[Move, ...] = (
    *(_latency_hiding, _pipelining, _double_buffering, _combining, maxtext),
    *(_overlap_limit, _collective_matmul, _memory_slop),
)
