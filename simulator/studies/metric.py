"""The figure by which a study ranks its rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from simulator.base.units import format_us
from simulator.scenario.ranges import STEP_KEY, Basis, Range, gain_range, times_text


class Metric(NamedTuple):
    key: str
    label: str
    more_is_better: bool = False

    def text(self, row: Mapping[str, Any]) -> str:
        value = row[self.key]
        return format_us(value) if self.key.endswith("_us") else f"{value:,.1f}"

    def cost(self, row: Mapping[str, Any]) -> float:
        """In proportion to the time that the same work takes."""
        value = float(row[self.key] or 0)
        if self.more_is_better:
            return 1 / value if value else float("inf")
        return value

    def range_text(self, row: Mapping[str, Any]) -> str:
        if self.key.endswith("_us"):
            return times_text(row.get(STEP_KEY))
        rates = row.get(f"{self.key}_range")
        return "{:,.0f} to {:,.0f}".format(*rates) if rates else "–"

    def loss_range(
        self, row: Mapping[str, Any], best: Mapping[str, Any], is_order: bool = False
    ) -> Range | None:
        """Of how much slower `row` is. One that has only its main figures errs as `best` does."""
        # A server's output at a given load is that load, and no prediction.
        if self is TOKENS_AT_A_LOAD or "range_basis" not in best or not self.cost(best):
            return None
        bases = (Basis.of_row(each if "range_basis" in each else best) for each in (row, best))
        return gain_range(self.cost(row) / self.cost(best) - 1, next(bases), next(bases), is_order)


STEP_TIME = Metric("step_time_us", "step time")
SERVED_TOKENS = Metric("max_tokens_per_s_per_gpu", "tokens/s per GPU", more_is_better=True)
TOKENS_AT_A_LOAD = Metric("tokens_per_s_per_gpu", "tokens/s per GPU", more_is_better=True)


def metric_of(mode: object) -> Metric:
    return SERVED_TOKENS if mode == "serve" else STEP_TIME
