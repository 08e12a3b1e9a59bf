"""Running a sweep: take what the cache has, run the rest, keep each point as it ends."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

from simulator.base.errors import InputError
from simulator.formats import cache
from simulator.scenario.overrides import Overrides, anchor_paths, split_key
from simulator.scenario.scenario import Scenario, Target, load_scenario
from simulator.studies.sweep.grid import Axis, point_at, positions, read_grid
from simulator.studies.sweep.order import chunks_of
from simulator.studies.sweep.result import Sweep
from simulator.studies.workers.dask import DaskPool
from simulator.studies.workers.fingerprint import Fingerprints
from simulator.studies.workers.pool import Pool, worker_count
from simulator.studies.workers.progress import progress_of
from simulator.studies.workers.task import Failure, Row, Task

# Of each axis, when looking for a point at which a key is known.
_STEPS_TRIED = 32
_NOT_STORED = (
    "Points that use a plugin or an object made in Python are not stored, since a change to it "
    "could go unseen."
)


def sweep(
    target: Target,
    vary: Mapping[str, Any] | None = None,
    overrides: Overrides | None = None,
    *,
    workers: int | None = None,
    dask: Any = None,
    fresh: bool = False,
    progress: bool = False,
) -> Sweep:
    """Run every point of the scenario's `vary`, or of the `vary` given here.

    `workers` defaults to one for each core. `dask` is a scheduler's address or a
    `distributed.Client`. `fresh` runs again the points that are stored.
    """
    workers = worker_count(workers)
    scenario = load_scenario(target, {**({"vary": vary} if vary else {}), **(overrides or {})})
    task = Task.of(scenario)
    with scenario.locating_errors():
        varied = scenario.settings.vary
        # What was asked for in the same breath as `vary` holds against it.
        pinned = {key: scenario.overrides[key] for key in overrides or ()}
        axes = read_grid(varied if scenario.document.path else anchor_paths(varied), pinned)
        _check_spelling(task, axes)
    study = _Study(task, axes, fresh)
    stored = len(study.results)
    study.run(workers, dask, progress)
    results = study.in_order()
    if all(isinstance(result, Failure) for result in results):
        _refuse(scenario, axes, results)
    notes = tuple(dict.fromkeys(study.notes))
    return Sweep.of(scenario, axes, results, study.fingerprints.files, stored, notes)


class _Study:
    def __init__(self, task: Task, axes: Sequence[Axis], fresh: bool) -> None:
        self.task, self.axes = task, axes
        self.fingerprints = Fingerprints(task)
        self.positions = list(positions(axes))
        self.keys = [self.fingerprints.of(point_at(axes, each)) for each in self.positions]
        self.notes = [_NOT_STORED] if None in self.keys else []
        firsts: dict[object, int] = {}
        # Points that are the same scenario run once, under the number of the first.
        self.firsts = [firsts.setdefault(key or n, n) for n, key in enumerate(self.keys)]
        self.distinct = list(firsts.values())
        self.results: dict[int, Row | Failure] = {}
        for number in () if fresh else self.distinct:
            if (key := self.keys[number]) and (row := cache.load(key)):
                self.results[number] = row

    def run(self, workers: int, dask: Any, progress: bool) -> None:
        left = {n: self.positions[n] for n in self.distinct if n not in self.results}
        if not left:
            return
        task, files = self.task.needing(self.fingerprints.plugins), self.fingerprints.files
        size = min(workers, len(left))
        pool = Pool(task, size) if dask is None else DaskPool(task, files, dask)
        with closing(pool), progress_of("points", progress) as report:
            report(len(self.results), len(self.distinct))
            for number, result in pool.run(chunks_of(self.axes, left, pool.size)):
                self._keep(number, result)
                report(len(self.results), len(self.distinct))
        self.notes += pool.notes

    def _keep(self, number: int, result: Row | Failure) -> None:
        if not isinstance(result, Failure):
            # Plain data, as an export holds it.
            result = json.loads(json.dumps(result), parse_constant=lambda name: None)
            key = self.keys[number]
            if key and self.fingerprints.are_current() and (problem := cache.store(key, result)):
                self.notes.append(f"Finished points are not kept, as {problem}")
        self.results[number] = result

    def in_order(self) -> list[Row | Failure]:
        return [self.results[first] for first in self.firsts]


def _check_spelling(task: Task, axes: Sequence[Axis]) -> None:
    """A key that no point knows is bad input. One that only some know fails the others."""
    for at, axis in enumerate(axes):
        for key, place in axis.places.items():
            problem = None
            for point in _points_with(key, at, axes):
                if (problem := _unknown_key(task, point, key)) is None:
                    break
            if problem:
                raise InputError(problem, key=place)


def _points_with(key: str, at: int, axes: Sequence[Axis]) -> Iterator[Overrides]:
    """The first point that sets `key`, then those that differ from it along one axis."""
    first = [0] * len(axes)
    first[at] = next(place for place, step in enumerate(axes[at].steps) if key in step)
    for other, axis in enumerate(axes):
        line = ([*first[:other], step, *first[other + 1 :]] for step in range(len(axis.steps)))
        points = (point_at(axes, position) for position in line)
        yield from islice((point for point in points if key in point), _STEPS_TRIED)


def _unknown_key(task: Task, point: Overrides, key: str) -> str | None:
    try:
        task.scenario(point)
    except Exception as error:
        failure = task.failure(error)
        is_about_key = list(map(str, failure.key)) == split_key(key)[: len(failure.key)]
        if is_about_key and failure.problem.startswith(("unknown key", "unknown parameter")):
            return failure.problem
    return None


def _refuse(scenario: Scenario, axes: Sequence[Axis], results: Sequence[Any]) -> None:
    failure: Failure = results[0]
    problem = f"{failure.problem} No point of the sweep ran."
    places = {key: place for axis in axes for key, place in axis.places.items()}
    key = places.get(".".join(map(str, failure.key)), failure.key)
    with scenario.locating_errors():
        raise InputError(problem, failure.file, failure.line, key)
