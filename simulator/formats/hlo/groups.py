"""Replica groups in their three spellings, and which GPUs their numbers stand for.

{{0,1},{2,3}}      [2,2]<=[4]      mesh['x'=2,'y'=2] {'y'}
"""

import math
import re
from collections.abc import Sequence
from enum import Enum
from itertools import pairwise
from typing import NamedTuple

from simulator.base import limits
from simulator.base.errors import InputError
from simulator.formats.hlo.scanning import integer_list, integers
from simulator.graph import Groups
from simulator.graph.checks import check_groups

Members = tuple[tuple[int, ...], ...]

_IOTA = r"\[([\d,]*)\](?:T\(([\d,]*)\))?"
_IOTA_GROUPS = re.compile(rf"\[([\d,]+)\]<={_IOTA}")
_MESH_GROUPS = re.compile(r"mesh\[([^\]]*)\](?:,?device_ids=\((.*)\))?\{([^{}]*)\}")
_AXIS = re.compile(r"'?([^'=]+)'?=(\d{1,18})")
_AXIS_USE = re.compile(r"'?([^':]+)'?(?::\((\d{1,18})\)(\d{1,18}))?")
_LISTED_GROUPS = re.compile(r"\{(?:\{[\d,\-]*+\},?)*+\}")


class Mode(Enum):
    """What the numbers in a group are."""

    REPLICAS = "replicas, with one such group in each partition"
    PARTITIONS = "partitions, with one such group in each replica"
    WHOLE_REPLICAS = "replicas, each with all of its partitions"
    GPUS = "GPUs"


class Mesh(NamedTuple):
    """A module's GPUs, numbered replica × partitions + partition."""

    replicas: int
    partitions: int
    # If not, we know only the product, and every number in a group is taken for a GPU.
    stated: bool

    @property
    def devices(self) -> int:
        return self.replicas * self.partitions

    def place(self, members: Members, mode: Mode, are_pairs: bool) -> Groups:
        """Groups of GPUs. No members means everyone."""
        replicas, partitions = range(self.replicas), range(self.partitions)
        numbers = len(partitions if mode is Mode.PARTITIONS else replicas)
        highest = max((max(group, default=0) for group in members), default=0)
        # Modules written by hand often leave out channel_id, but can only mean GPUs.
        if mode is Mode.GPUS or not self.stated or (numbers == 1 and (highest or not members)):
            placed = members or (tuple(range(self.devices)),)
        else:
            members = members or (tuple(range(numbers)),)
            check_groups(Groups(members, are_pairs), numbers)
            size = self.partitions
            if mode is Mode.PARTITIONS:
                placed = tuple(tuple(r * size + p for p in g) for r in replicas for g in members)
            elif mode is Mode.REPLICAS:
                placed = tuple(tuple(r * size + p for r in g) for g in members for p in partitions)
            else:
                placed = tuple(tuple(r * size + p for r in g for p in partitions) for g in members)
        groups = Groups(placed, are_pairs)
        check_groups(groups, self.devices)
        return groups


def parse_groups(text: str) -> Members:
    text = "".join(text.strip('"').split())
    if _LISTED_GROUPS.fullmatch(text or "{}"):
        _check_ranks(text.count(",") // 2)
        groups = re.findall(r"\{([^{}]*)\}", text[1:-1])
        return tuple(tuple(integer_list(group)) for group in groups) if any(groups) else ()
    if iota := _IOTA_GROUPS.fullmatch(text):
        shape = integers(iota[1])
        ids = _transposed(integers(iota[2]), integers(iota[3] or ""))
        if math.prod(shape) != len(ids):
            raise InputError(f"the two sides of the replica groups {text[:80]} differ in size.")
        return _split(ids, shape[-1])
    if mesh := _MESH_GROUPS.fullmatch(text):
        return _mesh_groups(*mesh.groups(""))
    raise InputError(f'cannot read the groups "{text[:80]}". Write them like {{{{0,1}},{{2,3}}}}.')


def _check_ranks(ranks: int) -> None:
    if ranks > limits.MAX_RANKS:
        raise InputError(f"the replica groups are over the limit of {limits.MAX_RANKS:,} GPUs.")


def _split(ids: Sequence[int], size: int) -> Members:
    return tuple(tuple(ids[at : at + size]) for at in range(0, len(ids), size))


def _transposed(dims: Sequence[int], order: Sequence[int]) -> list[int]:
    """0, 1, 2… laid out in `dims`, and read with the dimensions in `order`."""
    order = order or range(len(dims))
    if len(dims) > limits.MAX_NESTING or 0 in dims or sorted(order) != list(range(len(dims))):
        raise InputError("replica groups need sizes above 0, and each dimension once in T(…).")
    _check_ranks(math.prod(dims))
    ids = [0]
    for axis in order:
        stride = math.prod(dims[axis + 1 :])
        if dims[axis] > 1:
            ids = [base + step for base in ids for step in range(0, dims[axis] * stride, stride)]
    return ids


def _mesh_groups(axes_text: str, ids_text: str, used_text: str) -> Members:
    """A sub-axis 'x':(2)4 is the factor of size 4 that follows a factor of size 2 in x."""
    axes = {}
    for part in filter(None, axes_text.split(",")):
        if not (axis_size := _AXIS.fullmatch(part)):
            raise InputError(f"cannot read the mesh's axis {part[:40]}. Write it like 'x'=8.")
        axes[axis_size[1]] = int(axis_size[2])
    used = []
    for part in filter(None, used_text.split(",")):
        use = _AXIS_USE.fullmatch(part)
        name = use[1] if use else ""
        if name not in axes and name.isdecimal() and len(name) < 9 and int(name) < len(axes):
            name = list(axes)[int(name)]
        if not use or name not in axes:
            raise InputError(
                f"the replica groups use the axis {part[:40]}, which their mesh lacks."
            )
        before = int(use[2] or 1)
        used.append((name, before, before * int(use[3] or axes[name])))
    factors: list[tuple[str, int, int]] = []
    for name, size in axes.items():
        cuts = sorted({1, size, *(cut for axis, *ends in used if axis == name for cut in ends)})
        if cuts[0] < 1 or cuts[-1] > size or any(b % a for a, b in pairwise(cuts)):
            raise InputError(f'the sub-axes of "{name}" do not divide its size, {size}.')
        factors += [(name, low, high) for low, high in pairwise(cuts)]
    inner = [
        index
        for name, first, last in used
        for index, (axis, low, high) in enumerate(factors)
        if axis == name and first <= low and high <= last
    ]
    dims = [high // low for _, low, high in factors]
    places = _transposed(dims, [i for i in range(len(dims)) if i not in inner] + inner)
    if iota := re.fullmatch(_IOTA, ids_text):
        ids = _transposed(integers(iota[1]), integers(iota[2] or ""))
    else:
        ids = integer_list(ids_text) or list(range(len(places)))
    if len(ids) != len(places):
        raise InputError(f"the mesh has {len(places)} places, but {len(ids)} device_ids.")
    return _split([ids[place] for place in places], math.prod(dims[i] for i in inner))
