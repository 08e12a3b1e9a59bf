"""The modules of a suite, from several targets, a folder, or a scenario that varies its graph."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from simulator.base.errors import InputError
from simulator.base.files import read_text
from simulator.formats.hlo.dumps import is_named_as_module, modules_in
from simulator.formats.load import holds_graph
from simulator.graph import Graph
from simulator.scenario.overrides import Overrides, anchor_paths
from simulator.scenario.scenario import Scenario, Target, load_scenario
from simulator.studies.sweep.grid import GRAPH, read_grid


class Member(NamedTuple):
    scenario: Scenario
    # The file that the user gave for it, if any.
    path: Path | None
    # Keys of its `vary` that no comparison varies.
    unvaried: tuple[str, ...]


def members_of(targets: Sequence[Target], overrides: Overrides) -> list[Member]:
    if not targets:
        raise InputError("give at least one module or scenario.")
    each: list[Target] = []
    for target in targets:
        each += _in_folder(target) or [target]
    return [member for target in each for member in _variants(target, overrides)]


def names_of(members: Sequence[Member], graphs: Sequence[Graph]) -> tuple[str, ...]:
    """Each is its graph's title. Where two are alike, their paths or numbers tell them apart."""
    names = [
        member.path.name if member.path and member.path.is_dir() else graph.title
        for member, graph in zip(members, graphs, strict=True)
    ]
    alike = Counter(names)
    names = [
        str(member.path) if alike[name] > 1 and member.path else name
        for name, member in zip(names, members, strict=True)
    ]
    alike = Counter(names)
    return tuple(f"{name} ({at})" if alike[name] > 1 else name for at, name in enumerate(names, 1))


def _in_folder(target: Target) -> list[Path]:
    """Empty for what is not a folder of several modules. A dump is one module."""
    if not (isinstance(target, str | os.PathLike) and str(target)):
        return []
    if not os.path.isdir(folder := Path(target)):  # noqa: PTH112, as is_dir raises on a long name
        return []
    if (found := modules_in(folder)) is None:
        return []
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if modules_in(path) != [] if path.is_dir() else _is_member(path):
            found.append(path)
    return sorted(found)


def _is_member(file: Path) -> bool:
    """Of the files that are not named as XLA's modules are."""
    name = file.name.lower().removesuffix(".gz")
    if name.endswith((".yaml", ".yml")):
        return True
    if name.endswith(".json"):
        return holds_graph(file)
    is_text = name.endswith(".txt") and not is_named_as_module(file)
    return is_text and "HloModule" in read_text(file)[:4096]


def _variants(target: Target, overrides: Overrides) -> Iterator[Member]:
    scenario = load_scenario(target, overrides)
    path = Path(target) if isinstance(target, str | os.PathLike) else None
    vary = {k: v for k, v in scenario.settings.vary.items() if k not in ("estimator", "truth")}
    with scenario.locating_errors():
        pinned = {key: scenario.overrides[key] for key in overrides}
        anchored = vary if scenario.document.path else anchor_paths(vary)
        axes = read_grid(anchored, pinned) if any("graph" in str(e) for e in vary.items()) else ()
    graphs = next((axis for axis in axes if GRAPH in axis.cells[0]), None)
    if graphs is None:
        yield Member(scenario, path, tuple(key for key in vary if key not in overrides))
        return
    others = tuple(axis.name for axis in axes if axis is not graphs and len(axis.steps) > 1)
    for place, step in enumerate(graphs.steps):
        with scenario.locating_errors():
            try:
                yield Member(scenario.with_overrides(step, from_file=True), None, others)
            except InputError as error:
                where = (*graphs.places[GRAPH], place)
                raise (error if error.file else InputError(error.problem, key=where)) from None
