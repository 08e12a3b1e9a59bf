"""What differs between two steps, and what each difference costs.

Two compiles of one program name their ops differently, so nothing here goes by name: kernels are
matched by their work, and transfers by their kind and route. The changes add up to the step's.
"""

import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from simulator.base.units import format_bytes, format_us
from simulator.graph import Kind
from simulator.reports.explain.breakdown import AFTER_THE_END, StepBreakdown
from simulator.reports.explain.layers import BY_CALL
from simulator.reports.explain.names import clipped, idle_name, kind_of, work_of
from simulator.reports.explain.op_profile import Entry, OpKey
from simulator.reports.explain.sums import Sum, sum_by
from simulator.reports.tables import Table

_ROWS = 8
_NUMBERED = re.compile(r" \d+$")
_SEEN_US = 0.05
_HEADER = "before", "after", "change"


class Change(NamedTuple):
    name: str
    before_us: float
    after_us: float
    # What else differs, such as how many there are.
    note: str = ""

    @property
    def change_us(self) -> float:
        return self.after_us - self.before_us

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {"change_us": self.change_us}

    def cells(self) -> list[str]:
        times = format_us(self.before_us), format_us(self.after_us), signed_us(self.change_us)
        return [clipped(self.name), *times, self.note]


def signed_us(time_us: float) -> str:
    if abs(time_us) < _SEEN_US:
        return "0"
    return ("+" if time_us > 0 else "−") + format_us(abs(time_us))


@dataclass(frozen=True)
class Diff:
    before: StepBreakdown
    after: StepBreakdown

    @cached_property
    def parts(self) -> list[Change]:
        a, b = (side.rank.totals(side.timeline.step_time_us) for side in (self.before, self.after))
        is_trace = self.before.timeline.is_trace or self.after.timeline.is_trace
        return [
            Change("compute", a.compute_us, b.compute_us),
            Change("exposed communication", a.exposed_comm_us, b.exposed_comm_us),
            Change(idle_name(is_trace), a.idle_us, b.idle_us),
            Change("waiting for the host", a.host_us, b.host_us),
            *[Change("copies", a.copy_us, b.copy_us)] * is_trace,
        ]

    @cached_property
    def work(self) -> list[Change]:
        """Each kind of kernel's time and each kind of transfer's exposed time, and the waits."""
        a, b = _by_work(self.before), _by_work(self.after)
        changes = []
        for name in a | b:
            x, y = a.get(name, Sum()), b.get(name, Sum())
            times_us = x.compute_us + x.exposed_us, y.compute_us + y.exposed_us
            changes.append(Change(name, *times_us, ", ".join(_notes(x, y))))
        return _largest_first([*changes, *self.parts[2:]])

    @cached_property
    def layers(self) -> list[Change]:
        return _changes(_by_block(self.before), _by_block(self.after))

    @cached_property
    def reasons(self) -> list[Change]:
        return _changes(self.before.reasons_us, self.after.reasons_us)

    @cached_property
    def moved(self) -> list[Change] | None:
        """Where both run the same ops: each transfer whose exposed time differs."""
        graphs = (side.timeline.schedule.graph for side in (self.before, self.after))
        a, b = ([(op.name, op.work) for op in graph.ops()] for graph in graphs)
        x, y = self.before.exposures, self.after.exposures
        if a != b or self.before.op_profile.keys() != self.after.op_profile.keys():
            return None
        changes = [
            Change(
                self.before.op_profile[key].op.name,
                self.before.op_profile[key].exposed_us,
                self.after.op_profile[key].exposed_us,
                " → ".join(dict.fromkeys(s[key].reason if key in s else "hidden" for s in (x, y))),
            )
            for key in x | y
        ]
        return [each for each in _largest_first(changes) if abs(each.change_us) >= _SEEN_US]

    def to_dict(self) -> dict[str, Any]:
        lists = {"parts": self.parts, "work": self.work, "layers": self.layers}
        lists |= {"reasons": self.reasons, "ops": self.moved or []}
        return {key: [each.to_dict() for each in changes] for key, changes in lists.items()}

    def tables(self) -> list[Table]:
        return [
            _table("What the change is made of", "kernels, and exposed transfers", self.work),
            _table("By layer", "part", self.layers),
            _table("Why communication is exposed", "reason", self.reasons),
            _table("Transfers whose exposed time changed", "op", self.moved or [], 5),
        ]


def _by_block(side: StepBreakdown) -> dict[str, float]:
    """A trip that the compiler peeled off a loop counts as that loop's."""
    graph = side.timeline.schedule.graph
    # By label, which a peeled copy of an inner loop shares with its original.
    blocks: dict[str, str] = {}
    renamed: dict[str, str] = {}
    loops = [op for op in graph.ops() if op.kind is Kind.LOOP and op.label]
    for loop in loops:
        block, _, found_by = side.place((loop.calls[0], 0))
        if found_by == BY_CALL:
            renamed[block] = blocks.setdefault(loop.label, _NUMBERED.sub("", block))

    def block_of(key: OpKey, entry: Entry) -> str:
        own, label = side.place(key).block, entry.op.label
        return blocks.get(label.rpartition("/body/")[0]) or renamed.get(own, own)

    found = {name: each.time_us for name, each in sum_by(side.op_profile, block_of).items()}
    rest = side.blocks.get(AFTER_THE_END)
    return found | ({AFTER_THE_END: rest.time_us} if rest else {})


def _by_work(side: StepBreakdown) -> dict[str, Sum]:
    def work(_: OpKey, entry: Entry) -> str:
        if entry.op.kind is Kind.KERNEL or entry.is_side_kernel:
            return work_of(entry.op)
        size = getattr(entry.op.work, "group_size", 0)
        return kind_of(entry.op) + f" among {size:,}" * (size > 0)

    return sum_by(side.op_profile, work)


def _notes(a: Sum, b: Sum) -> Iterator[str]:
    if a.runs != b.runs:
        yield f"{a.runs:,} → {b.runs:,} ops"
    if (sizes := (format_bytes(a.size_bytes), format_bytes(b.size_bytes)))[0] != sizes[1]:
        yield " → ".join(sizes)
    if abs(a.comm_us - b.comm_us) > 0.01 * a.comm_us:
        yield f"{format_us(a.comm_us)} → {format_us(b.comm_us)} in transfer"


def _changes(a: Mapping[Any, float], b: Mapping[Any, float]) -> list[Change]:
    names: dict[Hashable, None] = dict.fromkeys([*a, *b])
    return _largest_first([Change(str(n), a.get(n, 0.0), b.get(n, 0.0)) for n in names])


def _largest_first(changes: list[Change]) -> list[Change]:
    held = (each for each in changes if each.before_us or each.after_us or each.note)
    return sorted(held, key=lambda each: -abs(each.change_us))


def _table(title: str, heading: str, changes: list[Change], most: int = _ROWS) -> Table:
    shown = [each for each in changes if abs(each.change_us) >= _SEEN_US or each.note][:most]
    if shown and (rest := [each for each in changes if each not in shown]):
        sums = sum(each.before_us for each in rest), sum(each.after_us for each in rest)
        shown.append(rest[0] if len(rest) == 1 else Change(f"{len(rest):,} others", *sums))
    rows = [each.cells() for each in shown]
    if any(each.note for each in shown):
        return Table(title, (heading, *_HEADER, ""), rows, ends_in_text=True)
    return Table(title, (heading, *_HEADER), [row[:-1] for row in rows])
