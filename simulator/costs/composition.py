"""What users write to compose a cost model, in a file of its own or in a scenario."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pydantic
from pydantic import Field

from simulator.base.errors import InputError
from simulator.base.spec import Microseconds, Spec, Version, looks_like_path, resolve_path
from simulator.costs.conditions import When

_PROFILE_SUFFIXES = (".pbtxt", ".pb", ".csv")


class RuleSpec(Spec):
    when: When | None = None
    # A name, a path, or a mapping of `name` and parameters.
    use: Any = None
    time: Microseconds | None = None
    demands: bool = True
    note: str = ""

    @pydantic.model_validator(mode="after")
    def _has_one_answer(self) -> "RuleSpec":
        if (self.use is None) == (self.time is None):
            raise InputError("a rule needs either `use`, a cost model, or `time`, such as 40 us.")
        return self


class ModelFile(Spec):
    version: Version = 1
    # What results call it; by default the file's name.
    name: str = ""
    description: str = ""
    rules: tuple[RuleSpec, ...] = Field(min_length=1)

    @classmethod
    def expand(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(data.get("rules"), list):
            return data | {"rules": with_full_paths({"rules": data["rules"]})["rules"]}
        return data


class Variant(Spec):
    """A named model with `rules` ahead of its own. Any further key is a parameter of its blocks."""

    model_config = pydantic.ConfigDict(extra="allow")

    name: str = ""
    rules: tuple[RuleSpec, ...] = ()
    # A cost model to take the place of the last rule's.
    fallback: Any = None

    @classmethod
    def expand(cls, data: Any) -> Any:
        data = {"name": data} if isinstance(data, str) else data
        if isinstance(data, dict) and isinstance(name := data.get("name"), str):
            is_folder = looks_like_path(name) and os.path.isdir(name)  # noqa: PTH112
            if is_folder or name.lower().removesuffix(".gz").endswith(_PROFILE_SUFFIXES):
                data = {"file": name} | data | {"name": "profile"}
        if not isinstance(data, dict) or not (data.get("name") or data.get("rules")):
            raise InputError(
                "a cost model is a name such as xla, a .yaml file, or keys with `name` or `rules`."
            )
        return data


def with_full_paths(reference: Any) -> Any:
    """A cost model as written, its paths made independent of the file that it stands in."""
    if isinstance(reference, str | Path):
        is_path = isinstance(reference, Path) or looks_like_path(reference)
        return full_path(reference) if is_path else reference
    if not isinstance(reference, Mapping):
        return reference
    full = dict(reference)
    for key, value in reference.items():
        if key in ("name", "use", "fallback"):
            full[key] = with_full_paths(value)
        elif key == "rules" and isinstance(value, list | tuple):
            full[key] = [with_full_paths(r) if isinstance(r, Mapping) else r for r in value]
        elif str(key).rpartition("_")[2] == "file" and isinstance(value, str | Path):
            full[key] = full_path(value)
    return full


def full_path(name: str | Path) -> str:
    as_path = name if isinstance(name, Path) or looks_like_path(name) else f"./{name}"
    return str(Path(resolve_path(as_path)).absolute())
