"""The FLOPs of a Pallas kernel: as its author estimates them, or else counted in its jaxpr.

A causal attention kernel loops as often as its place in the grid says. So the count follows the
kernel's whole-number arithmetic, for a sample of the grid's programs at once.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

_SAMPLED_PROGRAMS = 2048
_MOST_TRIPS = 4096
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": lambda a, b: np.trunc(np.divide(a, np.where(b, b, 1))).astype(int),
    "rem": lambda a, b: np.fmod(a, np.where(b, b, 1)),
    "min": np.minimum,
    "max": np.maximum,
    "neg": np.negative,
    "sign": np.sign,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "not": np.invert,
    "select_n": lambda which, *cases: np.choose(np.asarray(which, int), cases),
    "convert_element_type": lambda value: value,
}


class _UnknownError(Exception):
    """How often the kernel's matmuls run depends on its data."""


def cost_estimate(call: Mapping[str, Any]) -> dict[str, int] | None:
    """From the parameters of a pallas_call. None if it has no matmul, or they cannot be counted."""
    if stated := call.get("cost_estimate"):
        return {"flops": int(stated.flops), "bytes_accessed": int(stated.bytes_accessed)}
    grid: Any = call["grid_mapping"].grid if "grid_mapping" in call else [None]
    if not all(isinstance(size, int) and size for size in grid):
        return None
    programs = math.prod(grid)
    sample = np.random.default_rng(0).choice(programs, min(programs, _SAMPLED_PROGRAMS), False)
    places = np.unravel_index(sample, grid) if grid else ()
    # An axis that vmap added has no program_id.
    mapped = call["grid_mapping"].vmapped_dims
    counter = _Counter([(places[a], size) for a, size in enumerate(grid) if a not in mapped])
    try:
        counter.run(call["jaxpr"], [], np.ones(len(sample)))
    except _UnknownError:
        return None
    if not counter.flops:
        return None
    bits = max(counter.by_bits, key=counter.by_bits.__getitem__)
    return {"flops": round(counter.flops * programs / len(sample)), "input_bits": bits}


class _Counter:
    """A value is a whole number for each sampled program, or None if it is anything else."""

    def __init__(self, axes: Sequence[tuple[Any, int]]) -> None:
        self._axes = axes
        # FLOPs by the width of the matmul's inputs.
        self.by_bits: dict[int, float] = defaultdict(float)

    @property
    def flops(self) -> float:
        return sum(self.by_bits.values())

    def run(self, jaxpr: Any, arguments: Sequence[Any], runs: Any) -> list[Any]:
        """`runs` is how often each program gets here."""
        jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
        values = dict(zip(jaxpr.invars, arguments, strict=False))

        def read(atom: Any) -> Any:
            if not hasattr(atom, "val"):
                return values.get(atom)
            return np.asarray(atom.val) if np.asarray(atom.val).dtype.kind in "biu" else None

        for equation in jaxpr.eqns:
            results = self._equation(equation, list(map(read, equation.invars)), runs)
            values.update(zip(equation.outvars, results, strict=False))
        return list(map(read, jaxpr.outvars))

    def _equation(self, equation: Any, inputs: list[Any], runs: Any) -> Sequence[Any]:
        name, parameters = equation.primitive.name, equation.params
        if name == "dot_general":
            (contracted, _), _ = parameters["dimension_numbers"]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in contracted)
            bits = 8 * max(each.aval.dtype.itemsize for each in equation.invars)
            results = math.prod(equation.outvars[0].aval.shape) * float(runs.sum())
            self.by_bits[bits] += 2 * depth * results
        elif name in ("program_id", "num_programs"):
            return [self._axes[parameters["axis"]][name == "num_programs"]]
        elif name in _ARITHMETIC:
            is_known = all(each is not None for each in inputs)
            is_scalar = not equation.outvars[0].aval.shape
            return [_ARITHMETIC[name](*inputs)] if is_known and is_scalar else []
        elif name == "while":
            self._loop(parameters, inputs, runs)
        elif name == "cond":
            for number, branch in enumerate(parameters["branches"]):
                taken = None if inputs[0] is None else runs * (inputs[0] == number)
                self._run_if_known(branch, inputs[1:], taken)
        elif name == "scan":
            constants = inputs[: parameters.get("num_consts", 0)]
            self.run(parameters["jaxpr"], constants, runs * parameters["length"])
        elif "jaxpr" in parameters:
            return self.run(parameters["jaxpr"], inputs, runs)
        return []

    def _loop(self, parameters: Mapping[str, Any], inputs: list[Any], runs: Any) -> None:
        tested, used = parameters["cond_nconsts"], parameters["body_nconsts"]
        constants, state = inputs[tested : tested + used], inputs[tested + used :]
        for _ in range(_MOST_TRIPS):
            (goes_on,) = self.run(parameters["cond_jaxpr"], inputs[:tested] + state, runs)
            if goes_on is None or not (runs := runs * goes_on).any():
                break
            state = self.run(parameters["body_jaxpr"], constants + state, runs)
        if runs.any():
            self._run_if_known(parameters["body_jaxpr"], [], None)

    def _run_if_known(self, jaxpr: Any, arguments: Sequence[Any], runs: Any) -> None:
        """Code that runs an unknown number of times must hold no matmul."""
        before = self.flops
        self.run(jaxpr, arguments, np.ones(1) if runs is None else runs)
        if runs is None and self.flops != before:
            raise _UnknownError
