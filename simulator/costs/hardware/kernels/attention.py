"""Fused attention: blocks of queries walk over blocks of keys, or one token reads its cache."""

import math
from typing import NamedTuple

from simulator.costs.hardware.kernels.chip import Chip, Timing, blend
from simulator.graph import Attention, dtype_bits

_BLOCK = 128
# Up to this many queries a sequence, as in speculative decoding, the decode kernels run.
_DECODE_QUERIES = 8


class AttentionConstants(NamedTuple):
    """Of one family of prefill or training kernels. The defaults are where a fit starts."""

    floor_us: float = 5.0
    # The share of the peak on long sequences, with heads 128 wide.
    flops_efficiency: float = 0.6
    memory_efficiency: float = 0.75
    # A score's softmax, as so much more width of its head.
    softmax_width: float = 40.0
    # A block's start and its write-out, as so many more keys.
    block_overhead_keys: float = 200.0
    # The share of the longest block's time for which the other SMs stand idle at the end.
    tail_loss: float = 0.5
    overlap: float = 2.0


class DecodeConstants(NamedTuple):
    floor_us: float = 8.0
    memory_efficiency: float = 0.85
    # The share of the 16-bit peak, with the queries of a KV head padded to 16 rows.
    flops_efficiency: float = 0.3
    # What one SM spends on starting one sequence's KV head.
    head_us: float = 1.0
    # One SM's speed through the keys of heads 128 wide, until they are split among several.
    keys_per_us: float = 100.0
    split_us: float = 4.0
    overlap: float = 2.0


def is_decode(work: Attention) -> bool:
    return work.q_len <= _DECODE_QUERIES and not work.backward


def is_latent(work: Attention) -> bool:
    """MLA with its projections absorbed: one wide KV head, whose values lie within its keys."""
    return work.kv_heads == 1 and work.head_dim > 256


def time_attention(work: Attention, chip: Chip, c: AttentionConstants, legacy: bool) -> Timing:
    """`legacy` kernels, FlashAttention 1 and 2, use Ampere's instructions on every GPU."""
    bits = 8 if dtype_bits(work.dtype) <= 8 else 16 if dtype_bits(work.dtype) <= 16 else 32
    peak = chip.legacy_flops_per_us if legacy and bits < 32 else chip.flops_per_us[bits]
    width = (work.head_dim + work.v_head_dim) / 2
    slowdown = (width + c.softmax_width) / (_BLOCK + c.softmax_width) * _BLOCK
    key_us = (10 if work.backward else 4) * _BLOCK * slowdown * chip.sms / peak / c.flops_efficiency
    longest_keys = min(work.window or work.kv_len, work.kv_len)
    mean_keys = float(longest_keys)
    if work.causal:
        early = max(longest_keys - max(work.kv_len - work.q_len, 0), 0)
        mean_keys -= early * max(early - _BLOCK, 0) / 2 / max(work.q_len, early, 1)
    waves = work.batch * work.heads * math.ceil(work.q_len / _BLOCK) / chip.sms
    longest_us = (longest_keys + c.block_overhead_keys) * key_us
    even_us = waves * (mean_keys + c.block_overhead_keys) * key_us
    compute_us = even_us + c.tail_loss * longest_us
    memory_us = work.moved_bytes / (chip.bytes_per_us * c.memory_efficiency)
    return Timing(c.floor_us + blend(compute_us, memory_us, c.overlap), compute_us, min(waves, 1.0))


def cache_bytes(work: Attention) -> float:
    """What a decode step moves: its queries and results, and the keys within its window."""
    width = work.head_dim + work.v_head_dim
    keys = work.kv_heads * min(work.window or work.kv_len, work.kv_len)
    key_bits = keys * (work.head_dim if is_latent(work) else width) * dtype_bits(work.kv_dtype)
    return work.batch * (key_bits + work.heads * work.q_len * width * dtype_bits(work.dtype)) / 8


def time_decode(work: Attention, chip: Chip, c: DecodeConstants) -> Timing:
    keys = min(work.window or work.kv_len, work.kv_len)
    width = work.head_dim + work.v_head_dim
    heads = work.batch * work.kv_heads
    rows = 16 * math.ceil(work.q_len * work.heads / max(work.kv_heads, 1) / 16)
    # Wide tiles of queries, as MLA has, use the matrix units as well as a prefill does.
    efficiency = max(c.flops_efficiency, min(rows / _BLOCK, 1.0) * 0.6)
    compute_us = 2 * heads * rows * keys * width / (chip.flops_per_us[16] * efficiency)
    memory_us = cache_bytes(work) / (chip.bytes_per_us * c.memory_efficiency)
    walk_us = keys * width / (2 * _BLOCK) / c.keys_per_us
    walk_us = walk_us * c.split_us / (walk_us + c.split_us)
    start_us = c.head_us * heads / chip.sms * width / (2 * _BLOCK)
    time_us = c.floor_us + walk_us + blend(compute_us + start_us, memory_us, c.overlap)
    return Timing(time_us, compute_us + start_us, 1.0)
