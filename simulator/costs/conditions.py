"""The `when` of a rule: which ops it applies to."""

from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from simulator.base.errors import InputError, unknown
from simulator.base.spec import Bytes, Spec
from simulator.graph import Attention, Collective, CollectiveKind, HostCopy, Kind, Matmul, Op, Work
from simulator.hardware.cluster import Cluster

_CLASSES = (
    "collective",
    "matmul",
    "attention",
    "kernel",
    "host-copy",
    "async-compute",
    "collective-group",
)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _op_kinds(value: Any) -> Any:
    known = (*_CLASSES, *map(str, CollectiveKind))
    kinds = _listed(value)
    for kind in kinds if isinstance(kinds, list | tuple) else ():
        if kind not in known:
            raise InputError(unknown("kind of op", kind, known))
    return kinds


Patterns = Annotated[tuple[str, ...], BeforeValidator(_listed)]


class When(Spec):
    """Every key given must hold; within a list, any one item. Only ops that do work match."""

    op: Annotated[tuple[str, ...], BeforeValidator(_op_kinds)] = ()
    where: Literal["inside-node", "across-nodes"] | None = None
    # Both ends are included.
    min_size: Bytes = 0
    max_size: Bytes | None = None
    # Shell-style patterns, for a custom call's target or an opcode, and for a name or an op_name.
    target: Patterns = ()
    name: Patterns = ()

    def matches(self, op: Op, cluster: Cluster) -> bool:
        work = op.work
        if work is None or not op.does_work:
            return False
        return (
            (not self.op or any(kind in self.op for kind in _kinds(op)))
            and _any_fits(self.target, op.custom_call or op.target, op.opcode)
            and _any_fits(self.name, op.name, op.label)
            and self._size_fits(work)
            and self._place_fits(work, cluster)
        )

    def _size_fits(self, work: Work) -> bool:
        if not self.min_size and self.max_size is None:
            return True
        size_bytes = _size_bytes(work)
        return self.min_size <= size_bytes and (
            self.max_size is None or size_bytes <= self.max_size
        )

    def _place_fits(self, work: Work, cluster: Cluster) -> bool:
        if self.where is None:
            return True
        across = self.where == "across-nodes"
        return isinstance(work, Collective) and cluster.crosses_domains(work.groups) == across


def _kinds(op: Op) -> tuple[str, ...]:
    if isinstance(op.work, Collective):
        if op.work.grouped_with:
            return "collective", "collective-group"
        return "collective", op.work.kind
    if isinstance(op.work, HostCopy):
        return ("host-copy",)
    own = {Matmul: "matmul", Attention: "attention"}.get(type(op.work), "kernel")
    return (own, "async-compute") if op.kind is Kind.START else (own,)


def _size_bytes(work: Work) -> int:
    if isinstance(work, Collective):
        return work.buffer_bytes
    return work.size_bytes if isinstance(work, HostCopy) else work.moved_bytes


def _any_fits(patterns: tuple[str, ...], *texts: str) -> bool:
    return not patterns or any(fnmatchcase(text, each) for each in patterns for text in texts)
