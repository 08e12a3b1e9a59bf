"""Branch and bound over the plans.

1. Every plan gets floors on its memory and its cost. One that cannot fit is out.
2. The most promising are simulated, a few at a time. A plan is out once its floor is above the
   cost of the last of the best so far.
3. A few smaller plans are simulated for the frontier, and the best are run in full.

Only floors rule a plan out. A search that is not exhaustive may also stop with plans still in,
and then says how many. Rounds and budgets are counted, not timed, so the result is the same with
any number of workers.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from math import inf, nextafter

import numpy as np

from simulator.scenario.overrides import Overrides
from simulator.scenario.peak import check_peak
from simulator.scenario.scenario import Scenario
from simulator.scenario.stages import Stages
from simulator.studies.metric import Metric
from simulator.studies.plan.estimate import Estimates
from simulator.studies.plan.screen import Screen
from simulator.studies.plan.screening import screen_plans, serves_at
from simulator.studies.plan.space import Plan
from simulator.studies.workers.pool import Pool
from simulator.studies.workers.progress import Report
from simulator.studies.workers.task import Failure, Point, Row, whole_run
from simulator.workloads.inference.modes import Serve

_ROUND = 6
# In the units of `Screen.work`. Survivors that take less than the first are all simulated.
_CHEAP_WORK, _MOST_WORK, _FRONTIER_WORK = 2000.0, 15_000.0, 2000.0
# The search ends when no plan is hoped to come this near to the last of the best.
_MARGIN = 0.01
# A plan for the frontier saves this much memory, at no more than that times the best cost.
_FRONTIER_SAVING, _FRONTIER_COST = 0.1, 1.5


def ranking_run(cutoff: float, stages: Stages, scenario: Scenario) -> Row:
    """The figures that rank a plan, for less than a whole run. Or a floor above `cutoff`."""
    settings = scenario.settings
    if isinstance(settings.workload, Serve):
        if cutoff < inf and not serves_at(1 / cutoff, settings.workload, scenario):
            return {"floor": nextafter(cutoff, inf)}
        return whole_run(stages, scenario)
    timeline = stages.step(scenario)
    check_peak(scenario, timeline)
    return {
        "step_time_us": timeline.step_time_us,
        "compute_us": timeline.compute_us,
        "exposed_comm_us": timeline.exposed_comm_us,
        "idle_us": timeline.totals.idle_us,
        "host_wait_us": timeline.totals.host_us,
        "peak_memory_bytes": stages.memory(timeline.schedule).total_bytes,
    }


class Search:
    def __init__(
        self,
        plans: Sequence[Plan],
        overrides_of: Callable[[Plan], Overrides],
        metric: Metric,
        limit_bytes: int,
        pool: Pool,
        report: Report,
    ) -> None:
        self.plans, self.metric, self.limit_bytes = plans, metric, limit_bytes
        # All by a plan's place in `plans`.
        self.screens: dict[int, Screen] = {}
        self.failures: dict[int, Failure] = {}
        self.rows: dict[int, Row] = {}
        self._overrides_of, self._pool, self._report = overrides_of, pool, report

    def run(self, top: int, exhaustive: bool) -> None:
        self._screen()
        estimates = Estimates([self.screens.get(n, Screen(0)) for n in range(len(self.plans))])
        spent = 0.0
        while survivors := self.survivors(top):
            self._report(len(self.plans) - len(survivors), len(self.plans))
            hopes, cutoff = estimates.hopeful(), self.cutoff(top)
            survivors.sort(key=lambda number: (hopes[number], self.screens[number].work))
            if not exhaustive and cutoff < inf and self._work(survivors) > _CHEAP_WORK:
                hopeful = [n for n in survivors if hopes[n] <= cutoff * (1 + _MARGIN)]
                # Spare effort goes to quick ones, in case the estimate is wrong about their kind.
                spare = (_CHEAP_WORK - spent) / _ROUND
                survivors = hopeful or [n for n in survivors if self.screens[n].work <= spare]
                if not survivors or spent > _MOST_WORK:
                    break
            spent += self._work(survivors[:_ROUND])
            self.simulate(survivors[:_ROUND], partial(ranking_run, cutoff))
            for number in survivors[:_ROUND]:
                if number in self.rows:
                    estimates.learn(number, self.metric.cost(self.rows[number]))
        self.simulate(self._for_frontier(estimates), partial(ranking_run, inf))

    def include(self, plan: Plan) -> None:
        """Simulate this one too, if it is among the plans, so that no verdict overlooks it."""
        same = [
            number
            for number in self.untried()
            if all(plan.get(key) == value for key, value in self.plans[number].items())
        ]
        self.simulate(same, partial(ranking_run, inf))

    def ranked(self) -> list[int]:
        """The simulated plans that fit and work, best first."""
        keys = {
            number: (cost, row["peak_memory_bytes"], number)
            for number, row in self.rows.items()
            if row["peak_memory_bytes"] <= self.limit_bytes
            and (cost := self.metric.cost(row)) < inf
        }
        return sorted(keys, key=keys.__getitem__)

    def cutoff(self, top: int) -> float:
        ranked = self.ranked()
        return self.metric.cost(self.rows[ranked[top - 1]]) if len(ranked) >= top else inf

    def untried(self) -> list[int]:
        """The plans that may fit and have not been simulated."""
        return [
            number
            for number, screen in self.screens.items()
            if screen.memory_bytes <= self.limit_bytes
            and number not in self.rows
            and number not in self.failures
        ]

    def survivors(self, top: int) -> list[int]:
        cutoff = self.cutoff(top)
        return [number for number in self.untried() if self.screens[number].cost <= cutoff]

    def simulate(self, numbers: Sequence[int], action: Callable[[Stages, Scenario], Row]) -> None:
        longest_first = sorted(numbers, key=lambda number: -self.screens[number].work)
        chunks = ([Point(n, self._overrides_of(self.plans[n]), action)] for n in longest_first)
        for number, result in sorted(self._pool.run(chunks), key=lambda each: each.number):
            if isinstance(result, Failure):
                self.failures[number] = result
                self.rows.pop(number, None)
            elif "floor" in result:
                self.screens[number] = self.screens[number]._replace(cost=result["floor"])
            else:
                self.rows[number] = result

    def _work(self, numbers: Sequence[int]) -> float:
        return sum(self.screens[number].work for number in numbers)

    def _screen(self) -> None:
        """Plans whose layers are split alike go to one worker."""

        def split(number: int) -> list[int]:
            plan = self.plans[number]
            shared = ("tp", "cp", "ep") if "recompute" in plan else plan
            return [plan[key] for key in shared]

        groups = [list(group) for _, group in groupby(range(len(self.plans)), split)]
        chunks = (
            [Point(at, {}, partial(screen_plans, [self.plans[n] for n in group], self.limit_bytes))]
            for at, group in enumerate(groups)
        )
        out = 0
        for at, result in self._pool.run(chunks):
            if isinstance(result, Failure):
                self.failures |= dict.fromkeys(groups[at], result)
                continue
            for number, screen in zip(groups[at], result["screens"], strict=True):
                if isinstance(screen, Failure):
                    self.failures[number] = screen
                else:
                    self.screens[number] = screen
                    out += screen.memory_bytes > self.limit_bytes
            self._report(out + len(self.failures), len(self.plans))
        self.screens = dict(sorted(self.screens.items()))
        self.failures = dict(sorted(self.failures.items()))

    def _for_frontier(self, estimates: Estimates) -> list[int]:
        """From the best on: each time, the likely fastest plan that is clearly smaller."""
        ranked = self.ranked()
        if not ranked or not self.screens[ranked[0]].terms:
            return []
        costs, chosen, left = estimates.likely(), [], _FRONTIER_WORK
        for number in ranked:
            costs[number] = self.metric.cost(self.rows[number])
        below_bytes = self.screens[ranked[0]].memory_bytes * (1 - _FRONTIER_SAVING)
        open_to_it = {*ranked, *self.untried()}
        for number in np.argsort(costs, kind="stable").tolist():
            if number in open_to_it and costs[number] <= _FRONTIER_COST * costs[ranked[0]]:
                screen = self.screens[number]
                work = 0.0 if number in self.rows else screen.work
                if screen.memory_bytes <= below_bytes and work <= left / 2:
                    chosen += [number] * (number not in self.rows)
                    below_bytes, left = screen.memory_bytes * (1 - _FRONTIER_SAVING), left - work
        return chosen
