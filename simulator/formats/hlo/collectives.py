"""Collectives, sends and recvs as work, and the GPUs that a module was compiled for."""

import math
import re
from collections.abc import Iterator

from simulator.base import limits
from simulator.base.errors import InputError
from simulator.formats.hlo.groups import Mesh, Mode, parse_groups
from simulator.formats.hlo.instructions import Instruction
from simulator.formats.hlo.module import Module
from simulator.formats.hlo.scanning import integers
from simulator.formats.hlo.shapes import first_array
from simulator.graph import Collective, CollectiveKind, Groups

KINDS = {str(kind): kind for kind in CollectiveKind}

_HAVE_GLOBAL_IDS = ("all-reduce", "all-gather", "reduce-scatter", "collective-reduce")
_PAIRS = re.compile(r'_xla_send_recv_source_target_pairs="?(\{[\d,{}\s]*?\}\s*\})')
_SHARDING = re.compile(r"sharding=\{+devices=\[([\d,]{1,200})\]")
_GROUPS = re.compile(
    r'(?:replica_groups|source_target_pairs)="?(\{[\d,{}\s]*?\}\s*\}|\[[\d,]*\]|mesh\[[^\[\]]*\])'
)
# All the distinct groupings of a module together may list this many ranks.
_MAX_LISTED_RANKS = 16 * limits.MAX_RANKS


def mesh_of(module: Module, devices: int | None) -> Mesh:
    """From the header, else the shardings, else the user's cluster, else the groups."""
    counts = [module.attributes.get(key) for key in ("replica_count", "num_partitions")]
    if any(counts):
        if not all(re.fullmatch(r"[1-9][0-9]{0,17}", count or "1") for count in counts):
            raise module.error("num_partitions and replica_count must be whole numbers above 0.")
        mesh = Mesh(int(counts[0] or 1), int(counts[1] or 1), stated=True)
    else:
        shardings = set(_SHARDING.findall(module.text))
        sharded = max((math.prod(integers(dims)) for dims in shardings), default=0)
        mesh = Mesh(1, sharded or devices or _highest_count(module.text), stated=False)
    if mesh.devices > limits.MAX_RANKS:
        raise module.error(f"the module is over the limit of {limits.MAX_RANKS:,} GPUs.")
    return mesh


def _highest_count(text: str) -> int:
    counts = [1]
    for groups in set(_GROUPS.findall(text)):
        sizes = re.findall(r"=(\d{1,18})" if groups[0] == "m" else r"\d{1,18}", groups)
        numbers = list(map(int, sizes))
        counts.append(max(numbers, default=0) + 1 if groups[0] == "{" else math.prod(numbers[:64]))
    return max(counts)


class Collectives:
    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh
        self._groups: dict[tuple[str, Mode, bool], Groups] = {}
        self._listed_ranks = 0
        self._sent: set[Groups] = set()
        self._assumed_ring = False

    def work(self, op: Instruction, kind: CollectiveKind) -> Collective:
        """`op` has the shape of its result alone, as a plain collective does."""
        groups = self._groups_of(op, kind)
        if kind is CollectiveKind.SEND:
            self._sent.add(groups)
        if kind is CollectiveKind.RECV:
            arrays = [op.shape.parts[0] if op.shape.parts else op.shape]
        elif kind is CollectiveKind.ALL_GATHER:
            arrays = [op.shape]
        elif kind in ("send", "ragged-all-to-all") or "slice_sizes" in op.attributes:
            # Their other operands are a token, or the output buffer and offsets.
            arrays = [op.operands[0].shape]
        else:
            arrays = [operand.shape for operand in op.operands]
        several = len(arrays) > 1 and kind in ("collective-permute", "all-reduce", "reduce-scatter")
        return Collective(
            kind,
            sum(array.size_bytes for array in arrays),
            groups,
            first_array(arrays[0]).dtype,
            first_operand_bytes=arrays[0].size_bytes if several else None,
        )

    def notes(self) -> Iterator[str]:
        devices = self.mesh.devices
        named = 1 + max((each.highest_rank for each in self._groups.values()), default=devices)
        if not self.mesh.stated and self._groups and devices == 1:
            yield (
                "The module does not say how many GPUs it is for, so its collectives run on one. "
                "Put num_partitions in its header, or set cluster.nodes."
            )
        elif not self.mesh.stated and named < devices:
            yield f"The module's collectives join only the first {named:,} of {devices:,} GPUs."
        if self._assumed_ring:
            yield (
                "A send or recv names no source and target, so each GPU is taken to send to the "
                "next."
            )
        if any(_is_one_way(pairs) for pairs in self._sent):
            yield (
                "Some sends go one way, so each GPU skips either the send or its recv. Here every "
                "GPU runs both, which counts those transfers twice."
            )

    def _groups_of(self, op: Instruction, kind: CollectiveKind) -> Groups:
        attributes = op.attributes
        if kind is CollectiveKind.PERMUTE:
            text = attributes.get("source_target_pairs", "")
        elif kind.is_pairwise:
            pairs = _PAIRS.search(attributes.get("frontend_attributes", ""))
            text = pairs[1] if pairs else "ring"
        else:
            text = attributes.get("replica_groups", "")
        if attributes.get("use_global_device_ids") == "true":
            mode = Mode.GPUS
        elif "channel_id" not in attributes:
            mode = Mode.REPLICAS
        else:
            mode = Mode.WHOLE_REPLICAS if kind in _HAVE_GLOBAL_IDS else Mode.PARTITIONS
        key = (text, mode, kind.is_pairwise)
        if key not in self._groups:
            self._groups[key] = self._read(*key)
        return self._groups[key]

    def _read(self, text: str, mode: Mode, are_pairs: bool) -> Groups:
        devices = self.mesh.devices
        if text == "ring":
            self._assumed_ring = True
            return Groups.pairs((rank, (rank + 1) % devices) for rank in range(devices))
        members = parse_groups(text)
        if are_pairs and not members:
            return Groups.pairs([(0, 0)])
        groups = self.mesh.place(members, mode, are_pairs)
        self._listed_ranks += sum(map(len, groups.members))
        if self._listed_ranks > _MAX_LISTED_RANKS:
            raise InputError(f"the replica groups list over {_MAX_LISTED_RANKS:,} ranks in all.")
        return groups


def _is_one_way(pairs: Groups) -> bool:
    return {pair[0] for pair in pairs.members}.isdisjoint(pair[1] for pair in pairs.members)
