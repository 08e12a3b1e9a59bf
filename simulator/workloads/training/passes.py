"""One microbatch through one stage, with the data-parallel traffic that runs beside it.

compute   |        | layer 1  | layer 2  | layer 3 |    forward; backward also reduces the
dp        |gather 1| gather 2 | gather 3 |              gradients of the unit before
"""

from collections import Counter, deque
from collections.abc import Iterator
from itertools import filterfalse, groupby
from typing import NamedTuple

from simulator.graph import NOTHING, Collective, CollectiveKind, Kind, Shape
from simulator.graph.builder import GraphBuilder
from simulator.workloads.pipeline.actions import B, Computes, F, I, W
from simulator.workloads.training.body import Body
from simulator.workloads.training.job import Job
from simulator.workloads.training.sharding import (
    Transfers,
    gathers,
    grown_gradient_bytes,
    reductions,
)
from simulator.workloads.training.units import Unit
from simulator.workloads.training.writing import write

NAMES = {F: "forward", B: "backward", I: "input-gradient", W: "weight-gradient"}


class Pass(NamedTuple):
    units: tuple[Unit, ...]
    computes: Computes
    gathers: bool = False
    # Gradients are reduce-scattered among shards, and all-reduced among copies.
    scatters: bool = False
    sums: bool = False


class _Run(NamedTuple):
    """One unit of a pass, with the transfers beside it."""

    unit: Unit
    computes: Computes
    transfers: tuple[tuple[str, Collective], ...]
    # Those of its own experts, where they do not run beside its neighbours.
    own: tuple[tuple[str, Collective], ...] = ()


class Passes:
    """Writes each distinct pass, and each distinct run of a unit, once."""

    def __init__(self, job: Job, root: GraphBuilder) -> None:
        self.job = job
        self._root = root
        self._names: Counter[str] = Counter()
        self._passes: dict[tuple[Pass, ...], str] = {}
        self._units: dict[tuple[_Run, ...], str] = {}

    def body(self, name: str) -> Body:
        self._names[name] += 1
        count = self._names[name]
        return Body(self.job, self._root.body(name if count == 1 else f"{name}.{count}"))

    def computation(self, *joined: Pass) -> str:
        """One pass, or a forward and a backward pass whose layers run in pairs."""
        if joined not in self._passes:
            self._passes[joined] = self._write_pass(joined)
        return self._passes[joined]

    def _write_pass(self, joined: tuple[Pass, ...]) -> str:
        job, body = self.job, self.body(name_of(*(each.computes for each in joined)))
        laid_out = [self._runs(each) for each in joined if each.units]
        for first, runs, _ in laid_out:
            if job.plan.pp > 1 and runs[0].unit.is_layer and runs[0].computes is not W:
                self._after_recv(body)
            exposed(body, first)
        grown: list[str] = []
        for together, alike in groupby(_side_by_side([runs for _, runs, _ in laid_out])):
            unit, computes, transfers, _ = together[0]
            if computes is B and unit.is_layer and not grown:
                grown = self._hold_gradients(body, joined[-1].units)
            body.needs += grown
            if transfers or computes is not F or not unit.is_head:
                body.run(unit.name, self._unit(together), len(list(alike)))
        for _, _, last in laid_out:
            exposed(body, last)
        return body.close()

    def _hold_gradients(self, body: Body, units: tuple[Unit, ...]) -> list[str]:
        """They come after the loss, whose arrays are gone by then."""
        if not (size_bytes := grown_gradient_bytes(self.job, list(units))):
            return []
        shape = Shape.of_bytes(size_bytes)
        return [body.builder.add("gradients", Kind.CONSTANT, shape=shape, label="gradients")]

    def _runs(self, each: Pass) -> tuple[Transfers, list[_Run], Transfers]:
        """With the transfers before the first and after the last."""
        job, backward = self.job, each.computes is not F
        units = each.units[::-1] if backward else each.units
        distinct = dict.fromkeys(units)
        # The head has only just been gathered, at the end of the forward pass.
        before = {
            unit: gathers(job, [unit]) * (each.gathers and not (backward and unit.is_head))
            for unit in distinct
        }
        after = {unit: reductions(job, [unit], each.scatters, each.sums) for unit in distinct}
        if not (job.overlap_dp and (each.gathers or each.scatters or each.sums)):
            return [], [_Run(u, each.computes, (*before[u], *after[u])) for u in units], []
        own: dict[Unit, Transfers] = {unit: [] for unit in distinct}
        for moves in (before, after) if not job.prefetches_experts else ():
            for unit, transfers in moves.items():
                own[unit] += filter(_moves_experts, transfers)
                moves[unit] = list(filterfalse(_moves_experts, transfers))
        coming, gone = [*map(before.get, units[1:]), None], [None, *map(after.get, units)]
        runs = [
            _Run(unit, each.computes, (*(a or ()), *(b or ())), tuple(own[unit]))
            for unit, a, b in zip(units, coming, gone, strict=False)
        ]
        return before[units[0]], runs, after[units[-1]]

    def _after_recv(self, body: Body) -> None:
        """What the stage before has sent."""
        job = self.job
        # The host waits for a blocking receive, and then has nothing queued for the GPU.
        if not job.framework.compiled and (not job.overlap_pp or job.waits_for_routing):
            body.kernel("take-over", 0, 0, host_waits=True)
        if job.splits_stage_output:
            work = job.collective("all-gather", job.hidden_bytes, job.plan.groups("tp"))
            body.exchange("gather-input", work, "tp")

    def _unit(self, key: tuple[_Run, ...]) -> str:
        if key not in self._units:
            unit = key[0].unit
            transfers = [each for run in key for each in run.transfers]
            body = self.body(f"{unit.name}.{name_of(*(run.computes for run in key))}")
            gathered = [each for each in transfers if each[1].kind is CollectiveKind.ALL_GATHER]
            reduced = [each for each in transfers if each not in gathered]
            if self.job.overlap_dp:
                starts = [body.start(name, work, "dp", "input") for name, work in transfers]
            else:
                starts = []
                exposed(body, gathered)
            self._copy_buckets(body, gathered, reduced)
            for name, work in (each for run in key for each in run.own):
                if work.kind is CollectiveKind.ALL_GATHER:
                    body.expert_gathers.append(body.start(name, work, "dp", "input"))
                else:
                    body.expert_reductions.append((name, work))
            write(body, [run[:2] for run in key])
            if not self.job.overlap_dp:
                exposed(body, reduced)
            starts += [body.start(*each, "dp", body.value) for each in body.expert_reductions]
            for start in [*starts, *body.expert_gathers, *body.reducing]:
                body.finish_aside(start)
            self._units[key] = body.close()
        return self._units[key]

    def _copy_buckets(self, body: Body, gathered: Transfers, reduced: Transfers) -> None:
        if self.job.framework.copies_buckets:
            for name, work in (*gathered, *reduced):
                if work.kind is not CollectiveKind.ALL_REDUCE:
                    size = work.buffer_bytes
                    body.kernel(f"{name}.copy", size, size, shape=NOTHING)


def name_of(*computes: Computes) -> str:
    return "-and-".join(map(NAMES.__getitem__, computes))


def _side_by_side(passes: list[list[_Run]]) -> Iterator[tuple[_Run, ...]]:
    """Only layers pair up. An embedding or a head runs alone, in its turn."""
    pending = [deque(runs) for runs in passes]
    while pending := [runs for runs in pending if runs]:
        alone = [runs for runs in pending if not runs[0].unit.is_layer]
        yield tuple(runs.popleft() for runs in alone[:1] or pending)


def _moves_experts(transfer: tuple[str, Collective]) -> bool:
    """The all-reduce among copies follows the reduce-scatter, so it stays beside the next unit."""
    return transfer[0] in ("gather-experts", "reduce-experts")


def exposed(body: Body, transfers: Transfers) -> None:
    """In buffers that the rank's state holds already."""
    for name, work in transfers:
        body.exchange(name, work, "dp", shape=NOTHING)
