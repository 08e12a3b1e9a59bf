"""A whole step: one program for each pipeline rank, from its actions to the optimizer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, takewhile
from operator import attrgetter

from simulator.base.errors import InputError
from simulator.graph import NOTHING, Graph, Groups, Kind, Program, Role, Shape, Stage
from simulator.graph.builder import GraphBuilder
from simulator.workloads.pipeline.actions import B, F, I, W, check_actions
from simulator.workloads.pipeline.memory import Peaks, peaks_of
from simulator.workloads.pipeline.transfers import Task, tasks_of
from simulator.workloads.training import muon, p2p, sharding
from simulator.workloads.training.job import Job
from simulator.workloads.training.passes import Pass, Passes, exposed, name_of
from simulator.workloads.training.units import Unit, local_vocab, stages_of, units_of

Stages = Sequence[tuple[Unit, ...]]


def build_step(job: Job, notes: Sequence[str] = ()) -> Graph:
    root, ranks = GraphBuilder("root", job.plan.devices), job.plan.pp
    passes, stages = Passes(job, root), stages_of(job, units_of(job))
    try:
        lists = list(map(job.actions, range(ranks)))
        check_actions(lists, len(stages), job.microbatches)
    except InputError as error:
        raise error.under("pipeline") from None
    if not all(lists):
        raise InputError("a rank has no action. Give each a stage.", key=("pipeline",))
    peaks = list(map(peaks_of, lists))
    programs = [
        Program(
            _Rank(passes, rank, stages, peaks).write(tasks),
            job.plan.stage_ranks(rank) if ranks > 1 else range(job.plan.devices),
        )
        for rank, tasks in enumerate(tasks_of(lists))
    ]
    return replace(graph_of(job, root, programs, notes), name=job.model.name)


def graph_of(
    job: Job, root: GraphBuilder, programs: Sequence[Program], notes: Sequence[str] = ()
) -> Graph:
    order = Stage.UNSCHEDULED if job.framework.compiled else Stage.FINAL
    return replace(root.build(programs, order, notes), software=job.software)


def activation_bytes(peaks: Peaks, stages: Stages) -> int:
    """The most that a rank holds for backward passes to come."""
    saved, deferred = (
        {stage: sum(map(attrgetter(name), stages[stage])) for stage in peaks.stages}
        for name in ("saved_bytes", "deferred_bytes")
    )
    return peaks.most_bytes(saved, deferred)


def _pairs(tasks: Sequence[Task]) -> Iterator[tuple[Task, ...]]:
    """A forward pass with the gradients that follow it, so that a steady state becomes a loop."""
    place = 0
    while place < len(tasks):
        kinds = tuple(task.computes for task in tasks[place : place + 3])
        count = 3 if kinds == (F, I, W) else 2 if kinds[:2] in ((F, B), (F, I), (I, W)) else 1
        yield tuple(tasks[place : place + count])
        place += count


class _Rank:
    def __init__(self, passes: Passes, rank: int, stages: Stages, peaks: Sequence[Peaks]) -> None:
        self.passes, self.job, self.stages, self.rank, self.peaks = (
            passes,
            passes.job,
            stages,
            rank,
            peaks,
        )
        self.own = peaks[rank].stages
        self.units = [unit for stage in self.own for unit in stages[stage]]
        self.body = passes.body(f"stage-{rank}" if self.job.plan.pp > 1 else "step")
        self._state = sharding.state_of(self.job, self.units)
        self._written: dict[tuple[Task, ...], str] = {}
        # With several stages, once-a-step transfers run beside the others' passes.
        self._interleaves = self.job.overlap_dp and len(self.own) > 1
        self._gathering: dict[int, list[str]] = {}
        self._reducing: list[str] = []

    def write(self, tasks: Sequence[Task]) -> str:
        body = self.body
        self._declare_state()
        shape = Shape.of_bytes(activation_bytes(self.peaks[self.rank], self.stages))
        held = body.builder.add("activations", Kind.CONSTANT, shape=shape, label="activations")
        if self.job.scheme.overlaps_steps:
            # A step is cut where rank 0 ends it. A later rank first ends the one before.
            late = min(self.rank, len(list(takewhile(lambda t: t.computes is W, tasks[::-1]))))
            self._run(tasks[len(tasks) - late :], held)
            self._end()
            tasks = tasks[: len(tasks) - late]
        self._begin()
        p2p.post_first_receives(body, tasks)
        self._run(tasks, held)
        p2p.finish_sends(body, tasks, self.passes)
        if self.job.scheme.overlaps_steps:
            self._join_reductions()
        else:
            self._end()
        return body.close()

    def _run(self, tasks: Sequence[Task], held: str) -> None:
        body = self.body
        for some, run in groupby(_pairs(tasks)):
            for start in (each for task in some for each in self._gathering.pop(task.stage, ())):
                body.join(start)
            body.needs.append(held)
            body.run("passes", self._computation(some), sum(1 for _ in run))
            if self._interleaves and some[-1].is_outermost and some[-1].computes is not F:
                self._reducing += self._in_background(self._reductions(self.stages[some[-1].stage]))

    def _declare_state(self) -> None:
        for name, size_bytes in self._state._asdict().items():
            self.body.builder.parameter(f"{name}.state", size_bytes, label=name.replace("_", " "))

    def _begin(self) -> None:
        job, body = self.job, self.body
        cleared = self._state.gradients * (job.microbatches > 1 or job.framework.fuses_accumulation)
        body.kernel("begin", 0, cleared, Role.STEP_START, shape=NOTHING)
        for stage in self.own if self._interleaves and not job.reshards else ():
            self._gathering[stage] = self._in_background(sharding.gathers(job, self.stages[stage]))

    def _reductions(self, units: Sequence[Unit]) -> sharding.Transfers:
        return sharding.reductions(self.job, units, not self.job.reduces_each_pass, True)

    def _in_background(self, transfers: sharding.Transfers) -> list[str]:
        body, is_light = self.body, not self.job.shares_links
        return [
            body.start(name, work, "dp-buckets", body.value, background=is_light, shape=NOTHING)
            for name, work in transfers
        ]

    def _join_reductions(self) -> None:
        while self._reducing:
            self.body.join(self._reducing.pop(0))

    def _end(self) -> None:
        job, body = self.job, self.body
        self._join_reductions()
        if not job.overlap_dp:
            exposed(body, self._reductions(self.units))
        ends = [
            r for r, each in enumerate(self.peaks) if {0, len(self.stages) - 1} & {*each.stages}
        ]
        is_copied = job.model.tied_embeddings and not job.ends_share_a_rank
        if is_copied and len(ends) == 2 and self.rank in ends:
            groups = Groups(job.plan.stage_pairs(*ends).members)
            size_bytes = job.gradient_bytes * local_vocab(job) * job.model.hidden
            exposed(body, [("sum-embeddings", job.collective("all-reduce", size_bytes, groups))])
        self._update()
        if not job.overlap_dp and not job.reshards:
            exposed(body, sharding.gathers(job, self.units))

    def _update(self) -> None:
        """Clip by the norm of all gradients, and take the optimizer's step."""
        job, body, weights = self.job, self.body, sharding.shard_weights(self.job, self.units)
        gradients, state = job.gradient_bytes * weights, self._state.optimizer
        body.kernel("gradient-norm", gradients, 0, Role.OPTIMIZER)
        if not job.scheme.overlaps_steps:
            everyone = Groups.strided(job.plan.devices, job.plan.devices)
            total = job.collective("all-reduce", 4, everyone, "f32")
            body.exchange("gradient-norm.sum", total, "dp")
        if job.optimizer.name == "muon":
            iteration = self.passes.body("newton-schulz")
            for work in muon.products(job, self.units):
                iteration.compute("muon", work, shape=NOTHING)
            body.run("muon", iteration.close(), muon.ITERATIONS)
        has_copy = job.framework.keeps_working_copy or not job.optimizer.master_weights
        sizes = gradients + state, state + 2 * weights * has_copy
        body.kernel("optimizer", *sizes, Role.OPTIMIZER, shape=NOTHING)

    def _computation(self, tasks: tuple[Task, ...]) -> str:
        if tasks not in self._written:
            body = self.passes.body(f"stage-{self.rank}." * (self.job.plan.pp > 1) + "microbatch")
            joined = 2 * tasks[0].joins_next
            for some in filter(None, [tasks[:joined], *zip(tasks[joined:])]):
                for task in some:
                    p2p.receive(body, task)
                name = name_of(*(task.computes for task in some))
                body.run(name, self.passes.computation(*map(self._pass, some)))
                for task in some:
                    p2p.send(body, task)
            self._written[tasks] = body.close()
        return self._written[tasks]

    def _pass(self, task: Task) -> Pass:
        """Once-a-step traffic runs inside the first and last pass, unless other stages hide it."""
        job, units, computes = self.job, self.stages[task.stage], task.computes
        once = task.is_outermost and job.overlap_dp and not self._interleaves
        gathers = job.reshards and computes is not W
        if computes in (F, I):
            return Pass(units, computes, gathers or once)
        return Pass(units, computes, gathers, job.reduces_each_pass or once, once)
