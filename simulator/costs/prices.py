"""A whole graph priced by one cost model."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from simulator.base.errors import InputError
from simulator.costs.machine import Load, Machine, load_of
from simulator.costs.model import Cost, CostModel, Demands, GraphDependent
from simulator.costs.rules import Rules
from simulator.graph import Graph, Kind, Op
from simulator.hardware.cluster import Cluster

_LAUNCHES_NOTHING = Cost(0.0, "launches nothing")
_COUNTED = Cost(0.0, "the host counts this loop's trips")
# A well-hidden step over its kernels' own times.
_BUSY_STEP = 1.05
# Power is told only if this share of the kernels' time has an energy.
_LEAST_METERED = 0.9


@dataclass(frozen=True)
class Prices:
    """The cost of each op, by computation and position."""

    model: str
    costs: Mapping[str, Sequence[Cost]]
    notes: tuple[str, ...] = ()
    # The model that prices what a plugin declines, and the plugins' share of all ops' time.
    base: str = ""
    plugin_share: float | None = None
    machine: Machine = Machine()  # noqa: RUF009
    # The load of the one program, if it sets the clock.
    load: Load | None = None

    def at_busy_clock(self) -> "Prices":
        """At the clock of a step that hardly waits, which is what a scheduler should plan for."""
        power, load = self.machine.power, self.load
        if not (power and load):
            return self
        clock = power.clock_for(load, lambda each: load.kernels_us_at(each) * _BUSY_STEP)
        known = {id(cost): cost for costs in self.costs.values() for cost in costs}
        known = {key: cost.at_clock(clock) for key, cost in known.items()}
        costs = {name: [known[id(cost)] for cost in its] for name, its in self.costs.items()}
        return replace(self, costs=costs, machine=self.machine._replace(power=None), load=None)


def price_graph(graph: Graph, cluster: Cluster, model: CostModel) -> Prices:
    name = getattr(model, "name", type(model).__name__)
    plugins, base = (model.plugins, model.base) if isinstance(model, Rules) else ([], name)
    notes: tuple[str, ...] = ()
    if isinstance(model, GraphDependent):
        model, notes = model.for_graph(graph, cluster)
    if graph.measured_on is None:
        costs = _each_cost(graph, cluster, model, name)
    else:
        from simulator.costs.measured import price_trace

        costs, notes = price_trace(
            graph, cluster, model, lambda op: _checked(model.price(op, cluster), op, name), notes
        )
    if graph.is_for_amd:  # AMD's kernels, at the prices of NVIDIA's.
        costs = {name: [replace(c, guessed=True) for c in its] for name, its in costs.items()}
    machine = getattr(model, "machine", None)
    machine = machine if isinstance(machine, Machine) else Machine()
    if machine.counts_trips:
        costs = {**costs, **_unasked_conditions(graph)}
    machine, load = _with_load(machine, graph, costs)
    if not plugins:
        return Prices(name, costs, notes, base, None, machine, load)
    priced, ops, share = _plugins_part(graph, costs)
    rest = "its other rules" if base == name else base
    note = (
        f"The plugin {' and '.join(plugins)} priced {priced:,} of {ops:,} ops, {share:.1%} of the "
        f"time under {name}; {rest} priced the rest."
    )
    return Prices(name, costs, (*notes, note), base, share, machine, load)


def _unasked_conditions(graph: Graph) -> dict[str, list[Cost]]:
    callers = (op for each in graph.computations.values() for op in each.callers)
    counted = (op for op in callers if op.kind is Kind.LOOP and op.trips is not None)
    conditions = (graph.computations[name] for op in counted for name in op.calls[1:])
    return {
        each.name: [_COUNTED] * len(each.ops)
        for each in conditions
        if not any(op.kind is Kind.START or op.given_us is not None for op in each.ops)
    }


def _with_load(
    machine: Machine, graph: Graph, costs: Mapping[str, Sequence[Cost]]
) -> tuple[Machine, Load | None]:
    if not (machine.power and machine.power.sets_clock and len(graph.programs) == 1):
        return machine, None
    load = load_of(graph, costs, graph.programs[0])
    if load.metered_us <= _LEAST_METERED * load.kernels_us:
        return machine._replace(power=None), None
    return machine, load


def _plugins_part(graph: Graph, costs: Mapping[str, Sequence[Cost]]) -> tuple[int, int, float]:
    """The kernels and transfers that plugins priced, all of them, and their share of the time."""
    runs: Counter[str] = Counter()
    for program in graph.programs:
        runs.update(graph.executions(program))
    times = [
        (cost.from_plugin, cost.time_us * runs[name])
        for name in runs
        for op, cost in zip(graph.computations[name].ops, costs[name], strict=True)
        if op.does_work
    ]
    own = [time_us for from_plugin, time_us in times if from_plugin]
    return len(own), len(times), sum(own) / (sum(time_us for _, time_us in times) or 1.0)


def _each_cost(
    graph: Graph, cluster: Cluster, model: CostModel, name: str
) -> Mapping[str, Sequence[Cost]]:
    by_work = getattr(model, "by_work", False)
    known: dict[object, Cost] = {}

    def price(op: Op) -> Cost:
        if op.hints or op.given_us is not None or not by_work:
            return price_op(op, cluster, model, name)
        key = op.kind, op.opcode, op.target, op.work, op.role, op.slowdown, op.background
        cost = known.get(key)
        if cost is None:
            cost = known[key] = price_op(op, cluster, model, name)
        return cost

    return {each.name: list(map(price, each.ops)) for each in graph.computations.values()}


def price_op(op: Op, cluster: Cluster, model: CostModel, name: str = "") -> Cost:
    """One op's cost, with what the op itself says of it."""
    if op.given_us is not None:
        return Cost(op.given_us, "stated in the graph")
    cost = _checked(model.price(op, cluster), op, name or getattr(model, "name", ""))
    if op.background and (demands := cost.demands):
        launch = Demands(launch_us=demands.launch_us, host_slowdown=demands.host_slowdown)
        cost = replace(cost, demands=launch)
    return cost.slowed(op.slowdown)


def _checked(cost: Cost | None, op: Op, model: str) -> Cost:
    if cost is None and not op.does_work:
        return _LAUNCHES_NOTHING
    if cost is None:
        raise InputError(
            f'the cost model "{model}" has no price for "{op.name}" ({op.target or op.opcode}). '
            "End its rules with one that takes every op, such as `use: hardware`."
        )
    if not isinstance(cost, Cost):
        raise InputError(f'the cost model "{model}" returned {cost!r:.40}. Return a Cost, or None.')
    if not 0 <= cost.time_us < math.inf:
        raise InputError(f'the cost model "{model}" prices "{op.name}" at {cost.time_us} µs.')
    return cost


def guessed_share(graph: Graph, prices: Prices) -> float:
    """Of the time of all kernels and transfers."""
    times = [
        (cost.time_us * runs, cost.guessed)
        for name, runs in graph.executions().items()
        for op, cost in zip(graph.computations[name].ops, prices.costs[name], strict=True)
        if op.does_work
    ]
    return sum(us for us, guessed in times if guessed) / (sum(us for us, _ in times) or 1.0)
