"""A loop's trip count: as the module states it, or else read off a counter."""

import re
from typing import NamedTuple

from simulator.base import limits
from simulator.base.errors import InputError
from simulator.formats.hlo.instructions import Instruction
from simulator.formats.hlo.module import Module
from simulator.formats.hlo.scanning import config_value

_INTEGER = re.compile(r"\{*\s*(-?[0-9]{1,19})\s*\}*")
_SAME_VALUE = ("copy", "bitcast", "reshape", "convert", "opt-barrier")
_MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE", "NE": "NE"}
# Counters take a handful of ops; past this many, the search gives up.
_MAX_STEPS = 200


class Value(NamedTuple):
    """An element of the loop's state plus `offset`, or with no `slot`, the offset alone."""

    slot: tuple[int, ...] | None
    offset: int


class Place(NamedTuple):
    """An instruction, with the call or fusion that supplies its computation's parameters."""

    op: Instruction
    caller: "Place | None" = None


def trip_count(module: Module, loop: Instruction) -> int | None:
    stated = loop.config.partition("known_trip_count")[2].partition("}")[0]
    if not stated:
        trips = _Counter(module, loop).trips()
    else:
        # JSON leaves out a count of 0.
        trips = 0 if stated.rstrip().endswith("{") else int(config_value(stated, "n"))
    if trips is not None and not 0 <= trips <= limits.MAX_TRIPS:
        raise InputError(f"a loop runs 0 to {limits.MAX_TRIPS:,} times, not {trips:,}.")
    return trips


class _Counter:
    def __init__(self, module: Module, loop: Instruction) -> None:
        self._module = module
        self._loop = loop
        self._steps = 0

    def trips(self) -> int | None:
        test, _ = self._origin(Place(self._module.callee(self._loop, "condition").root), ())
        direction = test.op.attributes.get("direction", "")
        if test.op.opcode != "compare" or direction not in _MIRRORED:
            return None
        left, right = (self._course(Place(each, test.caller)) for each in test.op.operands)
        if left is None or right is None:
            return None
        gap, step = right[0] - left[0], left[1] - right[1]
        if direction in ("GT", "GE"):
            gap, step, direction = -gap, -step, _MIRRORED[direction]
        if direction == "NE":
            trips = gap // step if step and gap % step == 0 and gap // step >= 0 else None
        else:
            gap += direction == "LE"
            trips = 0 if gap <= 0 else -(-gap // step) if step > 0 else None
        return trips if trips is not None and trips <= limits.MAX_TRIPS else None

    def _course(self, place: Place) -> tuple[int, int] | None:
        """A value at the first test, and what each trip adds to it."""
        value = self._value(place, ())
        if value is None or value.slot is None:
            return value and (value.offset, 0)
        first = self._value(Place(self._loop.operands[0]), value.slot)
        after = self._value(Place(self._module.callee(self._loop, "body").root), value.slot)
        if first is None or first.slot is not None or after is None or after.slot != value.slot:
            return None
        return first.offset + value.offset, after.offset

    def _value(self, place: Place, path: tuple[int, ...]) -> Value | None:
        (op, caller), path = self._origin(place, path)
        if op.opcode == "parameter" and caller is None:
            return Value(path, 0)
        if op.opcode == "constant" and (number := _INTEGER.fullmatch(op.literal)):
            return Value(None, int(number[1]))
        if op.opcode not in ("add", "subtract") or self._steps >= _MAX_STEPS:
            return None
        left, right = (self._value(Place(each, caller), ()) for each in op.operands)
        if left is None or right is None:
            return None
        if right.slot is None:
            sign = 1 if op.opcode == "add" else -1
            return Value(left.slot, left.offset + sign * right.offset)
        is_sum = left.slot is None and op.opcode == "add"
        return Value(right.slot, left.offset + right.offset) if is_sum else None

    def _origin(self, place: Place, path: tuple[int, ...]) -> tuple[Place, tuple[int, ...]]:
        """Look through whatever only hands a value on."""
        while self._steps < _MAX_STEPS:
            self._steps += 1
            op, caller = place
            if op.opcode == "get-tuple-element":
                place, path = Place(op.operands[0], caller), (*op.numbers("index"), *path)
            elif op.opcode == "tuple" and path:
                place, path = Place(op.operands[path[0]], caller), path[1:]
            elif op.opcode in _SAME_VALUE:
                place = Place(op.operands[0], caller)
            elif op.opcode in ("fusion", "call"):
                key = "calls" if op.opcode == "fusion" else "to_apply"
                place = Place(self._module.callee(op, key).root, place)
            elif op.opcode == "parameter" and caller:
                place = Place(caller.op.operands[int(op.literal)], caller.caller)
            else:
                break
        return place, path
