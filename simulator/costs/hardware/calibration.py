"""What `lhsim calibrate` learnt of one cluster, as its cost model file holds it."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Self

import pydantic
from pydantic import Field

from simulator.base.errors import InputError, Key, unknown
from simulator.base.spec import BytesPerSecond, Spec
from simulator.costs.hardware import stored
from simulator.costs.hardware.collectives.constants import LocalConstants, NetworkConstants
from simulator.costs.hardware.collectives.curves import Curve
from simulator.costs.hardware.collectives.performance_model import PerformanceModel, bundled_model
from simulator.costs.hardware.collectives.tuning import FAMILIES
from simulator.costs.hardware.kernels.matmul import MATMUL_FAMILIES, MatmulConstants
from simulator.hardware.cluster import Cluster, Transport
from simulator.hardware.gpu import Gpu

Constants = dict[str, Annotated[float, Field(ge=1e-6, le=1e6)]]


class Calibration(Spec):
    gpu: Gpu
    # Set if anything was measured across nodes.
    transport: Transport | None = None
    # Set if the measurements did not state their NICs. It then stands in for the cluster's.
    nic_bytes_per_s: BytesPerSecond | None = Field(None, alias="nic_bandwidth_per_gpu")
    # Constants that replace the bundled ones.
    local: dict[str, Constants] = Field(default_factory=dict)
    network: Constants = Field(default_factory=dict)
    matmuls: dict[str, Constants] = Field(default_factory=dict)
    curves: tuple[Curve, ...] = ()

    @pydantic.model_validator(mode="after")
    def _check_names(self) -> Self:
        _check(self.network, NetworkConstants._fields, ("network",))
        for section, families, names in (
            ("local", FAMILIES, LocalConstants._fields),
            ("matmuls", MATMUL_FAMILIES, MatmulConstants._fields),
        ):
            for family, constants in getattr(self, section).items():
                if family not in families:
                    raise InputError(unknown("key", family, families), key=(section, family))
                _check(constants, names, (section, family))
        return self

    def __hash__(self) -> int:
        return hash((self.gpu, self.curves))

    @cached_property
    def performance_model(self) -> PerformanceModel:
        bundled = bundled_model()
        if not (self.local or self.network or self.curves):
            return bundled
        data = bundled.constants
        local = {name: data["local"][name] | self.local.get(name, {}) for name in FAMILIES}
        network = data["transports"].get(self.transport, {}) | self.network
        transports = data["transports"] | {self.transport: network}
        constants = {**data, "local": local, "transports": transports}
        return PerformanceModel(constants, lambda family: self.curves, bundled)

    def suits(self, gpu: Gpu) -> bool:
        """Whether what was measured carries over to that GPU."""
        mine, its = ((stored.generation(g), g.nvlink_bytes_per_s is None) for g in (self.gpu, gpu))
        return mine == its

    def gpu_for_kernels(self, gpu: Gpu) -> Gpu:
        return self.gpu if self.matmuls and not self.suits(gpu) else gpu

    def cluster_for_collectives(self, cluster: Cluster) -> Cluster:
        """The scenario's layout, on the machine that was measured."""
        if not (self.local or self.network or self.curves):
            return cluster
        gpu = cluster.gpu.model_copy(update={"name": self.gpu.name, "arch": self.gpu.arch})
        changes: dict[str, object] = {"gpu": gpu if self.suits(cluster.gpu) else self.gpu}
        if self.transport:
            changes["transport"] = self.transport
        if self.nic_bytes_per_s:
            changes["nics_per_node"] = cluster.gpus_per_node
            changes["nic_bytes_per_s"] = self.nic_bytes_per_s
        return cluster.model_copy(update=changes)

    def notes(self, cluster: Cluster) -> list[str]:
        notes = []
        if not self.suits(cluster.gpu):
            notes.append(
                f"The cost model was calibrated on {self.gpu.name}, so what it measured is priced "
                f"as on that GPU, not on {cluster.gpu.name}. Set cluster.gpu to match."
            )
        is_stated = cluster.nic_bytes_per_s != cluster.gpu.nic_bytes_per_s
        if self.nic_bytes_per_s and (is_stated or cluster.nics_per_node != cluster.gpus_per_node):
            notes.append(
                f"The cost model keeps its measured {self.nic_bytes_per_s / 1e9:.3g} GB/s a GPU, "
                "whatever NICs the cluster has. To vary them, calibrate with their figures."
            )
        return notes


def _check(constants: Mapping[str, float], known: tuple[str, ...], key: Key) -> None:
    for name, value in constants.items():
        if name not in known:
            raise InputError(unknown("key", name, known), key=(*key, name))
        if name.endswith("overlap") and value < 1:
            raise InputError(f"it must be 1 or more, but it is {value}.", key=(*key, name))
