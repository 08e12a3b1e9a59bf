"""Kernels on one GPU: each is timed by its family's constants, and states what it needs."""

from collections.abc import Mapping
from typing import Any

from simulator.costs.hardware import stored
from simulator.costs.hardware.kernels.attention import (
    AttentionConstants,
    DecodeConstants,
    cache_bytes,
    is_decode,
    is_latent,
    time_attention,
    time_decode,
)
from simulator.costs.hardware.kernels.chip import Timing, blend, chip_of, clock_beside
from simulator.costs.hardware.kernels.fusion import time_fusion
from simulator.costs.hardware.kernels.grid import Grid
from simulator.costs.hardware.kernels.matmul import (
    MatmulConstants,
    matmul_family,
    time_matmul,
    waves_of,
)
from simulator.costs.hardware.power import power_of, usual_clock
from simulator.costs.hardware.step_constants import StepConstants
from simulator.costs.model import Cost, Demands
from simulator.graph import Attention, Kernel, Matmul, dtype_bits
from simulator.hardware.gpu import Gpu

# XLA's time on the host for each kernel.
LAUNCH_US = 3.0
# FlashAttention 2 is about twice as fast as the first, and from 1.3 to 2 times as fast as its
# Triton port (Dao, arXiv 2307.08691). After Ampere, `flash1` stands for that port, which compiles
# for the newer instructions. Its figure was chosen with LLM Foundry's runs in view.
_FLASH1_SLOWDOWN, _TRITON_FLASH1_SLOWDOWN = 1.9, 1.4
# A kernel that only streams keeps its speed on this share of the SMs.
_STREAMING_SMS = 0.75
# Multiplying zeros switches few transistors. That it halves the draw is an assumption.
_MASKED_DRAW = 0.5
# A family that a GPU's measurements lack takes the constants of the next.
_STAND_INS = {
    "fp4": "fp8-block",
    "fp8-block": "fp8",
    "fp8": "bf16",
    "tf32": "bf16",
    "prefill-fp8": "prefill",
    "decode-fp8": "decode",
    "cudnn-forward-fp8": "cudnn-forward",
    "cudnn-backward-fp8": "cudnn-backward",
    "cudnn-forward": "flash2-forward",
    "cudnn-backward": "flash2-backward",
}


def attention_family(work: Attention) -> str:
    direction = "backward" if work.backward else "forward"
    if is_decode(work):
        return "decode-fp8" if dtype_bits(work.kv_dtype) <= 8 else "decode"
    if work.backend in ("flash1", "flash2"):
        return f"flash2-{direction}"
    family = f"cudnn-{direction}" if work.backend or work.backward else "prefill"
    return f"{family}-fp8" if dtype_bits(work.dtype) <= 8 else family


def grid_point(work: Matmul | Attention) -> tuple[float, ...]:
    if isinstance(work, Matmul):
        # The products of a batch fill the GPU as one wider product would.
        return work.m, work.n * work.batch, work.k
    if is_decode(work):
        group = work.heads / max(work.kv_heads, 1)
        return work.batch * work.kv_heads, work.kv_len, group, work.head_dim
    return work.batch * work.heads, work.q_len, work.head_dim


class Kernels:
    def __init__(
        self,
        gpu: Gpu,
        efficiency: float,
        clocks: str,
        own: Mapping[str, Mapping[str, float]],
        steps: StepConstants,
    ) -> None:
        """`own` holds a user's fitted constants, by family."""
        self.relative = stored.nearest_measured(gpu)
        data = stored.load(stored.constants_path(self.relative.name))
        clock = clock_beside(gpu, self.relative)
        usual = data["kernels"]["bf16"]["flops_efficiency"] * data["sustained_clock"]
        if gpu.sustained_bf16_tflops:
            clock = gpu.sustained_bf16_tflops / gpu.bf16_tflops / usual
        self.chip = chip_of(gpu, clock * (1.0 if clocks == "boost" else data["sustained_clock"]))
        share = usual_clock(gpu, clock * usual * gpu.bf16_tflops * 1e6, steps.power)
        self.power, self.draw = power_of(gpu, share, steps.power)
        self._cycles_per_us = gpu.sms * gpu.clock_ghz * 1e3 * (1.0 if clocks == "boost" else share)
        # cuDNN's attention was timed in bursts too short to lower the clock at all.
        self._burst_slowdown = data["sustained_clock"] / share if clocks == "dynamic" else 1.0
        is_ampere = gpu.nearest_generation == "ampere"
        self._flash1_slowdown = _FLASH1_SLOWDOWN if is_ampere else _TRITON_FLASH1_SLOWDOWN
        self._steps = steps
        if gpu.generation == "blackwell":
            # XLA gives each thread twice the elements there.
            fusions = steps.fusions._replace(thread_cycles=steps.fusions.thread_cycles / 2)
            self._steps = steps._replace(fusions=fusions)
        self._efficiency = efficiency
        self._families: dict[str, Any] = data["kernels"]
        self._own = own
        self._is_unknown = not gpu.is_known_architecture
        self._known: dict[str, tuple[str, Any, Grid | None]] = {}
        self._floor_us: float = data["stream_floor_us"]
        self._bytes_per_us: float = self.chip.bytes_per_us * data["stream_efficiency"]

    def family(self, wanted: str, kind: Any) -> tuple[str, Any, Grid | None]:
        """The family that stands for `wanted` on this GPU, its constants and its table."""
        if wanted not in self._known:
            name = wanted
            while name not in self._families:
                name = _STAND_INS.get(name) or name.removeprefix("grouped-")
            constants = kind(**self._families[name] | dict(self._own.get(wanted, {})))
            tables = stored.load(stored.table_path(f"kernels_{self.relative.name}"))
            table = tables.get("grids", {}).get(name)
            self._known[wanted] = name, constants, Grid(**table) if table else None
        return self._known[wanted]

    def matmul(self, work: Matmul) -> Cost:
        name = matmul_family(work)
        _, constants, grid = self.family(name, MatmulConstants)
        timing = time_matmul(work, self.chip, constants)
        factor = grid.factor(grid_point(work)) if grid else 1.0
        if work.convolution:
            factor *= self._steps.runtime.convolution
        # No depthwise convolution was measured.
        guessed = (work.convolution and work.batch > 1) or dtype_bits(work.lhs_dtype) > 32
        return self._cost(f"{name} matmul", work, timing, factor, guessed)

    def attention(self, work: Attention) -> Cost:
        if is_decode(work):
            name, constants, grid = self.family(attention_family(work), DecodeConstants)
            timing, moved_bytes = time_decode(work, self.chip, constants), cache_bytes(work)
            grid = None if is_latent(work) else grid
        else:
            name, constants, grid = self.family(attention_family(work), AttentionConstants)
            timing = time_attention(work, self.chip, constants, name.startswith("flash2"))
            moved_bytes = work.moved_bytes
        factor = grid.factor(grid_point(work)) if grid else 1.0
        if work.backend == "flash1" and not is_decode(work):
            name, factor = name.replace("flash2", "flash1"), factor * self._flash1_slowdown
        if name.startswith("cudnn") and self._burst_slowdown > 1:
            factor *= 1 + (self._burst_slowdown - 1) * timing.compute_us / timing.time_us
        guessed = dtype_bits(work.dtype) > 16 or is_latent(work)
        return self._cost(f"{name} attention", work, timing, factor, guessed, moved_bytes)

    def other(self, work: Kernel) -> Cost:
        """A kernel that streams its bytes, as fast as the best of those measured."""
        if work.tensor_dtype:
            return self._with_matmuls(work)
        if work.fusion and not work.opaque:
            rates = self._cycles_per_us, self._bytes_per_us, self.chip.l2_bytes
            timing = time_fusion(work, work.fusion, *rates, self._steps.fusions)
            return self._cost("kernel", work, timing)
        memory_us = work.moved_bytes / self._bytes_per_us
        # A vector unit's peak counts two FLOPs for each instruction.
        compute_us = 2 * work.flops / self.chip.vector_flops_per_us
        timing = Timing(self._floor_us + blend(compute_us, memory_us, 4.0), compute_us, 1.0)
        what = "unknown kernel, taken to stream its operands" if work.opaque else "kernel"
        return self._cost(what, work, timing, guessed=work.opaque)

    def _with_matmuls(self, work: Kernel) -> Cost:
        """Its FLOPs at the rate of a library's large matmul, or its bytes if those take longer."""
        large = Matmul(4096, 4096, 4096, 1, work.tensor_dtype, work.tensor_dtype)
        compute_us = work.flops / large.flops * self.matmul(large).time_us * self._efficiency
        time_us = self._floor_us + blend(compute_us, work.moved_bytes / self._bytes_per_us, 4.0)
        timing = Timing(time_us, compute_us, 1.0)
        what = "kernel with a cost estimate"
        return self._cost(what, work, timing, guessed=work.opaque)

    def _cost(
        self,
        what: str,
        work: Matmul | Attention | Kernel,
        timing: Timing,
        factor: float = 1.0,
        guessed: bool = False,
        moved_bytes: float | None = None,
    ) -> Cost:
        moved = work.moved_bytes if moved_bytes is None else moved_bytes
        own_us, power, draw = timing.time_us * factor, self._steps.power, self.draw
        time_us = own_us / self._efficiency
        memory_share = min(moved / self._bytes_per_us / own_us, 1.0)
        compute_share = timing.compute_us / timing.time_us
        # Arithmetic that hides behind the loads gains nothing from a higher clock.
        clocked_share, arithmetic, waves = compute_share**3, timing.occupancy * compute_share, 0.0
        sm_share = max(arithmetic, _STREAMING_SMS * memory_share)
        if isinstance(work, Matmul):
            clocked_share *= min(power.matmul_clocked, 1.0)
            waves = waves_of(work, self.chip)
            arithmetic *= _MASKED_DRAW if work.masked else 1.0
        elif isinstance(work, Attention):
            arithmetic *= power.attention_load
        elif not work.tensor_dtype:
            arithmetic = 0.0
        demands = Demands(
            sm_share=sm_share,
            memory_share=memory_share,
            launch_us=LAUNCH_US,
            waves=waves,
            clocked_share=clocked_share,
            core_joules=(draw.active_watts + draw.arithmetic_watts * arithmetic) * time_us / 1e6,
            memory_joules=draw.memory_watts * memory_share * time_us / 1e6,
        )
        if compute_share > memory_share and (arithmetic or not moved):
            why = f"{what} at {work.flops / time_us / 1e6:,.0f} TFLOP/s"
        else:
            why = f"{what} at {moved / time_us / 1e3:,.0f} GB/s"
        if self._is_unknown and not (isinstance(work, Matmul) and matmul_family(work) in self._own):
            guessed = True
        return Cost(time_us, why, demands, guessed)
