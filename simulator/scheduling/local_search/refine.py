"""Improves one computation's order, a run at a time.

Where nothing is in flight, an order can be cut, and its time is the sum of its runs' times. A
sweep cuts it at random, repacks each run, and keeps each result that is no slower and fits in
memory. Runs gain independently, so a module of 32 layers is improved in 32 places at once.
"""

import math
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from random import Random

from simulator.scheduling.local_search.footprint import Footprint
from simulator.scheduling.local_search.head_start import with_head_starts
from simulator.scheduling.local_search.nudge import nudge
from simulator.scheduling.local_search.repack import Repacker, Tactic
from simulator.scheduling.local_search.rewrite import Part
from simulator.scheduling.local_search.tasks import Sort
from simulator.scheduling.resources import COLLECTIVES

# The transfers in a run.
_RUN_LENGTHS = (4, 8, 16, 32, 64, 128, 1024)
# Early on, a result may be slower by about this share of the mean time for each transfer.
_WARMTH = 0.03
# A short run whose repacking needs too much memory gets this many smaller moves.
_NUDGES, _LONGEST_NUDGED = 8, 128
# A small computation is one run, and can afford more.
_MORE_NUDGES, _SMALL_ORDER = 48, 40
_ROUNDING = 1e-12


class _Outcome(Enum):
    TAKEN = auto()
    NO_BETTER = auto()
    TOO_LARGE = auto()


class Refiner:
    """With several evaluators it lowers the sum of their times, each relative to where it began."""

    def __init__(self, part: Part, comm_streams: int, random: Random) -> None:
        tasks, order, evaluators = part.tasks, part.order, part.evaluators
        self._tasks, self._evaluators, self._order = tasks, evaluators, list(order)
        self._footprint = Footprint(tasks, part.buffers, part.callee_peaks, order)
        self._most_bytes, self._slots = part.allowance
        self._has_races = bool(evaluators[0].racers and evaluators[0].rivals)
        self._random, self._pairs = random, len(tasks.mate) // 2
        self._repackers = [Repacker(tasks, e.packing_times_us(), comm_streams) for e in evaluators]
        self._first_us = [each.time_us(order) for each in evaluators]
        self._now_us = list(self._first_us)
        self._weights = [1 / time_us if time_us else 0.0 for time_us in self._first_us]
        # The best so far that is no slower than the first under any evaluator.
        self.best, self.best_us = order, list(self._first_us)

    def sweep(self, progress: float) -> bool:
        """Whether it found a new best. `progress` runs from 0 to 1 over the budget."""
        warmth = _WARMTH * (1 - progress) * len(self._weights) / self._pairs
        for first, end in list(self._runs(self._random.choice(_RUN_LENGTHS))):
            allowance = -warmth * math.log(1 - self._random.random())
            new = self._repacked(self._order[first:end])
            if new is not None and self._has_races:
                new = with_head_starts(self._tasks, self._evaluators[0], new)
            if new is not None and self._try(new, first, allowance) is _Outcome.TOO_LARGE:
                self._nudge(first, end, allowance)
        return self._keep_if_best()

    def offer(self, order: list[int]) -> None:
        """Go on from this order if it is better."""
        self._try(order, 0, 0.0)
        self._keep_if_best()

    def _keep_if_best(self) -> bool:
        pairs = zip(self._now_us, self._first_us, strict=True)
        if any(now_us > first_us * (1 + _ROUNDING) for now_us, first_us in pairs):
            return False
        if self._score(self._now_us) >= self._score(self.best_us) - 1000 * _ROUNDING:
            return False
        self.best, self.best_us = list(self._order), list(self._now_us)
        return True

    def _score(self, times_us: Sequence[float]) -> float:
        return sum(w * time_us for w, time_us in zip(self._weights, times_us, strict=True))

    def _runs(self, length: int) -> Iterator[tuple[int, int]]:
        """The first and end places of runs of about `length` transfers."""
        first = in_flight = 0
        count = self._random.randrange(length) if length < self._pairs else 0
        for place, task in enumerate(self._order if length < self._pairs else ()):
            if not (sort := self._tasks.sorts[task]):
                continue
            if sort is Sort.START:
                in_flight += 1
            elif sort is Sort.DONE:
                in_flight, count = in_flight - 1, count + 1
                if count >= length and not in_flight:
                    yield first, place + 1
                    first, count = place + 1, 0
        yield first, len(self._order)

    def _try(self, new: list[int], first: int, allowance: float) -> _Outcome:
        end = first + len(new)
        old = self._order[first:end]
        if new == old:
            return _Outcome.NO_BETTER
        changes_us = [each.time_us(new) - each.time_us(old) for each in self._evaluators]
        after_us = [now + change for now, change in zip(self._now_us, changes_us, strict=True)]
        if self._cost(after_us) > self._cost(self._now_us) + allowance + _ROUNDING:
            return _Outcome.NO_BETTER
        if not self._footprint.try_run(new, first, self._most_bytes):
            return _Outcome.TOO_LARGE
        self._order[first:end], self._now_us = new, after_us
        return _Outcome.TAKEN

    def _nudge(self, first: int, end: int, allowance: float) -> None:
        nudges = _MORE_NUDGES if len(self._order) <= _SMALL_ORDER else _NUDGES
        for _ in range(nudges if end - first <= _LONGEST_NUDGED else 0):
            new = nudge(self._tasks, self._order[first:end], self._slots, self._random)
            if new is not None:
                self._try(new, first, allowance)

    def _cost(self, times_us: Sequence[float]) -> float:
        """The score, in which a loss against the first order weighs far more than a gain."""
        if len(times_us) == 1:
            return self._score(times_us)
        losses_us = [
            max(now - first, 0.0) for now, first in zip(times_us, self._first_us, strict=True)
        ]
        return self._score(times_us) + 100 * self._score(losses_us)

    def _repacked(self, run: list[int]) -> list[int] | None:
        random, tasks = self._random, self._tasks
        tactic, repacker = _draw_tactic(random), random.choice(self._repackers)
        opener = Sort.DONE if tactic.backwards else Sort.START
        transfers = [task for task in run if tasks.sorts[task] is opener]
        if not transfers:
            return None
        reach = len(run) * random.choice((0.3, 1.0))
        shifts = {
            random.choice(transfers): random.uniform(-reach, reach)
            for _ in range(random.choice((0, 1, 1, 2, 4)))
        }
        for _ in range(random.choice((0, 0, 2))):
            shifts[random.choice(run)] = random.uniform(-len(run), 0)
        slots = self._slots
        if slots[COLLECTIVES] > 1 and random.random() < 0.3:
            # With one in flight at a time, the order can be cut after each.
            slots = {**slots, COLLECTIVES: 1}
        new = repacker.repack(run, tactic, slots, shifts)
        if new is not None and random.random() < 0.5:
            return repacker.repack(new, tactic._replace(backwards=not tactic.backwards), slots, {})
        return new


def _draw_tactic(random: Random) -> Tactic:
    return Tactic(
        backwards=random.random() < 0.5,
        patience=random.choice((0, 20, math.inf, math.inf)),
        kernel_excess=random.choice((0, 0.05, 0.2, 0.5)),
        transfer_excess=random.choice((0, 0.1, 0.3, 0.6)),
        link_worth=random.choice((0, 0.3, 1, 3, 10)),
        kernel_choices=random.choice((4, 16, 64)),
        transfer_choices=random.choice((0, 4, 16, 64)),
        hurries=random.random() < 0.5,
    )
