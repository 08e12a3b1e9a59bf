"""A name for a sweep's point that changes whenever its result could."""

from importlib import metadata
from typing import Any

from simulator.base.bundled import product_digest
from simulator.scenario.contents import Contents
from simulator.scenario.overrides import Overrides
from simulator.studies.workers.task import Task


def product_version() -> str:
    """Such as "0.1.0+3fa9c2d41b07": the release, and the very code and data."""
    try:
        release = metadata.version("lhsim")
    except metadata.PackageNotFoundError:
        release = "0"
    return f"{release}+{product_digest()[:12]}"


class Fingerprints(Contents):
    def __init__(self, task: Task) -> None:
        super().__init__(task.folder, {*task.cost_models, *task.schedulers, *task.pipelines})
        self._task = task

    def of(self, point: Overrides) -> str | None:
        data: Any = self._task.data(point)
        if data.get("measured") is not None:
            # The same keys mean another truth if the step was timed on another run.
            data = [data, self._task.timed_data(point)]
        return self.digest(data)
