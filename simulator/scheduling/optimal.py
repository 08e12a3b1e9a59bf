"""`optimal`: the best order of a small graph, inside the limits that `search` keeps.

It measures how far the other schedulers are from the best, and is no scheduler for real modules.
"""

import time
from dataclasses import replace

from simulator.base.errors import InputError
from simulator.graph import Kind
from simulator.scheduling.lhs import lhs
from simulator.scheduling.local_search.footprint import Footprint
from simulator.scheduling.local_search.rewrite import Part, movable_computations, rewrite
from simulator.scheduling.memory import peak_memory
from simulator.scheduling.order_program import OrderProgram
from simulator.scheduling.problem import Problem
from simulator.scheduling.schedule import Schedule
from simulator.scheduling.search import search

# In one computation, beside its parameters, tuple elements and views.
MOST_OPS = 40
_DEFAULT_TIME_LIMIT_US = 60e6
_UNCOUNTED = frozenset({Kind.PARAMETER, Kind.ELEMENT, Kind.VIEW})


def optimal(problem: Problem) -> Schedule:
    _check_size(problem)
    settings = problem.settings
    limit_us = _DEFAULT_TIME_LIMIT_US if settings.time_limit_us is None else settings.time_limit_us
    deadline_s = time.monotonic() + limit_us / 1e6
    plain = settings.model_copy(update={"time_limit_us": None})
    searched = search(replace(problem, settings=plain))
    most_bytes = max(searched.memory_limit_bytes or 0, peak_memory(lhs(problem)).temporary_bytes)
    unproved: list[str] = []

    def solve(part: Part) -> list[int]:
        left_s = max(deadline_s - time.monotonic(), 1e-3)
        order, is_proved = OrderProgram(part, problem.comm_streams).solve(left_s)
        footprint = Footprint(part.tasks, part.buffers, part.callee_peaks, part.order)
        # The solver's tolerance can let an order pass that is a few bytes over.
        if order is not None and not footprint.try_run(order, 0, part.allowance.most_bytes):
            order, is_proved = None, False
        if not is_proved:
            unproved.append(part.tasks.computation.name)
        return min(part.order, order or part.order, key=part.evaluators[0].time_us)

    found = rewrite(problem, replace(searched, memory_limit_bytes=most_bytes), solve)
    notes = [
        f'The order of "{name}" is the best found, but is not proved optimal.' for name in unproved
    ]
    if any(cost.demands for costs in problem.prices.costs.values() for cost in costs):
        notes.append(
            "`optimal` leaves contention out, so its proof holds for the ops' plain times."
        )
    return replace(
        found, memory_limit_bytes=searched.memory_limit_bytes, notes=(*found.notes, *notes)
    )


def _check_size(problem: Problem) -> None:
    for name in sorted(movable_computations(problem.graph)):
        count = sum(op.kind not in _UNCOUNTED for op in problem.graph.computations[name].ops)
        if count > MOST_OPS:
            raise InputError(
                f'`optimal` takes at most {MOST_OPS} ops in a computation, but "{name}" has '
                f"{count:,}. Use `search`; the lower bound says how close it comes.",
                key=("scheduler",),
            )
