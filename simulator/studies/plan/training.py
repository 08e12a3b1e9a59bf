"""Floors and estimates for thousands of training plans, from one layer of each shape.

A layer's time depends on how it is split and on the micro-batch, but not on the pipeline or the
data-parallel ranks around it. So few distinct layers are priced, and each plan is arithmetic: a
stage waits for the first microbatch, runs all its passes, and sends the last one back.
"""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from simulator.execution.settings import ExecutionSettings
from simulator.graph import COMPUTE_STREAM, Graph, Kind, Program
from simulator.graph.builder import GraphBuilder
from simulator.hardware.cluster import Cluster
from simulator.scenario.scenario import Scenario
from simulator.scenario.stages import Stages
from simulator.scheduling.bounds import computation_bounds
from simulator.scheduling.registry import BLIND_SCHEDULERS
from simulator.scheduling.settings import SchedulerSettings
from simulator.studies.plan.screen import Screen
from simulator.studies.plan.space import Plan, Plannable
from simulator.workloads.pipeline.actions import B, F
from simulator.workloads.training import bounds, sharding
from simulator.workloads.training.body import Body
from simulator.workloads.training.job import Job
from simulator.workloads.training.passes import Pass, Passes
from simulator.workloads.training.step import graph_of
from simulator.workloads.training.units import Unit, units_of
from simulator.workloads.training.workload import Training
from simulator.workloads.what_if import WhatIf

# Sums in another order differ in their last digits.
_ROUNDING = 1e-9
# Of a simulation: what any takes, and what each pass of a chunk adds.
_BASE_WORK, _PASS_WORK = 25.0, 0.15


class _Layers(NamedTuple):
    # The least time, forward and backward, of all units before each: embedding, layers, head.
    before_us: list[float]
    # The commonest layer, and its simulated time over its least time.
    usual: Unit
    slowdown: float


class TrainingScreens:
    def __init__(
        self, stages: Stages, scenario: Scenario, cluster: Cluster, limit_bytes: int
    ) -> None:
        self._stages, self._settings = stages, scenario.settings
        self._cluster, self._limit_bytes = cluster, limit_bytes
        self._layers: dict[Hashable, _Layers] = {}
        self._units: dict[Hashable, list[Unit]] = {}
        self._states: dict[Hashable, int] = {}
        self._traffic: dict[Hashable, tuple[float, ...]] = {}
        # The smallest micro-batch found too large, and its memory, by the plan's other choices.
        self._too_large: dict[Hashable, tuple[int, int]] = {}

    def of(self, plan: Plan, workload: Plannable) -> Screen:
        assert isinstance(workload, Training)
        others = tuple(value for key, value in plan.items() if key != "micro_batch")
        job = workload.job(self._cluster)
        smaller = self._too_large.get(others)
        # Interleaved stages warm up on more microbatches when these do not fill whole rounds.
        if smaller and smaller[0] <= job.micro_batch:
            return Screen(smaller[1])
        shape = _shape_of(job)
        units = self._units.get(shape) or self._units.setdefault(shape, units_of(job))
        memory_bytes = bounds.memory_bytes(job, units, self._states)
        if memory_bytes > self._limit_bytes:
            if job.interleave == 1 or job.microbatches % job.plan.pp == 0:
                self._too_large[others] = job.micro_batch, memory_bytes
            return Screen(memory_bytes)
        # All else that a layer's kernels follow from.
        key = shape, job.accumulates, job.is_narrow and job.zero_stage == 3, job.overlap_ep
        layers = self._layers.get(key) or self._layers.setdefault(
            key, self._price_layers(job, units)
        )
        floor_us = _pipeline_us(job, layers.before_us)
        passes = 2 * job.microbatches * job.interleave * job.plan.pp * (job.plan.pp > 1)
        terms = self._terms(job, layers, floor_us * layers.slowdown)
        return Screen(memory_bytes, floor_us, terms, _BASE_WORK + _PASS_WORK * passes)

    def _price_layers(self, job: Job, units: Sequence[Unit]) -> _Layers:
        (usual, _), *_ = Counter(units[1:-1]).most_common(1)
        root = GraphBuilder("layers", job.plan.devices)
        passes = Passes(job, root)
        names = {
            unit: [passes.computation(Pass((unit,), computes)) for computes in (F, B)]
            for unit in dict.fromkeys(units)
        }

        def probe(some: Sequence[Unit], runs: Mapping[Unit, list[str]]) -> Graph:
            body = passes.body("probe")
            for name in (name for unit in some for name in runs.get(unit, names[unit])):
                body.run("pass", name)
            return graph_of(job, root, [Program(body.close(), range(job.plan.devices))])

        graph, settings = probe(list(names), {}), self._settings
        prices = self._stages.prices(graph, job.cluster, settings.truth)
        least = computation_bounds(graph, prices, settings.execution.comm_streams)
        # A what-if or an overlap may cut a layer's chain of transfers, but not its compute.
        is_rewritten = settings.what_if != WhatIf() or job.overlap_ep
        # Where the power limit sets the clock, no layer is faster than at the highest.
        fastest = prices.machine.power.top_clock if prices.machine.power and prices.load else 1.0
        least_us = {
            unit: sum(
                least[name].inside_us.get(COMPUTE_STREAM, 0.0)
                if is_rewritten
                else least[name].time_us
                for name in names[unit]
            )
            / fastest
            for unit in names
        }
        both = Pass((usual,), F), Pass((usual,), B)
        joint = {usual: [passes.computation(*both)]} if job.overlap_ep else {}
        slowdown = self._simulated_us(probe([usual], joint)) / (least_us[usual] or 1.0)
        return _Layers([0.0, *accumulate(least_us[unit] for unit in units)], usual, slowdown)

    def _simulated_us(self, graph: Graph) -> float:
        settings, cluster = self._settings, self._cluster
        streams = settings.execution.comm_streams
        name = settings.scheduler.name
        quick = SchedulerSettings(name=name if name in (None, *BLIND_SCHEDULERS) else "lhs")
        schedule = self._stages.schedule(graph, cluster, quick, settings.estimator, streams)
        calm = ExecutionSettings(comm_streams=streams)
        return self._stages.timeline(schedule, cluster, settings.truth, calm).step_time_us

    def _terms(self, job: Job, layers: _Layers, passes_us: float) -> tuple[float, ...]:
        """In the order of `estimate.PRIOR`."""
        plan, cluster = job.plan, job.cluster
        gather_us, scatter_us, sum_us, shard_weights = self._traffic_us(job, layers.usual)
        held = job.model.layers / plan.pp
        each_pass_us = 2 * gather_us * job.reshards
        each_pass_us += scatter_us * job.reduces_each_pass
        repeated_us = held * job.microbatches * each_pass_us
        once_us = gather_us * (not job.reshards) + sum_us
        once_us = held * (once_us + scatter_us * (not job.reduces_each_pass))
        layers_us = (layers.before_us[-2] - layers.before_us[1]) * layers.slowdown / plan.pp
        sends = 2 * (job.microbatches * job.interleave + plan.pp) * (plan.pp > 1)
        link = cluster.local_link if plan.devices <= cluster.nvlink_domain else cluster.network_link
        state_bytes = job.optimizer.bytes_per_weight() * shard_weights * held
        kinds: tuple[bool, ...] = (
            plan.tp > 1,
            plan.cp > 1,
            plan.ep > 1,
            plan.pp > 1,
            job.interleave > 1,
        )
        kinds += (not job.scheme.is_looped, job.overlap_ep)
        # What is left of the bubble where weight gradients fill it.
        if not (job.scheme.is_looped or job.scheme.overlaps_steps):
            passes_us += layers_us * (plan.pp - 1) / 3
        return (
            passes_us,
            once_us,
            max(0.0, once_us - layers_us * min(plan.pp if job.interleave > 1 else 1, 4)),
            repeated_us,
            max(0.0, repeated_us - layers_us * job.microbatches),
            repeated_us * (plan.size("tp", "cp", "ep") > 1),
            job.microbatches * job.interleave * each_pass_us,
            sends * (link.latency_us + link.transfer_us(job.hidden_bytes)),
            3 * state_bytes / cluster.gpu.memory_bytes_per_s * 1e6,
            *(passes_us * is_so for is_so in kinds),
        )

    def _traffic_us(self, job: Job, layer: Unit) -> tuple[float, ...]:
        """To gather one layer's weights, and to scatter and to sum its gradients; and its shard."""
        key = job.plan, job.zero_stage
        if key not in self._traffic:
            kinds = (
                sharding.gathers(job, [layer]),
                sharding.reductions(job, [layer], True, False),
                sharding.reductions(job, [layer], False, True),
            )
            times_us = (self._transfers_us(job, each) for each in kinds)
            self._traffic[key] = *times_us, sharding.shard_weights(job, [layer])
        return self._traffic[key]

    def _transfers_us(self, job: Job, transfers: sharding.Transfers) -> float:
        body = Body(job, GraphBuilder("traffic", job.plan.devices))
        for name, work in transfers:
            body.exchange(name, work, "dp")
        graph = graph_of(job, body.builder, [Program("traffic", range(job.plan.devices))])
        (costs,) = self._stages.prices(graph, job.cluster, self._settings.truth).costs.values()
        pairs = zip(graph.entry.ops, costs, strict=True)
        return sum(cost.time_us for op, cost in pairs if op.kind is Kind.START)


def _shape_of(job: Job) -> tuple[Hashable, ...]:
    """What a job's units follow from. The last tells whether the head shares the embedding."""
    plan = job.plan
    shares_table = job.ends_share_a_rank and bool(job.model.tied_embeddings or job.model.mtp_layers)
    # An axis's degree and stride say where its groups lie.
    places = tuple(
        (axis, plan.size(axis), plan.size(*plan.order[plan.order.index(axis) :]))
        for axis in ("tp", "cp", "ep")
        if plan.size(axis) > 1
    )
    kernels = job.recomputed, job.recomputed_modules, job.unfused, job.autocasts
    return places, job.micro_batch, kernels, shares_table


def _pipeline_us(job: Job, before_us: Sequence[float]) -> float:
    # The first chunk holds the embedding too, and the last the head.
    edges = [0, *(1 + count for count in accumulate(job.stage_layers[:-1])), len(before_us) - 1]
    chunks_us = [before_us[end] - before_us[start] for start, end in pairwise(edges)]
    stages = job.plan.pp
    if not job.scheme.is_looped:
        # Such a schedule may fill the whole bubble. No rank does less than the mean.
        return (1 - _ROUNDING) * job.microbatches * before_us[-1] / stages
    return (1 - _ROUNDING) * max(
        before_us[edges[stage]] + job.microbatches * sum(chunks_us[stage::stages])
        for stage in range(stages)
    )
