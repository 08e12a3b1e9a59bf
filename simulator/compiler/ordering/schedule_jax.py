"""`sim.schedule_jax(cluster)`: XLA runs lhsim's order for each large module that it compiles.

lhsim: jit_step: 866.0 ms → 812.4 ms predicted, +6.6% (+4.6% to +7.1%); memory 27.7 GiB → 28.1 GiB.
"""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simulator.base.documents import Document
from simulator.base.errors import InputError, unknown
from simulator.base.files import PathLike, make_folder
from simulator.base.spec import parse_spec
from simulator.compiler.installed import installed_jax, unchecked_jax_notes
from simulator.compiler.ordering.hook import Scheduling, activate
from simulator.compiler.ordering.order import load_orders
from simulator.compiler.ordering.orderer import Orderer, log
from simulator.costs import registry as cost_models
from simulator.costs.prices import price_graph
from simulator.formats import cache
from simulator.graph.builder import GraphBuilder
from simulator.hardware.cluster import Cluster
from simulator.scenario.contents import Contents
from simulator.scheduling import registry as schedulers
from simulator.scheduling.settings import SchedulerSettings

_NO_CLOCK = (
    "A limit of time would give each process another order, and their collectives would hang."
)


def schedule_jax(
    cluster: Cluster | None = None,
    *,
    scheduler: str | Mapping[str, Any] = "search",
    estimator: cost_models.CostModelLike = "hardware",
    budget: int | None = None,
    save: PathLike | None = None,
    load: PathLike | None = None,
) -> Scheduling:
    """It holds from this call on, or to the end of its `with` block.

    `budget` counts the sweeps of `search`. `save` names a folder for the orders that are found,
    and `load` one whose orders are applied with no search.
    """
    if not isinstance(cluster := cluster or Cluster(), Cluster):
        raise InputError(f"`cluster` must be a sim.Cluster, not {cluster!r:.60}.")
    if save is not None and load is not None:
        raise InputError("give `save` or `load`, not both: loading searches for nothing to save.")
    for name, folder in (("save", save), ("load", load)):
        if not isinstance(folder, str | os.PathLike | None):
            raise InputError(f"`{name}` names a folder, not {folder!r:.60}.")
    settings, model = _settings(scheduler, budget), cost_models.load_cost_model(estimator)
    _check_models(cluster, [estimator, *settings.robust])
    saved = None if load is None else load_orders(Path(load))
    if saved:
        digest: str | None = cache.digest(*(each.model_dump_json() for each in saved))
    else:
        digest = digest_of([cluster, settings, sorted(settings.model_fields_set), estimator])
    _show_log()
    with installed_jax() as release:
        orderer = Orderer(cluster, settings, model, saved, release.name)
        scheduling = Scheduling(orderer, digest, None if save is None else make_folder(save))
        activate(scheduling)
    for note in unchecked_jax_notes():
        log.warning(note)
    return scheduling


def digest_of(settings: list[Any]) -> str | None:
    """None if they name code of the user's, for which no digest can vouch."""
    registered = {*cost_models.registered_plugins(), *schedulers.registered_plugins()}
    return Contents(Path.cwd(), registered).digest(settings)


def _settings(scheduler: str | Mapping[str, Any], budget: int | None) -> SchedulerSettings:
    if not isinstance(scheduler, str | Mapping):
        raise InputError(f"`scheduler` is a name or a dict of its keys, not {scheduler!r:.60}.")
    keys = {"name": "search"} | dict(SchedulerSettings.expand(scheduler))
    if budget is not None and (type(budget) is not int or budget < 1):
        raise InputError(f"`budget` counts the sweeps of `search`, such as 100. {_NO_CLOCK}")
    settings = parse_spec(
        SchedulerSettings, Document(keys | ({"iterations": budget} if budget else {}))
    )
    if settings.name not in (names := schedulers.scheduler_names()):
        raise InputError(unknown("scheduler", settings.name, names))
    if settings.time_limit_us is not None or settings.name == "optimal":
        raise InputError(f"use `search` with a `budget` of sweeps. {_NO_CLOCK}")
    if settings.synchronous:
        raise InputError("an order cannot make collectives synchronous. Set XLA's flag for that.")
    return settings


def _check_models(cluster: Cluster, models: list[cost_models.CostModelLike]) -> None:
    """Now, and not minutes into a compile."""
    empty = GraphBuilder("empty", cluster.devices)
    empty.parameter("x")
    for model in models:
        price_graph(empty.build(), cluster, cost_models.load_cost_model(model))


def _show_log() -> None:
    """A script that set up no logging still learns of its gain."""
    if log.level == logging.NOTSET:
        log.setLevel(logging.INFO)
    if not log.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("lhsim: %(message)s"))
        log.addHandler(handler)
