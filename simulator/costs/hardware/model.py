"""The cost model itself: it hands each kind of work to the part that prices it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

from pydantic import Field

from simulator.base.spec import Spec
from simulator.costs.hardware import stored
from simulator.costs.hardware.calibration import Calibration
from simulator.costs.hardware.collectives.performance_model import bundled_model
from simulator.costs.hardware.collectives.pricing import Collectives
from simulator.costs.hardware.kernels.pricing import Kernels
from simulator.costs.hardware.step_constants import StepConstants, fitted
from simulator.costs.machine import Machine
from simulator.costs.model import Cost, CostModel
from simulator.graph import (
    Attention,
    Collective,
    Graph,
    HostCopy,
    Kernel,
    Matmul,
    Op,
    Software,
    Stage,
)
from simulator.graph.buffers import buffers_of, is_compiled
from simulator.hardware.cluster import Cluster

# The default of XLA's xla_gpu_graph_min_graph_size.
_COMMAND_BUFFER_KERNELS = 5


class Hardware(Spec):
    """Measured kernels and NCCL's algorithms, fitted to real clusters."""

    name: ClassVar[str] = "hardware"
    by_work: ClassVar[bool] = True

    # The times of kernels, of collectives and of the host's launches are divided by these.
    compute_efficiency: float = Field(default=1.0, ge=1e-3, le=1e3)
    network_efficiency: float = Field(default=1.0, ge=1e-3, le=1e3)
    host_efficiency: float = Field(default=1.0, ge=1e-3, le=1e3)
    # Set by the step's mean power; that of a long loop of matmuls; or that of a short benchmark.
    clocks: Literal["dynamic", "sustained", "boost"] = "dynamic"
    # False if steps are queued back to back, which hides the dispatch of a compiled module.
    dispatch: bool = True
    calibration: Calibration | None = None

    def step_constants(self) -> StepConstants:
        return fitted()

    def price(self, op: Op, cluster: Cluster) -> Cost | None:
        if not op.does_work:
            return None
        cost = self._on_the_gpu(op, cluster)
        if self.host_efficiency == 1 or cost.demands is None:
            return cost
        return replace(cost, demands=replace(cost.demands, host_slowdown=1 / self.host_efficiency))

    def _on_the_gpu(self, op: Op, cluster: Cluster) -> Cost:
        kernels, collectives = _parts(self, cluster)[:2]
        match op.work:
            case Matmul():
                return kernels.matmul(op.work)
            case Kernel():
                return kernels.other(op.work)
            case Attention():
                return kernels.attention(op.work)
            case Collective():
                return collectives.collective(op.work)
            case HostCopy():
                return collectives.host_copy(op.work)
        return kernels.other(Kernel(opaque=True))

    def for_graph(self, graph: Graph, cluster: Cluster) -> tuple[CostModel, tuple[str, ...]]:
        notes = self.calibration.notes(cluster) if self.calibration else []
        gpu, relative = cluster.gpu, stored.nearest_measured(cluster.gpu)
        is_known = gpu.name == relative.name or (self.calibration and self.calibration.matmuls)
        if not is_known and _has(graph, Matmul | Attention | Kernel):
            notes.append(
                f"No kernels were measured on {gpu.name}, so they are priced from its data sheet "
                f"with the efficiencies of {relative.name}."
            )
        on_pcie = gpu.nvlink_bytes_per_s is None or gpu.bridged_gpus
        if (
            on_pcie
            and cluster.gpus_per_node > 2
            and not self.calibration
            and _has(graph, Collective)
        ):
            notes.append(
                "Collectives over PCIe follow one L40S host, whose GPUs share a slow path through "
                "the CPU. Hosts differ severalfold: `lhsim calibrate` takes your own times."
            )
        if graph.is_trace:
            return self, tuple(notes)
        if graph.software.stack:
            return _in_software(self, cluster, graph.software), tuple(notes)
        return _OnGraph(self, self._machine(graph, cluster)), tuple(notes)

    def _machine(self, graph: Graph, cluster: Cluster) -> Machine:
        power = _parts(self, cluster).kernels.power if self.clocks != "boost" else None
        power = power and power._replace(sets_clock=self.clocks == "dynamic")
        if graph.stage is Stage.UNOPTIMISED or not is_compiled(graph):
            return Machine(power)
        runtime, buffers = self.step_constants().runtime, buffers_of(graph)[graph.entry.name]
        host_us = runtime.dispatch_us + runtime.buffer_us * len(buffers.inputs | buffers.results)
        dispatch_us = host_us / self.host_efficiency if self.dispatch else 0.0
        return Machine(power, dispatch_us, _COMMAND_BUFFER_KERNELS, runtime.launch_gap_us, True)


@dataclass(frozen=True)
class _OnGraph:
    by_work: ClassVar[bool] = True

    model: Hardware
    machine: Machine

    def price(self, op: Op, cluster: Cluster) -> Cost | None:
        return self.model.price(op, cluster)


def _in_software(model: Hardware, cluster: Cluster, software: Software) -> CostModel:
    from simulator.costs.hardware.software import inference, training

    stacks = _parts(model, cluster).stacks
    if software not in stacks:
        overhead_of = partial(training.fitted_overhead, software)
        if software.stack in inference.STACKS:
            overhead_of = partial(inference.overhead, software, inference.fitted_pytorch())
        stacks[software] = with_overheads(model, cluster, software, overhead_of)
    return stacks[software]


def with_overheads(
    model: Hardware, cluster: Cluster, software: Software, overhead_of: Callable[[Op, Cluster], Any]
) -> CostModel:
    """Most stacks' fitted constants already hold the clocks and the late starts of real jobs."""
    from simulator.costs.hardware.software.overhead import InSoftware
    from simulator.costs.hardware.software.training import POWER_LIMITED_STACK

    if model.clocks == "dynamic" and software.stack != POWER_LIMITED_STACK:
        model = model.model_copy(update={"clocks": "sustained"})
    power = _parts(model, cluster).kernels.power if model.clocks != "boost" else None
    machine = Machine(power and power._replace(sets_clock=model.clocks == "dynamic"))
    return InSoftware(model, overhead_of, machine)


class _Parts(NamedTuple):
    kernels: Kernels
    collectives: Collectives
    stacks: dict[Software, CostModel]


def _has(graph: Graph, kind: Any) -> bool:
    ops = (op for computation in graph.computations.values() for op in computation.ops)
    return any(isinstance(op.work, kind) for op in ops)


# By identity, since hashing a cluster takes longer than pricing an op. An entry keeps both
# of its objects alive, so their ids cannot pass to others.
_prepared: dict[tuple[int, int], tuple[_Parts, Hardware, Cluster]] = {}


def _parts(model: Hardware, cluster: Cluster) -> _Parts:
    entry = _prepared.get((id(model), id(cluster)))
    if entry is None:
        if len(_prepared) >= 64:
            _prepared.clear()
        entry = _prepared[id(model), id(cluster)] = _prepare(model, cluster), model, cluster
    return entry[0]


def _prepare(model: Hardware, cluster: Cluster) -> _Parts:
    own, gpu, nccl = model.calibration, cluster.gpu, bundled_model()
    if own:
        gpu, cluster, nccl = (
            own.gpu_for_kernels(gpu),
            own.cluster_for_collectives(cluster),
            own.performance_model,
        )
    steps = model.step_constants()
    kernels = Kernels(
        gpu, model.compute_efficiency, model.clocks, own.matmuls if own else {}, steps
    )
    race_odds, memory_watts = min(steps.runtime.race_odds, 1.0), kernels.draw.memory_watts
    collectives = Collectives(cluster, model.network_efficiency, nccl, race_odds, memory_watts)
    return _Parts(kernels, collectives, {})
