"""What became of each plan, and why the others lose to the best."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import inf
from typing import Any

from simulator.base.text import counted
from simulator.base.units import format_bytes, format_us
from simulator.hardware.cluster import Cluster
from simulator.reports.tables import percent
from simulator.scenario.ranges import is_inside_error
from simulator.studies.metric import STEP_TIME, Metric
from simulator.studies.plan.result import Counts, PlanSearch
from simulator.studies.plan.search import Search
from simulator.studies.plan.settings import PlanSettings
from simulator.studies.plan.space import Plannable, label_of, workload_keys
from simulator.studies.workers.task import Row

_PARTS = {
    "compute_us": "compute",
    "exposed_comm_us": "exposed communication",
    "idle_us": "waiting for other ranks",
    "host_wait_us": "waiting for the host",
}
_FAR_BELOW = 0.8
# These follow from the other degrees.
_NOT_ALTERNATIVES = ("dp", "fsdp")


def conclude(
    search: Search, workload: Plannable, cluster: Cluster, settings: PlanSettings, headroom: float
) -> PlanSearch:
    ranked, survivors = search.ranked(), search.survivors(settings.top)
    frontier = _frontier(search, ranked)
    rows = {
        number: {
            "label": label_of(search.plans[number]),
            "plan": workload_keys(search.plans[number], workload),
            **row,
            "on_frontier": number in frontier,
            "why": _why(search, row, search.rows[ranked[0]] if ranked else row),
        }
        for number, row in search.rows.items()
    }
    for number in ranked:
        rows[number] |= beside_best(search.metric, rows[number], rows[ranked[0]])
    too_large = [n for n, each in search.screens.items() if each.memory_bytes > search.limit_bytes]
    counts = Counts(
        plans=len(search.plans),
        invalid=len(search.failures),
        too_large=len(too_large),
        too_slow=len(search.untried()) - len(survivors),
        not_simulated=len(survivors),
        simulated=len(rows),
    )
    best_cost = search.metric.cost(rows[ranked[0]]) if ranked else inf
    floor = min((search.screens[number].cost for number in survivors), default=inf)
    return PlanSearch(
        title=f"Plans for {workload.model.name} on {cluster}",
        metric=search.metric,
        rows=tuple(rows[number] for number in ranked[: settings.top]),
        slower=tuple(rows[number] for number in ranked[settings.top :]),
        others=tuple(row for number, row in sorted(rows.items()) if number not in ranked),
        alternatives=tuple(_alternatives(search, ranked)) if ranked else (),
        searched={key: sorted({each[key] for each in search.plans}) for key in search.plans[0]},
        counts=counts,
        headroom=headroom,
        memory_limit_bytes=search.limit_bytes,
        unproven_share=1 - floor / best_cost if floor < best_cost else 0.0,
        why_none="" if ranked else _why_none(search, too_large),
        notes=tuple(_notes(search)),
    )


def beside_best(metric: Metric, row: Row, best: Row) -> Row:
    """How much slower a plan is, and whether the errors of such ratios could turn that round."""
    losses = None if row is best else metric.loss_range(row, best)
    loss = metric.cost(row) / (metric.cost(best) or 1.0) - 1
    return {
        "slower_by": loss if loss < inf else None,
        "slower_by_range": losses and list(losses),
        "inside_error": is_inside_error(losses),
    }


def _frontier(search: Search, ranked: Sequence[int]) -> set[int]:
    found, least_bytes = set(), inf
    for number in ranked:
        if (size_bytes := search.rows[number]["peak_memory_bytes"]) < least_bytes:
            found.add(number)
            least_bytes = size_bytes
    return found


def _why(search: Search, row: Row, best: Row) -> str:
    if row["peak_memory_bytes"] > search.limit_bytes:
        return f"needs {format_bytes(row['peak_memory_bytes'])}"
    if search.metric.cost(row) == inf:
        return "no rate meets the latency limits"
    if row is best:
        return ""
    if search.metric.cost(row) <= search.metric.cost(best):
        return "as fast"
    if search.metric is not STEP_TIME:
        batch = f"batches of {row['mean_batch']:,.0f}"
        is_cramped = row["kv_cache_tokens"] < _FAR_BELOW * best["kv_cache_tokens"]
        if is_cramped and row["mean_batch"] < best["mean_batch"]:
            return f"{batch}, in a cache of {row['kv_cache_tokens']:,} tokens"
        return f"{batch}, at {format_us(row['tpot_p50_us'] or 0)} a token"
    more_us, part = max((row[key] - best[key], name) for key, name in _PARTS.items())
    return f"{format_us(more_us)} more {part}"


def _alternatives(search: Search, ranked: Sequence[int]) -> Iterator[Row]:
    """For each value that the best plan does not have: the best that is known with it."""
    best, places = search.plans[ranked[0]], {number: at for at, number in enumerate(ranked)}
    best_row, untried = search.rows[ranked[0]], set(search.untried())
    best_cost = search.metric.cost(best_row)
    for key in (key for key in best if key not in _NOT_ALTERNATIVES):
        with_value: dict[Any, list[int]] = defaultdict(list)
        for number in search.screens:
            if search.plans[number][key] != best[key] and number not in search.failures:
                with_value[search.plans[number][key]].append(number)
        for value, numbers in sorted(with_value.items()):
            floors = [search.screens[number].cost for number in numbers if number in untried]
            fitting = [number for number in numbers if number in places]
            row = search.rows[min(fitting, key=places.__getitem__)] if fitting else None
            # A poor plan that happened to be simulated must not speak for better ones ruled out.
            if row and not best_cost < min(floors, default=inf) < _FAR_BELOW * search.metric.cost(
                row
            ):
                loss = percent(search.metric.cost(row) / best_cost - 1)
                why = f"{loss} slower: {_why(search, row, best_row)}"
            elif floors:
                loss = percent(min(floors) / best_cost - 1)
                is_proven = min(floors) > best_cost
                why = f"at least {loss} slower" if is_proven else "estimated slower; not simulated"
            elif (least := min(_memory_bytes(search, n) for n in numbers)) > search.limit_bytes:
                why = f"needs at least {format_bytes(least)}"
            else:
                why = "no rate meets the latency limits"
            yield {"choice": key, "value": value, "why": why}


def _memory_bytes(search: Search, number: int) -> int:
    row = search.rows.get(number)
    return int(row["peak_memory_bytes"]) if row else search.screens[number].memory_bytes


def _why_none(search: Search, too_large: Sequence[int]) -> str:
    fitting = [n for n in search.rows if _memory_bytes(search, n) <= search.limit_bytes]
    if fitting:
        quickest = min(fitting, key=lambda number: search.rows[number]["tpot_p50_us"] or inf)
        said = [each for each in search.rows[quickest]["warnings"] if each.startswith("No rate")]
        label = label_of(search.plans[quickest])
        return f"No plan meets the latency limits. The nearest is {label}. {' '.join(said)}".strip()
    smallest = min([*search.rows, *too_large], key=lambda number: _memory_bytes(search, number))
    return (
        f"No plan fits in {format_bytes(search.limit_bytes)}. The smallest, "
        f"{label_of(search.plans[smallest])}, needs at least "
        f"{format_bytes(_memory_bytes(search, smallest))} a GPU. Add GPUs, or take a smaller job."
    )


def _notes(search: Search) -> Iterator[str]:
    if search.failures:
        number, failure = min(search.failures.items())
        yield (
            f"{counted(len(search.failures), 'plan')} could not run. The first, "
            f"{label_of(search.plans[number])}: {failure.as_error()}"
        )
    for number, row in sorted(search.rows.items()):
        if search.metric.cost(row) < search.screens[number].cost:
            yield (
                f"{label_of(search.plans[number])} beat its own bound, so a better plan may have "
                "been ruled out. That happens under a cost model that prices like layers unalike."
            )
            return
