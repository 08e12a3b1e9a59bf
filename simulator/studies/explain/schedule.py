"""A schedule file, as `lhsim run --schedule` writes it: computation name → op names in order."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from simulator.base.documents import read_document
from simulator.base.errors import InputError, unknown
from simulator.base.files import PathLike
from simulator.graph import Computation, Stage
from simulator.scenario.result import Result
from simulator.scenario.stages import Stages
from simulator.scheduling.memory import peak_memory
from simulator.scheduling.schedule import Schedule
from simulator.scheduling.validity import check_schedule


def read_op_names(target: object) -> dict[str, list[Any]] | None:
    """The content of a schedule file, or None if `target` is something else."""
    if not isinstance(target, str | Path) or not str(target).lower().endswith(
        (".json", ".json.gz")
    ):
        return None
    data = read_document(Path(target)).data
    if not isinstance(data, dict) or not data:
        return None
    is_schedule = all(
        isinstance(names, list) and all(isinstance(name, str) for name in names)
        for names in data.values()
    )
    return data if is_schedule else None


def in_order(
    result: Result, op_names: dict[str, list[Any]], path: PathLike, stages: Stages
) -> Result:
    """The same scenario, run in a file's order. A computation left out keeps its own."""
    own, settings = result.timeline.schedule, result.scenario.settings
    graph, cluster = own.graph, result.timeline.cluster
    orders = {name: list(order) for name, order in own.orders.items()}
    try:
        for name, names in op_names.items():
            if name not in graph.computations:
                raise InputError(unknown("computation", name, graph.computations))
            orders[name] = _positions(graph.computations[name], names)
        is_given = all(order == sorted(order) for order in orders.values())
        schedule = Schedule(
            graph,
            orders,
            Path(path).name,
            keeps_sync_marks=is_given or graph.stage is not Stage.FINAL,
            sync_kinds=own.sync_kinds,
        )
        check_schedule(schedule)
    except InputError as error:
        advice = "Give a schedule that `lhsim run --schedule` wrote for the same graph."
        raise InputError(f"{error.problem} {advice}", path) from None
    return replace(
        result,
        timeline=stages.timeline(schedule, cluster, settings.truth, settings.execution),
        memory=peak_memory(schedule),
        figures=(),
    )


def _positions(computation: Computation, names: list[str]) -> list[int]:
    positions = {op.name: position for position, op in enumerate(computation.ops)}
    for name in names:
        if name not in positions:
            raise InputError(f'"{computation.name}" has no op "{name}".')
    return [positions[name] for name in names]
