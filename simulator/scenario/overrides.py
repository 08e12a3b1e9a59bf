"""Dotted keys: `cluster.gpu=b200` on the command line, in `vary` or from Python."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pydantic

from simulator.base.documents import parse_document
from simulator.base.errors import InputError
from simulator.base.spec import looks_like_path

Overrides = Mapping[str, Any]
# Their keys are the user's own names, which may hold dots.
_NAME_MAPS = ("vary", "plan", "workload.trip_counts", "workload.custom_calls")
# A workload is one or the other.
_REPLACES = {"workload.graph": "model", "workload.model": "graph"}


def parse_overrides(assignments: Iterable[str] | None) -> dict[str, Any]:
    """The values of `--set` flags, read as YAML."""
    overrides = {}
    for assignment in assignments or ():
        key, equals, text = assignment.partition("=")
        if not equals or not all(key.strip().split(".")):
            raise InputError(f'--set takes KEY=VALUE, as in cluster.gpu=b200, not "{assignment}".')
        try:
            overrides[key.strip()] = parse_document(text).data
        except InputError as error:
            raise InputError(f"--set {key}: {error.problem}") from None
    return overrides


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


def apply_overrides(data: Mapping[str, Any], overrides: Overrides) -> dict[str, Any]:
    """A copy of `data` with the overrides in place."""
    result = dict(data)
    for dotted, value in overrides.items():
        *sections, last = split_key(dotted)
        inner = result
        for section in sections:
            inner[section] = _as_mapping(inner.get(section), section)
            inner = inner[section]
        inner.pop(_REPLACES.get(dotted, ""), None)
        inner[last] = value
    return result


def _as_mapping(value: Any, section: str) -> dict[str, Any]:
    """A section that is about to get a key. A bare name is short for `{name: ...}`."""
    if isinstance(value, pydantic.BaseModel):
        return value.model_dump(by_alias=True, exclude_unset=True)
    if value is None or isinstance(value, Mapping):
        return dict(value or {})
    return {"graph" if section == "workload" else "name": value}
