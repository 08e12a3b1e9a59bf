"""Gives transfers a head start on the matmuls that would take every SM from them.

    start  matmul  …  small      →      start  small  matmul  …

Any kernel between the two lets the transfer get its SMs first. The shortest that is free to move
is taken, so that little else changes.
"""

from collections.abc import Sequence

from simulator.scheduling.local_search.evaluator import Evaluator
from simulator.scheduling.local_search.tasks import Sort, Tasks

# How far a kernel is looked for, in places either way.
_REACH = 96


def with_head_starts(tasks: Tasks, costs: Evaluator, run: Sequence[int]) -> list[int]:
    # A moved kernel's place lies between two others'.
    places: dict[int, float] = {task: place for place, task in enumerate(run)}
    free = [
        tasks.sorts[task] is Sort.KERNEL and costs.times_us[task] > 0 and task not in costs.rivals
        for task in run
    ]
    racing = []
    for place, task in enumerate(run):
        if task in costs.racers:
            for later in range(place + 1, len(run)):
                if run[later] == tasks.mate[task]:
                    break
                if run[later] in costs.rivals:
                    racing.append(place)
                    break
                if free[later]:
                    free[later] = False
                    break
    for place in racing:
        best, best_us = None, costs.times_us[run[place]]
        for other in range(max(place - _REACH, 0), min(place + _REACH, len(run))):
            if not free[other] or costs.times_us[task := run[other]] >= best_us:
                continue
            if other < place:
                fits = all(places.get(each, len(run)) > place + 0.5 for each in tasks.after[task])
            else:
                fits = all(places.get(each, -1) <= place for each in tasks.before[task])
            if fits:
                best, best_us = other, costs.times_us[task]
        if best is not None:
            free[best], places[run[best]] = False, place + 0.5
    return sorted(run, key=places.__getitem__)
