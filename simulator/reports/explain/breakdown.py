"""Everything that is known about where one timeline's step goes, worked out when first asked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from simulator.costs.prices import Prices
from simulator.execution.timeline import RankTimeline, Timeline
from simulator.graph import Collective, Kind, Op
from simulator.graph.graph import Origin
from simulator.graph.recorded import part_of
from simulator.reports.explain.critical_path import PathOp, critical_path
from simulator.reports.explain.exposure import Exposure, Reason, find_exposures
from simulator.reports.explain.layers import Place, place_ops
from simulator.reports.explain.links import LinkLoad, link_loads
from simulator.reports.explain.names import (
    BACKWARD,
    is_backward,
    kind_of,
    name_of,
    route_of,
    size_of,
    without_serial,
)
from simulator.reports.explain.op_profile import Entry, OpKey, OpProfile, profile_ops
from simulator.reports.explain.sums import Sum, sum_by, sum_reasons

AFTER_THE_END = "after its last op"


class Family(NamedTuple):
    """Transfers that differ only in their layer."""

    name: str
    kind: str
    route: str
    backward: bool

    def __str__(self) -> str:
        return self.name + f" ({BACKWARD})" * (self.backward and BACKWARD not in self.name)


@dataclass(frozen=True)
class StepBreakdown:
    """Of one rank. `without` holds the same step with a cause of exposure taken away."""

    timeline: Timeline
    rank: RankTimeline
    beliefs: Prices = field(repr=False)
    without: Mapping[Reason, Timeline] = field(default_factory=dict, repr=False)

    @cached_property
    def op_profile(self) -> OpProfile:
        return profile_ops(self.timeline, self.rank)

    @cached_property
    def exposures(self) -> dict[OpKey, Exposure]:
        number = [rank.rank for rank in self.timeline.ranks].index(self.rank.rank)
        others = {
            reason: profile_ops(other, other.ranks[number])
            for reason, other in self.without.items()
        }
        return find_exposures(self.timeline, self.op_profile, self.beliefs, others)

    @cached_property
    def reasons_us(self) -> dict[Reason, float]:
        return sum_reasons(self.exposures.values())

    @cached_property
    def _places(self) -> Mapping[str, list[Place]]:
        return place_ops(self.timeline.schedule.graph)

    def place(self, key: OpKey) -> Place:
        return self._places[key[0]][key[1]]

    def origin(self, start: Op) -> Origin:
        return self.timeline.schedule.graph.origins.get(start.name, Origin())

    @cached_property
    def layers(self) -> dict[Place, Sum]:
        """These add up to the step."""
        sums = sum_by(self.op_profile, lambda key, _: self.place(key))
        if (rest_us := self.timeline.step_time_us - self.rank.end_us) > 0:
            sums[Place(AFTER_THE_END)] = Sum(idle_us=rest_us)
        return sums

    @cached_property
    def blocks(self) -> dict[str, Sum]:
        """So do these."""
        sums = sum_by(self.op_profile, lambda key, _: self.place(key).block)
        rest = self.layers.get(Place(AFTER_THE_END))
        return sums | ({AFTER_THE_END: rest} if rest else {})

    def repeats_of(self, block: str) -> int:
        """Its layers, times the trips of the loops around them."""
        runs: dict[object, int] = {}
        for place, each in self.layers.items():
            for key in each.keys if place.block == block and place.found_by else ():
                # Variants of a body take turns. A loop's condition and its callees only serve it.
                is_variant = place.layer is None and without_serial(key[0]) == block
                unit, count = key[0] if is_variant else place, self.op_profile[key].runs
                runs[unit] = min(runs.get(unit, count), count)
        return sum(runs.values())

    @cached_property
    def collectives(self) -> dict[Family, Sum]:
        """The most exposed first."""

        def family(key: OpKey, entry: Entry) -> Family | None:
            op = entry.op
            if not entry.is_transfer:
                return None
            backward = is_backward(op) or BACKWARD in self.place(key).block
            return Family(name_of(op), kind_of(op), route_of(op, self.timeline.cluster), backward)

        sums = sum_by(self.op_profile, family).items()
        return dict(sorted(sums, key=lambda s: (-s[1].exposed_us - s[1].idle_us, -s[1].comm_us)))

    @cached_property
    def kernels(self) -> dict[tuple[str, str], Sum]:
        """By name and kind, the longest first."""

        def name_and_kind(_: OpKey, entry: Entry) -> tuple[str, str] | None:
            is_kernel = entry.op.kind is Kind.KERNEL or entry.is_side_kernel
            return (name_of(entry.op), kind_of(entry.op)) if is_kernel else None

        sums = sum_by(self.op_profile, name_and_kind).items()
        return dict(sorted(sums, key=lambda pair: -pair[1].compute_us - pair[1].copy_us))

    @property
    def stretch_us(self) -> float:
        """What kernels take beyond their time on an idle, healthy GPU."""
        kernels = (entry for entry in self.op_profile.values() if entry.op.kind is Kind.KERNEL)
        return sum(entry.compute_us - entry.cost.time_us * entry.runs for entry in kernels)

    @cached_property
    def path(self) -> list[PathOp]:
        return critical_path(self.timeline)

    @cached_property
    def path_us(self) -> dict[str, float]:
        """The critical path's time by kind of op, the longest first."""
        times_us: dict[str, float] = {"host": sum(each.host_us for each in self.path)}
        times_us["idle"] = sum(each.idle_us for each in self.path)
        for each in self.path:
            kind = "compute" if each.op.kind is Kind.KERNEL else kind_of(each.op)
            if self.timeline.is_trace and not isinstance(each.op.work, Collective):
                kind = part_of(each.op).value
            times_us[kind] = times_us.get(kind, 0.0) + each.time_us
        return {k: times_us[k] for k in sorted(times_us, key=lambda k: -times_us[k]) if times_us[k]}

    @cached_property
    def links(self) -> list[LinkLoad]:
        return link_loads(self.op_profile, self.timeline.cluster, self.timeline.step_time_us)

    def to_dict(self) -> dict[str, Any]:
        step_us, is_trace = self.timeline.step_time_us, self.timeline.is_trace
        exposed = sorted(self.exposures.items(), key=lambda pair: -pair[1].entry.exposed_us)
        return {
            "rank": self.rank.rank,
            "ranks": [
                {"rank": rank.rank, "count": rank.count} | _totals(rank, step_us)
                for rank in self.timeline.ranks
            ],
            "layers": [
                place._asdict() | each.to_dict(is_trace) for place, each in self.layers.items()
            ],
            "collectives": [self._family(*pair) for pair in self.collectives.items()],
            "kernels": [
                {"name": name, "kind": kind, "count": each.runs, "compute_us": each.compute_us}
                | ({"copy_us": each.copy_us} if is_trace else {})
                for (name, kind), each in self.kernels.items()
            ],
            "reasons_us": self.reasons_us,
            "exposed": [self._exposed(*pair) for pair in exposed],
            "critical_path": {"kinds_us": self.path_us, "ops": list(map(_on_path, self.path))},
            "links": [load._asdict() for load in self.links],
        }

    def _family(self, family: Family, each: Sum) -> dict[str, Any]:
        reasons_us = sum_reasons(self.exposures[key] for key in each.keys if key in self.exposures)
        return family._asdict() | {
            "count": each.runs,
            "size_bytes": each.size_bytes,
            "comm_us": each.comm_us,
            "exposed_comm_us": each.exposed_us,
            "idle_us": each.idle_us,
            "reason": next(iter(reasons_us), None),
        }

    def _exposed(self, key: OpKey, exposure: Exposure) -> dict[str, Any]:
        entry, place, origin = exposure.entry, self.place(key), self.origin(exposure.entry.op)
        return {
            "name": entry.op.name,
            "label": entry.op.label,
            "source": origin.source or None,
            "combined_from": origin.parts,
            "computation": key[0],
            "block": place.block,
            "layer": place.layer,
            "kind": kind_of(entry.op),
            "count": entry.runs,
            "size_bytes": size_of(entry.op) * entry.runs,
            "comm_us": entry.comm_us,
            "exposed_comm_us": entry.exposed_us,
            "estimator_comm_us": self.beliefs.costs[key[0]][key[1]].time_us * entry.runs,
            "reason": exposure.reason,
            "why": exposure.why,
            "reasons_us": exposure.reasons_us,
        }


def _totals(rank: RankTimeline, step_time_us: float) -> dict[str, float]:
    totals = rank.totals(step_time_us)
    return {
        "compute_us": totals.compute_us,
        "exposed_comm_us": totals.exposed_comm_us,
        "idle_us": totals.idle_us,
        "host_wait_us": totals.host_us,
    } | ({"copy_us": totals.copy_us} if rank.is_trace else {})


def _on_path(each: PathOp) -> dict[str, Any]:
    return {
        "rank": each.rank,
        "name": each.op.name,
        "label": each.op.label,
        "count": each.runs,
        "time_us": each.time_us + each.host_us + each.idle_us,
    }
