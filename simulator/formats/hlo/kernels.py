"""The work of one instruction, and which of its results reuse an operand's buffer."""

import re
from collections.abc import Hashable
from dataclasses import replace

from simulator.base import limits
from simulator.base.errors import InputError
from simulator.formats.hlo import opcodes
from simulator.formats.hlo.attention import attention_of
from simulator.formats.hlo.collectives import KINDS, Collectives
from simulator.formats.hlo.cost_estimates import estimated_kernel
from simulator.formats.hlo.instructions import Block, Instruction
from simulator.formats.hlo.matmuls import MATMUL_OPCODES, matmul_of
from simulator.formats.hlo.module import Module
from simulator.formats.hlo.scanning import integers, without_comments
from simulator.formats.hlo.shapes import first_array
from simulator.formats.hlo.traffic import fused_kernel
from simulator.graph import Alias, Attention, Collective, HostCopy, Kernel, Matmul, Shape, Work
from simulator.graph.checks import check_work

Effect = tuple[Work, tuple[Alias, ...]]

_ALIAS = re.compile(
    r"\{([\d,\s]*+)\}\s*+:\s*+\(\s*+(\d{1,9})\s*+,\s*+\{([\d,\s]*+)\}"
    r"\s*+(?:,\s*+(?:may|must)-alias\s*+)?\)"
)
_OF_NO_COST = ("channel_id", "control-predecessors", "sharding")
_HEAVY = MATMUL_OPCODES | KINDS.keys() | {"custom-call", "fusion", "call"}
# Tuning calls that one pass over their operands and results describes well.
_ONE_PASS_CALLS = ("TopK", "__gpu$TopK", "__cudnn$norm", "PadToStatic", "SliceToDynamic")


def parse_aliases(text: str) -> tuple[Alias, ...]:
    """The entries of output_to_operand_aliasing or input_output_alias."""
    text = without_comments(text)
    if rest := _ALIAS.sub("", text).strip("{}, \t\n"):
        raise InputError(f'cannot read "{rest[:80]}" as an alias, such as {{0}}: (1, {{}}).')
    return tuple(
        Alias(tuple(integers(output)), int(operand), tuple(integers(within)))
        for output, operand, within in _ALIAS.findall(text)
    )


def launches_nothing(op: Instruction) -> bool:
    if op.opcode == "custom-call":
        return op.target in opcodes.ALLOCATIONS or op.target in opcodes.ANNOTATIONS
    structural = op.opcode in ("parameter", "tuple", "get-tuple-element")
    return structural or op.opcode in opcodes.APPEAR or op.opcode in opcodes.VIEWS


class Kernels:
    """A model repeats its layers, so like instructions are analysed once."""

    def __init__(self, module: Module, collectives: Collectives) -> None:
        self.module = module
        self.collectives = collectives
        self._known: dict[Hashable, Effect] = {}
        self._works: dict[Work, Work] = {}
        self._depth = 0
        # The fusions and async computations that hold more than one price can cover.
        self.partly_priced: list[str] = []

    def effect(self, op: Instruction) -> Effect:
        key = self._key(op)
        effect = self._known.get(key)
        if effect is None:
            effect = self._known[key] = self._checked(op, *self._analyse(op))
        return effect

    def _key(self, op: Instruction) -> Hashable:
        attributes = op.attributes
        if op.fused:
            return op
        if op.opcode == "fusion":
            # The shapes tell which buffers lie on the host; equal shapes are one object.
            body = self.module.structure(self.module.callee_name(op, "calls"), op)
            aliasing = attributes.get("output_to_operand_aliasing")
            return body, id(op.shape), op.fusion_kind, aliasing, len(op.operands)
        own = [item for item in attributes.items() if item[0] not in _OF_NO_COST]
        return (
            op.opcode,
            "channel_id" in attributes,
            op.shape,
            *[each.shape for each in op.operands],
            *own,
        )

    def _checked(self, op: Instruction, work: Work, aliases: tuple[Alias, ...]) -> Effect:
        stated = parse_aliases(op.attributes.get("output_to_operand_aliasing", ""))
        aliases = tuple({alias.output: alias for alias in aliases + stated}.values())
        for alias in aliases:
            if not (
                alias.operand < len(op.operands)
                and has_part(op.shape, alias.output)
                and has_part(op.operands[alias.operand].shape, alias.within)
            ):
                raise InputError("it reuses the buffer of an operand or a result that it lacks.")
        if work not in self._works:
            check_work(work, self.collectives.mesh.devices)
        return self._works.setdefault(work, work), aliases

    def _analyse(self, op: Instruction) -> Effect:
        if "to_apply" in op.attributes:
            self.module.check_callee(op, "to_apply")
        if op.opcode in KINDS and op.attributes.get("is_host_transfer") != "true":
            return self.collectives.work(op, KINDS[op.opcode]), _collective_aliases(op)
        if op.opcode in ("send", "recv", "infeed", "outfeed"):
            outward = op.opcode in ("send", "outfeed")
            data = op.operands[0].shape if outward else op.shape.parts[0]
            return HostCopy(data.size_bytes, outward), ()
        if op.target in ("MoveToHost", "MoveToDevice"):
            return HostCopy(op.shape.size_bytes, op.target == "MoveToHost"), ()
        if special := matmul_of(op) or attention_of(op) or estimated_kernel(op):
            return special, ()
        if op.opcode in ("fusion", "call"):
            work, aliases = self.of_block(
                self.module.callee(op, "calls" if op.opcode == "fusion" else "to_apply"), op
            )
        elif op.opcode in opcodes.ONE_PASS:
            work, aliases = fused_kernel(_alone(op), "kInput", self._reducer)
        else:
            read_bytes = sum(each.shape.size_bytes for each in dict.fromkeys(op.operands))
            return Kernel(read_bytes, _without_workspace(op), opaque=_is_opaque(op)), ()
        return _host_copy(op, work) or work, aliases

    def of_block(self, block: Block, caller: Instruction) -> Effect:
        """A computation that runs as one kernel."""
        if len(block.parameters()) != len(caller.operands):
            counts = f"{len(caller.operands)} operands, but {block.name} takes"
            raise InputError(f"it has {counts} {len(block.parameters())}.")
        kernel, aliases = fused_kernel(block, caller.fusion_kind, self._reducer, caller.config)
        heavy = [
            op
            for each in block.instructions
            for op in self._unwrapped(each)
            if op.opcode in _HEAVY and not launches_nothing(op)
        ]
        if not heavy:
            return kernel, aliases
        self._depth += 1
        if self._depth > limits.MAX_NESTING:
            raise InputError(f"fusions call themselves, or nest over {limits.MAX_NESTING} deep.")
        works = [self.effect(op)[0] for op in heavy]
        self._depth -= 1
        if [op.opcode for op in heavy] == ["custom-call"]:
            # The slices around a library call only say where its buffers lie.
            return works[0], aliases
        if _loses_work(works):
            self.partly_priced.append(caller.name)
        return _merged(works, kernel, caller.shape), aliases

    def _unwrapped(self, op: Instruction) -> list[Instruction]:
        """Until it is scheduled, a group holds each of its collectives as a start and a done."""
        family = op.opcode.removesuffix("-start")
        if op.opcode == "async-start":
            return self.module.callee(op, "calls").instructions
        if family == op.opcode or family not in KINDS:
            return [op]
        shape = op.shape.parts[1] if family == "all-gather" else op.shape
        return [replace(op, opcode=family, shape=shape, attributes=without_aliasing(op))]

    def _reducer(self, op: Instruction) -> Block:
        return self.module.callee(op, "to_apply")


def without_aliasing(start: Instruction) -> dict[str, str]:
    """A start's aliasing speaks of its own tuple, and not of the op that it runs."""
    return {k: v for k, v in start.attributes.items() if k != "output_to_operand_aliasing"}


def has_part(shape: Shape, path: tuple[int, ...]) -> bool:
    for index in path:
        if index >= len(shape.parts):
            return False
        shape = shape.parts[index]
    return True


def _merged(works: list[Work], whole: Kernel, shape: Shape) -> Work:
    """A fusion around matmuls, attention or a collective is priced as those."""
    if collectives := [work for work in works if isinstance(work, Collective)]:
        first, *others = (member for each in collectives for member in each.members)
        return replace(first, grouped_with=tuple(others))
    if attention := [work for work in works if isinstance(work, Attention)]:
        return attention[0]
    if matmuls := [work for work in works if isinstance(work, Matmul)]:
        one = replace(matmuls[0], out_dtype=first_array(shape).dtype, extra_bytes=0)
        if len(matmuls) > 1 and one.flops:
            one = replace(one, k=round(one.k * sum(m.flops for m in matmuls) / one.flops))
        return replace(one, extra_bytes=max(whole.moved_bytes - one.moved_bytes, 0))
    if all(isinstance(work, HostCopy) for work in works):
        return works[0]
    kernels = [work for work in works if isinstance(work, Kernel)]
    return replace(
        whole,
        flops=whole.flops + sum(each.flops for each in kernels),
        opaque=any(each.opaque for each in kernels),
        tensor_dtype=next((each.tensor_dtype for each in kernels if each.tensor_dtype), ""),
    )


def _loses_work(works: list[Work]) -> bool:
    """Whether `_merged` leaves out a matmul, an attention or a collective."""
    sorts = [type(work) for work in works if isinstance(work, Matmul | Attention | Collective)]
    return len(set(sorts)) > 1 or sorts.count(Attention) > 1


def _alone(op: Instruction) -> Block:
    """An unfused instruction as the body of a fusion."""
    parameters = [
        Instruction("", each.shape, "parameter", [], {}, op.line, literal=str(number))
        for number, each in enumerate(op.operands)
    ]
    root = replace(op, operands=parameters)
    return Block(op.name, [*parameters, root], root)


def _collective_aliases(op: Instruction) -> tuple[Alias, ...]:
    if op.opcode == "ragged-all-to-all" or "slice_sizes" in op.attributes:
        return (Alias((), 1),)
    if op.opcode != "all-reduce":
        return ()
    if op.shape.is_tuple and not op.operands[0].shape.is_tuple:
        return tuple(Alias((index,), index) for index in range(len(op.operands)))
    return (Alias((), 0),)


def _host_copy(op: Instruction, work: Work) -> HostCopy | None:
    if not isinstance(work, Kernel):
        return None
    if first_array(op.shape).on_host:
        return HostCopy(work.written_bytes, to_host=True)
    if any(each.shape.on_host for each in op.operands):
        return HostCopy(work.written_bytes, to_host=False)
    return None


def _without_workspace(op: Instruction) -> int:
    """By XLA's convention, a library call's last result is scratch if it is a row of bytes."""
    parts = op.shape.parts
    is_scratch = len(parts) > 1 and parts[-1].dtype in ("u8", "s8") and len(parts[-1].dims) == 1
    return op.shape.size_bytes - (parts[-1].size_bytes if is_scratch else 0)


def _is_opaque(op: Instruction) -> bool:
    return op.target not in _ONE_PASS_CALLS
