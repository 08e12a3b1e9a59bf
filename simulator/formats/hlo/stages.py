"""How far XLA had come with a module, and the modules that we cannot simulate."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable
from pathlib import Path

from simulator.base.errors import InputError
from simulator.formats.hlo.module import Module
from simulator.graph import Collective, Computation, Kind, Op, Stage

HOW_TO_GET_HLO = (
    "In JAX, save jax.jit(f).lower(*args).compile().as_text(), or hand the lowered function to "
    "simulator.from_jax, which needs no GPU; or run with XLA_FLAGS=--xla_dump_to=DIR and give DIR."
)
FINAL_ORDER = "// lhsim wrote this module in its final order."

_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")
_MLIR = re.compile(r"^[ \t]*+(?:module\b[^\n]*\{|func\.func\b|#loc\d*+ = )", re.M)
_TEXT_PROTO = re.compile(r'\s*+(?:hlo_module\s*\{|name: "|\{\s*"(?:name|hloModule|hlo_module)")')
_COMPUTATION = re.compile(r"\{\s*+(?:ROOT\s++)?%?[\w.\-]++\s*+=")
_TPU_MARKS = (":T(", "tpu_custom_call")
_GPU_MARKS = ("fingerprint_before_lhs", "operation_queue_id", "__cublas", "__cudnn", "__triton")
_COMPILED = re.compile(r' (?:fusion|[a-z\-]++(?<=-start))\(|"__cublas\$')
_COLLECTIVE = re.compile(r" (?:all-(?:reduce|gather|to-all)|reduce-scatter|collective-\w+|send)\(")
_SHARDED = re.compile(
    r"sharding=\{+devices=|(?:#sdy\.mesh<|sharding=\{+mesh)\[[^\]]{0,999}=(?!1\b)\d"
)
_MANUAL = re.compile(r'"SPMDFullToShardShape"|"xla\.sdy\.(?:GlobalToLocalShape|ManualComputation)')


def refuse_binary(data: bytes, source: str) -> None:
    if data.startswith(b"ML\xefR"):
        what = "StableHLO bytecode"
    elif not data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) and _CONTROL.search(data, 0, 4096):
        what = "a binary file, such as an HLO proto"
    else:
        return
    raise InputError(f"this is {what}, and HLO text is needed. {HOW_TO_GET_HLO}", source)


def refuse_other_formats(text: str, source: str) -> None:
    head = text[:65536]
    if not head.strip():
        raise InputError(f"it is empty, and HLO text is needed. {HOW_TO_GET_HLO}", source, 1)
    if "HloModule" not in head and _MLIR.search(head):
        raise InputError(f"this is StableHLO, and HLO text is needed. {HOW_TO_GET_HLO}", source, 1)
    if _TEXT_PROTO.match(head):
        raise InputError(f"this is an HLO proto, and HLO text is needed. {HOW_TO_GET_HLO}", source)
    if "HloModule" not in text and "ENTRY" not in text and not _COMPUTATION.search(head):
        problem = "this is not HLO text, which starts with HloModule, or it is truncated."
        raise InputError(f"{problem} {HOW_TO_GET_HLO}", source, 1)
    found = [] if is_for_gpu(text) else [at for each in _TPU_MARKS if (at := text.find(each)) >= 0]
    if found:
        problem = (
            "this module was compiled for a TPU (it has tiled layouts or TPU kernels), and TPUs "
            "are not modelled. Compile it for a GPU; simulator.from_jax needs none present."
        )
        raise InputError(problem, source, text.count("\n", 0, found[0]) + 1)


def is_scheduled(module: Module) -> bool:
    return module.attributes.get("is_scheduled") == "true"


def is_compiled(module: Module) -> bool:
    """Fusions, library calls and async pairs appear only once XLA has optimised a module."""
    return is_scheduled(module) or bool(_COMPILED.search(module.text))


def is_for_cpu(module: Module) -> bool:
    """Compiled from a JAX program, with none of the marks that XLA's GPU compiler leaves."""
    text = module.text
    return is_scheduled(module) and not is_for_gpu(text) and 'op_name="jit(' in text


def is_for_gpu(text: str) -> bool:
    return any(mark in text for mark in _GPU_MARKS)


def unpartitioned_mark(module: Module) -> re.Match[str] | None:
    """The partitioner turns shardings into collectives and renames the entry to …_spmd."""
    text = module.text
    mark = _MANUAL.search(text)
    if not mark and "_spmd" not in module.entry and not _COLLECTIVE.search(text):
        mark = _SHARDED.search(text)
    return mark


def refuse_unpartitioned(module: Module) -> None:
    if mark := unpartitioned_mark(module):
        problem = (
            "this module is not yet partitioned: it has shardings where each GPU's program has "
            f"collectives. Give the compiled module. {HOW_TO_GET_HLO}"
        )
        raise InputError(problem, module.source, module.line_at(mark.start()))


def states_final_order(module: Module) -> bool:
    by_xla = "fingerprint_before_lhs" in module.attributes.get("frontend_attributes", "")
    return not by_xla or "scheduling_name=" in module.text or FINAL_ORDER in module.text


def compiled_stage(module: Module, computations: Iterable[Computation]) -> Stage:
    """XLA schedules for memory first, so its scheduler's input says is_scheduled too.

    Only the later passes name ops for scheduling, remove barriers, and mark as synchronous each
    collective with nothing between its ends.
    """
    if not is_scheduled(module):
        return Stage.UNSCHEDULED
    if states_final_order(module):
        return Stage.FINAL
    starts = []
    for computation in computations:
        ops = computation.ops
        if any(op.opcode == "opt-barrier" for op in ops):
            return Stage.UNSCHEDULED
        for start, done in computation.done_of.items():
            if _is_collective(ops[start]) and not ops[start].sync and done == start + 1:
                return Stage.UNSCHEDULED
        starts += [op for op in ops if op.kind is Kind.START]
    if "before" not in Path(module.source).name:
        # Copies bear no such marks, and only a dump's name tells that it is not the final module.
        starts = [op for op in starts if isinstance(op.work, Collective)]
    return Stage.FINAL if not starts or any(op.sync for op in starts) else Stage.UNSCHEDULED


def _is_collective(start: Op) -> bool:
    return isinstance(start.work, Collective) and start.opcode not in ("send", "recv")
