"""The `workload` section for each mode of inference. docs/inference.md describes the keys."""

import math
from typing import Annotated, Literal

from pydantic import Field

from simulator.base.errors import InputError
from simulator.base.spec import Count, Microseconds
from simulator.base.text import counted
from simulator.base.units import format_bytes
from simulator.graph import Launcher
from simulator.hardware.cluster import Cluster, resized
from simulator.workloads.architecture import Architecture
from simulator.workloads.inference.encoder import Encoder
from simulator.workloads.inference.layers import Batch
from simulator.workloads.inference.replica import DTYPES, Precision, Replica, Types, splits_heads
from simulator.workloads.inference.server import Server
from simulator.workloads.inference.step import step_graph
from simulator.workloads.inference.traffic import Lengths
from simulator.workloads.parallel import AXES, Parallel
from simulator.workloads.routing import Routing
from simulator.workloads.workload import Built, Figure, Workload

Length = Annotated[Count, Field(le=1 << 24)]
Sequences = Annotated[Count, Field(le=1 << 24)]
Limit = Annotated[Microseconds, Field(gt=0)]
# A default plan splits a model until its weights leave the rest of the memory to the cache.
_WEIGHTS_SHARE = 0.75
_USUAL_MAX_REQUESTS = 1024
# These have an all-reduce of their own, capture CUDA graphs, and can use DeepEP.
_SERVERS = ("trtllm", "vllm", "sglang")


class Inference(Workload):
    model: Architecture
    # Sequences over the whole cluster, and those that one data-parallel rank runs at once.
    global_batch: Sequences | None = None
    micro_batch: Sequences | None = None
    parallel: Parallel | None = None
    # There is no backward pass, but a training scenario may change only its mode.
    recompute: Literal["none", "selective", "full"] = "none"
    cuda_graphs: bool | None = None

    def devices(self) -> int | None:
        return self.parallel.devices if self.parallel else None

    def _batches(self, data_ranks: int, usual_count: int) -> tuple[int, int, list[str]]:
        """A micro-batch's size and the number of them on the busiest rank, and what to say."""
        if self.global_batch is None:
            return self.micro_batch or 1, usual_count if self.micro_batch else 1, []
        per_rank = -(-self.global_batch // data_ranks)
        size = min(self.micro_batch or -(-per_rank // usual_count), per_rank)
        count = -(-per_rank // size)
        if size * count * data_ranks == self.global_batch:
            return size, count, []
        note = (
            f"A batch of {self.global_batch:,} does not divide evenly over "
            f"{counted(data_ranks, 'data-parallel rank')} in micro-batches of {size:,}, so the "
            f"step takes as long as one of {size * count * data_ranks:,}."
        )
        return size, count, [note]

    def _length_notes(self, tokens: float) -> list[str]:
        most = self.model.max_seq_len
        if most is None or tokens <= most:
            return []
        return [f"{self.model.name} was made for {most:,} tokens, and this has {tokens:,.0f}."]


class Decoder(Inference):
    seq_len: Length = 1024
    precision: Precision = "bf16"
    kv_precision: Precision | None = None
    unquantized_layers: int = Field(0, ge=0)
    framework: Literal["trtllm", "vllm", "sglang", "torch", "megatron", "xla"] = "trtllm"
    all_to_all: Literal["nccl", "deepep"] | None = None
    two_batch_overlap: bool = False
    moe: Routing = Field(default_factory=Routing)

    @property
    def weights_precision(self) -> Precision:
        is_given = "precision" in self.model_fields_set
        return self.precision if is_given else self.model.stored_precision or self.precision

    def nodes_needed(self, node: Cluster) -> int:
        """The fewest that hold a replica. Where no pipeline does, one, and a warning follows."""
        if self.parallel or not self.model.causal:
            return 1
        types = Types.on(node.gpu, self.weights_precision, self.kv_precision)
        whole_bytes = Replica(self.model, Parallel(), types).weight_bytes(0)
        fewest = math.ceil(whole_bytes / (_WEIGHTS_SHARE * node.gpu.memory_bytes * node.devices))
        for nodes in range(fewest, min(fewest * node.devices, self.model.layers) + 1):
            cluster = resized(node, nodes * node.devices)
            if self._fits_well(self._usual_plan(cluster, types), cluster, types):
                return nodes
        return 1

    def _fits_well(self, plan: Parallel, cluster: Cluster, types: Types) -> bool:
        needed_bytes = max(map(Replica(self.model, plan, types).weight_bytes, range(plan.pp)))
        return needed_bytes <= _WEIGHTS_SHARE * cluster.gpu.memory_bytes

    def replica(self, cluster: Cluster, beams: int = 1) -> Replica:
        types = Types.on(cluster.gpu, self.weights_precision, self.kv_precision)
        plan = (self.parallel or self._usual_plan(cluster, types)).filled(cluster.devices)
        if "order" not in plan.model_fields_set:
            # Replicas exchange nothing, so each one's GPUs sit together.
            plan = plan.model_copy(update={"order": ("dp", *(a for a in AXES if a != "dp"))})
        is_server = self.framework in _SERVERS
        captured = is_server if self.cuda_graphs is None else self.cuda_graphs
        launcher = Launcher.RUNTIME if self.framework in ("trtllm", "xla") else Launcher.TORCH_CPP
        has_deepep = is_server and cluster.gpu.fp8_tflops and cluster.gpu.nvlink_bytes_per_s
        all_to_all = self.all_to_all or ("deepep" if has_deepep else "nccl")
        return Replica(
            self.model,
            plan,
            types,
            launcher=Launcher.CUDA_GRAPH if captured else launcher,
            all_reduce_backend="trtllm" if is_server else "",
            all_to_all_backend="" if all_to_all == "nccl" else all_to_all,
            two_batch_overlap=self.two_batch_overlap,
            beams=beams,
            unquantized_layers=self.unquantized_layers,
            imbalance=self.moe.imbalance,
        )

    def _usual_plan(self, cluster: Cluster, types: Types) -> Parallel:
        """The smallest replica that the weights fit well in: tp inside a node, then pp."""
        model, devices = self.model, cluster.devices
        plan = Parallel()
        for size in (size for size in range(1, devices + 1) if devices % size == 0):
            most = min(size, cluster.gpus_per_node)
            tp = max(n for n in range(1, most + 1) if size % n == 0 and splits_heads(model, n))
            if size // tp > model.layers:
                continue
            plan = Parallel(tp=tp, pp=size // tp)
            if self._fits_well(plan, cluster, types):
                break
        return plan

    def notes(self, replica: Replica, cluster: Cluster) -> list[str]:
        types, notes, precision = replica.types, self.model.caveats, self.weights_precision
        if types.inputs != types.weights and precision.startswith("fp"):
            notes.append(
                f"{cluster.gpu.name} has no {precision} units, so only the weights are "
                f"{precision}, and matmuls run at 16 bits."
            )
        if self.two_batch_overlap and replica.plan.size("tp", "ep") == 1:
            notes.append("Two-batch overlap has no effect, as no layer communicates.")
        return notes

    def _built(self, cluster: Cluster, mode: str, cached: int) -> Built:
        """A step of whole sequences of `seq_len`, or of their last tokens."""
        replica = self.replica(cluster)
        plan, length = replica.plan, self.seq_len
        size, count, notes = self._batches(plan.data_ranks, plan.pp)
        batch = (
            Batch(decodes=size, keys=size * length)
            if mode == "decode"
            else Batch(0, 0, size * (length - cached), size, cached)
        )
        kv_bytes = [size * count * replica.kv_bytes(stage, length) for stage in range(plan.pp)]
        notes += self.notes(replica, cluster) + self._length_notes(length)
        graph = step_graph(replica, batch, f"{self.model.name} {mode}", kv_bytes, count, notes)
        sequences = self.global_batch or size * count * plan.data_ranks
        tokens = sequences * batch.tokens // size

        def figures(step_us: float) -> list[Figure]:
            found = rate_figures(tokens / step_us * 1e6, plan.devices)
            if count > 1 and plan.pp > 1:
                rate = tokens / step_us * 1e6 * (count + plan.pp - 1) / max(count, plan.pp)
                text = f"{rate:,.0f}; with the next step filling the pipeline as this one drains"
                found.append(Figure("pipelined_tokens_per_s", rate, "  back to back", text))
            batch_text = f"{sequences:,}; {count:,} × {size:,} on each data-parallel rank"
            return [
                *found,
                Figure("global_batch", sequences, "sequences", batch_text),
                *replica_figures(replica, max(kv_bytes)),
            ]

        return Built(graph, figures)


class Prefill(Decoder):
    mode: Literal["prefill"] = "prefill"
    # Of each prompt's `seq_len` tokens, those that are in the cache already.
    cached_len: int = Field(0, ge=0)

    def build(self, cluster: Cluster) -> Built:
        if self.cached_len >= self.seq_len:
            problem = f"it must be below seq_len, {self.seq_len:,}, which includes it."
            raise InputError(problem, key=("cached_len",))
        return self._built(cluster, self.mode, self.cached_len)


class Decode(Decoder):
    mode: Literal["decode"] = "decode"

    def build(self, cluster: Cluster) -> Built:
        return self._built(cluster, self.mode, self.seq_len - 1)


class Serve(Decoder):
    """`global_batch` and `micro_batch` are caps here, and `seq_len` is a prompt's mean."""

    mode: Literal["serve"] = "serve"
    output_len: Length = 256
    length_spread: float = Field(0.0, ge=0, le=4)
    max_prompt_len: Length | None = None
    max_output_len: Length | None = None
    beams: Annotated[Count, Field(le=64)] = 1
    max_step_tokens: Length = 2048
    kv_memory_share: float = Field(0.9, gt=0, le=1)
    host_time_per_sequence: Annotated[Microseconds, Field(le=1e9)] | None = None
    overlap_host: bool | None = None
    kv_policy: Literal["reserve", "evict"] | None = None
    # Over the whole cluster. With neither this nor a limit, requests are always waiting.
    requests_per_s: float | None = Field(None, ge=1e-6, le=1e12)
    ttft_limit: Limit | None = None
    tpot_limit: Limit | None = None
    latency_limit: Limit | None = None
    percentile: float = Field(99.0, ge=1, le=100)

    def server(self, cluster: Cluster) -> Server:
        for key, cap, mean in (
            ("max_prompt_len", self.max_prompt_len, self.seq_len),
            ("max_output_len", self.max_output_len, self.output_len),
        ):
            if cap is not None and cap < mean:
                raise InputError(f"it cannot be below the mean length, {mean:,}.", key=(key,))
        if self.max_step_tokens < self.beams:
            problem = f"a step needs a token for each of {self.beams} beams."
            raise InputError(problem, key=("max_step_tokens",))
        replica = self.replica(cluster, self.beams)
        # A host that launches each kernel is busy with that, and beams follow from the last step.
        can_overlap = replica.launcher is Launcher.CUDA_GRAPH and self.beams == 1
        return Server(
            replica,
            Lengths(self.seq_len, self.length_spread, self.max_prompt_len),
            Lengths(self.output_len, self.length_spread, self.max_output_len),
            min(self._max_requests(replica.plan), self.max_step_tokens // self.beams),
            self.max_step_tokens,
            cluster.gpu.memory_bytes,
            self.kv_memory_share,
            self.host_time_per_sequence,
            can_overlap if self.overlap_host is None else self.overlap_host,
            self.kv_policy == "reserve" if self.kv_policy else self.framework == "trtllm",
        )

    def _max_requests(self, plan: Parallel) -> int:
        if self.global_batch is None:
            return self.micro_batch or _USUAL_MAX_REQUESTS
        share = -(-self.global_batch // (plan.data_ranks * plan.pp))
        return min(share, self.micro_batch or share)

    def notes(self, replica: Replica, cluster: Cluster) -> list[str]:
        notes = super().notes(replica, cluster) + self._length_notes(self.seq_len + self.output_len)
        if self.framework != "trtllm" and self.host_time_per_sequence is None:
            notes.append(
                f"The host's time between steps is fitted to TensorRT-LLM, not {self.framework}. "
                "Set host_time_per_sequence if you know it."
            )
        if replica.plan.ep > 1:
            notes.append(
                "The ranks of an expert group are taken to run like batches. A real group waits "
                "for whichever rank has a prompt, so its time per token is longer at light load."
            )
        if self.global_batch and self.global_batch % (replica.plan.data_ranks * replica.plan.pp):
            most = self._max_requests(replica.plan) * replica.plan.data_ranks * replica.plan.pp
            notes.append(f"global_batch does not divide evenly, so up to {most:,} requests run.")
        return notes

    def build(self, cluster: Cluster) -> Built:
        """A step under full load. `scenario.serve` finds the mean step of the load asked for."""
        server = self.server(cluster)
        notes = tuple(self.notes(server.replica, cluster))
        return Built(server.graph(server.steady_batch(server.most_decoding), notes))


class Encode(Inference):
    mode: Literal["encode"] = "encode"
    seq_len: Length = 128
    precision: Literal["bf16", "fp16"] = "fp16"
    framework: Literal["torch"] = "torch"
    fused: bool = False
    # The share of `seq_len` that a sequence lacks on average, and its length's deviation over it.
    padding: float = Field(0.0, ge=0, lt=1)
    length_spread: float = Field(0.0, ge=0, le=4)

    def build(self, cluster: Cluster) -> Built:
        plan = (self.parallel or Parallel()).filled(cluster.devices)
        if plan.dp != plan.devices:
            raise InputError("an encoder runs on one GPU, so only dp applies.", key=("parallel",))
        model = self.model
        if model.is_moe or model.is_mla or model.pattern or model.kv_heads != model.heads:
            problem = "encode takes a dense model with plain attention. Use mode: prefill."
            raise InputError(problem, key=("model",))
        size, count, notes = self._batches(plan.dp, 1)
        mean_len = self.seq_len * (1 - self.padding)
        encoder = Encoder(
            *(self.model, DTYPES[self.precision], size, self.seq_len),
            *(mean_len, mean_len * self.length_spread, self.fused),
        )
        notes += model.caveats + self._length_notes(self.seq_len)
        sequences = self.global_batch or size * count * plan.dp
        tokens = sequences * encoder.real_tokens / size

        def figures(step_us: float) -> list[Figure]:
            rate = sequences / step_us * 1e6
            return [
                *rate_figures(tokens / step_us * 1e6, plan.devices),
                Figure("sequences_per_s", rate, "sequences a second", f"{rate:,.0f}"),
                Figure("global_batch", sequences, "sequences", f"{sequences:,}"),
                *model.figures,
            ]

        return Built(encoder.graph(plan.devices, count, bool(self.cuda_graphs), notes), figures)


def rate_figures(tokens_per_s: float, devices: int, label: str = "tokens a second") -> list[Figure]:
    each = tokens_per_s / devices
    return [
        Figure("tokens_per_s", tokens_per_s, label, f"{tokens_per_s:,.0f}; {each:,.0f} a GPU"),
        Figure("tokens_per_s_per_gpu", each, "", ""),
    ]


def replica_figures(replica: Replica, kv_bytes: float) -> list[Figure]:
    """Memory is that of the stage that holds most of each."""
    plan = replica.plan
    weight_bytes = max(map(replica.weight_bytes, range(plan.pp)))
    return [
        Figure("parallel", {axis: plan.size(axis) for axis in AXES}, "plan", f"; {plan}"),
        *replica.model.figures,
        Figure("weight_bytes", weight_bytes, "weights", f"{format_bytes(weight_bytes)}; a GPU"),
        Figure("kv_cache_bytes", round(kv_bytes), "KV cache", f"{format_bytes(kv_bytes)}; a GPU"),
    ]
