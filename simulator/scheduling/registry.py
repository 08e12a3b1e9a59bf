"""Schedulers by name, and the one door through which every schedule passes its check.

A scheduler is a function from a Problem to orders: for each computation, its ops' positions in
running order. A computation that it leaves out keeps its given order.

    def mine(problem):
        return {name: my_order(each) for name, each in problem.graph.computations.items()}

    register_scheduler("mine", mine)
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from importlib import import_module
from inspect import signature
from typing import TYPE_CHECKING

from simulator.base.errors import InputError, unknown
from simulator.graph import Stage
from simulator.scheduling.as_given import as_given
from simulator.scheduling.problem import Orders, Problem
from simulator.scheduling.schedule import Schedule
from simulator.scheduling.settings import BUILT_IN
from simulator.scheduling.stages import pinned_computations
from simulator.scheduling.validity import check_schedule

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Scheduler = Callable[..., Schedule | Orders]

DEFAULT_SCHEDULER = "lhs"
# These ask no estimator and heed no memory limit.
BLIND_SCHEDULERS = ("sync", "as-given")
_REORDERING = ("lhs", "search", "optimal")
_KEPT = (
    "A trace ties each op to the one before it on its stream, so `{}` has nothing to move, and "
    "the recorded order is kept. To try other orders, run the job's module or its model."
)
_registered: dict[str, Scheduler] = {}


def make_schedule(problem: Problem) -> Schedule:
    """The checked result of the scheduler that the problem's settings name."""
    name = problem.settings.name or DEFAULT_SCHEDULER
    scheduler, parameters = _find(name), problem.settings.parameters
    try:
        if parameters or name not in BUILT_IN:
            signature(scheduler).bind(problem, **parameters)
    except TypeError as error:
        raise InputError(
            f'"{name}" does not take these parameters: {error}.', key=("scheduler",)
        ) from None
    if problem.graph.is_trace and name in _REORDERING:
        result: Schedule | Orders = replace(as_given(problem), notes=(_KEPT.format(name),))
    else:
        result = scheduler(problem, **parameters)
    schedule = result if isinstance(result, Schedule) else _from_orders(problem, result, name)
    schedule = replace(schedule, scheduler=name, estimator=problem.prices.model)
    if problem.settings.robust and name in (*BLIND_SCHEDULERS, "lhs"):
        note = f"`scheduler.robust` has no effect on `{name}`. Set `scheduler.name: search`."
        schedule = replace(schedule, notes=(*schedule.notes, note))
    check_schedule(schedule)
    return schedule


def register_scheduler(name: str, scheduler: Scheduler) -> None:
    """Make a scheduler known by a name. The first line of its docstring describes it."""
    if name in BUILT_IN:
        raise InputError(f'"{name}" is a built-in scheduler. Choose another name.')
    if not callable(scheduler):
        raise InputError(f'the scheduler "{name}" must be a function from a Problem to orders.')
    _registered[name] = scheduler


def registered_plugins() -> dict[str, Scheduler]:
    """The schedulers registered from Python, for another process to register in turn."""
    return dict(_registered)


def scheduler_names() -> dict[str, str]:
    """Every scheduler's name and description."""
    installed = {name: f"from {point.value}" for name, point in _entry_points().items()}
    registered = {
        name: (scheduler.__doc__ or "registered from Python").strip().partition("\n")[0]
        for name, scheduler in _registered.items()
    }
    return BUILT_IN | installed | registered


def _find(name: str) -> Scheduler:
    scheduler: Scheduler
    if name in BUILT_IN:
        module = name.replace("-", "_")
        scheduler = getattr(import_module(f"simulator.scheduling.{module}"), module)
    elif name in _registered:
        scheduler = _registered[name]
    elif name in _entry_points():
        point = _entry_points()[name]
        try:
            scheduler = point.load()
        except Exception as error:
            problem = f'the scheduler "{name}" cannot be loaded from {point.value}: {error}'
            raise InputError(problem) from error
    else:
        raise InputError(unknown("scheduler", name, scheduler_names()), key=("scheduler",))
    return scheduler


@cache
def _entry_points() -> dict[str, "EntryPoint"]:
    from importlib.metadata import entry_points

    points = entry_points(group="lhsim.schedulers")
    return {point.name: point for point in points if point.name not in BUILT_IN}


def _from_orders(problem: Problem, orders: object, name: str) -> Schedule:
    if not isinstance(orders, Mapping) or not all(isinstance(o, Iterable) for o in orders.values()):
        raise InputError(
            f'the scheduler "{name}" must return a mapping from each computation\'s name to its '
            f"ops' positions in running order, but it returned {repr(orders)[:60]}."
        )
    graph = problem.graph
    given = {each.name: range(len(each.ops)) for each in graph.computations.values()}
    pinned = pinned_computations(graph)
    chosen = {each: list(order) for each, order in orders.items() if each not in pinned}
    return Schedule(
        graph,
        given | chosen,
        keeps_sync_marks=graph.stage is not Stage.FINAL,
        sync_kinds=problem.settings.synchronous,
    )
