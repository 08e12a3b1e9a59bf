"""XLA's analytical ("speed of light") model of collectives that cross nodes.

hop(b)     = 1.025 · b / nic_speed + ceil(b / chunk_size) · chunk_prep + rtt
ring       = launch + rounds · (G − 1) / g · hop(bytes div G)
send/recv  = launch + (G − 1) / g · hop(bytes)
all-to-all = launch + g · (nodes − 1) · hop(bytes div (G − 1))

G is the GPUs of one communicator, and g those of them on one node.
"""

from functools import cache
from typing import ClassVar

from pydantic import Field

from simulator.base.bundled import bundled_path
from simulator.base.documents import read_document
from simulator.base.spec import Bytes
from simulator.base.units import format_bytes
from simulator.costs.model import Cost
from simulator.costs.spread import NodeOptions, Spread, first_array_bytes, spread, transfer_bytes
from simulator.costs.xla_roofline import compute_us
from simulator.graph import Collective, CollectiveKind, Op, dtype_bits
from simulator.hardware.cluster import Cluster
from simulator.hardware.gpu import Gpu

_HEADER_OVERHEAD = 1.025
_BARE_LAUNCH_US = 5.0
_FLOPS_OF_AN_ADD = 3
_WITHOUT_FORMULA = (
    CollectiveKind.RAGGED_ALL_TO_ALL,
    CollectiveKind.BROADCAST,
    CollectiveKind.REDUCE,
)


class SCurve(NodeOptions):
    """The first five keys are XLA's estimator options. Those left out take the GPU's preset."""

    by_work: ClassVar[bool] = True

    nccl_op_launch_us: float | None = Field(None, ge=0, le=1e12)
    # Gigabytes a second, despite XLA's name for it.
    nic_speed_gbps: float | None = Field(None, ge=1e-9)
    chunk_prep_us: float | None = Field(None, ge=0, le=1e12)
    rtt_us: float | None = Field(None, ge=0, le=1e12)
    chunk_size_bytes: Bytes = Field(4 << 20, gt=0)
    # XLA uses the formulas only across nodes.
    inside_node: bool = True
    # XLA's estimator adds the time to touch the buffers in memory, and to reduce them.
    add_device_time: bool = False
    # Before it had a formula, an all-to-all cost one kernel launch.
    all_to_all_formula: bool = True

    def price(self, op: Op, cluster: Cluster) -> Cost | None:
        work = op.work
        if not (op.does_work and isinstance(work, Collective)) or work.kind in _WITHOUT_FORMULA:
            return None
        layout = None if op.is_collective_fusion else self._layout(work, cluster)
        if layout is None:
            return None
        if work.kind is CollectiveKind.ALL_TO_ALL and not self.all_to_all_formula:
            cost = Cost(_BARE_LAUNCH_US, "no all-to-all formula: one launch", guessed=True)
        else:
            cost = self._formula(work, *layout, cluster.gpu)
        if not self.add_device_time:
            return cost
        device_us = _device_us(work, cluster.gpu, self.xla_release.buffer_passes)
        why = f"{cost.why} + {device_us:.1f} µs on the GPU"
        return Cost(cost.time_us + device_us, why, guessed=cost.guessed)

    def _layout(self, work: Collective, cluster: Cluster) -> tuple[int, int] | None:
        """The formula's nodes and G. Across nodes, neither need be the real group's."""
        node_gpus, partition_size = self.node_gpus(cluster), self.partition_gpus(cluster)
        lies = spread(work.groups, partition_size)
        if lies is Spread.INSIDE and not self.inside_node:
            return None
        if work.kind.is_pairwise:
            return (1 if lies is Spread.INSIDE else 2), 2
        if lies is Spread.INSIDE:
            return 1, work.group_size
        communicators = len(work.groups.members)
        if lies is Spread.UNLIKE or node_gpus % communicators:
            return None
        nodes = work.group_size // (partition_size if lies is Spread.FILLING else 1)
        return nodes, nodes * node_gpus // communicators

    def _formula(self, work: Collective, nodes: int, ranks: int, gpu: Gpu) -> Cost:
        size_bytes, per_node = transfer_bytes(work), ranks // nodes
        if work.kind is CollectiveKind.ALL_TO_ALL:
            hops, hop_bytes = float(per_node * (nodes - 1)), size_bytes // max(ranks - 1, 1)
        else:
            rounds = 2 if work.kind is CollectiveKind.ALL_REDUCE else 1
            hops = rounds * (ranks - 1) / per_node
            hop_bytes = size_bytes if work.kind.is_pairwise else size_bytes // ranks
        launch_us = self._option("nccl_op_launch_us", gpu)
        if not hops:
            return Cost(launch_us, "S-curve: launch only, as no hop leaves the node", guessed=True)
        hop_us = (
            _HEADER_OVERHEAD * hop_bytes / (self._option("nic_speed_gbps", gpu) * 1e3)
            + -(-hop_bytes // self.chunk_size_bytes) * self._option("chunk_prep_us", gpu)
            + self._option("rtt_us", gpu)
        )
        each = f"{format_bytes(hop_bytes)} at {hop_us:,.1f} µs"
        why = f"S-curve: {launch_us:g} µs launch + {hops:.4g} hops of {each}"
        return Cost(launch_us + hops * hop_us, why)

    def _option(self, name: str, gpu: Gpu) -> float:
        given: float | None = getattr(self, name)
        return _preset(gpu.device_name)[name] if given is None else given


def _device_us(work: Collective, gpu: Gpu, buffer_passes: dict[str, int]) -> float:
    size_bytes, ranks = work.buffer_bytes, work.group_size
    if passes := buffer_passes.get("collective-permute" if work.kind.is_pairwise else work.kind):
        accessed_bytes = passes * size_bytes
    else:
        accessed_bytes = size_bytes // ranks * (3 * ranks - 1)
    time_us = accessed_bytes / gpu.memory_bytes_per_s * 1e6
    if work.kind in (CollectiveKind.ALL_REDUCE, CollectiveKind.REDUCE_SCATTER):
        bits = max(dtype_bits(work.dtype), 1)
        shares = ranks if work.kind is CollectiveKind.REDUCE_SCATTER else 1
        # XLA sizes the kernel by the first result, however many more there are.
        threads = first_array_bytes(work) // shares * 8 // bits
        time_us += compute_us(_FLOPS_OF_AN_ADD * work.result_bytes * 8 // bits, threads, gpu)
    return time_us


@cache
def _preset(device_name: str) -> dict[str, float]:
    table = read_document(bundled_path("models/tables/xla_s_curve.yaml")).data
    return dict(table["presets"].get(device_name, table["other"]))
