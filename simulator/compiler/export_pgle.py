"""A cost model's prices as a profile that real XLA schedules by."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simulator.base.errors import InputError
from simulator.base.files import PathLike
from simulator.costs.approximate import launches_nothing
from simulator.costs.prices import Prices, price_graph
from simulator.costs.registry import CostModelLike, load_cost_model
from simulator.formats.pgle import write_pgle
from simulator.graph import Graph, Kind, Stage, calls_made
from simulator.hardware.cluster import Cluster
from simulator.scenario.overrides import Overrides
from simulator.scenario.scenario import Target, load_scenario
from simulator.scenario.stages import Stages


@dataclass(frozen=True)
class Export:
    path: Path
    cost_model: str
    ops: int
    fingerprint: str
    # Of all kernels' and transfers' time.
    guessed_share: float
    warnings: tuple[str, ...]

    @property
    def xla_flag(self) -> str:
        by_fingerprint = self.path.stem == self.fingerprint
        place = (self.path.parent if by_fingerprint else self.path).absolute()
        return f"--xla_gpu_pgle_profile_file_or_directory_path={place}"

    def summary(self) -> str:
        return (
            f"Wrote {self.ops:,} ops' times under {self.cost_model} to {self.path}; "
            f"{self.guessed_share:.1%} of that time is guessed.\n"
            f"Compile the same program again, with this added to XLA_FLAGS:\n  {self.xla_flag}"
        )

    def to_dict(self) -> dict[str, Any]:
        keys = ("cost_model", "ops", "fingerprint", "guessed_share", "xla_flag", "warnings")
        return {"path": str(self.path)} | {key: getattr(self, key) for key in keys}


def export_target(
    target: Target,
    out: PathLike,
    cost_model: CostModelLike | None = None,
    overrides: Overrides | None = None,
) -> Export:
    """A scenario's module on its cluster, by default under its truth."""
    scenario = load_scenario(target, overrides)
    job = Stages().job(scenario)
    return export_pgle(job.graph, job.cluster, cost_model or scenario.settings.truth, out)


def export_pgle(graph: Graph, cluster: Cluster, cost_model: CostModelLike, out: PathLike) -> Export:
    """`out` is a .pbtxt or .pb file, or a folder, in which XLA finds it by the fingerprint."""
    if graph.stage is Stage.UNOPTIMISED or not graph.fingerprint:
        raise InputError(
            "a profile goes by the op names of a module that XLA compiled, and this is not one. "
            "Compile with --xla_dump_to=DIR, and give that folder.",
            graph.source or None,
        )
    path = Path(out) / f"{graph.fingerprint}.pbtxt" if Path(out).is_dir() else Path(out)
    prices = price_graph(graph, cluster, load_cost_model(cost_model))
    times_us = profile_times(graph, prices)
    write_pgle(path, times_us)
    warnings = graph.notes + prices.notes
    share = _guessed_share(graph, prices)
    return Export(path, prices.model, len(times_us), graph.fingerprint, share, warnings)


def profile_times(graph: Graph, prices: Prices) -> dict[str, float]:
    """A time for each op that XLA's checker asks about. A loop's is that of its kernels."""
    times_us: dict[str, float] = {}
    kernels_us: dict[str, float] = {}
    for name, computation in graph.computations.items():
        kernels_us[name] = 0.0
        for op, cost in zip(computation.ops, prices.costs[name], strict=True):
            time_us = cost.time_us
            if op.calls:
                parts = [kernels_us[callee] * times for callee, times in calls_made(op)]
                time_us = max(parts) if op.kind is Kind.CONDITIONAL else sum(parts)
            if op.calls or op.kind is Kind.KERNEL:
                kernels_us[name] += time_us
            if not launches_nothing(op):
                # A pair that became one op has one name, which is its start's.
                times_us.setdefault(op.scheduling_name, time_us)
    return times_us


def _guessed_share(graph: Graph, prices: Prices) -> float:
    times = [
        (cost.time_us * runs, cost.guessed)
        for name, runs in graph.executions().items()
        for op, cost in zip(graph.computations[name].ops, prices.costs[name], strict=True)
        if op.does_work
    ]
    return sum(us for us, guessed in times if guessed) / (sum(us for us, _ in times) or 1.0)
