"""A training job with every default taken: all that its graph is built from."""

from dataclasses import dataclass
from functools import cached_property

from simulator.graph import Collective, CollectiveKind, Groups, Launcher, Software
from simulator.hardware.cluster import Cluster
from simulator.workloads.architecture import Architecture
from simulator.workloads.blocks.ops import Tag
from simulator.workloads.parallel import Parallel
from simulator.workloads.pipeline.actions import PipelineSchedule
from simulator.workloads.training.frameworks import Framework

FP8 = "f8e4m3fn"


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
    attention: str
    context_parallel: str
    sequence_parallel: bool
    zero_stage: int
    gradient_bytes: int
    overlap_tp: bool
    overlap_dp: bool
    overlap_pp: bool
    schedule: PipelineSchedule
    interleave: int
    # In the order that a sequence meets the stages.
    stage_layers: tuple[int, ...]
    dispatch: str
    splits_experts: bool
    # The tokens of the busiest expert rank, padding included, over an even share.
    expert_load: float
    # The host sizes the all-to-all and the experts' matmuls from each layer's routing.
    waits_for_routing: bool

    @property
    def microbatches(self) -> int:
        return self.global_batch // (self.plan.data_ranks * self.micro_batch)

    @property
    def software(self) -> Software:
        launcher = Launcher.RUNTIME if self.framework.compiled else Launcher.PYTHON
        return Software(self.framework.stack, launcher)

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
        return 2 * self.own_tokens * self.model.hidden

    @property
    def dtype(self) -> str:
        """Of activations, and of every matmul that does not run in FP8."""
        return "f16" if self.precision == "fp16" else "bf16"

    @property
    def is_fp8(self) -> bool:
        return self.precision == "fp8"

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
        order = (*plan.order[:-3], "cp", "ep", "tp")
        return plan.model_copy(update={"cp": plan.cp * plan.tp // tp, "tp": tp, "order": order})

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
