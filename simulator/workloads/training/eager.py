"""The kernels that eager PyTorch runs for an op which nothing fuses, in the order of its traces.

Each is given by the bytes that it moves for one value. A strided kernel broadcasts, mixes types or
reads a view, so it works out each value's address and cannot keep up with memory.
"""

from typing import NamedTuple

from simulator.graph import NOTHING, Kernel, Role, Shape
from simulator.graph.software import LAUNCHES
from simulator.workloads.training.body import Body


class Separate(NamedTuple):
    """Some kernels, summed."""

    launches: int = 0
    vectorised_bytes: float = 0.0
    strided_bytes: float = 0.0
    strided_values: float = 0.0

    def write(self, body: Body, name: str, result_bytes: float, scratch_bytes: float = 0) -> None:
        if self.strided_values or scratch_bytes:
            half = round(self.strided_bytes / 2)
            shape = Shape.of_bytes(round(scratch_bytes)) if scratch_bytes else NOTHING
            source, work = body.value, Kernel(half, half, round(self.strided_values))
            body.compute(f"{name}.strided", work, role=Role.STRIDED, shape=shape)
            body.needs.append(source)
        half, hints = round(self.vectorised_bytes / 2), ((LAUNCHES, str(self.launches)),)
        shape = Shape.of_bytes(round(result_bytes))
        body.kernel(name, half, half, Role.UNFUSED, shape=shape, hints=hints)


Directions = tuple[Separate, Separate]


def _vectorised(size_bytes: float) -> Separate:
    return Separate(1, size_bytes)


def _strided(size_bytes: float, share: float = 1.0) -> Separate:
    return Separate(1, 0.0, size_bytes * share, share)


def _over(values: float, *kernels: Separate, tensors: int = 1) -> Separate:
    """`values` are those of so many tensors together, and each tensor has its own launches."""
    launches, *sizes = map(sum, zip(Separate(), *kernels, strict=True))
    return Separate(launches * tensors, *(size * values for size in sizes))


# One number a row, such as the root of its mean square.
_SMALL = _vectorised(0)
_TO_FP32, _TO_16_BITS = _strided(6), _vectorised(6)


def rms_norm(values: float, takes: int, gives: int, tensors: int = 1) -> Directions:
    """It works in FP32. `takes` and `gives` are the bytes of a value before and after."""
    widen, narrow = ([_TO_FP32], [_TO_16_BITS]) if takes == 2 else ([], [])
    # pow, mean, add, rsqrt, and the products with that and with the weights
    forward = (
        *(*widen, _vectorised(8), _vectorised(4), _SMALL, _SMALL),
        *(_strided(8), *narrow, _strided(takes + gives)),
    )
    weigh = (_vectorised if takes == gives else _strided)(takes + 2 * gives)
    backward = (
        *(_strided(2 * gives), weigh, _vectorised(gives), *widen),
        *(_vectorised(12), _strided(8), _vectorised(4), _SMALL, _SMALL, _SMALL),
        # the mean's and the square's gradients, and the sums of all that reaches the input
        *(_strided(4), _vectorised(8), _vectorised(8), _vectorised(12), _vectorised(12)),
        *(*narrow, _vectorised(3 * takes)),
    )
    return _over(values, *forward, tensors=tensors), _over(values, *backward, tensors=tensors)


def rotary(values: float, size: int) -> Directions:
    """Of queries and keys. `size` is the bytes of a sine, which the products take on."""
    widen, narrow = ([_TO_FP32], [_TO_16_BITS]) if size == 4 else ([], [])
    product, half, fill = _strided(2 + size), _strided(4, 0.5), _vectorised(2)
    # x·cos, the negated half, its concatenation, that times sin, and the sum
    forward = product, half, _strided(4), product, _strided(3 * size), *narrow
    # Each half's gradient is copied into zeros of the full width.
    halves = half, fill, half, fill, half, _strided(6)
    backward = *widen, product, *narrow, *halves, product, *narrow, _strided(6), _strided(4)
    return _over(values, *forward, tensors=2), _over(values, *backward, tensors=2)


def swiglu(values: float) -> Directions:
    return _over(values, _vectorised(4), _vectorised(6)), _over(values, *[_vectorised(6)] * 3)


def cross_entropy(logits: float) -> Directions:
    """In FP32. The softmax reads each row three times, and so does its gradient."""
    return (
        _over(logits, _TO_FP32, _vectorised(16), *[_SMALL] * 4),
        _over(logits, _SMALL, _vectorised(4), _SMALL, _vectorised(16), _TO_16_BITS),
    )


def residual(values: float) -> Directions:
    """Under autocast, a 16-bit result joins an FP32 stream."""
    return _over(values, _strided(10)), _over(values, _TO_16_BITS)


def around_linear(inputs: float, weights: float, matrices: int, casts: bool) -> Directions:
    """Each of a layer's matrices is a module of its own, so their input gradients are added up.

    Under autocast each casts its weights, and its own copy of any `inputs` that are in FP32.
    """
    others = [_SMALL] * (matrices - 1)
    sums = [_vectorised(12 if casts else 6)] * (matrices - 1)
    forward, backward = _over(0, *others), _over(inputs, *others, *others, *sums)
    if casts:
        values, tensors = inputs * matrices + weights, matrices * (1 + bool(inputs))
        forward = _over(1, forward, _over(values, _TO_16_BITS, tensors=tensors))
        backward = _over(1, backward, _over(values, _TO_FP32, tensors=tensors))
    return forward, backward
