"""Instructions to ops: what each one is, and how async pairs hang together."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from simulator.base.errors import InputError
from simulator.formats.hlo import opcodes
from simulator.formats.hlo.calls import callees
from simulator.formats.hlo.hints import Hints, hints_of, is_marked_sync
from simulator.formats.hlo.instructions import Block, Instruction
from simulator.formats.hlo.kernels import (
    Effect,
    Kernels,
    has_part,
    launches_nothing,
    without_aliasing,
)
from simulator.formats.hlo.traffic import moves_nothing
from simulator.formats.hlo.trips import trip_count
from simulator.graph import (
    COLLECTIVE_STREAM,
    Alias,
    Collective,
    Computation,
    HostCopy,
    Kernel,
    Kind,
    Matmul,
    Op,
    Shape,
    Work,
)
from simulator.graph.ops import (
    COPY_STREAM,
    SCALE_UP_STREAM,
    SCHEDULING_NAME,
    WRAPPED_NAME,
    WRAPPED_TARGET,
)

# These have a start and a done of their own; any other op is wrapped in an async-start.
_OWN_PAIRS = ("all-reduce", "all-gather", "collective-permute", "copy", "send", "recv")
_SAME_BUFFER = (Alias((), 0),)
_CALLERS = {"while": Kind.LOOP, "call": Kind.CALL, "conditional": Kind.CONDITIONAL}
_RAGGED_DOT = ("ragged_dot_general", "ragged_dot")
_MISFITS = (IndexError, ValueError, OverflowError, ZeroDivisionError)


def is_start(op: Instruction) -> bool:
    return op.opcode.endswith("-start") or op.opcode in ("send", "recv")


class Lowering:
    def __init__(self, kernels: Kernels, blocks: Sequence[Block], scheduled: bool) -> None:
        self._kernels = kernels
        self._module = kernels.module
        self._scheduled = scheduled
        # Starts whose done lies in another computation, and the first of each channel.
        self._split: set[Instruction] = set()
        self._channels: dict[Hashable, Instruction] = {}
        for block in blocks:
            self._find_split_starts(block)

    def computation(self, block: Block) -> Computation:
        ops: list[Op] = []
        position: dict[Instruction, int] = {}
        for each in block.instructions:
            try:
                self._add(each, ops, position)
            except InputError as error:
                if error.line:
                    raise
                raise self._module.error(f"{each.name}: {error.problem}", each) from None
            except _MISFITS:
                problem = f"its operands, shape or attributes do not fit a {each.opcode}."
                raise self._module.error(f"{each.name}: {problem}", each) from None
            position[each] = len(ops) - 1
        return Computation(block.name, tuple(ops), position[block.root])

    def _add(self, each: Instruction, ops: list[Op], position: dict[Instruction, int]) -> None:
        opcode, attributes = each.opcode, each.attributes
        operands = tuple([position[operand] for operand in each.operands])
        after = tuple([position[control] for control in each.after]) if each.after else ()
        hints = self._hints(each)
        kind, work, target, number = Kind.KERNEL, None, "", 0
        aliases: tuple[Alias, ...] = ()
        if opcode == "fusion":
            work, aliases = self._kernels.effect(each)
            target = each.fusion_kind or "kLoop"
        elif opcode == "get-tuple-element":
            kind, number = Kind.ELEMENT, int(attributes.get("index", ""))
            if not 0 <= number < len(each.operands[0].shape.parts):
                raise InputError(f"its operand is no tuple with an element {number}.")
        elif opcode == "parameter":
            kind, number = Kind.PARAMETER, int(each.literal)
        elif opcode == "tuple":
            kind = Kind.TUPLE
            if len(operands) != len(each.shape.parts):
                raise InputError("its shape needs one element for each operand.")
        elif launches_nothing(each):
            target = each.target
            is_view = operands and (opcode in opcodes.VIEWS or target in opcodes.ANNOTATIONS)
            kind, aliases = (Kind.VIEW, _SAME_BUFFER) if is_view else (Kind.CONSTANT, ())
        elif opcode == "transpose" and moves_nothing(each):
            kind, aliases = Kind.VIEW, _SAME_BUFFER
            hints += (("transpose_is_bitcast", "true"),)
        elif not (opcode in _CALLERS or is_start(each) or opcode.endswith(("-done", "-update"))):
            work, aliases = self._kernels.effect(each)
            target = each.target
        if isinstance(work, Matmul) and not work.grouped and each.label.endswith(_RAGGED_DOT):
            work = replace(work, masked=True)
        # Positional, since this line runs for every op.
        op = Op(
            each.name, kind, operands, each.shape, work, opcode, target, each.label, after, aliases,
            number, (), None, COLLECTIVE_STREAM, False, None, None, hints,
        )  # fmt: skip
        if kind is not Kind.KERNEL:
            ops.append(op)
        elif work is None:
            ops.append(self._compound(each, op, ops))
        elif isinstance(work, Collective) or target in ("MoveToHost", "MoveToDevice"):
            ops += self._pair(op, work, len(ops))
        else:
            ops.append(op)

    def _compound(self, each: Instruction, op: Op, ops: list[Op]) -> Op:
        if each.opcode in _CALLERS:
            calls = tuple(callees(self._module, each))
            trips = trip_count(self._module, each) if each.opcode == "while" else None
            return op._replace(kind=_CALLERS[each.opcode], calls=calls, trips=trips)
        if is_start(each):
            return self._start(each, op)
        if each.opcode.endswith("-update"):
            return op._replace(kind=Kind.VIEW, opcode="async-update", aliases=_SAME_BUFFER)
        return self._done(each, op, ops)

    def _pair(self, op: Op, work: Work, at: int) -> list[Op]:
        """A plain collective. In a scheduled module nothing runs beside it."""
        own = "copy" if isinstance(work, HostCopy) else op.opcode
        family, target = (own, "") if own in _OWN_PAIRS else ("async", own)
        start = op._replace(
            name=f"{op.name}.start",
            kind=Kind.START,
            opcode=f"{family}-start",
            target=target,
            stream=_stream(work, op.hints),
            sync=self._scheduled,
            hints=(*op.hints, (WRAPPED_NAME, op.name)),
        )
        done = start._replace(
            name=op.name,
            kind=Kind.DONE,
            opcode=f"{family}-done",
            operands=(at,),
            after=(),
            aliases=_SAME_BUFFER,
            sync=False,
            hints=tuple(hint for hint in op.hints if hint[0] != SCHEDULING_NAME),
        )
        return [start, done]

    def _start(self, each: Instruction, op: Op) -> Op:
        family = each.opcode.removesuffix("-start")
        inner, (work, in_place) = self._wrapped(each, family)
        result = _result_path(family, each.shape)
        aliases = [alias._replace(output=result + alias.output) for alias in in_place]
        aliases += _echoes(each, family)
        if each in self._split and isinstance(work, Collective):
            work = replace(work, channel=self._channels[_channel(each, each.shape)].name)
        is_group = isinstance(work, Collective) and work.grouped_with
        inherited = dict(() if is_group else self._hints(inner))
        inherited.pop(SCHEDULING_NAME, None)
        hints = tuple((inherited | dict(op.hints)).items())
        if family == "async":
            hints += ((WRAPPED_NAME, inner.name),)
        wraps = family not in _OWN_PAIRS
        if inner.opcode == "custom-call":
            hints += ((WRAPPED_TARGET, inner.target),)
        return op._replace(
            kind=Kind.START,
            work=work,
            opcode="async-start" if wraps else each.opcode,
            target=inner.opcode if wraps else "",
            label=op.label or inner.label,
            aliases=tuple(alias for alias in aliases if has_part(each.shape, alias.output)),
            stream=COPY_STREAM if self._copies_a_slice(inner, work) else _stream(work, hints),
            sync=is_marked_sync(each.config) or is_marked_sync(inner.config),
            hints=hints,
        )

    def _hints(self, op: Instruction) -> Hints:
        hints: Hints = ()
        if "frontend_attributes" in op.attributes or "backend_config" in op.attributes:
            hints = hints_of(op.attributes.get("frontend_attributes", ""), op.config)
            if op.opcode == "fusion" and op.attributes.get("kind") == "kCustom":
                hints += self._hints_from_inside(op)
        return (*hints, (SCHEDULING_NAME, op.scheduling_name)) if op.scheduling_name else hints

    def _hints_from_inside(self, fusion: Instruction) -> Hints:
        """A custom fusion may be a library call on slices, or XLA's own all-reduce kernel."""
        if "dynamic_slice" not in fusion.name + fusion.config and "collective" not in fusion.config:
            return ()
        for op in self._module.callee(fusion, "calls").instructions:
            if op.opcode == "custom-call":
                return ((WRAPPED_TARGET, op.target),)
            if op.opcode == "all-reduce":
                return hints_of("", op.config)
        return ()

    def _copies_a_slice(self, inner: Instruction, work: Work) -> bool:
        if inner.opcode != "fusion" or not isinstance(work, Kernel):
            return False
        op = self._module.callee(inner, "calls").root
        while op.opcode in ("bitcast", "reshape", "copy") and op.operands:
            op = op.operands[0]
        return op.opcode in ("slice", "dynamic-slice", "dynamic-update-slice")

    def _wrapped(self, start: Instruction, family: str) -> tuple[Instruction, Effect]:
        """The plain instruction that a start runs."""
        if family == "async":
            block = self._module.callee(start, "calls")
            working = [each for each in block.instructions if not launches_nothing(each)]
            if working == [block.root] and block.root.operands == block.parameters():
                return block.root, self._kernels.effect(block.root)
            inner = replace(start, shape=block.root.shape)
            return (working or [block.root])[-1], self._kernels.of_block(block, inner)
        shape = start.shape
        if family not in ("send", "recv") and has_part(shape, path := _result_path(family, shape)):
            shape = shape.parts[path[0]] if path else shape
        inner = replace(start, opcode=family, shape=shape, attributes=without_aliasing(start))
        return inner, self._kernels.effect(inner)

    def _done(self, each: Instruction, op: Op, ops: list[Op]) -> Op:
        at = op.operands[0]
        while ops[at].opcode == "async-update":
            at = ops[at].operands[0]
        if at != op.operands[0]:
            op = op._replace(operands=(at,), after=(*op.after, op.operands[0]))
        start = ops[at]
        if start.kind is not Kind.START:
            far = self._channels.get(_channel(each, start.shape))
            if far is None:
                raise InputError(f'its operand "{start.name}" is no start, and none matches it.')
            start = self._start(far, op)
        family = start.opcode.removesuffix("-start")
        aliases = (Alias((0,) if family == "recv" else (), 0, _result_path(family, start.shape)),)
        fits = family != "send" and has_part(start.shape, aliases[0].within)
        return op._replace(
            kind=Kind.DONE,
            work=start.work,
            opcode=f"{family}-done",
            target=start.target,
            label=op.label or start.label,
            aliases=aliases if fits and has_part(op.shape, aliases[0].output) else (),
            stream=start.stream,
        )

    def _find_split_starts(self, block: Block) -> None:
        starts = [each for each in block.instructions if is_start(each)]
        if not starts:
            return
        ended: dict[Instruction, Instruction] = {}
        for each in block.instructions:
            follows = each.opcode.endswith(("-done", "-update")) and each.operands
            if follows and ended.setdefault(each.operands[0], each) is not each:
                problem = f'"{each.operands[0].name}" has a second done. Keep one.'
                raise self._module.error(problem, each)
        for start in starts:
            if start not in ended:
                self._split.add(start)
                self._channels.setdefault(_channel(start, start.shape), start)


def _channel(end: Instruction, start_shape: Shape) -> Hashable:
    """What the ends of a pair share when a loop's state carries it from one to the other."""
    family = end.opcode.removesuffix("-start").removesuffix("-done")
    if family in ("send", "recv"):
        return family, end.attributes.get("channel_id")
    return family if family in _OWN_PAIRS else "async", start_shape


def _result_path(family: str, shape: Shape) -> tuple[int, ...]:
    """Where a start's shape holds the result."""
    if family == "all-reduce":
        # From JAX 0.11 on it repeats its operands in a tuple, as other starts do.
        return (1,) if len(shape.parts) > 1 and shape.parts[0].is_tuple else ()
    return (0,) if family in ("copy", "recv") else (1,)


def _echoes(start: Instruction, family: str) -> list[Alias]:
    """Where a start's tuple repeats its operands."""
    has_echo = family != "recv" and _result_path(family, start.shape)
    if not has_echo or not start.operands or not start.shape.parts:
        return []
    if family == "copy":
        return [Alias((1,), 0)]
    echo = start.shape.parts[0]
    if family == "send" or not echo.is_tuple or echo == start.operands[0].shape:
        return [Alias((0,), 0)]
    return [Alias((0, index), index) for index in range(len(start.operands))]


def _stream(work: Work, hints: Hints) -> str:
    if isinstance(work, HostCopy):
        return "to-host" if work.to_host else "from-host"
    if not isinstance(work, Collective):
        return "async-compute"
    if ("communication_domain", "scale-up") in hints:
        return SCALE_UP_STREAM
    return "p2p" if ("_xla_gpu_collective_stream", "p2p") in hints else COLLECTIVE_STREAM
