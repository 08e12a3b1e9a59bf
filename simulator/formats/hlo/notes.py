"""What the reader had to assume or could not read, as warnings."""

from collections.abc import Iterable, Iterator

from simulator.base.text import counted, some_of
from simulator.formats.hlo import stages
from simulator.formats.hlo.kernels import Kernels
from simulator.formats.hlo.module import Module
from simulator.graph import Computation, Kernel, Op, Stage

_APPROXIMATE = (
    "Results are approximate: this module is not optimised, so its fusions are estimated and its "
    "collectives are not combined as XLA would. A compiled module is more accurate."
)
_FOR_CPU = (
    "This module seems to be compiled for a CPU: its fusions, types and collectives are not a "
    "GPU's, so results are rough. simulator.from_jax compiles for a GPU with none present."
)


def notes_on(
    module: Module, stage: Stage, kernels: Kernels, computations: Iterable[Computation]
) -> Iterator[str]:
    if stage is Stage.UNOPTIMISED:
        yield _APPROXIMATE
    elif stages.is_for_cpu(module):
        yield _FOR_CPU
    yield from kernels.collectives.notes()
    if kernels.partly_priced:
        yield (
            "Where one op runs several of collectives, attention and matmuls, only the first in "
            f"that list is priced, so the step is too short: {some_of(kernels.partly_priced)}."
        )
    yield from _on_syntax(module)
    yield from _on_ops([op for each in computations for op in each.ops if op.work and op.does_work])


def _on_syntax(module: Module) -> Iterator[str]:
    if module.entry_is_assumed:
        yield (
            f'No computation is marked ENTRY, so the last, "{module.entry}", is taken for it. '
            "If the text was cut short, copy it again."
        )
    if module.unprinted_elements:
        yield (
            "Control edges from tuple elements that the dump leaves out are dropped, so a new "
            f"order may break them: {_with_lines(module.unprinted_elements)}. Dump with "
            "--xla_dump_compact_gte=false."
        )
    if module.unknown_opcodes:
        yield (
            "Opcodes that lhsim does not know are taken to pass once over their operands on one "
            f"GPU, whatever they compute or send: {_with_lines(module.unknown_opcodes)}."
        )
    if module.unknown_attributes:
        yield (
            "Attributes that lhsim does not know have no effect here: "
            f"{_with_lines(module.unknown_attributes)}."
        )
    if layouts := list(module.shapes.unknown_layouts):
        yield f"Parts of layouts that lhsim does not know have no effect here: {some_of(layouts)}."
    for dtype, bits in module.shapes.guessed_bits.items():
        yield f'The element type "{dtype}" is unknown, and is taken to have {bits} bits.'


def _with_lines(words: dict[str, int]) -> str:
    return some_of([f"{word[:60]} (line {line})" for word, line in words.items()])


def _on_ops(ops: list[Op]) -> Iterator[str]:
    if estimated := [op.name for op in ops if isinstance(op.work, Kernel) and op.work.tensor_dtype]:
        yield (
            "Kernels with a cost estimate are taken to run as well as a library's, so they may "
            f"take longer: {some_of(estimated)}."
        )
    if callbacks := sum("python" in op.target and "callback" in op.target for op in ops):
        yield (
            f"The GPU waits while Python runs {counted(callbacks, 'callback')}, such as "
            "jax.debug.print. That time is not known: give it under `workload.custom_calls`."
        )
    if on_host := [op.name for op in ops if ("_xla_compute_type", "host") in op.hints]:
        yield f"Ops that compute on the host are priced as if on the GPU: {some_of(on_host)}."
