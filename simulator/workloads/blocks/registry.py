"""The blocks by name, and one as a model's `pattern` gives it."""

from dataclasses import fields
from typing import Any

import pydantic

from simulator.base.errors import InputError, unknown
from simulator.base.spec import Spec, as_input_error
from simulator.workloads.blocks.attention import Attention
from simulator.workloads.blocks.block import Block
from simulator.workloads.blocks.compressed_attention import CompressedAttention
from simulator.workloads.blocks.experts import Experts
from simulator.workloads.blocks.latent_attention import LatentAttention
from simulator.workloads.blocks.linear_attention import LinearAttention
from simulator.workloads.blocks.mamba import Mamba
from simulator.workloads.blocks.mlp import Mlp
from simulator.workloads.blocks.sparse_attention import SparseAttention

BLOCKS: dict[str, type[Block]] = {
    "attention": Attention,
    "latent-attention": LatentAttention,
    "sparse-attention": SparseAttention,
    "compressed-attention": CompressedAttention,
    "linear-attention": LinearAttention,
    "mamba": Mamba,
    "mlp": Mlp,
    "experts": Experts,
}
# A plan splits the whole model by these.
_MODEL_WIDE = ("hidden", "experts", "top_k")


class BlockSpec(Spec):
    """A block's type, and the keys in which it differs from the model."""

    model_config = pydantic.ConfigDict(extra="allow")

    type: str

    @classmethod
    def expand(cls, data: Any) -> Any:
        return {"type": data} if isinstance(data, str) else data

    def block(self, model: object) -> Block:
        if self.type not in BLOCKS:
            raise InputError(unknown("block", self.type, BLOCKS))
        kind, own = BLOCKS[self.type], self.model_extra or {}
        known = [each.name for each in fields(kind) if each.name not in _MODEL_WIDE]
        for key in own.keys() - known:
            raise InputError(unknown("key", key, known), key=(key,))
        try:
            return pydantic.TypeAdapter(kind).validate_python(_inherited(kind, model) | own)
        except pydantic.ValidationError as error:
            raise as_input_error(error) from None


def block_of(kind: type[Block], model: object, **own: Any) -> Block:
    return kind(**_inherited(kind, model) | own)


def _inherited(kind: type[Block], model: object) -> dict[str, Any]:
    return {f.name: getattr(model, f.name) for f in fields(kind) if hasattr(model, f.name)}
