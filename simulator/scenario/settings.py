"""The keys of a scenario, checked."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator

from simulator.base.documents import Document
from simulator.base.errors import InputError
from simulator.base.spec import Microseconds, Spec, Version, parse_spec
from simulator.costs.registry import CostModelLike, CostModelRef, EstimatorRef
from simulator.execution.settings import ExecutionSettings
from simulator.formats.xla_release import ReleaseName
from simulator.graph import Graph
from simulator.hardware.cluster import Cluster, names_gpu
from simulator.scheduling.settings import SchedulerSettings
from simulator.workloads.parse import parse_workload
from simulator.workloads.what_if import WhatIf
from simulator.workloads.workload import Workload


def _cluster_keys(data: Any) -> dict[str, Any]:
    """Checked, but kept as written: what is left out may follow from the workload."""
    if isinstance(data, Cluster):
        return dict(data.model_dump(by_alias=True))
    if isinstance(data, str):
        raise InputError(f"a cluster takes keys, as in `cluster: {{gpu: {data[:40]}, nodes: 2}}`.")
    gpu = parse_spec(Cluster, Document(data)).gpu
    if not names_gpu(data.get("gpu")):
        # They may be changes to a trace's own GPU.
        gpu = data.get("gpu")
    return {key: gpu if key == "gpu" else each for key, each in data.items() if each is not None}


def one_line(flags: Any) -> Any:
    return " ".join(map(str, flags)) if isinstance(flags, list) else flags


class MeasuredStep(Spec):
    """The run that was timed is the scenario as its file has it, changed by `run`."""

    step_time_us: Microseconds = Field(alias="step_time", gt=0)
    run: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def expand(cls, data: Any) -> Any:
        """A time alone will do, and dotted keys may stand beside it."""
        if not isinstance(data, dict):
            return {"step_time": data}
        dotted = {key: value for key, value in data.items() if "." in str(key)}
        if not dotted or not isinstance(data.get("run") or {}, dict):
            return data
        plain = {key: value for key, value in data.items() if key not in dotted}
        return plain | {"run": dotted | (data.get("run") or {})}


class Settings(Spec):
    """A scenario's keys. docs/scenarios.md describes them."""

    version: Version = 1
    description: str = ""
    workload: Annotated[
        Workload,
        PlainValidator(parse_workload),
        PlainSerializer(lambda workload: workload.model_dump(by_alias=True, mode="json")),
    ]
    cluster: Annotated[dict[str, Any], BeforeValidator(_cluster_keys)] = Field(default_factory=dict)
    scheduler: SchedulerSettings = Field(default_factory=SchedulerSettings)
    estimator: EstimatorRef = "xla"
    truth: CostModelRef = "hardware"
    execution: ExecutionSettings = Field(default_factory=ExecutionSettings)
    what_if: WhatIf = Field(default_factory=WhatIf)
    measured: MeasuredStep | None = None
    # The version of JAX whose XLA to follow. By default, the one that compiled the module.
    xla_release: ReleaseName | None = None
    xla_flags: Annotated[str, BeforeValidator(one_line)] = ""
    # Checked by the studies that read them.
    vary: dict[str, Any] = Field(default_factory=dict)
    plan: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def expand(cls, data: Any) -> Any:
        """Parameters without a name, as `--set truth.key=value` leaves them, are the default's."""
        for role in ("estimator", "truth") if isinstance(data, dict) else ():
            if isinstance(data.get(role), dict) and not data[role].keys() & {"name", "rules"}:
                data = data | {role: data[role] | {"name": cls.model_fields[role].default}}
        return data

    def estimator_for(self, graph: Graph) -> CostModelLike:
        """XLA had no part in a trace, so there the default is the truth."""
        is_trace = graph.is_trace and "estimator" not in self.model_fields_set
        model: CostModelLike = self.truth if is_trace else self.estimator
        return model
