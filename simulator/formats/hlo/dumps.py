"""The file to read among the many that --xla_dump_to writes.

module_0042.jit_step.before_optimizations.txt
module_0042.jit_step.sm_9.0_gpu_after_optimizations.txt        ← this one
module_0042.jit_step.sm_9.0_gpu_after_optimizations-buffer-assignment.txt
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from simulator.base.errors import InputError
from simulator.base.files import PathLike, read_bytes
from simulator.graph import Attention, Collective, Graph, Kernel, Matmul

# The best first.
_STAGES = (
    (r"gpu_after_optimizations|\.scheduled", "after XLA's optimisations and scheduling"),
    (r"(?<!cpu_)after_optimizations", "after XLA's optimisations"),
    (r"before_latency-hiding-scheduler|before_lhs", "as XLA's scheduler receives it"),
    (r"after_spmd[_-]partition(?:er|ing)(?:\.before_[\w\-]+)?", "partitioned but not optimised"),
    (r"before_optimizations", "before XLA's optimisations"),
    (r"cpu_after_optimizations", "compiled for a CPU"),
)
_ENDING = r"\.(?:txt|hlo)(?:\.gz)?$"
_ARCHITECTURE = re.compile(r"\.(?:sm_(\d+)\.(\d)[af]?|(gfx\w+?))_gpu_after_optimizations")
_OF_A_STEP = re.compile(
    rb" (?:[a-z\-]*dot|convolution|custom-call|(?:all|collective)-[a-z\-]+|reduce-scatter|send)\("
)
# Only so many modules are read to find the step among them.
_MOST_READ = 12
_MODULE = re.compile(r"(?:\d+\.)?module_\d+\.[^.]*")


class _Candidate(NamedTuple):
    path: Path
    module: str
    rank: int
    size_bytes: int


def architecture_of(file: PathLike) -> str:
    """What a dump's file is named after: sm_90, or for an AMD GPU, gfx942."""
    found = _ARCHITECTURE.search(Path(file).name)
    return (found[3] or f"sm_{found[1]}{found[2]}") if found else ""


def pick_with_note(folder: PathLike, read: Callable[[Path], Graph]) -> tuple[Graph, str]:
    """The module that does the most work, in its most compiled form."""
    candidates = _candidates(folder)
    if not candidates:
        raise InputError(
            "this folder holds no HLO text. Run the program with "
            'XLA_FLAGS="--xla_dump_to=DIR --xla_dump_hlo_as_text" and the compilation cache off.',
            folder,
        )
    best = _most_compiled(candidates)
    # A program compiles many helpers, and most have neither a matmul nor a collective.
    by_size = sorted(best.values(), key=lambda each: (each.size_bytes, each.module), reverse=True)
    steps = [each for each in by_size if len(best) > 1 and _OF_A_STEP.search(read_bytes(each.path))]
    first, *others = steps[:_MOST_READ] or by_size[:1]
    graphs, unread = {first: read(first.path)}, ""
    if len(steps) > _MOST_READ:
        unread = (
            f" Only the {_MOST_READ} longest of {len(steps)} that could be a step were compared."
        )
    for each in others:
        try:
            graphs[each] = read(each.path)
        except InputError:
            unread += f" {each.path.name} could not be read, and was left out."
    chosen = max(graphs, key=lambda each: _work(graphs[each]))
    which = f"the busiest of its {len(best)} modules" if len(best) > 1 else "its only module"
    stage = f", {_STAGES[chosen.rank][1]}" if chosen.rank < len(_STAGES) else ""
    note = f"From {folder}, read {chosen.path.name}: {which}{stage}. Name a file to read another."
    return graphs[chosen], note + unread


def modules_in(folder: PathLike) -> list[Path] | None:
    """One file for each module that a folder collects. None if XLA dumped a program there."""
    candidates = _candidates(folder)
    if any(_MODULE.match(each.path.name) for each in candidates):
        return None
    return [each.path for each in _most_compiled(candidates).values()]


def is_named_as_module(path: Path) -> bool:
    return _rank(path) is not None


def _candidates(folder: PathLike) -> list[_Candidate]:
    try:
        return [found for path in sorted(Path(folder).iterdir()) if (found := _rank(path))]
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}.", folder) from None


def _most_compiled(candidates: list[_Candidate]) -> dict[str, _Candidate]:
    return {each.module: each for each in sorted(candidates, key=lambda each: -each.rank)}


def _work(graph: Graph) -> tuple[int, int]:
    """The FLOPs of a step's matmuls and attention on all its GPUs, and the bytes that it sends."""
    flops = sent_bytes = 0
    for name, runs in graph.executions().items():
        for work in (op.work for op in graph.computations[name].ops if op.does_work):
            if isinstance(work, Collective):
                sent_bytes += work.buffer_bytes * runs
            elif isinstance(work, Matmul | Attention) or (
                isinstance(work, Kernel) and work.tensor_dtype
            ):
                flops += work.flops * runs
    return flops * graph.devices, sent_bytes


def _rank(path: Path) -> _Candidate | None:
    ranks = (i for i, (end, _) in enumerate(_STAGES) if re.search(f"(?:{end}){_ENDING}", path.name))
    rank = next(ranks, len(_STAGES))
    if not path.is_file() or (rank == len(_STAGES) and not path.name.endswith((".hlo", ".hlo.gz"))):
        return None
    module = _MODULE.match(path.name)
    name = module[0] if module else re.sub(rf"(\.scheduled|\.before_lhs)?{_ENDING}", "", path.name)
    return _Candidate(path, name, rank, path.stat().st_size)
