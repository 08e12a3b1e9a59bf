"""The `workload` section of a training scenario. A key left out takes its framework's default."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import BeforeValidator, Field

from simulator.base.errors import InputError
from simulator.base.spec import Amount, Count, Spec
from simulator.hardware.cluster import Cluster
from simulator.workloads.architecture import Architecture
from simulator.workloads.parallel import Parallel
from simulator.workloads.pipeline.registry import (
    SCHEDULES,
    Scheme,
    checked_name,
    scheme_named,
    scheme_of_lists,
)
from simulator.workloads.routing import Routing, busiest_rows
from simulator.workloads.training import bounds, checks
from simulator.workloads.training.figures import figures, outside_validation
from simulator.workloads.training.frameworks import (
    LATEST_YEAR,
    AttentionKernel,
    ContextExchange,
    Dispatch,
    Framework,
    Fusable,
    GradientType,
    checked_framework,
    load_framework,
)
from simulator.workloads.training.job import Job
from simulator.workloads.training.optimizer import Optimizer
from simulator.workloads.training.recompute import PAX_POLICIES, checked_recompute, recomputed_by
from simulator.workloads.training.step import build_step
from simulator.workloads.workload import Built, Workload

T = TypeVar("T")
Precision = Literal["bf16", "fp16", "fp8", "fp8-block", "mxfp8", "nvfp4"]
_USUAL_SEQ_LEN = 4096
_USUAL_NODE_GPUS = 8
# Microbatches for each stage, which keeps a pipeline's bubble under a quarter.
_USUAL_PIPELINE_FILL = 4
# Nobody splits an expert into narrower pieces than this.
_NARROWEST_SPLIT_EXPERT = 2048
_FINE_GRAINED_TOP_K = 4


def _lower(name: Any) -> Any:
    return name.lower() if isinstance(name, str) else name


def _listed(names: Any) -> Any:
    if isinstance(names, bool):
        return get_args(Fusable) * names
    return re.findall(r"[^\s,+]+", names) if isinstance(names, str) else names


class Overlap(Spec):
    """Which collectives run beside compute."""

    tp: bool | None = None
    dp: bool | None = None
    pp: bool | None = None
    # One microbatch's all-to-alls run beside another's compute.
    ep: bool | None = None

    @classmethod
    def expand(cls, data: Any) -> Any:
        if not isinstance(data, bool):
            return data
        # That of `ep` changes the schedule and its memory, so it must be asked for by name.
        return dict.fromkeys(("tp", "dp", "pp") if data else cls.model_fields, data)


class Pipeline(Spec):
    schedule: Annotated[str, BeforeValidator(checked_name)] = "1f1b"
    # The chunks on each stage.
    interleave: Count = 1
    # Of each chunk, in the order that a sequence meets them. By default, as even as can be.
    layers: tuple[Annotated[int, Field(ge=0)], ...] | None = None
    # In place of a named schedule, each rank's actions, as "0F0 0B0".
    actions: tuple[str, ...] | None = None

    @classmethod
    def expand(cls, data: Any) -> Any:
        data = {"schedule": data} if isinstance(data, str) else data
        if isinstance(data, dict) and data.get("schedule") == "interleaved":
            return data | {"schedule": "1f1b", "interleave": data.get("interleave") or 2}
        return data


class Experts(Routing):
    dispatch: Dispatch | None = None
    # Each expert takes this many times an even share of the tokens, dropping or padding to it.
    capacity_factor: float | None = Field(default=None, gt=0, le=1024)
    split_by_tp: bool | None = None
    fp8_dispatch: bool | None = None
    # The inputs of the experts' activations are kept in FP8.
    fp8_activations: bool | None = None
    # The shared experts run beside the dispatch, and the experts' weight gradients beside its own.
    overlap_shared: bool = False
    delay_weight_gradients: bool | None = None
    # Sharded experts are gathered and reduced beside the neighbouring layers, not inside their own.
    prefetch: bool | None = None


class Training(Workload):
    model: Architecture
    mode: Literal["train"] = "train"
    seq_len: Count | None = None
    global_batch: Count | None = None
    micro_batch: Count = 1
    precision: Annotated[Precision, BeforeValidator(_lower)] = "bf16"
    parallel: Parallel = Field(default_factory=Parallel)
    recompute: Annotated[str, BeforeValidator(checked_recompute)] = "none"
    framework: Annotated[str, BeforeValidator(checked_framework)] = "xla"
    # Of the framework's release. Older ones overlap and fuse less.
    software_year: int = Field(LATEST_YEAR, ge=2000, le=2100)
    # The defaults of its makers' fastest recipes, in place of those that an ordinary user gets.
    tuned: bool = False
    # torch.compile, which fuses all that `unfused` does not name.
    compile: bool | None = None
    # What runs as separate PyTorch ops, for want of a fused kernel.
    unfused: Annotated[tuple[Fusable, ...], BeforeValidator(_listed)] | None = None
    attention: AttentionKernel | None = None
    context_parallel: ContextExchange | None = None
    sequence_parallel: bool | None = None
    zero_stage: int | None = Field(None, ge=0, le=3)
    reshard_after_forward: bool | None = None
    gradients: GradientType | None = None
    overlap: Overlap = Field(default_factory=Overlap)
    pipeline: Pipeline = Field(default_factory=Pipeline)
    moe: Experts = Field(default_factory=Experts)
    optimizer: Optimizer = Field(default_factory=Optimizer)
    # The whole step is one graph, so the host neither launches its ops nor reads their results.
    cuda_graphs: bool = False
    # The whole run's budget, such as "15 T".
    tokens: Annotated[Amount, Field(gt=0)] | None = None

    def devices(self) -> int | None:
        """A plan with no data degree fills its cluster, which is one node if that is enough."""
        plan = self.parallel
        is_open = not plan.model_fields_set & {"dp", "fsdp"}
        return None if is_open and _USUAL_NODE_GPUS % plan.devices == 0 else plan.devices

    def build(self, cluster: Cluster) -> Built:
        job = self.job(cluster)
        graph = build_step(job, [*self._notes(job), *outside_validation(job)])
        return Built(graph, lambda step_time_us: figures(job, step_time_us, self.tokens))

    def _notes(self, job: Job) -> Iterator[str]:
        yield from checks.notes(job, self.moe.imbalance or 1.0)
        if refused := self.refusal(job):
            yield f"{job.framework.name} itself lacks {refused}. This is what it would give."
        yield from self._idle_keys(job)
        if self.overlap.ep and job.ep == 1:
            yield "`overlap.ep` has no effect, as no experts are spread over `ep`."
        if (
            job.plan.pp == 1
            and self.pipeline.schedule != "1f1b"
            and job.scheme is SCHEDULES["1f1b"]
        ):
            yield f"The schedule {self.pipeline.schedule} has no effect, as pp is 1."
        if job.overlap_ep and not any(each.joins_next for each in job.actions(job.plan.pp - 1)):
            yield "`overlap.ep` has no effect, as no forward pass is joined to a backward pass."

    def _idle_keys(self, job: Job) -> Iterator[str]:
        name, model = f"{job.framework.name} of {self.software_year}", job.model
        reasons = [
            (
                "`compile`",
                self.compile is not None and job.framework.compile is None,
                f"{name} does not use torch.compile. `unfused` says which kernels it lacks",
            ),
            (
                "`tuned`",
                self.tuned and job.framework == load_framework(self.framework, self.software_year),
                f"{name} has no tuned recipe",
            ),
            (
                "`unfused`, but for `loss`,",
                not model.gated_mlp and {*(self.unfused or ())} - {"loss"},
                "a model with a plain MLP is taken to run its other ops as one kernel each",
            ),
            (
                "`reshard_after_forward`",
                self.reshard_after_forward is not None and job.zero_stage < 3,
                "the weights are not sharded",
            ),
            (
                "`moe.prefetch`",
                self.moe.prefetch is not None and not model.is_moe,
                "no layer has experts",
            ),
        ]
        yield from (f"{key} has no effect, as {why}." for key, is_idle, why in reasons if is_idle)
        if self.recompute in PAX_POLICIES and job.framework.name == "xla":
            yield f"{self.recompute} is a policy of Pax. If you run that, set `framework: pax`."

    def refusal(self, job: Job) -> str:
        return checks.refusal(job, "" if self.pipeline.actions else self.pipeline.schedule)

    def check(self, cluster: Cluster) -> None:
        """Raises InputError if the plan does not suit the model, the batch or the cluster."""
        self.job(cluster)

    def memory_bound_bytes(self, cluster: Cluster) -> int:
        """The peak, short of one layer's temporaries. No graph is built."""
        return bounds.memory_bytes(self.job(cluster))

    def job(self, cluster: Cluster) -> Job:
        """With every default taken."""
        framework = load_framework(self.framework, self.software_year, self.tuned)
        model, moe, (plan, folded) = self.model, self.moe, self._plan(cluster, framework)
        ep, (scheme, chunks) = plan.ep * folded, self._scheme(plan)
        seq_len = self.seq_len or min(model.max_seq_len or _USUAL_SEQ_LEN, _USUAL_SEQ_LEN)
        fill = _USUAL_PIPELINE_FILL * plan.pp if plan.pp > 1 else 1
        # DeepEP, which such models take, needs NVLink between all GPUs of a node.
        has_nvlink = cluster.gpu.nvlink_bytes_per_s and not cluster.gpu.bridged_gpus
        is_fine = model.top_k >= _FINE_GRAINED_TOP_K and ep > 1 and bool(has_nvlink)
        dispatch = (
            moe.dispatch or (is_fine and framework.fine_grained_dispatch) or framework.dispatch
        )
        capacity = moe.capacity_factor or (1.0 if dispatch == "einsum" else None)
        tokens = -(-self.micro_batch * seq_len // (plan.cp * plan.tp))
        selective = (model.is_mla and framework.latent_selective) or framework.selective
        gradients = (model.is_mla and framework.latent_gradients) or framework.gradients
        tags, modules = recomputed_by(
            selective if self.recompute == "selective" else self.recompute
        )
        overlap_ep = _or(self.overlap.ep, scheme.is_dual) and ep > 1
        overlap_pp = framework.overlap_pp and (self.pipeline.interleave > 1 or not scheme.is_looped)
        precision = "fp8-block" if self.precision == "fp8" and model.fp8_blocks else self.precision
        as_deepseek = precision == "fp8-block"
        splits = plan.cp % folded == 0 and _splits_experts(model, plan, ep, cluster, framework)
        zero_stage = _or(self.zero_stage, 3 if plan.fsdp > 1 else framework.zero_stage)
        reshards = _or(self.reshard_after_forward, plan.pp == 1 or framework.reshards_in_pipeline)
        overlap_tp = _or(self.overlap.tp, framework.overlap_tp)
        # PyTorch's FP8 and its overlap of tensor parallelism are made for torch.compile.
        needs_compile = overlap_tp or precision not in ("bf16", "fp16")
        compiles = framework.compile is not None and _or(
            self.compile, framework.compile or needs_compile
        )
        has_dropout = framework.dropout and not model.gated_mlp
        job = Job(
            model=model,
            plan=plan,
            cluster=cluster,
            framework=framework,
            seq_len=seq_len,
            global_batch=self.global_batch or plan.data_ranks * self.micro_batch * fill,
            micro_batch=self.micro_batch,
            precision=precision,
            recomputed=tags,
            recomputed_modules=modules,
            attention=self.attention or framework.attention,
            context_parallel=self.context_parallel or framework.context_parallel,
            sequence_parallel=_or(self.sequence_parallel, framework.sequence_parallel),
            zero_stage=zero_stage,
            reshards=zero_stage == 3 and reshards,
            prefetches_experts=_or(moe.prefetch, framework.prefetches_experts) or overlap_ep,
            unfused=frozenset(_or(self.unfused, () if compiles else framework.unfused)),
            is_fused_by_compiler=compiles,
            dropout=model.dropout if "dropout" in model.model_fields_set else has_dropout,
            gradient_bytes=4 if (self.gradients or gradients) == "fp32" else 2,
            overlap_tp=overlap_tp and plan.tp > 1,
            # A stage's two copies end their passes at different times.
            overlap_dp=_or(self.overlap.dp, framework.overlap_dp) and not scheme.is_mirrored,
            overlap_pp=_or(self.overlap.pp, overlap_pp),
            overlap_ep=overlap_ep,
            overlap_shared_experts=moe.overlap_shared,
            delays_weight_gradients=_or(moe.delay_weight_gradients, overlap_ep) and ep > 1,
            scheme=scheme,
            interleave=chunks,
            stage_layers=self._stage_layers(plan.pp * chunks),
            dispatch=dispatch,
            dispatches_fp8=_or(moe.fp8_dispatch, as_deepseek and dispatch == "deepep"),
            keeps_fp8_activations=_or(moe.fp8_activations, as_deepseek),
            splits_experts=_or(moe.split_by_tp, splits),
            folded=folded,
            expert_load=capacity or _load(model, tokens, ep, moe.imbalance),
            waits_for_routing=model.is_moe
            and not (capacity or framework.compiled or self.cuda_graphs),
            optimizer=self.optimizer,
            cuda_graphs=self.cuda_graphs,
        )
        checks.check(job)
        return job

    def _scheme(self, plan: Parallel) -> tuple[Scheme, int]:
        """With the chunks on each rank."""
        pipeline = self.pipeline
        if pipeline.actions is not None:
            if pipeline.schedule != "1f1b":
                raise InputError("give `schedule` or `actions`, not both.", key=("pipeline",))
            if len(pipeline.actions) != plan.pp:
                problem = (
                    f"it needs a list for each of {plan.pp} ranks, not {len(pipeline.actions)}."
                )
                raise InputError(problem, key=("pipeline", "actions"))
            return scheme_of_lists(pipeline.actions), pipeline.interleave
        scheme = scheme_named(pipeline.schedule)
        if plan.pp == 1:
            return scheme if scheme.chunks is None else SCHEDULES["1f1b"], 1
        if scheme.chunks and pipeline.interleave not in (1, scheme.chunks):
            problem = f"{pipeline.schedule} sets its own stages. Remove this key."
            raise InputError(problem, key=("pipeline", "interleave"))
        return scheme, scheme.chunks or pipeline.interleave

    def _plan(self, cluster: Cluster, framework: Framework) -> tuple[Parallel, int]:
        """With the factor of `ep` that is folded onto tensor- and context-parallel ranks."""
        plan = self.parallel
        folded, left = divmod(plan.devices, cluster.devices)
        can_fold = framework.folds_experts and plan.order[-3:] == ("ep", "cp", "tp")
        if (
            can_fold
            and folded > 1
            and not (left or plan.ep % folded or plan.size("cp", "tp") % folded)
        ):
            return plan.model_copy(update={"ep": plan.ep // folded}), folded
        if plan.model_fields_set & {"dp", "fsdp"}:
            plan.check_devices(cluster.devices)
            return plan, 1
        axis = framework.data_axis if self.zero_stage is None else "dp"
        return plan.filled(cluster.devices, "fsdp" if self.zero_stage == 3 else axis), 1

    def _stage_layers(self, chunks: int) -> tuple[int, ...]:
        given, layers = self.pipeline.layers, self.model.layers
        if given is None:
            return spread_layers(layers, chunks, self.model.mtp_layers)
        if len(given) != chunks or sum(given) != layers:
            raise InputError(
                f"{chunks} counts that add up to {layers} are needed. "
                f"These are {len(given)}, and add up to {sum(given)}.",
                key=("pipeline", "layers"),
            )
        return given


def spread_layers(layers: int, stages: int, mtp_layers: int = 0) -> tuple[int, ...]:
    """As evenly as can be. The ends get fewer, since they hold the embedding and the head too."""
    # The last stage also holds each further prediction, which is a layer and a head.
    further = min(2 * mtp_layers, (layers + 2 * mtp_layers) // stages)
    most = -(-(layers + further) // stages)
    counts = [most] * stages
    for turn in range(most * stages - layers - further):
        counts[turn // 2 if turn % 2 else -1 - turn // 2] -= 1
    if counts[-1] < further:
        return spread_layers(layers, stages)
    return (*counts[:-1], counts[-1] - further)


def _load(model: Architecture, tokens: int, ep: int, imbalance: float | None) -> float:
    if not model.is_moe or model.experts % ep:
        return 1.0
    return busiest_rows(tokens, model.top_k, model.experts, ep, imbalance) / (tokens * model.top_k)


def _splits_experts(
    model: Architecture, plan: Parallel, ep: int, cluster: Cluster, framework: Framework
) -> bool:
    """Unless the pieces would be narrow, or whole experts keep the all-to-all on NVLink."""
    is_narrow = model.expert_ffn < _NARROWEST_SPLIT_EXPERT * plan.tp
    stays_local = ep <= cluster.nvlink_domain < ep * plan.tp
    return not (framework.folds_experts and (is_narrow or stays_local))


def _or(given: T | None, usual: T) -> T:
    return usual if given is None else given
