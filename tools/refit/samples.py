"""The rows under measured/kernels, as the ops that they time."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from simulator.accuracy.fitting.kernels import Sample
from simulator.costs.hardware.kernels.matmul import matmul_family
from simulator.costs.hardware.kernels.pricing import attention_family
from simulator.formats.measurements.records import parse_dtype, parse_matmul
from simulator.formats.tables import read_table
from simulator.graph import Attention

_SHAPE = ("batch", "heads", "kv_heads", "q_len", "kv_len", "head_dim", "v_head_dim")

# By GPU and family.
Samples = dict[tuple[str, str], list[Sample]]


def read_samples(folder: Path) -> Samples:
    samples: Samples = defaultdict(list)
    for read in (_matmuls, _attention, _experts):
        for gpu, family, sample in read(folder):
            samples[gpu, family].append(sample)
    return samples


def _matmuls(folder: Path) -> Iterator[tuple[str, str, Sample]]:
    for row in read_table(folder / "gemm.csv.gz").rows:
        m, n, k = map(row.integer, "mnk")
        work = parse_matmul(m, n, k, 1, row.text("dtype"))
        quantised_bytes = 0 if work.lhs_dtype == "bf16" else 3 * m * k
        sample = Sample((work,), row.positive("time_us"), quantised_bytes)
        yield row.text("gpu"), matmul_family(work), sample


def _attention(folder: Path) -> Iterator[tuple[str, str, Sample]]:
    for row in read_table(folder / "attention.csv.gz").rows:
        phase, library = row.text("phase"), row.text("backend").split()[0]
        batch, heads, kv_heads, q_len, kv_len, head_dim, v_head_dim = map(row.integer, _SHAPE)
        if phase == "context" and q_len == 1:
            continue
        work = Attention(
            *(batch, heads, kv_heads, q_len, kv_len, head_dim, v_head_dim),
            causal=bool(row.optional_flag("causal")),
            backward=phase == "backward",
            dtype=parse_dtype(row.text("dtype")),
            kv_dtype=parse_dtype(row.text("kv_dtype")),
            backend={"cudnn": "cudnn", "flash-attention": "flash2"}.get(library, ""),
        )
        # A prefill's time includes RoPE and the write to the KV cache.
        rotated = 2 * batch * q_len * head_dim * (heads + 2 * kv_heads) if phase == "context" else 0
        yield (
            row.text("gpu"),
            attention_family(work),
            Sample((work,), row.positive("time_us"), rotated),
        )


def _experts(folder: Path) -> Iterator[tuple[str, str, Sample]]:
    """Layers with even routing, where each expert's rows are known."""
    for row in read_table(folder / "moe.csv.gz").rows:
        if row.text("routing") != "balanced":
            continue
        names = "hidden", "ffn", "experts", "top_k", "tp", "ep", "tokens"
        hidden, ffn, experts, top_k, tp, ep, tokens = map(row.integer, names)
        rows = tokens * top_k / ep
        if tokens * top_k < experts or experts < ep:
            continue
        here, width, dtype = experts // ep, ffn // tp, row.text("dtype")
        m = math.ceil(rows / here)
        works = tuple(
            replace(parse_matmul(m, n, k, here, dtype), grouped=True)
            for n, k in ((2 * width, hidden), (hidden, width))
        )
        # Rows are gathered and scattered again, and the gate is applied between the two.
        moved_bytes = 2 * (2 * tokens * hidden + rows * (3 * hidden + 3 * width))
        sample = Sample(works, row.positive("time_us"), moved_bytes)
        yield row.text("gpu"), matmul_family(works[0]), sample
