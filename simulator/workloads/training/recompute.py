"""What a layer's backward pass computes again, under each framework's names for that."""

import re
from typing import Any, NamedTuple

from simulator.base.errors import InputError, unknown
from simulator.workloads.blocks.ops import Tag


def _saving(*saved: Tag) -> frozenset[Tag]:
    return frozenset(Tag).difference(saved)


_MATMULS = (Tag.QKV, Tag.OUT, Tag.UP, Tag.DOWN)

PAX_POLICIES = {
    "save_everything": frozenset(),
    "save_nothing": _saving(),
    "save_dot_only": _saving(*_MATMULS),
    "save_dot_with_no_batch_dims": _saving(*_MATMULS),
    "save_qkv_out_proj": _saving(Tag.QKV, Tag.OUT, Tag.ATTENTION),
    "save_context": _saving(Tag.ATTENTION),
    "save_context_and_out_proj": _saving(Tag.OUT, Tag.ATTENTION),
    "save_dot_for_mlperf_200b": _saving(Tag.QKV, Tag.OUT, Tag.ATTENTION),
}
# "selective" is missing: each framework says which of these it means by that.
POLICIES: dict[str, frozenset[Tag]] = {
    "none": frozenset(),
    "full": _saving(),
    # Megatron
    "core_attn": frozenset({Tag.ATTENTION}),
    # torchtitan keeps attention and every second matmul.
    "per_op": _saving(Tag.ATTENTION, Tag.QKV, Tag.DOWN),
    # jax.checkpoint_policies
    "everything_saveable": frozenset(),
    "nothing_saveable": _saving(),
    "dots_saveable": _saving(*_MATMULS),
    "checkpoint_dots": _saving(*_MATMULS),
    "dots_with_no_batch_dims_saveable": _saving(*_MATMULS),
    "checkpoint_dots_with_no_batch_dims": _saving(*_MATMULS),
    # MaxText
    "minimal": _saving(*_MATMULS),
    "minimal_flash": _saving(*_MATMULS, Tag.ATTENTION),
    "minimal_with_context": _saving(*_MATMULS, Tag.ATTENTION),
    "save_dot_except_mlpwi": _saving(Tag.QKV, Tag.OUT, Tag.DOWN),
    "save_dot_except_mlp": _saving(Tag.QKV, Tag.OUT),
    "save_dot_with_context_except_mlp": _saving(Tag.QKV, Tag.OUT, Tag.ATTENTION),
    "save_qkv_proj": _saving(Tag.QKV),
    "save_out_proj": _saving(Tag.OUT),
    **PAX_POLICIES,
}


class Module(NamedTuple):
    # Matches the names of its parts.
    parts: str
    # Its result is thrown away too, and made again for the part that keeps it.
    drops_result: bool = False


# As in Megatron's --recompute-modules.
MODULES = {
    "core_attn": Module(r"attention\.(core|scores|softmax|dropout|values)$"),
    "layernorm": Module(r"[\w-]+\.norm$", drops_result=True),
    "mla_up_proj": Module(r"attention\.(q|kv|rotate)$", drops_result=True),
    "moe_act": Module(r"experts\.activation$", drops_result=True),
    "mlp": Module(r"mlp\.(up|activation|down)$"),
    "shared_experts": Module(r"shared\."),
    "moe": Module(r"shared\.|experts\.(?!norm|residual)"),
}


def checked_recompute(value: Any) -> str:
    """A policy's name, or those of modules with + between them."""
    if isinstance(value, bool):
        return "full" if value else "none"
    if isinstance(value, str) and value in (*POLICIES, "selective"):
        return value
    names = re.findall(r"[^\s,+]+", value) if isinstance(value, str) else value
    for name in names if names and isinstance(names, list | tuple) else [value]:
        if not isinstance(name, str) or name not in MODULES:
            advice = "The usual ones are none, selective and full, or a list of modules."
            raise InputError(unknown("policy", name, (*POLICIES, "selective", *MODULES), advice))
    return "+".join(dict.fromkeys(names))


def recomputed_by(name: str) -> tuple[frozenset[Tag], frozenset[str]]:
    """The tags, or else the modules."""
    return (
        (POLICIES[name], frozenset())
        if name in POLICIES
        else (frozenset(), frozenset(name.split("+")))
    )
