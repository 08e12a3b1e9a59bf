"""A trace, or a folder with one for each rank, as a graph."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from simulator.base.documents import read_document
from simulator.base.errors import InputError
from simulator.base.files import read_bytes
from simulator.formats.traces import values
from simulator.formats.traces.assemble import assemble
from simulator.formats.traces.chakra import read_chakra
from simulator.formats.traces.chakra_nodes import GROUPS_SUFFIX
from simulator.formats.traces.detect import Format, format_of, traces_in
from simulator.formats.traces.jax_profile import read_jax_profile
from simulator.formats.traces.kineto import read_kineto
from simulator.formats.traces.recording import Recording
from simulator.formats.traces.steps import StepChoice
from simulator.graph import Graph

_ENDINGS = re.compile(r"(\.(pt|trace|json|et|xplane|pb|csv|gz))+$", re.IGNORECASE)
_RANK_IN_NAME = re.compile(r"(?:rank|worker)[-_ ]?(\d{1,7})(?!\d)|[._](\d{1,7})\.et\b", re.I | re.A)


def read_trace(
    path: Path, step: StepChoice = None, measured_on: Mapping[str, Any] | None = None
) -> Graph:
    """`measured_on` holds keys of the cluster that ran it, beyond what the trace itself tells."""
    files = traces_in(path) if path.is_dir() else {path: format_of(path)}
    by_rank: dict[int, tuple[Path, Recording]] = {}
    for place, (file, kind) in enumerate(files.items()):
        with _naming(file):
            recording = _read(file, kind)
        if recording.rank is None and len(files) > 1:
            named = _rank_in_name(file)
            if named is None and not any(each.communicates for each in recording.activities):
                problem = (
                    f"{file.name} names no rank and holds no collective, so these {len(files):,} "
                    "traces are not the ranks of one job. Give one of them."
                )
                raise InputError(problem, path)
            recording.rank = place if named is None else named
        if (rank := recording.rank or 0) in by_rank:
            other = by_rank[rank][0].name
            problem = f"{other} and {file.name} are both of rank {rank}. Keep one for each rank."
            raise InputError(problem, path)
        by_rank[rank] = file, recording
    recordings = [by_rank[rank][1] for rank in sorted(by_rank)]
    with _naming(path):
        if len({each.world_size for each in recordings}) > 1:
            raise InputError("these traces come from jobs of different sizes. Keep those of one.")
        name = _ENDINGS.sub("", path.resolve().name) or "trace"
        return replace(assemble(name, recordings, step, measured_on or {}), source=str(path))


def _read(file: Path, kind: Format | None) -> Recording:
    if kind is Format.KINETO:
        return read_kineto(file)
    if kind is Format.CHAKRA:
        return read_chakra(read_bytes(file), _rank_in_name(file), _groups_beside(file))
    if kind is Format.JAX:
        return read_jax_profile(file).recording()
    if kind is Format.TIMELINE:
        raise InputError(
            "this is a timeline that lhsim wrote, for ui.perfetto.dev. Give the scenario or the "
            "trace that it came from."
        )
    raise InputError(
        "this is a PyTorch execution trace, which has ops and shapes but no times or streams. Give "
        "the profiler's trace of the same run (prof.export_chrome_trace), or join the two with "
        "chakra_trace_link and chakra_converter and give the .et file."
    )


def _rank_in_name(file: Path) -> int | None:
    match = _RANK_IN_NAME.search(file.name)
    return int(match[1] or match[2]) if match else None


def _groups_beside(file: Path) -> dict[str, tuple[int, ...]]:
    """ASTRA-sim's communicator groups, for step.3.et in step.comm_groups.json or step.json."""
    prefix = re.sub(r"\.\d+\.et(\.gz)?$", "", file.name)
    for name in (prefix + GROUPS_SUFFIX, f"{prefix}.json", "comm_groups.json", "comm_group.json"):
        if len(name) < 250 and (beside := file.with_name(name)).is_file():
            if format_of(beside):
                continue
            listed = values.mapping(read_document(beside).data)
            return {str(key): values.ranks(ranks) for key, ranks in listed.items()}
    return {}


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if error.file or error.key:
            raise
        raise InputError(error.problem, path) from None
