"""Refit models/training/ to measured steps, and report the errors with each source left out.

python -m tools.refit.training [more.csv]

The file adds the sources that are not bundled.
"""

import gc
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import yaml

from simulator.accuracy.validation.training import BUNDLED_RUNS, BUNDLED_SWEEP, Run, read_runs
from simulator.accuracy.validation.training_summary import Outcome, grouped, regrets, summarise
from simulator.base.files import PathLike, write_text
from simulator.costs.hardware.software.training import CONSTANTS_PATH, fitted
from simulator.scenario.measured_step import EFFICIENCIES, Adjustment, carried_share, solve
from simulator.scheduling.memory import peak_memory
from simulator.workloads.training.figures import VALIDATED_PATH, class_of
from tools.refit import traced
from tools.refit.training_model import (
    Linearised,
    constants_of,
    fit,
    linearised,
    rough_step_us,
    simulate,
    sources_of,
)
from tools.refit.training_ranges import held_out_outcomes, measured_widening, validated

HELD_OUT_PATH = CONSTANTS_PATH.with_name("held_out.yaml")
SWEEP = "vtrain-single"
# The fit takes one in so many of the sweep's rows. All are predicted.
_SWEEP_STRIDE = 8
_WRITTEN = "# Written by `python -m tools.refit.training`"
_HEADERS = {
    CONSTANTS_PATH: f"""{_WRITTEN}; docs/training.md explains each constant.
# A name with a dot is one software stack's or GPU's factor on the name before it.
# Fitted to published training steps. `sources` counts those with a run that each constant moves.
""",
    VALIDATED_PATH: f"""{_WRITTEN}: the errors with each source left out of the fit,
# and the range of the runs that they were found on.
""",
    HELD_OUT_PATH: f"""{_WRITTEN}: for each source, the constants fitted without it
# and each of its rows' errors under those. Tests hold the README's figures to this file.
""",
}


def timed_runs(more: PathLike | None) -> list[Run]:
    runs = [*read_runs(BUNDLED_RUNS)[0], *read_runs(BUNDLED_SWEEP)[0]]
    bundled = {run.source for run in runs}
    runs += [run for run in (read_runs(more)[0] if more else ()) if run.source not in bundled]
    return [run for run in runs if run.step_time_s and not run.source.endswith("-x")]


def refit(more: PathLike | None) -> str:
    """Writes the constants, the ranges and the held-out errors, and gives a report in Markdown."""
    by_source = grouped(timed_runs(more), lambda run: run.source)
    # The traced steps gave their own constants, so their step times stay a check.
    taken = {name: runs for name, runs in by_source.items() if name != traced.SOURCE}
    taken[SWEEP] = taken[SWEEP][::_SWEEP_STRIDE]
    rows = list(linearised((run for runs in taken.values() for run in runs), fitted()))
    folds = {name: fit([row for row in rows if row.run.source != name]) for name in by_source}
    held_out, memory_errors = [], []
    for name, runs in by_source.items():
        for run in runs:
            row, memory_bytes = predicted(run, folds[name])
            held_out.append(row)
            if run.peak_memory_bytes:
                memory_errors.append((name, memory_bytes / run.peak_memory_bytes - 1))
    outcomes, constants = held_out_outcomes(held_out), fit(rows)
    felt = {name: len(sources) for name, sources in sources_of(rows).items() if name in constants}
    contents: dict[Any, dict[str, Any]] = {
        CONSTANTS_PATH: {"constants": constants, "sources": dict(sorted(felt.items()))},
        VALIDATED_PATH: validated(held_out),
        HELD_OUT_PATH: _record(held_out, outcomes, folds),
    }
    for path, data in contents.items():
        flow = None if path == HELD_OUT_PATH else False
        text = yaml.safe_dump({"version": 1} | data, sort_keys=False, default_flow_style=flow)
        write_text(path, _HEADERS[path] + text)
    return "\n".join(_report(held_out, outcomes, memory_errors))


def predicted(run: Run, values: Mapping[str, float]) -> tuple[Linearised, int]:
    """With its peak memory, if that was measured."""
    constants = constants_of(job := run.job(), values)
    timeline = simulate(job, constants, run.scenario.settings)
    memory_bytes = peak_memory(timeline.schedule).total_bytes if run.peak_memory_bytes else 0
    return Linearised(run, job, constants, timeline.step_time_us / 1e6), memory_bytes


def _record(
    rows: Sequence[Linearised], outcomes: Sequence[Outcome], folds: Mapping[str, Any]
) -> dict[str, Any]:
    sources = {
        name: {
            "constants": folds[name],
            "in_range": sum(outcome.is_in_range for _, outcome in pairs),
            "errors": {row.run.id: round(outcome.error, 4) for row, outcome in pairs},
        }
        for name, pairs in grouped(zip(rows, outcomes, strict=True), lambda p: p[1].source).items()
    }
    return {"sources": sources}


def _step_us(row: Linearised) -> Callable[..., float]:
    """The row's step under each of the EFFICIENCIES."""

    @cache
    def rough_us(*efficiencies: float) -> float:
        named = dict(zip(EFFICIENCIES, efficiencies, strict=True))
        return rough_step_us(row.job, row.constants, row.run.scenario.settings, **named)

    return lambda *each: row.time_s * 1e6 * rough_us(*each) / rough_us(1.0, 1.0, 1.0)


def adjustments(rows: Sequence[Linearised]) -> list[Adjustment]:
    """What each row would find, were it the step that a user had measured."""
    return [solve(_step_us(row), row.measured_s * 1e6) for row in rows]


def errors_given_one_step(
    rows: Sequence[Linearised], found: Sequence[Adjustment], least_share: float = 0.0
) -> list[float]:
    """Each row's mean error when, in turn, each other row of its source and GPU was measured.

    With a `least_share` of 1, only rows of the same model and framework are taken as measured.
    """

    def place(row: Linearised) -> tuple[str, str]:
        return row.run.source, row.job.cluster.gpu.name

    errors = []
    for row in rows:
        step_us = _step_us(row)
        times_us = [
            step_us(*adjustment.carried(share).efficiencies.values())
            for other, adjustment in zip(rows, found, strict=True)
            if other is not row and place(other) == place(row)
            if (share := carried_share(other.run.workload, row.run.workload)) >= least_share
        ]
        misses = [abs(time_us / 1e6 / row.measured_s - 1) for time_us in times_us]
        errors += [statistics.fmean(misses)] if misses else []
    return errors


def _report(
    rows: Sequence[Linearised], outcomes: Sequence[Outcome], memory: Sequence[tuple[str, float]]
) -> Iterator[str]:
    def line(name: str, errors: Iterable[float]) -> Iterator[str]:
        if sizes := [abs(error) for error in errors]:
            figures = statistics.fmean(sizes), statistics.median(sizes), max(sizes)
            yield f"| {name} | {len(sizes)} | {' | '.join(f'{each:.1%}' for each in figures)} |"

    apart = SWEEP, traced.SOURCE
    published = [row for row in rows if row.run.source not in apart]
    yield "| left out of the fit | rows | mean | median | worst |\n|---|--:|--:|--:|--:|"
    for name, members in sorted(grouped(published, lambda row: class_of(row.job)).items()):
        yield from line(name, (row.time_s / row.measured_s - 1 for row in members))
    others = [each for each in outcomes if each.source not in apart]
    yield from line("all", (each.error for each in others))
    # Up to six rows of each source, evenly spaced, since each is tried against every other.
    by_source = grouped(published, lambda row: row.run.source).values()
    some = [row for members in by_source for row in members[:: -(-len(members) // 6)]]
    found = adjustments(some)
    yield from line("given one measured step of any job", errors_given_one_step(some, found))
    alike = errors_given_one_step(some, found, least_share=1.0)
    yield from line("given one of the same model and framework", alike)
    yield from line("our first plan over the best", regrets(others))
    yield from line("the same on the sweep", regrets(o for o in outcomes if o.source == SWEEP))
    for name, errors in grouped(memory, lambda each: each[0]).items():
        yield from line(f"peak memory, {name}", (error for _, error in errors))
    yield "\n| source | rows | mean | bias | worst | in range |\n|---|--:|--:|--:|--:|--:|"
    for name, each in summarise(outcomes)["sources"].items():
        yield (
            f"| `{name}` | {each['rows']} | {each['mean_error']:.1%} | {each['bias']:+.1%} | "
            f"{each['worst_error']:.1%} | {each['in_range']:.0%} |"
        )
    summary = summarise(others)
    by_source_in_range = statistics.fmean(s["in_range"] for s in summary["sources"].values())
    yield (
        f"\nWithout the sweep and the traced steps: {summary['mean_error_over_sources']:.1%} over "
        f"sources; in range {summary['in_range']:.0%} of rows and {by_source_in_range:.0%} over "
        f"sources. Errors outside all other sources are {measured_widening(rows):.2f} times those "
        "of all."
    )


if __name__ == "__main__":
    gc.set_threshold(200_000, 20, 100)
    print(refit(sys.argv[1] if len(sys.argv) > 1 else None))
