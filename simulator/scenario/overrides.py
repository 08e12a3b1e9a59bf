"""Dotted keys: `cluster.gpu=b200` on the command line, in `vary` or from Python."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pydantic

from simulator.base.documents import parse_document
from simulator.base.errors import InputError
from simulator.base.spec import looks_like_path
from simulator.hardware.nccl import VARIABLES, making_way

Overrides = Mapping[str, Any]
# Their keys are the user's own names, which may hold dots.
_NAME_MAPS = ("vary", "plan", "workload.trip_counts", "workload.custom_calls")
# A workload is one or the other.
_REPLACES = {"workload.graph": "model", "workload.model": "graph"}
# The key that a bare value gives, by its section.
_SHORT_FOR = {"workload": "graph", "pipeline": "schedule", "measured": "step_time", "nccl": "env"}
_SHORT_FOR |= dict.fromkeys(("gpu", "model", "optimizer"), "name")
# Anywhere in these, a plugin's own included, a bare value is a name.
_TAKE_PARAMETERS = ("scheduler", "estimator", "truth")


def parse_overrides(assignments: Iterable[str] | None) -> dict[str, Any]:
    """The values of `--set` flags, read as YAML."""
    overrides: dict[str, Any] = {}
    for assignment in assignments or ():
        key, equals, text = assignment.partition("=")
        if not equals or not all(key.strip().split(".")):
            raise InputError(f'--set takes KEY=VALUE, as in cluster.gpu=b200, not "{assignment}".')
        try:
            _add(overrides, key.strip(), parse_document(text).data)
        except InputError as error:
            raise InputError(f"--set {key}: {error.problem}") from None
    return overrides


def _add(overrides: dict[str, Any], key: str, value: Any) -> None:
    """A section goes before the earlier keys in it, unless it sets them again or is emptied."""
    overrides.pop(key, None)
    overrides[key] = value
    for inner in [each for each in overrides if each.startswith(f"{key}.")]:
        part = inner.removeprefix(f"{key}.").partition(".")[0]
        if value is not None and not (isinstance(value, dict) and part in value):
            overrides[inner] = overrides.pop(inner)


def anchor_paths(value: Any) -> Any:
    """A path given outside a scenario file is relative to the working folder, not to that file."""
    if isinstance(value, list):
        return [anchor_paths(each) for each in value]
    if isinstance(value, dict):
        return {key: anchor_paths(each) for key, each in value.items()}
    if isinstance(value, Path) or (isinstance(value, str) and looks_like_path(value)):
        try:
            return str(Path(value).absolute()) if Path(value).exists() else value
        except (OSError, ValueError):
            return value
    return value


def split_key(dotted: str) -> list[str]:
    for section in _NAME_MAPS:
        if dotted.startswith(f"{section}."):
            return [*section.split("."), dotted.removeprefix(f"{section}.")]
    return dotted.split(".")


def setting_of(dotted: str) -> str:
    """One name for all spellings of a key, such as cluster.nccl.NCCL_ALGO."""
    section, mark, name = dotted.rpartition(".nccl.")
    return section + mark + VARIABLES.get(name.removeprefix("env."), name) if mark else dotted


def apply_overrides(data: Mapping[str, Any], overrides: Overrides) -> dict[str, Any]:
    """A copy of `data` with the overrides in place."""
    result = dict(data)
    for dotted, value in overrides.items():
        *sections, last = split_key(dotted)
        if sections[-2:] == ["nccl", "env"]:
            # A variable may stand beside the keys, and `env` may be text.
            sections.pop()
        inner = result
        for depth, section in enumerate(sections, 1):
            inner[section] = _long_form(inner.get(section), tuple(sections[:depth]))
            if section == "nccl" and depth == len(sections):
                inner[section] = making_way(inner[section], last, value)
            inner = inner[section]
        inner.pop(_REPLACES.get(dotted, ""), None)
        inner[last] = value
    return result


def _long_form(value: Any, key: tuple[str, ...]) -> dict[str, Any]:
    """A section that is about to get a key, with what its shorthand stood for."""
    if isinstance(value, pydantic.BaseModel):
        return value.model_dump(by_alias=True, exclude_unset=True)
    if value is None or isinstance(value, Mapping):
        return dict(value or {})
    if key == ("workload", "overlap") and isinstance(value, bool):
        from simulator.workloads.training.workload import Overlap

        return dict(Overlap.expand(value))
    if isinstance(value, list | tuple) and key[-1] != "nccl":
        raise InputError("this is a list, so set it whole, as in KEY=[1, 2].", key=key)
    if key[-1] not in _SHORT_FOR and key[0] not in _TAKE_PARAMETERS:
        raise InputError(f"this is one value, {value!r:.40}, so no key can be set in it.", key=key)
    return {_SHORT_FOR.get(key[-1], "name"): value}
