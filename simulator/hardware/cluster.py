"""Nodes of GPUs and the network between them."""

from typing import Any, Literal, NamedTuple

import pydantic
from pydantic import Field

from simulator.base import limits
from simulator.base.errors import InputError
from simulator.base.spec import BytesPerSecond, Count, Microseconds, Spec, as_input_error
from simulator.graph import Groups
from simulator.hardware.gpu import Gpu
from simulator.hardware.nccl import Nccl
from simulator.hardware.placement import Placement, crosses, place

Transport = Literal["infiniband", "roce", "efa", "slingshot", "tcpxo"]
_USUAL_GPU = "h100-sxm"
_WHOLE_SHEET = {"sms", "memory", "memory_bandwidth", "bf16_tflops"}


class Link(NamedTuple):
    """One GPU's way out, one way, at its line rate."""

    name: str
    bytes_per_s: float
    latency_us: float

    def transfer_us(self, size_bytes: float) -> float:
        return size_bytes / self.bytes_per_s * 1e6


class Cluster(Spec):
    """`Cluster(gpu="h100-sxm", nodes=2)`. What is left out is that of the GPU's usual system."""

    gpu: Gpu
    nodes: Count = 1
    gpus_per_node: Count
    # One for each GPU unless given.
    nics_per_node: Count
    nic_bytes_per_s: BytesPerSecond = Field(alias="nic_bandwidth")
    # The GPUs that reach each other without a NIC: a node's, or 72 in an NVL72 rack.
    nvlink_domain: Count
    # In a rail-optimised fabric, the NICs with the same place in their nodes share a switch.
    fabric: Literal["rail-optimised", "fat-tree"] = "rail-optimised"
    # What NCCL speaks between nodes, which sets the latency of small messages above all.
    transport: Transport = "infiniband"
    # Traffic that leaves a leaf switch, of `nodes_per_leaf` nodes, gets 1/oversubscription.
    oversubscription: float = Field(1.0, ge=1)
    nodes_per_leaf: Count = 32
    # One hop of a ring. The defaults are those of NCCL's own model for its Simple protocol.
    nvlink_latency_us: Microseconds = Field(3.4, alias="nvlink_latency")
    pcie_latency_us: Microseconds = Field(5.7, alias="pcie_latency")
    nic_latency_us: Microseconds = Field(14.0, alias="nic_latency")
    nccl: Nccl = Field(default_factory=Nccl)

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except pydantic.ValidationError as error:
            raise as_input_error(error) from None
        if self.devices > limits.MAX_RANKS:
            problem = f"{self.devices:,} GPUs are over the limit of {limits.MAX_RANKS:,}."
            raise InputError(problem, key=("nodes",))

    @classmethod
    def expand(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = {key: value for key, value in data.items() if value is not None}
        try:
            gpu = Gpu.model_validate(with_gpu_named(data.get("gpu"), _USUAL_GPU))
        except pydantic.ValidationError as error:
            raise as_input_error(error).under("gpu") from None
        per_node = data.get("gpus_per_node", gpu.gpus_per_node)
        usual = {
            "gpus_per_node": per_node,
            "nics_per_node": per_node,
            "nic_bandwidth": f"{gpu.nic_bytes_per_s!r} B/s",
            "nvlink_domain": _usual_domain(gpu, data.get("nodes", 1), per_node),
        }
        return usual | data | {"gpu": gpu}

    @property
    def devices(self) -> int:
        return self.nodes * self.gpus_per_node

    @property
    def local_link(self) -> Link:
        """To the other GPUs of the same NVLink domain, or of the same PCIe host."""
        if self.gpu.nvlink_bytes_per_s is None:
            return self.pcie_link
        return Link("nvlink", self.gpu.nvlink_bytes_per_s, self.nvlink_latency_us)

    @property
    def pcie_link(self) -> Link:
        return Link("pcie", self.gpu.pcie_bytes_per_s, self.pcie_latency_us)

    @property
    def network_link(self) -> Link:
        """One GPU's share of its node's NICs."""
        share = self.nics_per_node / self.gpus_per_node
        return Link("nic", self.nic_bytes_per_s * share, self.nic_latency_us)

    @property
    def host_link(self) -> Link:
        return Link("host", self.gpu.pcie_bytes_per_s, self.pcie_latency_us)

    def placement(self, groups: Groups) -> Placement:
        leaf_gpus = self.nodes_per_leaf * self.gpus_per_node
        return place(groups, self.gpus_per_node, self.nvlink_domain, leaf_gpus)

    def crosses_domains(self, groups: Groups) -> bool:
        return crosses(groups, self.nvlink_domain)

    def link_within_domain(self, groups: Groups) -> Link:
        """What joins the members of a group that need no NIC to reach each other."""
        bridged = self.gpu.bridged_gpus
        return self.pcie_link if bridged and crosses(groups, bridged) else self.local_link

    def slowest_link(self, groups: Groups) -> Link:
        return (
            self.network_link if self.crosses_domains(groups) else self.link_within_domain(groups)
        )

    def __str__(self) -> str:
        return f"{self.nodes} × {self.gpus_per_node} {self.gpu.name}"


def names_gpu(given: Any) -> bool:
    """False for nothing, and for keys that only change a data sheet."""
    if isinstance(given, dict):
        return bool(given.get("name")) or given.keys() >= _WHOLE_SHEET
    return given is not None


def with_gpu_named(given: Any, usual: Any) -> Any:
    """Keys of a data sheet that name no GPU change the `usual` one."""
    if given is None or names_gpu(given):
        return usual if given is None else given
    sheet = usual.model_dump(by_alias=True) if isinstance(usual, Gpu) else usual
    changes = {key: value for key, value in given.items() if value is not None}
    return (sheet if isinstance(sheet, dict) else {"name": sheet}) | changes


def resized(cluster: Cluster, devices: int) -> Cluster:
    """Nodes of the same kind, as many as hold `devices` GPUs."""
    if devices == cluster.devices:
        return cluster
    gpu, usual = cluster.gpu, cluster.gpus_per_node
    per_node = min(usual, devices)
    nodes = -(-devices // per_node)
    is_usual = cluster.nvlink_domain == _usual_domain(gpu, cluster.nodes, usual)
    domain = _usual_domain(gpu, nodes, per_node) if is_usual else cluster.nvlink_domain
    nics = max(cluster.nics_per_node * per_node // usual, 1)
    sizes = {"nodes": nodes, "gpus_per_node": per_node, "nics_per_node": nics}
    return cluster.model_copy(update=sizes | {"nvlink_domain": domain})


def _usual_domain(gpu: Gpu, nodes: Any, per_node: Any) -> Any:
    """A job of 128 GPUs takes 64 from each of two racks of 72, not 72 and 56."""
    rack = gpu.nvlink_domain
    if not (rack and isinstance(nodes, int) and isinstance(per_node, int)):
        return rack or per_node
    devices, even = nodes * per_node, 1 << (rack.bit_length() - 1)
    return even if devices > rack and devices % rack and not devices % even else rack
