"""What a worker is given, what it does with it, and what comes back."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from simulator.base.documents import Document
from simulator.base.errors import InputError, Key
from simulator.costs import registry as cost_models
from simulator.scenario.chain import result_of
from simulator.scenario.overrides import Overrides, anchor_paths, apply_overrides, split_key
from simulator.scenario.scenario import Scenario
from simulator.scenario.stages import Stages
from simulator.scheduling import registry as schedulers
from simulator.workloads.pipeline import registry as pipelines

Row = dict[str, Any]
# These say what to study, and change no single run.
STUDY_KEYS = ("description", "vary", "plan")


def whole_run(stages: Stages, scenario: Scenario) -> Row:
    return result_of(scenario, stages).to_dict()


def _is_measurement(key: str) -> bool:
    return key.partition(".")[0] == "measured"


class Point(NamedTuple):
    number: int
    overrides: Overrides
    action: Callable[[Stages, Scenario], Row] = whole_run


# Points that share work, and so go to one worker.
Chunk = Sequence[Point]


class Failure(NamedTuple):
    problem: str
    key: Key = ()
    # A file that the scenario names, if the fault lies there.
    file: str | None = None
    line: int | None = None

    def as_error(self) -> InputError:
        return InputError(self.problem, self.file, self.line, self.key)


class Outcome(NamedTuple):
    number: int
    result: Row | Failure


@dataclass(frozen=True)
class Task:
    """A scenario that means the same in any process and from any working folder."""

    document: Document
    overrides: Overrides
    cost_models: Mapping[str, Any]
    schedulers: Mapping[str, Any]
    pipelines: Mapping[str, Any]

    @classmethod
    def of(cls, scenario: Scenario) -> "Task":
        document = scenario.document
        data = {key: value for key, value in document.data.items() if key not in STUDY_KEYS}
        overrides = {
            key: value
            for key, value in scenario.overrides.items()
            if split_key(key)[0] not in STUDY_KEYS
        }
        if document.path is None:
            document = Document(anchor_paths(data))
        else:
            document = Document(data, document.path.absolute())
        plugins = (each.registered_plugins() for each in (cost_models, schedulers, pipelines))
        return cls(document, overrides, *plugins)

    @property
    def folder(self) -> Path:
        return self.document.path.parent if self.document.path else Path.cwd()

    def scenario(self, point: Overrides) -> Scenario:
        return Scenario.of(self.document, self._with(point))

    def data(self, point: Overrides) -> dict[str, Any]:
        """The point's scenario as one would write it, unchecked."""
        return apply_overrides(self.document.data, self._with(point))

    def _with(self, point: Overrides) -> Overrides:
        """The task's overrides as `run` takes them, then the point's. Among those, a section comes
        before its keys, which it would undo, and a measurement before what is not of its run."""
        sections = tuple(f"{key}." for key in point)
        later = {key: value for key, value in self.overrides.items() if key.startswith(sections)}
        later |= point
        order = sorted(later, key=lambda key: (not _is_measurement(key), key.count(".")))
        first = {key: value for key, value in self.overrides.items() if key not in later}
        return first | {key: later[key] for key in order}

    def after_measuring(self, point: Overrides) -> Overrides:
        """The overrides that a measured step's run did not have, if there is such a step."""
        items = list(self._with(point).items())
        if self.data(point).get("measured") is None:
            return {}
        own = [place for place, (key, _) in enumerate(items) if _is_measurement(key)]
        return dict(items[max(own, default=-1) + 1 :])

    def timed_data(self, point: Overrides) -> dict[str, Any]:
        """The point's scenario without those."""
        after = self.after_measuring(point)
        kept = {key: value for key, value in self._with(point).items() if key not in after}
        return apply_overrides(self.document.data, kept)

    def needing(self, plugins: Iterable[str]) -> "Task":
        """Without the other plugins, which need not be fit to send to a worker."""
        names = set(plugins)
        return replace(
            self,
            cost_models={name: each for name, each in self.cost_models.items() if name in names},
            schedulers={name: each for name, each in self.schedulers.items() if name in names},
            pipelines={name: each for name, each in self.pipelines.items() if name in names},
        )

    def register_plugins(self) -> None:
        for name, model in self.cost_models.items():
            cost_models.register_cost_model(name, model)
        for name, scheduler in self.schedulers.items():
            schedulers.register_scheduler(name, scheduler)
        for name, schedule in self.pipelines.items():
            pipelines.register_pipeline_schedule(name, schedule)

    def run(self, chunk: Chunk, stages: Stages) -> Iterator[Outcome]:
        for number, overrides, action in chunk:
            result: Row | Failure
            try:
                result = action(stages, self.scenario(overrides))
            except Exception as error:  # A plugin may raise anything, and the other points count.
                result = self.failure(error)
            yield Outcome(number, result)

    def failure(self, error: Exception) -> Failure:
        if not isinstance(error, InputError):
            return Failure(f"{type(error).__name__}: {error}")
        if error.file == str(self.document.path):
            return Failure(error.problem, error.key)
        return Failure(error.problem, error.key, error.file, error.line)
