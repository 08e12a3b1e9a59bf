"""XLA's S-curve, fitted so that its scheduler believes what the cluster does."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from simulator.accuracy.calibrate.collectives import Timed
from simulator.accuracy.fitting.solver import fit_constants
from simulator.costs.hardware import Hardware
from simulator.costs.s_curve import SCurve
from simulator.graph import Collective, CollectiveKind, Groups, Kind, Op
from simulator.hardware.cluster import Cluster

_FLAG = "--xla_gpu_analytical_latency_estimator_options"
_WHOLE = {"nccl_op_launch_us": 45.0, "chunk_prep_us": 2.0, "rtt_us": 10.0}
_MOST_ROWS = 400
_KINDS = CollectiveKind.ALL_REDUCE, CollectiveKind.ALL_GATHER, CollectiveKind.ALL_TO_ALL

_Row = tuple[Op, Cluster, float]


class SCurveFit(NamedTuple):
    options: dict[str, float]
    # Median errors: of these options, and of XLA's own preset.
    error: float
    preset_error: float
    # False if nothing was timed across nodes, so that it is fitted to `hardware`'s times.
    is_measured: bool

    @property
    def flag(self) -> str:
        options = ",".join(f"{name}={value:.10g}" for name, value in self.options.items())
        return f"{_FLAG}={options}"


def fit_s_curve(rows: Sequence[Timed], model: Hardware, cluster: Cluster) -> SCurveFit:
    """To the rows across nodes, since XLA uses it nowhere else."""
    preset = SCurve.model_validate({"add_device_time": True})
    measured = [
        (
            Op("start", Kind.START, work=row.setting.work(row.time)),
            row.setting.cluster,
            row.time.time_us or 0.0,
        )
        for row in rows
        if row.is_across and not row.time.rooted and not row.time.backend
    ]
    measured = [row for row in measured if preset.price(*row[:2])]
    chosen = (
        measured[:: math.ceil(len(measured) / _MOST_ROWS)]
        if measured
        else _modelled(model, cluster)
    )

    def log_errors(options: dict[str, float]) -> list[float]:
        curve = preset.model_copy(update=options)
        costs = [(curve.price(op, on), time_us) for op, on, time_us in chosen]
        return [math.log(cost.time_us / time_us) for cost, time_us in costs if cost]

    def median_error(options: dict[str, float]) -> float:
        return statistics.median(abs(math.expm1(error)) for error in log_errors(options))

    speed = {"nic_speed_gbps": cluster.nic_bytes_per_s / 1e9}
    # One size of group cannot tell the launch from the hops, and only hops grow with a group.
    stiffness = dict.fromkeys(_WHOLE | speed, 0.05) | {"nccl_op_launch_us": 0.4}
    first = fit_constants(_WHOLE | speed, log_errors, stiffness=stiffness, rounds=60)
    # XLA reads whole microseconds, and ignores a zero.
    whole: dict[str, float] = {name: max(round(first[name]), 1) for name in _WHOLE}
    speed = fit_constants({name: first[name] for name in speed}, lambda s: log_errors(whole | s))
    node_gpus = max([cluster.gpus_per_node, *(on.gpus_per_node for _, on, _ in chosen)])
    sizes = {"chunk_size_bytes": preset.chunk_size_bytes, "gpus_per_node": node_gpus}
    return SCurveFit(
        whole | speed | sizes, median_error(whole | speed), median_error({}), bool(measured)
    )


def _modelled(model: Hardware, cluster: Cluster) -> list[_Row]:
    nodes = 2 * math.ceil(cluster.nvlink_domain / cluster.gpus_per_node)
    two = cluster.model_copy(update={"nodes": nodes})
    groups = Groups.strided(two.devices, two.devices)
    works = (Collective(kind, 1 << octave, groups) for kind in _KINDS for octave in range(16, 32))
    ops = [Op("start", Kind.START, work=work) for work in works]
    return [(op, two, cost.time_us) for op in ops if (cost := model.price(op, two))]
