"""What a table of training runs says beyond its mean error: by source, by range and by plan."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from simulator.base.text import counted
from simulator.reports.tables import Table, percent

T = TypeVar("T")


class Outcome(NamedTuple):
    source: str
    # Shared by a source's runs that differ only in plan. Empty for a run that stands alone.
    job: str
    predicted_s: float
    measured_s: float
    # The ends of its 80% range.
    low_s: float
    high_s: float

    @property
    def error(self) -> float:
        return self.predicted_s / self.measured_s - 1

    @property
    def is_in_range(self) -> bool:
        return self.low_s <= self.measured_s <= self.high_s


def grouped(rows: Iterable[T], key: Callable[[T], Hashable]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)


def plans_by_job(outcomes: Iterable[Outcome]) -> list[list[Outcome]]:
    jobs = grouped((each for each in outcomes if each.job), lambda each: (each.source, each.job))
    return [plans for plans in jobs.values() if len(plans) > 1]


def regrets(outcomes: Iterable[Outcome]) -> list[float]:
    """For each job with several plans: how much slower than its best our first choice measures."""
    return [
        min(plans, key=lambda plan: plan.predicted_s).measured_s
        / min(plan.measured_s for plan in plans)
        - 1
        for plans in plans_by_job(outcomes)
    ]


def summarise(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """A source that ends in -x is good only for ratios, and is left out."""
    outcomes = [each for each in outcomes if not each.source.endswith("-x")]
    if not outcomes:
        return {}
    sources = {
        name: {
            "rows": len(rows),
            "mean_error": statistics.fmean(abs(row.error) for row in rows),
            "bias": statistics.fmean(row.error for row in rows),
            "worst_error": max(abs(row.error) for row in rows),
            "in_range": statistics.fmean(row.is_in_range for row in rows),
        }
        for name, rows in grouped(outcomes, lambda each: each.source).items()
    }
    found = {
        "sources": sources,
        "mean_error_over_sources": statistics.fmean(s["mean_error"] for s in sources.values()),
        "in_range": statistics.fmean(each.is_in_range for each in outcomes),
    }
    if losses := regrets(outcomes):
        figures = {"median": statistics.median(losses), "mean": statistics.fmean(losses)}
        found["first_choice_over_best"] = {"jobs": len(losses), **figures, "worst": max(losses)}
    return found


def tables_of(summary: dict[str, Any]) -> list[Table]:
    if not summary:
        return []
    rows = [
        (
            name or "none given",
            f"{each['rows']:,}",
            percent(each["mean_error"]),
            percent(each["bias"], signed=True),
            percent(each["worst_error"]),
            f"{each['in_range']:.0%}",
        )
        for name, each in summary["sources"].items()
    ]
    caption = f"{summary['in_range']:.0%} of the runs lie inside their 80% range."
    if len(rows) > 1:
        caption += f" The mean over sources is {percent(summary['mean_error_over_sources'])}."
    if plans := summary.get("first_choice_over_best"):
        caption += (
            f" Over {counted(plans['jobs'], 'job')} with several plans, the one predicted "
            f"fastest measures {percent(plans['median'])} slower than the best at the median, and "
            f"{percent(plans['mean'])} on the mean."
        )
    columns = ("source", "rows", "mean", "bias", "worst", "in range")
    return [Table("Error by source", columns, rows, caption=caption)]
