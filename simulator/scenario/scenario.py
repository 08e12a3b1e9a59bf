"""A scenario: a workload, a cluster, and how to schedule and simulate one on the other."""

import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from simulator.base.bundled import bundled_files
from simulator.base.documents import Document, read_document
from simulator.base.errors import InputError, unknown
from simulator.base.files import PathLike, read_text
from simulator.base.overwrites import note_named
from simulator.base.spec import looks_like_path, parse_spec, relative_to
from simulator.formats.load import holds_graph
from simulator.formats.traces import is_trace
from simulator.formats.trainers import trainer_of
from simulator.formats.xla_release import possible_releases
from simulator.graph import Graph
from simulator.hardware.cluster import Cluster, with_gpu_named
from simulator.scenario.named_files import named_files
from simulator.scenario.overrides import Overrides, anchor_paths, apply_overrides, split_key
from simulator.scenario.settings import Settings, one_line


class Scenario:
    """`Scenario(workload={"graph": "module.hlo"}, estimator="ring")`, with a file's keys."""

    def __init__(self, **keys: Any) -> None:
        self._read(Document(keys), {})

    @classmethod
    def of(cls, document: Document, overrides: Overrides, graph: Graph | None = None) -> "Scenario":
        scenario = cls.__new__(cls)
        scenario._read(document, overrides, graph)
        return scenario

    def for_graph(self, graph: Graph) -> "Scenario":
        """The same, with its flags read as by the release of XLA that this graph follows."""
        return Scenario.of(self.document, self.overrides, graph) if self.flag_report else self

    def _read(self, document: Document, overrides: Overrides, graph: Graph | None = None) -> None:
        if not isinstance(document.data, Mapping):
            problem = "a scenario holds keys and values, such as `workload: {graph: module.hlo}`."
            raise InputError(problem, document.path, 1)
        self.document, self.overrides = document, dict(overrides)
        self.flag_report: tuple[Any, ...] = ()
        with self.locating_errors(), relative_to(document.path):
            data = apply_overrides(document.data, overrides)
            if isinstance(flags := one_line(data.get("xla_flags")), str) and flags:
                data = apply_overrides(self._with_flags(document.data, flags, graph), overrides)
            self.settings = parse_spec(Settings, Document(data))

    def _with_flags(
        self, data: Mapping[str, Any], text: str, graph: Graph | None
    ) -> dict[str, Any]:
        from simulator.scenario.xla_flags import read_xla_flags

        try:
            flags = read_xla_flags(text, possible_releases(graph) if graph else ())
        except InputError as error:
            raise error.under("xla_flags") from None
        self.flag_report = flags.report
        return apply_overrides(data, flags.settings)

    def with_overrides(self, overrides: Overrides, from_file: bool = False) -> "Scenario":
        """A variant, by dotted keys. Paths are relative to the working folder or to its file."""
        given = dict(overrides) if from_file else anchor_paths(dict(overrides))
        kept = {key: value for key, value in self.overrides.items() if key not in given}
        return Scenario.of(self.document, kept | given) if given else self

    def cluster_for(
        self, devices: int | None, defaults: Mapping[str, Any] | None = None
    ) -> Cluster:
        """The cluster. Where the scenario leaves its size open, it has `devices` GPUs."""
        keys = dict(defaults or {}) | self.settings.cluster
        if defaults and "gpu" in defaults:
            keys["gpu"] = with_gpu_named(keys["gpu"], defaults["gpu"])
        cluster = Cluster(**keys)
        if devices is None and not keys.keys() & {"nodes", "gpus_per_node"}:
            devices = self.settings.workload.nodes_needed(cluster) * cluster.devices
        if devices is None or cluster.devices == devices:
            return cluster
        if "gpus_per_node" not in keys:
            nodes = keys.get("nodes") and cluster.nodes
            per_node = min(cluster.gpus_per_node, devices) if nodes in (None, 1) else 0
            keys = {"gpus_per_node": per_node or cluster.gpus_per_node} | keys
            cluster = Cluster(**keys)
        return Cluster(**{"nodes": -(-devices // cluster.gpus_per_node)} | keys)

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Give errors about a key the file and line of that key, or the override that set it."""
        try:
            yield
        except InputError as error:
            if error.file or not error.key:
                raise
            key = list(map(str, error.key))
            for parts in map(split_key, self.overrides):
                if parts[: len(key)] == key[: len(parts)]:
                    raise
            raise self.document.locate(error) from None

    def __repr__(self) -> str:
        return repr(self.settings).replace("Settings", "Scenario", 1)


Target = Scenario | Graph | Mapping[str, Any] | PathLike


def load_scenario(target: Target, overrides: Overrides | None = None) -> Scenario:
    """From a scenario or a graph: a file, a bundled name or an object."""
    if isinstance(target, Scenario):
        return target.with_overrides(overrides or {})
    scenario = Scenario.of(_document(target), anchor_paths(dict(overrides or {})))
    _check_varied_keys(scenario)
    note_named(named_files(scenario.document, scenario.overrides))
    return scenario


def _check_varied_keys(scenario: Scenario) -> None:
    """A misspelt key must not pass only because this command varies nothing."""
    for key in scenario.settings.vary.keys() - {"zip", "variants"}:
        try:
            scenario.with_overrides({key: None})
        except InputError as error:
            if error.problem.startswith("unknown key"):
                with scenario.locating_errors():
                    raise InputError(error.problem, key=("vary", key)) from None


def _document(target: Graph | Mapping[str, Any] | PathLike) -> Document:
    if isinstance(target, Graph):
        return Document({"workload": {"graph": target}})
    if isinstance(target, Mapping):
        return Document(dict(target))
    if not isinstance(target, str | os.PathLike):
        raise InputError(f"a path, a name, a dict or a graph is needed, not {target!r:.60}.")
    name, scenarios, graphs = str(target), bundled_files("configs"), bundled_files("graphs")
    path = Path(name)
    if name in scenarios | graphs and not path.is_file():
        path = (graphs | scenarios)[name]
    elif not looks_like_path(name) and not (name and Path(name[:255]).exists()):
        advice = "Give a file, or a name from `lhsim list`."
        raise InputError(unknown("scenario or graph", name, scenarios | graphs, advice))
    if path.is_file() and not is_trace(path) and (kind := _trainer(path)):
        advice = f"Make one of it with: lhsim import {shlex.quote(name)} --out job.yaml"
        raise InputError(f"this is {kind}, and not a scenario or a graph. {advice}", path)
    if holds_graph(path):
        return Document({"workload": {"graph": path}})
    return read_document(path)


def _trainer(path: Path) -> str | None:
    is_settings = path.suffix.lower() not in (".gz", ".hlo", ".pb", ".et")
    return trainer_of(read_text(path)) if is_settings and path.stat().st_size < 1 << 20 else None
