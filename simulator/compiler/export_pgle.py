"""A cost model's prices as a profile that real XLA schedules by."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simulator.base.errors import InputError
from simulator.base.files import PathLike
from simulator.compiler.profile_times import with_slack
from simulator.costs.prices import guessed_share, price_graph
from simulator.costs.registry import CostModelLike, load_cost_model
from simulator.formats.pgle import write_pgle
from simulator.graph import Graph, Stage
from simulator.hardware.cluster import Cluster
from simulator.scenario.overrides import Overrides
from simulator.scenario.scenario import Target, load_scenario
from simulator.scenario.stages import Stages
from simulator.scheduling.settings import SchedulerSettings


@dataclass(frozen=True)
class Export:
    path: Path
    cost_model: str
    ops: int
    fingerprint: str
    # Of all kernels' and transfers' time.
    guessed_share: float
    warnings: tuple[str, ...]
    # The factor on collectives' times that leaves room for late starts.
    slack: float = 1.0

    @property
    def xla_flag(self) -> str:
        by_fingerprint = self.path.stem == self.fingerprint
        place = (self.path.parent if by_fingerprint else self.path).absolute()
        quote = '"' * (len(str(place).split()) > 1)
        return f"--xla_gpu_pgle_profile_file_or_directory_path={quote}{place}{quote}"

    def summary(self) -> str:
        slack = f"Collectives are stated {self.slack - 1:.0%} longer, as some will start late.\n"
        return (
            f"Wrote {self.ops:,} ops' times under {self.cost_model} to {self.path}; "
            f"{self.guessed_share:.1%} of that time is guessed.\n{slack * (self.slack > 1)}"
            f"Compile the same program again, with this added to XLA_FLAGS:\n  {self.xla_flag}"
        )

    def to_dict(self) -> dict[str, Any]:
        keys = (
            "cost_model",
            "ops",
            "fingerprint",
            "guessed_share",
            "slack",
            "xla_flag",
            "warnings",
        )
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
    settings = scenario.for_graph(job.graph).settings
    return export_pgle(
        job.graph, job.cluster, cost_model or settings.truth, out, settings.scheduler
    )


def export_pgle(
    graph: Graph,
    cluster: Cluster,
    cost_model: CostModelLike,
    out: PathLike,
    settings: SchedulerSettings | None = None,
) -> Export:
    """`out` is a .pbtxt or .pb file, or a folder, in which XLA finds it by the fingerprint."""
    if graph.stage is Stage.UNOPTIMISED or not graph.fingerprint:
        raise InputError(
            "a profile goes by the op names of a module that XLA compiled, and this is not one. "
            "Compile with --xla_dump_to=DIR, and give that folder.",
            graph.source or None,
        )
    path = Path(out) / f"{graph.fingerprint}.pbtxt" if Path(out).is_dir() else Path(out)
    prices = price_graph(graph, cluster, load_cost_model(cost_model))
    times_us, slack = with_slack(graph, cluster, prices, settings or SchedulerSettings())
    write_pgle(path, times_us)
    warnings = graph.notes + prices.notes
    share = guessed_share(graph, prices)
    return Export(path, prices.model, len(times_us), graph.fingerprint, share, warnings, slack)
