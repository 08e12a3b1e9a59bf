"""`search`: starts from `lhs` and improves it within a budget.

`lhs` never looks ahead: it opens a window for whichever done it meets, and fills it with whatever
is ready. Search repacks stretches of that order, forwards and backwards, and keeps what is
quicker. The parts are in local_search/.
"""

import math
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from random import Random

from simulator.base.errors import InputError
from simulator.scheduling.bounds import computation_bounds
from simulator.scheduling.lhs import lhs, walk_graph
from simulator.scheduling.local_search.refine import Refiner
from simulator.scheduling.local_search.rewrite import Part, movable_computations, rewrite
from simulator.scheduling.problem import Orders, Problem
from simulator.scheduling.resources import busiest
from simulator.scheduling.schedule import Schedule

# The default budget is as many sweeps as visit this many ops, but within these counts.
_DEFAULT_VISITS = 2_000_000
_FEWEST_SWEEPS, _MOST_SWEEPS = 2, 3000
# Inside a compile, a graph of so many ops gets half of that, which keeps most of its gain.
_LARGE_GRAPH_OPS = 10_000
# By default it also stops once this many sweeps for each transfer have found nothing.
_PATIENCE = 60


def search(problem: Problem) -> Schedule:
    if len(problem.robust) < len(problem.settings.robust):
        raise InputError("`robust` names cost models, but the Problem holds no prices from them.")
    began_s = time.monotonic()
    start, walks = walk_graph(problem)
    is_pressed = 2 * max(w.peak_bytes for w in walks.values()) > (start.memory_limit_bytes or 0)
    searcher = _Searcher(problem, _other_starts(problem, is_pressed), began_s)
    return rewrite(problem, start, searcher.improve)


def search_from(problem: Problem, start: Schedule) -> Schedule:
    """The same from another order, whose memory and overlap it may keep even above the limits."""
    searcher = _Searcher(problem, [lhs(problem).orders], time.monotonic(), in_compile=True)
    return rewrite(problem, start, searcher.improve)


def _other_starts(problem: Problem, is_pressed: bool) -> list[Orders]:
    """The given order, and those of `lhs` without the settings that often mislead it."""
    computations = problem.graph.computations
    starts: list[Orders] = [{name: range(len(each.ops)) for name, each in computations.items()}]
    changes: list[dict[str, int]] = []
    if is_pressed:
        changes.append({"memory_limit_bytes": sys.maxsize})
    if problem.settings.overlap_limit > 1:
        changes.append({"overlap_limit": 1})
    for change in changes:
        starts.append(
            lhs(replace(problem, settings=problem.settings.model_copy(update=change))).orders
        )
    return starts


class _Searcher:
    """Shares the budget among the computations."""

    def __init__(
        self, problem: Problem, starts: list[Orders], began_s: float, in_compile: bool = False
    ) -> None:
        graph, limit_us = problem.graph, problem.settings.time_limit_us
        self._deadline_s = None if limit_us is None else began_s + limit_us / 1e6
        self._starts = starts
        self._settings, self._comm_streams = problem.settings, problem.comm_streams
        self._bounds = computation_bounds(graph, problem.prices, problem.comm_streams)
        self._ops_left = sum(len(graph.computations[n].ops) for n in movable_computations(graph))
        sweeps = _DEFAULT_VISITS // (1 + len(problem.robust)) // max(self._ops_left, 1)
        sweeps //= 2 if in_compile and self._ops_left >= _LARGE_GRAPH_OPS else 1
        self._default_sweeps = min(max(sweeps, _FEWEST_SWEEPS), _MOST_SWEEPS)

    def improve(self, part: Part) -> list[int]:
        tasks, settings, computation = part.tasks, self._settings, part.tasks.computation
        refiner = Refiner(part, self._comm_streams, Random(f"{settings.seed} {computation.name}"))
        for orders in self._starts:
            used = busiest(computation, orders[computation.name], part.callee_slots)
            if all(count <= part.allowance.slots[resource] for resource, count in used.items()):
                refiner.offer(tasks.from_positions(orders[computation.name]))
        is_default = settings.iterations is None and self._deadline_s is None
        patience = _PATIENCE * len(tasks.mate) // 2 if is_default else math.inf
        # Under several cost models, the estimator's bound does not end the search.
        goal_us = 0.0 if len(part.evaluators) > 1 else self._bounds[computation.name].time_us
        spent_after = self._budget(len(computation.ops))
        sweeps = last_gain = 0
        while (spent := spent_after(sweeps)) < 1 and sweeps - last_gain < patience:
            if refiner.best_us[0] <= goal_us * (1 + 1e-9):
                break
            sweeps += 1
            if refiner.sweep(spent):
                last_gain = sweeps
        return refiner.best

    def _budget(self, ops: int) -> Callable[[int], float]:
        """The share of the next computation's budget that is spent after some sweeps."""
        share, self._ops_left = ops / self._ops_left, self._ops_left - ops
        most = self._settings.iterations
        if self._deadline_s is None:
            return lambda sweeps: sweeps / (most or self._default_sweeps)
        began_s = time.monotonic()
        allowed_s = max((self._deadline_s - began_s) * share, 1e-9)
        return lambda sweeps: max(
            (time.monotonic() - began_s) / allowed_s, sweeps / most if most else 0
        )
