"""Rows of results as chart data: bars made of compute and waits, and figures in a fitting unit."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from simulator.views.drawing.charts import (
    COMPUTE,
    COPY,
    EXPOSED,
    HOST,
    IDLE,
    PAUSE,
    Bars,
    Rule,
    time_unit,
)

_KEYS = {COMPUTE: "compute_us", EXPOSED: "exposed_comm_us", IDLE: "idle_us", HOST: "host_wait_us"}
_TRACE_KEYS = {
    COMPUTE: "compute_us",
    EXPOSED: "exposed_comm_us",
    COPY: "copy_us",
    HOST: "host_wait_us",
    PAUSE: "idle_us",
}
# A part that is thinner than this in every bar would only crowd the legend.
_SEEN_SHARE = 0.001


def parts_bars(
    title: str,
    labels: Sequence[str],
    rows: Sequence[Mapping[str, Any]],
    ends: Sequence[str] = (),
    bound_us: float = 0.0,
) -> Bars:
    """`rows` hold the keys of a run's JSON."""
    keys = _TRACE_KEYS if any("copy_us" in row for row in rows) else _KEYS
    times_us = {part: [row.get(key) or 0.0 for row in rows] for part, key in keys.items()}
    longest_us = max(map(sum, zip(*times_us.values(), strict=True)))
    unit = time_unit(longest_us)
    parts: dict[str, Sequence[float]] = {
        part: [time_us / unit.us for time_us in values]
        for part, values in times_us.items()
        if part == COMPUTE or max(values) > _SEEN_SHARE * longest_us
    }
    rules = [Rule("x", bound_us / unit.us, "lower bound")] if bound_us else []
    return Bars(title, f"step time, {unit.name}", labels, parts, ends, rules)


class Scale(NamedTuple):
    """One key of some rows, in the unit that suits them."""

    key: str
    title: str
    per_unit: float

    @classmethod
    def of(cls, key: str, label: str, rows: Sequence[Mapping[str, Any]]) -> "Scale":
        if not key.endswith("_us"):
            return cls(key, label, 1.0)
        unit = time_unit(max((row.get(key) or 0.0 for row in rows), default=0.0))
        return cls(key, f"{label}, {unit.name}", unit.us)

    def value(self, row: Mapping[str, Any]) -> float | None:
        return None if row.get(self.key) is None else float(row[self.key]) / self.per_unit
