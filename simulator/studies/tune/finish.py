"""The top of the ladder: on the best flags, a profile for XLA's scheduler or lhsim's own order."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from simulator.base.errors import InputError
from simulator.base.files import make_folder
from simulator.compiler.export_pgle import export_pgle
from simulator.compiler.ordering.choice import allowed_bytes
from simulator.compiler.ordering.order import save_order
from simulator.compiler.ordering.orderer import DROPS_DONATION, Orderer
from simulator.hardware.cluster import Cluster
from simulator.hardware.gpu import is_bundled_gpu
from simulator.scenario.chain import result_of
from simulator.scenario.result import Result
from simulator.scheduling.lhs import memory_limit_bytes
from simulator.scheduling.problem import Problem
from simulator.studies.sweep.grid import as_json
from simulator.studies.tune.climb import OutOfTimeError, merged, why_not
from simulator.studies.tune.ladder import Rung
from simulator.studies.tune.trials import Trial, Trials

PROFILE, ORDER = "a profile", "lhsim's order"


@dataclass(frozen=True)
class Finish:
    rung: Rung
    files: dict[str, str] = field(default_factory=dict)
    python: str = ""
    note: str = ""
    can_be_used: bool = True


def with_profile(best: Trial, trials: Trials | None, folder: Path, names_hold: bool) -> Finish:
    """`names_hold` says that the user's job gives its ops the names that they have here."""
    result, path = best.result, folder / "profile.pbtxt"
    settings = result.scenario.settings
    export = export_pgle(
        best.graph, result.timeline.cluster, settings.truth, path, settings.scheduler
    )
    flags = merged(best.flags, [export.xla_flag])
    if trials is None:
        estimator = {"name": "profile", "file": str(path), "fallback": "xla"}
        after = _rescheduled(result, {"scheduler.name": "lhs", "estimator": estimator})
    else:
        try:
            after = trials.run(flags, profile=path).result
        except (OutOfTimeError, InputError) as error:
            return _failed(PROFILE, best, error)
    if names_hold:
        return Finish(Rung(PROFILE, flags, after, result), {"profile": str(path)})
    note = (
        "A profile goes by op names, and those of a recompiled module are not the job's own. Dump "
        "the job under these flags, and run `lhsim export-pgle` on that dump."
    )
    return Finish(Rung(PROFILE, best.flags, after, result), note=note)


def with_simulated_order(best: Trial, orderer: Orderer) -> Finish:
    """Where XLA cannot be asked to compile it."""
    result = best.result
    problem = Problem(best.graph, orderer.cluster, result.timeline.prices)
    limit_bytes = min(memory_limit_bytes(problem), allowed_bytes(result.memory, orderer.cluster))
    keys = {"scheduler.name": "search", "scheduler.memory_limit": limit_bytes}
    after = _rescheduled(result, keys | {"estimator": result.scenario.settings.truth})
    if orderer.can_reorder(best.graph):
        return Finish(Rung(ORDER, best.flags, after, result), python=_as_python(result))
    rung = Rung(ORDER, best.flags, after, result, "needs a newer JAX")
    return Finish(rung, note=DROPS_DONATION, can_be_used=False)


def with_order(
    best: Trial, trials: Trials, orderer: Orderer, folder: Path, names_hold: bool
) -> Finish:
    result, order = best.result, best.order
    if not (order and order.op_names):
        why = order.kept_because if order else "the step has too little to reorder"
        return Finish(Rung(ORDER, best.flags, None, remark=why), can_be_used=False)
    if not orderer.can_reorder(best.graph):
        return with_simulated_order(best, orderer)
    try:
        rung = Rung(ORDER, best.flags, trials.run(best.flags, order=order).result, result)
    except (OutOfTimeError, InputError) as error:
        return _failed(ORDER, best, error)
    if not names_hold:
        return Finish(rung, python=_as_python(result))
    orders = make_folder(folder / "orders")
    save_order(order, orders)
    return Finish(rung, {"orders": str(orders)}, _as_python(result, orders))


def _rescheduled(result: Result, keys: dict[str, Any]) -> Result:
    return result_of(result.scenario.with_overrides(keys), result.stages)


def _failed(name: str, best: Trial, error: Exception) -> Finish:
    return Finish(Rung(name, best.flags, None, remark=why_not(error)), can_be_used=False)


def _as_python(result: Result, orders: Path | None = None) -> str:
    """The call that repeats this cluster and cost model."""
    settings, cluster = result.scenario.settings, result.timeline.cluster
    written = settings.model_dump(mode="json", include={"truth"})
    keys = {"nodes": cluster.nodes} | as_json(Cluster(**settings.cluster))
    is_bundled = (
        is_bundled_gpu(cluster.gpu.name) and cluster.gpu == Cluster(gpu=cluster.gpu.name).gpu
    )
    keys = {"gpu": None} | keys | ({"gpu": cluster.gpu.name} if is_bundled else {})
    arguments = ", ".join(f"{key}={value!r}" for key, value in keys.items())
    estimator = f", estimator={written['truth']!r}" * (written["truth"] != "hardware")
    load = f", load={str(orders)!r}" * bool(orders)
    return f"sim.schedule_jax(sim.Cluster({arguments}){estimator}{load})"
