"""The preemptive single-machine relaxation: how soon a DAG of jobs could end.

A job's head is the time that must pass before it, and its tail the time that must follow it.
The longest path gives both. They grow when the jobs before one have to share a machine:

        ┌─ a: 3 ─┐
    ────┤        ├── c         the path gives c a head of 4, but a and b
        └─ b: 4 ─┘             run on one stream, so its head is 7

Then no set of jobs on one machine can end before its least head + its work + its least tail.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush

# Ancestors are looked for within blocks of this many jobs, so that the time is linear.
_BLOCK = 8192
# A head is raised only where two branches with heavy jobs join, and at most this often a block.
_MOST_RAISED = 768
# So few are quicker without numpy.
_FEW_JOBS = 300


@dataclass
class Jobs:
    """Each job comes after its predecessors."""

    before: list[list[int]] = field(default_factory=list)
    times_us: list[float] = field(default_factory=list)
    # By machine, the work that each job gives it while it runs.
    loads_us: dict[Hashable, dict[int, float]] = field(default_factory=dict)

    def add(self, before: list[int], time_us: float = 0.0, machine: Hashable = None) -> int:
        job = len(self.before)
        self.before.append(before)
        self.times_us.append(time_us)
        if machine is not None and time_us:
            self.loads_us.setdefault(machine, {})[job] = time_us
        return job

    def successors(self) -> list[list[int]]:
        after: list[list[int]] = [[] for _ in self.before]
        for job, before in enumerate(self.before):
            for predecessor in before:
                after[predecessor].append(job)
        return after


def least_time_us(jobs: Jobs) -> float:
    order, after = range(len(jobs.before)), jobs.successors()
    if all(job - 1 in jobs.before[job] for job in order[1:]):
        return sum(jobs.times_us)
    return _with_machines_us(
        jobs, _heads(jobs, jobs.before, order), _heads(jobs, after, order[::-1])
    )


def by_paths_us(jobs: Jobs) -> float:
    """With heads and tails from longest paths alone, for jobs in any order. 0 if they deadlock."""
    after, times_us = jobs.successors(), jobs.times_us
    unmet = list(map(len, jobs.before))
    order = [job for job, count in enumerate(unmet) if not count]
    heads, tails = [0.0] * len(unmet), [0.0] * len(unmet)
    for job in order:
        end_us = heads[job] + times_us[job]
        for later in after[job]:
            if end_us > heads[later]:
                heads[later] = end_us
            unmet[later] -= 1
            if not unmet[later]:
                order.append(later)
    for job in reversed(order):
        rest_us = tails[job] + times_us[job]
        for earlier in jobs.before[job]:
            if rest_us > tails[earlier]:
                tails[earlier] = rest_us
    return _with_machines_us(jobs, heads, tails) if len(order) == len(unmet) else 0.0


def _with_machines_us(jobs: Jobs, heads: Sequence[float], tails: Sequence[float]) -> float:
    longest_us = max(map(sum, zip(heads, jobs.times_us, tails, strict=True)), default=0.0)
    each_machine = (
        _one_machine_us((heads[job], work_us, tails[job]) for job, work_us in loads.items())
        for loads in jobs.loads_us.values()
    )
    return max(longest_us, max(each_machine, default=0.0))


def _heads(jobs: Jobs, before: Sequence[Sequence[int]], order: Sequence[int]) -> list[float]:
    times_us = jobs.times_us
    heads, ends = [0.0] * len(times_us), [0.0] * len(times_us)
    for first in range(0, len(order), _BLOCK):
        block = order[first : first + _BLOCK]
        heavy, after_all = _machines_in(jobs, block)
        block_heads, raises_left = list[float](), _MOST_RAISED
        # Each job's ancestors in the block and itself, as bits by their places.
        lineage: dict[int, int] = {}
        for place, job in enumerate(block):
            head, ancestors = 0.0, 0
            for predecessor in before[job]:
                if ends[predecessor] > head:
                    head = ends[predecessor]
                ancestors |= lineage.get(predecessor, 0)
            if len(before[job]) > 1 and raises_left:
                joined = ancestors & heavy
                if joined not in [lineage.get(each, 0) & heavy for each in before[job]]:
                    head, raises_left = (
                        max(head, after_all(ancestors, block_heads)),
                        raises_left - 1,
                    )
            heads[job], ends[job] = head, head + times_us[job]
            block_heads.append(head)
            lineage[job] = ancestors | 1 << place
    return heads


def _machines_in(
    jobs: Jobs, block: Sequence[int]
) -> tuple[int, Callable[[int, list[float]], float]]:
    """The block's heavy jobs as bits, and when a set of its jobs can be done, given their heads."""
    places = {job: place for place, job in enumerate(block)}
    every = (
        sorted((places[j], own[j]) for j in places.keys() & own) for own in jobs.loads_us.values()
    )
    loads = [own for own in every if len(own) > 1]
    if len(block) > _FEW_JOBS:
        from simulator.scheduling.machines import Machines

        machines = Machines(loads, len(block), len(block) / _BLOCK)
        return machines.heavy, machines.after_all

    def after_all(ancestors: int, heads: list[float]) -> float:
        sets = ([(heads[p], us, 0.0) for p, us in own if ancestors >> p & 1] for own in loads)
        return max(map(_one_machine_us, sets), default=0.0)

    return sum({1 << place for own in loads for place, _ in own}), after_all


def _one_machine_us(jobs: Iterable[tuple[float, float, float]]) -> float:
    """Jackson's preemptive schedule of (head, work, tail): always run the longest tail."""
    waiting: list[tuple[float, float]] = []
    now_us = latest_us = 0.0
    for head_us, work_us, tail_us in [*sorted(jobs), (float("inf"), 0.0, 0.0)]:
        while waiting and now_us < head_us:
            minus_tail_us, left_us = heappop(waiting)
            if now_us + left_us > head_us:
                heappush(waiting, (minus_tail_us, left_us - (head_us - now_us)))
                break
            now_us += left_us
            latest_us = max(latest_us, now_us - minus_tail_us)
        now_us = max(now_us, head_us)
        heappush(waiting, (-tail_us, work_us))
    return latest_us
