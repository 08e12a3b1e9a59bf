"""The `workload` section of a training scenario. A key left out takes its framework's default."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field

from simulator.base.errors import InputError, unknown
from simulator.base.spec import Amount, Count, Spec
from simulator.hardware.cluster import Cluster
from simulator.workloads.architecture import Architecture
from simulator.workloads.parallel import Parallel
from simulator.workloads.pipeline.registry import SCHEDULES
from simulator.workloads.training import bounds, checks
from simulator.workloads.training.figures import figures, outside_validation
from simulator.workloads.training.frameworks import (
    LATEST_YEAR,
    AttentionKernel,
    ContextExchange,
    Dispatch,
    Framework,
    GradientType,
    checked_framework,
    load_framework,
)
from simulator.workloads.training.job import Job
from simulator.workloads.training.recompute import POLICIES
from simulator.workloads.training.step import build_step
from simulator.workloads.workload import Built, Workload

T = TypeVar("T")
_USUAL_SEQ_LEN = 4096
_USUAL_NODE_GPUS = 8
# Microbatches for each stage, which keeps a pipeline's bubble under a quarter.
_USUAL_PIPELINE_FILL = 4
# Nobody splits an expert into narrower pieces than this.
_NARROWEST_SPLIT_EXPERT = 2048
_FINE_GRAINED_TOP_K = 4


def _policy(name: Any) -> Any:
    name = {True: "full", False: "none"}[name] if isinstance(name, bool) else name
    if not isinstance(name, str) or name not in (*POLICIES, "selective"):
        advice = "The usual ones are none, selective and full."
        raise InputError(unknown("policy", name, (*POLICIES, "selective"), advice))
    return name


def _lower(name: Any) -> Any:
    return name.lower() if isinstance(name, str) else name


def _schedule(name: Any) -> Any:
    if not isinstance(name, str) or name.lower() not in SCHEDULES:
        raise InputError(unknown("pipeline schedule", name, SCHEDULES))
    return name.lower()


class Overlap(Spec):
    """Which collectives run beside compute."""

    tp: bool | None = None
    dp: bool | None = None
    pp: bool | None = None

    @classmethod
    def expand(cls, data: Any) -> Any:
        return dict.fromkeys(cls.model_fields, data) if isinstance(data, bool) else data


class Pipeline(Spec):
    schedule: Annotated[str, BeforeValidator(_schedule)] = "1f1b"
    # The chunks on each stage.
    interleave: Count = 1
    # Of each chunk, in the order that a sequence meets them. By default, as even as can be.
    layers: tuple[Annotated[int, Field(ge=0)], ...] | None = None

    @classmethod
    def expand(cls, data: Any) -> Any:
        data = {"schedule": data} if isinstance(data, str) else data
        if isinstance(data, dict) and data.get("schedule") == "interleaved":
            return data | {"schedule": "1f1b", "interleave": data.get("interleave") or 2}
        return data


class Experts(Spec):
    dispatch: Dispatch | None = None
    # Each expert takes this many times an even share of the tokens, dropping or padding to it.
    capacity_factor: float | None = Field(default=None, gt=0, le=1024)
    # Where no token is dropped: the busiest rank's tokens over an even share.
    imbalance: float = Field(default=1.0, ge=1, le=1024)
    split_by_tp: bool | None = None


class Training(Workload):
    model: Architecture
    mode: Literal["train"] = "train"
    seq_len: Count | None = None
    global_batch: Count | None = None
    micro_batch: Count = 1
    precision: Annotated[Literal["bf16", "fp16", "fp8"], BeforeValidator(_lower)] = "bf16"
    parallel: Parallel = Field(default_factory=Parallel)
    recompute: Annotated[str, BeforeValidator(_policy)] = "none"
    framework: Annotated[str, BeforeValidator(checked_framework)] = "xla"
    # Of the framework's release. Older ones overlap and fuse less.
    software_year: int = Field(LATEST_YEAR, ge=2000, le=2100)
    attention: AttentionKernel | None = None
    context_parallel: ContextExchange | None = None
    sequence_parallel: bool | None = None
    zero_stage: int | None = Field(None, ge=0, le=3)
    gradients: GradientType | None = None
    overlap: Overlap = Field(default_factory=Overlap)
    pipeline: Pipeline = Field(default_factory=Pipeline)
    moe: Experts = Field(default_factory=Experts)
    # The whole run's budget, such as "15 T".
    tokens: Amount | None = None

    def devices(self) -> int | None:
        """A plan with no data degree fills its cluster, which is one node if that is enough."""
        plan = self.parallel
        is_open = not plan.model_fields_set & {"dp", "fsdp"}
        return None if is_open and _USUAL_NODE_GPUS % plan.devices == 0 else plan.devices

    def build(self, cluster: Cluster) -> Built:
        job = self.job(cluster)
        graph = build_step(job, [*checks.notes(job, self.moe.imbalance), *outside_validation(job)])
        return Built(graph, lambda step_time_us: figures(job, step_time_us, self.tokens))

    def check(self, cluster: Cluster) -> None:
        """Raises InputError if the plan does not suit the model, the batch or the cluster."""
        self.job(cluster)

    def memory_bound_bytes(self, cluster: Cluster) -> int:
        """The peak, short of one layer's temporaries. No graph is built."""
        return bounds.memory_bytes(self.job(cluster))

    def job(self, cluster: Cluster) -> Job:
        """With every default taken."""
        framework = load_framework(self.framework, self.software_year)
        model, plan, moe = self.model, self._plan(cluster, framework), self.moe
        attention = self.attention or framework.attention
        fill = _USUAL_PIPELINE_FILL * plan.pp if plan.pp > 1 else 1
        # DeepEP, which such models take, needs NVLink between all GPUs of a node.
        has_nvlink = cluster.gpu.nvlink_bytes_per_s and not cluster.gpu.bridged_gpus
        is_fine = model.top_k >= _FINE_GRAINED_TOP_K and plan.ep > 1 and bool(has_nvlink)
        dispatch = (
            moe.dispatch or (is_fine and framework.fine_grained_dispatch) or framework.dispatch
        )
        capacity = moe.capacity_factor or (1.0 if dispatch == "einsum" else None)
        policy = framework.selective if self.recompute == "selective" else self.recompute
        job = Job(
            model=model,
            plan=plan,
            cluster=cluster,
            framework=framework,
            seq_len=self.seq_len or min(model.max_seq_len or _USUAL_SEQ_LEN, _USUAL_SEQ_LEN),
            global_batch=self.global_batch or plan.data_ranks * self.micro_batch * fill,
            micro_batch=self.micro_batch,
            precision=self.precision,
            recomputed=POLICIES[policy],
            attention=attention,
            context_parallel=self.context_parallel or framework.context_parallel,
            sequence_parallel=_or(self.sequence_parallel, framework.sequence_parallel),
            zero_stage=_or(self.zero_stage, 3 if plan.fsdp > 1 else framework.zero_stage),
            gradient_bytes=4 if (self.gradients or framework.gradients) == "fp32" else 2,
            overlap_tp=_or(self.overlap.tp, framework.overlap_tp) and plan.tp > 1,
            overlap_dp=_or(self.overlap.dp, framework.overlap_dp),
            overlap_pp=_or(self.overlap.pp, framework.overlap_pp and self.pipeline.interleave > 1),
            schedule=SCHEDULES[self.pipeline.schedule],
            interleave=self.pipeline.interleave if plan.pp > 1 else 1,
            stage_layers=self._stage_layers(plan),
            dispatch=dispatch,
            splits_experts=_or(moe.split_by_tp, _splits_experts(model, plan, cluster, framework)),
            expert_load=capacity or min(moe.imbalance, _most_imbalance(model, plan)),
            waits_for_routing=model.is_moe and not capacity and not framework.compiled,
        )
        checks.check(job)
        return job

    def _plan(self, cluster: Cluster, framework: Framework) -> Parallel:
        if self.parallel.model_fields_set & {"dp", "fsdp"}:
            self.parallel.check_devices(cluster.devices)
            return self.parallel
        axis = framework.data_axis if self.zero_stage is None else "dp"
        return self.parallel.filled(cluster.devices, "fsdp" if self.zero_stage == 3 else axis)

    def _stage_layers(self, plan: Parallel) -> tuple[int, ...]:
        given, layers = self.pipeline.layers, self.model.layers
        chunks = plan.pp * self.pipeline.interleave if plan.pp > 1 else 1
        if given is None:
            return spread_layers(layers, chunks)
        if len(given) != chunks or sum(given) != layers or not all(given[1:-1]):
            raise InputError(
                f"{chunks} counts that add up to {layers} are needed, with 0 only at the ends. "
                f"These are {len(given)}, and add up to {sum(given)}.",
                key=("pipeline", "layers"),
            )
        return given


def spread_layers(layers: int, stages: int) -> tuple[int, ...]:
    """As evenly as can be. The ends get fewer, since they hold the embedding and the head too."""
    most = -(-layers // stages)
    if layers < stages - 2:
        raise InputError(
            f"{layers} layers cannot fill {stages} pipeline chunks. Lower pp or the interleave.",
            key=("parallel", "pp"),
        )
    counts = [most] * stages
    for turn in range(most * stages - layers):
        counts[turn // 2 if turn % 2 else -1 - turn // 2] -= 1
    return tuple(counts)


def _most_imbalance(model: Architecture, plan: Parallel) -> float:
    """Every token goes to as many of one rank's experts as it can."""
    return min(plan.ep, model.experts / model.top_k) if model.is_moe else 1.0


def _splits_experts(
    model: Architecture, plan: Parallel, cluster: Cluster, framework: Framework
) -> bool:
    """Unless the pieces would be narrow, or whole experts keep the all-to-all on NVLink."""
    is_narrow = model.expert_ffn < _NARROWEST_SPLIT_EXPERT * plan.tp
    stays_local = plan.ep <= cluster.nvlink_domain < plan.ep * plan.tp
    return not (framework.folds_experts and (is_narrow or stays_local))


def _or(given: T | None, usual: T) -> T:
    return usual if given is None else given
