"""A trainer's own settings as a scenario, with what was not understood."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from simulator.base.documents import Document, parse_document
from simulator.base.errors import InputError
from simulator.base.files import read_text
from simulator.base.spec import parse_spec
from simulator.base.text import printable
from simulator.formats import trainers
from simulator.hardware import nccl
from simulator.hardware.cluster import Cluster
from simulator.scenario.overrides import Overrides, anchor_paths, apply_overrides
from simulator.scenario.scenario import load_scenario
from simulator.studies.importing import deepspeed, maxtext, megatron, torchtitan
from simulator.studies.importing.shell import words_of
from simulator.studies.importing.source import Source, flattened
from simulator.workloads.training.workload import Training

_READERS = {
    trainers.MEGATRON: megatron.read,
    trainers.TORCHTITAN: torchtitan.read,
    trainers.MAXTEXT: maxtext.read,
    trainers.DEEPSPEED: deepspeed.read,
}


@dataclass(frozen=True)
class Imported:
    kind: str
    scenario: dict[str, Any]
    not_understood: list[str]
    notes: list[str]

    @property
    def warnings(self) -> list[str]:
        listed = f"Not understood, and so left out: {', '.join(self.not_understood)}."
        return [*self.notes, *[listed] * bool(self.not_understood)]

    def to_dict(self) -> dict[str, Any]:
        keys = ("kind", "scenario", "not_understood", "warnings")
        return {key: getattr(self, key) for key in keys}

    def as_yaml(self) -> str:
        unread = (f"Not understood: {each}" for each in self.not_understood)
        remarks = [f"Imported from {self.kind}.", *self.notes, *unread]
        head = "".join(f"# {' '.join(printable(each).split())}\n" for each in remarks)
        return head + yaml.safe_dump(self.scenario, sort_keys=False, allow_unicode=True)


def import_settings(path: Path, overrides: Overrides) -> Imported:
    """`overrides` add what the file does not say, such as the cluster."""
    text = read_text(path)
    if not (kind := trainers.trainer_of(text)):
        known = "a Megatron-LM script, a TorchTitan, MaxText or DeepSpeed config, or a config.json"
        raise InputError(f"this is not {known}.", path)
    overrides = anchor_paths(dict(overrides))
    source = Source(_settings(kind, text, path), *_devices(overrides))
    try:
        if kind == trainers.MODEL:
            source.put(model=str(path.absolute()))
        else:
            _READERS[kind](source, text)
    except InputError as error:
        raise InputError(error.problem, path) from None
    _read_nccl(source, text)
    data = apply_overrides(apply_overrides({"version": 1}, source.keys), overrides)
    for section in ("workload", "cluster"):
        if not isinstance(data.get(section, {}), dict):
            raise InputError(f"set its keys one by one, as {section}.KEY=VALUE.", key=(section,))
    if source.devices and "nodes" not in (cluster := data.setdefault("cluster", {})):
        per_node = min(
            cluster.get("gpus_per_node") or Cluster(**cluster).gpus_per_node, source.devices
        )
        cluster |= {"nodes": -(-source.devices // per_node), "gpus_per_node": per_node}
    data = {key: data[key] for key in dict.fromkeys(["version", "workload", *data])}
    notes = [*dict.fromkeys(source.notes), *_still_needed(data)]
    return Imported(kind, data, source.not_understood(), notes)


def _read_nccl(source: Source, text: str) -> None:
    """The variables that a launch script exports."""
    for name, value in nccl.variables_in(text).items():
        try:
            keys = nccl.keys_of({name: value})
            parse_spec(nccl.Nccl, Document(keys))
        except InputError as error:
            source.notes.append(f"{name} is left out: {error.problem}")
            continue
        source.keys |= {f"cluster.nccl.{key}": each for key, each in keys.items()}
        if nccl.is_unmodelled(name):
            source.notes.append(f"lhsim does not model {name}.")


def _settings(kind: str, text: str, path: Path) -> dict[str, Any]:
    if kind == trainers.MODEL:
        return {}
    if kind == trainers.MEGATRON:
        return megatron.settings_of(text)
    if kind == trainers.TORCHTITAN:
        try:
            return flattened(tomllib.loads(text))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"this is not valid TOML: {error}.", path) from None
    if kind == trainers.MAXTEXT and not re.search(r"(?m)^\w+:\s", text):
        pairs = (re.fullmatch(r"([a-z]\w*)=(.*)", word) for word in words_of(f": {text}"))
        return {pair[1]: pair[2].strip("\"'") for pair in pairs if pair}
    if not isinstance(data := parse_document(text, path).data, dict):
        raise InputError(f"{kind} holds keys and values.", path)
    return flattened(data)


def _devices(overrides: Overrides) -> tuple[int | None, int]:
    """In all, if that is given, and in a node."""
    scenario = load_scenario({"workload": {"graph": "fsdp_layer"}}, _of_cluster(overrides))
    cluster = scenario.cluster_for(None)
    return cluster.devices if "nodes" in scenario.settings.cluster else None, cluster.gpus_per_node


def _of_cluster(overrides: Overrides) -> Overrides:
    return {key: each for key, each in overrides.items() if key.partition(".")[0] == "cluster"}


def _still_needed(data: dict[str, Any]) -> list[str]:
    cluster = data.get("cluster", {})
    notes = ["No GPU is named, so it is an H100. Set `cluster.gpu`."] * ("gpu" not in cluster)
    notes += ["Its GPUs are not counted. Set `cluster.nodes`."] * ("nodes" not in cluster)
    if "model" not in data["workload"]:
        return [*notes, "It cannot run without `workload.model`: a bundled name or a config.json."]
    try:
        scenario = load_scenario(data)
        workload = scenario.settings.workload
        if isinstance(workload, Training):
            workload.check(scenario.cluster_for(workload.devices()))
    except InputError as error:
        notes.append(f"It does not run yet: {error}")
    return notes
