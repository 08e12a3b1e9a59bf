"""A training job with every default taken: all that its graph is built from."""

from dataclasses import dataclass
from functools import cached_property

from simulator.graph import Collective, CollectiveKind, Groups, Launcher, Software
from simulator.hardware.cluster import Cluster
from simulator.workloads.architecture import Architecture
from simulator.workloads.blocks.ops import Tag
from simulator.workloads.parallel import Parallel
from simulator.workloads.pipeline.actions import Action, PipelineSchedule
from simulator.workloads.pipeline.registry import Scheme
from simulator.workloads.training.frameworks import Framework
from simulator.workloads.training.optimizer import Optimizer

FP8 = "f8e4m3fn"
# By precision: the type of a matmul's inputs, and the bytes of a value with its share of a scale.
_NARROW = {
    "fp8": (FP8, 1.0),
    "fp8-block": (FP8, 1 + 4 / 128),
    "mxfp8": (FP8, 1 + 1 / 32),
    "nvfp4": ("f4e2m1fn", 0.5 + 1 / 16),
}


@dataclass(frozen=True)
class Job:
    model: Architecture
    plan: Parallel
    cluster: Cluster
    framework: Framework
    seq_len: int
    global_batch: int
    micro_batch: int
    precision: str
    recomputed: frozenset[Tag]
    recomputed_modules: frozenset[str]
    attention: str
    context_parallel: str
    sequence_parallel: bool
    zero_stage: int
    # Sharded weights are dropped after each pass, and gathered again for the next.
    reshards: bool
    prefetches_experts: bool
    unfused: frozenset[str]
    is_fused_by_compiler: bool
    dropout: bool
    gradient_bytes: int
    overlap_tp: bool
    overlap_dp: bool
    overlap_pp: bool
    overlap_ep: bool
    overlap_shared_experts: bool
    delays_weight_gradients: bool
    scheme: Scheme
    interleave: int
    # In the order that a sequence meets the stages.
    stage_layers: tuple[int, ...]
    dispatch: str
    dispatches_fp8: bool
    keeps_fp8_activations: bool
    splits_experts: bool
    # An expert group is `plan.ep` times this, with ranks that attention splits by `tp` or `cp`.
    folded: int
    # The tokens of the busiest expert rank, padding included, over an even share.
    expert_load: float
    # The host sizes the all-to-all and the experts' matmuls from each layer's routing.
    waits_for_routing: bool
    optimizer: Optimizer
    cuda_graphs: bool

    @property
    def schedule(self) -> PipelineSchedule:
        return self.scheme.schedule(self.overlap_ep)

    def actions(self, rank: int) -> list[Action]:
        return list(self.schedule(rank, self.plan.pp, self.interleave, self.microbatches))

    @property
    def ends_share_a_rank(self) -> bool:
        """The first stage and the last, so that one table of embeddings serves both."""
        return self.plan.pp == 1 or self.scheme.is_mirrored or self.scheme.chunks == 2

    @property
    def ep(self) -> int:
        return self.plan.ep * self.folded

    @property
    def stated_plan(self) -> Parallel:
        return self.plan.model_copy(update={"ep": self.ep})

    @property
    def microbatches(self) -> int:
        return self.global_batch // (self.plan.data_ranks * self.micro_batch)

    @property
    def software(self) -> Software:
        launcher = Launcher.RUNTIME if self.framework.compiled else Launcher.PYTHON
        return Software(self.framework.stack, Launcher.CUDA_GRAPH if self.cuda_graphs else launcher)

    @property
    def local_seq_len(self) -> int:
        return -(-self.seq_len // self.plan.cp)

    @property
    def tokens(self) -> int:
        """Of one microbatch on one rank."""
        return self.micro_batch * self.local_seq_len

    @property
    def own_tokens(self) -> int:
        """Those whose norms and residuals a rank holds: fewer under sequence parallelism."""
        return self.per_tp(self.tokens) if self.sequence_parallel else self.tokens

    @property
    def hidden_bytes(self) -> int:
        """The residual stream on one rank."""
        return self.stream_value_bytes * self.own_tokens * self.model.hidden

    @property
    def autocasts(self) -> bool:
        """The model is in FP32, and each matmul casts what it takes. FSDP casts it as a whole."""
        is_wide = self.optimizer.master_weights and self.zero_stage == 0
        return self.framework.autocast and is_wide

    @property
    def stream_value_bytes(self) -> int:
        return 4 if self.autocasts else 2

    @property
    def reduces_each_pass(self) -> bool:
        """A pipeline keeps whole gradients to its last microbatch, unless it reshards."""
        return self.reshards or (self.zero_stage >= 2 and self.plan.pp == 1)

    @property
    def frees_gradients(self) -> bool:
        """They exist only from the one backward pass to the optimizer: no bucket holds them."""
        has_buckets = self.plan.data_ranks > 1 and self.zero_stage < 3
        is_once = self.microbatches == 1 and self.plan.pp == 1
        return self.framework.frees_gradients and is_once and not has_buckets

    @property
    def accumulates(self) -> bool:
        """Whether a kernel adds each microbatch's gradients to the step's."""
        is_alone = (self.microbatches == 1 and self.framework.compiled) or self.frees_gradients
        return not (is_alone or self.reduces_each_pass)

    @property
    def dtype(self) -> str:
        """Of activations, and of every matmul that is not narrow."""
        return "f16" if self.precision == "fp16" else "bf16"

    @property
    def is_narrow(self) -> bool:
        return self.precision in _NARROW

    @property
    def matmul_dtype(self) -> str:
        return _NARROW[self.precision][0] if self.is_narrow else self.dtype

    @property
    def is_block_scaled(self) -> bool:
        return self.is_narrow and self.precision != "fp8"

    def value_bytes(self, dtype: str) -> float:
        return 2 if dtype == self.dtype else _NARROW[self.precision][1]

    @property
    def splits_stage_output(self) -> bool:
        return self.framework.splits_stage_output and not self.sequence_parallel

    def per_tp(self, count: int) -> int:
        return -(-count // self.plan.tp)

    @cached_property
    def expert_plan(self) -> Parallel:
        """The same ranks as the expert layers see them, where `tp` is how an expert is split.

        Megatron folds the expert group onto neighbouring ranks, whatever else those are split by.
        """
        plan = self.plan
        if self.framework.compiled or plan.order[-3:] != ("ep", "cp", "tp"):
            return plan
        # The ranks left over hold copies of the experts, as context-parallel ranks do.
        tp = plan.tp if self.splits_experts else 1
        order, copies = (
            (*plan.order[:-3], "cp", "ep", "tp"),
            plan.cp * plan.tp // (tp * self.folded),
        )
        return plan.model_copy(update={"cp": copies, "ep": self.ep, "tp": tp, "order": order})

    @cached_property
    def shares_links(self) -> bool:
        """Whether all-to-alls cross the NICs, which sends and data-parallel buckets use too."""
        return self.ep > 1 and self.cluster.crosses_domains(self.expert_plan.groups("ep"))

    def collective(
        self,
        kind: str,
        size_bytes: float,
        groups: Groups,
        dtype: str = "",
        channel: str = "",
    ) -> Collective:
        size, dtype = max(round(size_bytes), 1), dtype or self.dtype
        return Collective(CollectiveKind(kind), size, groups, dtype, channel)
