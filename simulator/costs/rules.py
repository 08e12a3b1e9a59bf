"""A cost model made of ordered rules. The first that applies to an op and answers prices it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from simulator.costs.blocks import Block
from simulator.costs.conditions import When
from simulator.costs.machine import Machine
from simulator.costs.model import Cost, CostModel, GraphDependent, LinkUse
from simulator.graph import Collective, Graph, Kind, Op, Software
from simulator.hardware.cluster import Cluster


@dataclass(frozen=True)
class FixedTime:
    by_work: ClassVar[bool] = True

    time_us: float

    def price(self, op: Op, cluster: Cluster) -> Cost | None:
        return Cost(self.time_us, "stated in a rule") if op.does_work else None


@dataclass(frozen=True)
class Rule:
    model: CostModel
    # What built the model, so that it can be built again with other parameters.
    block: Block | None = None
    when: When | None = None
    keeps_demands: bool = True
    # What a user is told if this rule prices any op of their graph.
    note: str = ""
    # The name of its model, if that is a plugin.
    plugin: str = ""

    def price(self, op: Op, cluster: Cluster) -> Cost | None:
        if self.when and not self.when.matches(op, cluster):
            return None
        cost = self.model.price(op, cluster)
        if not isinstance(cost, Cost):
            return cost
        if not self.keeps_demands and cost.demands:
            cost = replace(cost, demands=None)
        return replace(cost, from_plugin=True) if self.plugin else cost

    @property
    def by_work(self) -> bool:
        return getattr(self.model, "by_work", False) and not (self.when and self.when.name)

    def parameter_names(self) -> set[str]:
        if isinstance(self.model, Rules):
            return self.model.parameter_names()
        return self.block.parameter_names() if self.block else set()

    def with_parameters(self, parameters: Mapping[str, Any]) -> "Rule":
        """The same rule with those of `parameters` that its model takes."""
        names = self.parameter_names()
        taken = {name: value for name, value in parameters.items() if name in names}
        if taken and isinstance(self.model, Rules):
            return replace(self, model=self.model.with_parameters(taken))
        if taken and self.block:
            block = self.block.with_parameters(taken)
            return replace(self, model=block.build(), block=block)
        return self


@dataclass(frozen=True)
class Rules:
    takes_groups: ClassVar[bool] = True

    name: str
    rules: tuple[Rule, ...]

    @property
    def plugins(self) -> list[str]:
        inner = (r.model.plugins if isinstance(r.model, Rules) else [r.plugin] for r in self.rules)
        return list(dict.fromkeys(name for names in inner for name in names if name))

    @property
    def base(self) -> str:
        """The name of the model that it is, but for what a plugin prices."""
        last = self.rules[-1].model
        return (
            last.base
            if self.rules[0].plugin == self.name and isinstance(last, Rules)
            else self.name
        )

    @property
    def machine(self) -> Machine | None:
        """That of the first rule that prices kernels with their demands."""
        found = (getattr(rule.model, "machine", None) for rule in self.rules if rule.keeps_demands)
        return next((each for each in found if isinstance(each, Machine)), None)

    @property
    def by_work(self) -> bool:
        return all(rule.by_work for rule in self.rules)

    def price(self, op: Op, cluster: Cluster) -> Cost | None:
        return self._answer(op, cluster)[1]

    def for_graph(self, graph: Graph, cluster: Cluster) -> tuple[CostModel, tuple[str, ...]]:
        rules: list[Rule] = []
        notes: list[str] = []
        for rule in self.rules:
            if isinstance(rule.model, GraphDependent):
                # Without demands, an op is priced as if timed alone, outside any framework.
                seen = graph if rule.keeps_demands else replace(graph, software=Software())
                model, its_notes = rule.model.for_graph(seen, cluster)
                rule = replace(rule, model=model)
                notes += its_notes
            rules.append(rule)
        bound = replace(self, rules=tuple(rules))
        if any(rule.note for rule in rules):
            notes += bound._notes_of_rules(graph, cluster)
        return bound, tuple(dict.fromkeys(notes))

    def parameter_names(self) -> set[str]:
        return set().union(*(rule.parameter_names() for rule in self.rules))

    def with_parameters(self, parameters: Mapping[str, Any]) -> "Rules":
        return replace(self, rules=tuple(rule.with_parameters(parameters) for rule in self.rules))

    def _answer(self, op: Op, cluster: Cluster) -> tuple[str, Cost | None]:
        """The note of the first rule that answers, and its price."""
        members = _members(op)
        for rule in self.rules:
            if members and not getattr(rule.model, "takes_groups", False):
                if any(rule.price(each, cluster) for each in members):
                    return rule.note, _in_turn([self.price(each, cluster) for each in members])
            elif (cost := rule.price(op, cluster)) is not None:
                return rule.note, cost
        return "", None

    def _notes_of_rules(self, graph: Graph, cluster: Cluster) -> Iterator[str]:
        """Each note whose rule prices an op, with its share of all kernels' and transfers' time."""
        answers: dict[object, tuple[str, Cost | None]] = {}
        counts: Counter[str] = Counter()
        times_us: dict[str, float] = defaultdict(float)
        by_work = self.by_work
        runs: Counter[str] = Counter()
        for program in graph.programs:
            runs.update(graph.executions(program))
        for name, times in runs.items():
            for op in graph.computations[name].ops:
                if not op.does_work or op.given_us is not None:
                    continue
                key = (op.opcode, op.target, op.work, op.role, op.hints) if by_work else id(op)
                note, cost = answers.get(key) or answers.setdefault(key, self._answer(op, cluster))
                counts[note] += 1
                times_us[note] += cost.time_us * times if cost else 0.0
        for note in filter(None, counts):
            share = times_us[note] / (sum(times_us.values()) or 1.0)
            ops = f"{counts[note]:,} of {counts.total():,} ops"
            yield f"{self.name}: {ops}, {share:.1%} of the time: {note}"


def _members(op: Op) -> list[Op]:
    """The collectives of a group, each as an op of its own. None for any other op."""
    if op.kind is Kind.START and isinstance(op.work, Collective) and op.work.grouped_with:
        return [op._replace(work=each) for each in op.work.members]
    return []


def _in_turn(costs: list[Cost | None]) -> Cost | None:
    """Transfers that follow each other on one stream."""
    parts = [cost for cost in costs if cost]
    if len(parts) < len(costs):
        return None
    time_us = sum(part.time_us for part in parts)
    why = f"a group of {len(parts)}: " + "; ".join(dict.fromkeys(part.why for part in parts))
    timed = [(part.time_us / (time_us or 1), part.demands) for part in parts if part.demands]
    demands = None
    if timed:
        links: dict[str, LinkUse] = {}
        for use in (use for _, each in timed for use in each.links):
            _, size_bytes, busy_us = links.get(use.link, (use.link, 0.0, 0.0))
            links[use.link] = LinkUse(use.link, size_bytes + use.size_bytes, busy_us + use.busy_us)
        demands = replace(
            timed[0][1],
            latency_us=sum(each.latency_us for _, each in timed),
            links=tuple(links.values()),
            sm_share=sum(share * each.sm_share for share, each in timed),
            memory_share=sum(share * each.memory_share for share, each in timed),
            memory_joules=sum(each.memory_joules for _, each in timed),
        )
    guessed, from_plugin = any(p.guessed for p in parts), any(p.from_plugin for p in parts)
    return Cost(time_us, why, demands, guessed, from_plugin)
