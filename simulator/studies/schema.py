"""A JSON Schema of scenarios, for editors, derived from the classes that check them.

pydantic's own would describe the values after parsing. This describes what people write: short
forms, units and bundled names, with each key's comment as its help. Where the two could differ it
is the more lenient, since lhsim has the last word.
"""

import enum
import inspect
import re
import types
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pkgutil import resolve_name
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BeforeValidator, PlainValidator
from pydantic.fields import FieldInfo

from simulator.base import units
from simulator.base.bundled import bundled_files
from simulator.base.spec import Spec, not_a_flag
from simulator.costs.blocks import BLOCKS, Block
from simulator.costs.composition import RuleSpec
from simulator.hardware.cluster import Cluster
from simulator.hardware.gpu import Gpu
from simulator.scenario.settings import Settings
from simulator.scheduling.settings import BUILT_IN, SchedulerSettings
from simulator.studies.plan.settings import PlanSettings
from simulator.studies.sweep.ranges import RangeSpec
from simulator.workloads.architecture import Architecture
from simulator.workloads.blocks import registry as layer_blocks
from simulator.workloads.given import GivenGraph
from simulator.workloads.parse import MODES
from simulator.workloads.pipeline.registry import SCHEDULES

Schema = dict[str, Any]

_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}
_BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
_QUANTITIES: dict[object, str] = {
    units.parse_bytes: "64 MiB",
    units.parse_bytes_per_s: "400 Gb/s",
    units.parse_us: "250 us",
    units.parse_count: "15 T",
}
# The sections for which a bare name will do, and the folder of the names that ship.
_BY_NAME: dict[type, str] = {
    Gpu: "models/gpus",
    Architecture: "models/architectures",
    GivenGraph: "graphs",
}
# By section and key, the names that an editor offers.
_REGISTRIES: dict[str, dict[str, Iterable[str]]] = {
    "SchedulerSettings": {"name": BUILT_IN},
    "Training": {"framework": bundled_files("models/frameworks")},
    "Pipeline": {"schedule": SCHEDULES},
    "BlockSpec": {"type": layer_blocks.BLOCKS},
}


def scenario_schema() -> Schema:
    writer = _Writer()
    top = writer.object(Settings) | {"required": ["workload"]}
    header = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "lhsim scenario"}
    return header | top | {"definitions": dict(sorted(writer.definitions.items()))}


def _name(known: Iterable[str]) -> Schema:
    """These are offered, but a path or a plugin's name will do too."""
    return {"type": "string", "examples": sorted(known)}


def _reference(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


class _Writer:
    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}

    def object(self, kind: type[Spec]) -> Schema:
        properties, is_open = {}, kind.model_config.get("extra") == "allow"
        for name, field in kind.model_fields.items():
            schema = self._special(kind, name) or self._value(field.annotation, field.metadata)
            notes: Schema = {"description": text} if (text := _comment(kind, name)) else {}
            if type(field.default) in _TYPES and "examples" not in schema:
                notes["default"] = field.default
            # A reference hides whatever stands beside it.
            schema = {"allOf": [schema]} if notes and "$ref" in schema else schema
            properties[field.alias or name] = notes | schema
        return {"type": "object", "properties": properties, "additionalProperties": is_open}

    def _section(self, kind: type[Spec]) -> Schema:
        if kind.__name__ not in self.definitions:
            self.definitions[kind.__name__] = {}
            schema = self.object(kind)
            if kind in _BY_NAME:
                schema = {"anyOf": [_name(bundled_files(_BY_NAME[kind])), schema]}
            elif kind is SchedulerSettings:
                schema = {"anyOf": [_name(BUILT_IN), schema]}
            elif "expand" in vars(kind) and kind is not Cluster:
                schema = {"anyOf": [{"type": ["string", "boolean"]}, schema]}
            if kind is Architecture:
                schema["anyOf"].append({"type": "object", "required": ["model_type"]})
            self.definitions[kind.__name__] = schema
        return _reference(kind.__name__)

    def _special(self, kind: type[Spec], name: str) -> Schema | None:
        """The keys whose own code checks them."""
        if name in ("estimator", "truth") or (kind, name) == (RuleSpec, "use"):
            return self._cost_model()
        if name in ("name", "graph") and kind in _BY_NAME:
            return _name(bundled_files(_BY_NAME[kind]))
        if name in _REGISTRIES.get(kind.__name__, ()):
            return _name(_REGISTRIES[kind.__name__][name])
        if kind is not Settings:
            return None
        if name in ("cluster", "plan"):
            return self._section(Cluster if name == "cluster" else PlanSettings)
        return {"workload": self._workload, "vary": self._vary}.get(name, lambda: None)()

    def _workload(self) -> Schema:
        """One branch for each mode, so that an editor offers that mode's keys."""
        branches = []
        for mode, home in MODES.items():
            is_mode = {"properties": {"mode": {"const": mode}}, "type": "object"}
            required = ["model"] if mode == "train" else ["model", "mode"]
            section = self._section(resolve_name(home))
            branches.append({"if": is_mode | {"required": required}, "then": section})
        has_model = {"type": "object", "required": ["model"]}
        branches.append({"if": has_model, "else": self._section(GivenGraph)})
        modes = {"mode": {"enum": list(MODES)}, "model": self._section(Architecture)}
        return {"properties": modes, "allOf": branches}

    def _cost_model(self) -> Schema:
        if "CostModel" not in self.definitions:
            self.definitions["CostModel"] = {}
            name = _name({*bundled_files("models/costs"), *BLOCKS})
            keys = {
                "name": name,
                "rules": {"type": "array", "items": self._section(RuleSpec)},
                "fallback": _reference("CostModel"),
            }
            for block in map(Block.bundled, BLOCKS):
                if isinstance(block.factory, type) and issubclass(block.factory, Spec):
                    keys = self.object(block.factory)["properties"] | keys
            # A plugin has parameters of its own, so further keys pass.
            mapping = {"type": "object", "properties": dict(sorted(keys.items()))}
            self.definitions["CostModel"] = {"anyOf": [name, mapping]}
        return _reference("CostModel")

    def _vary(self) -> Schema:
        is_range = {"type": "object", "anyOf": [{"required": ["from"]}, {"required": ["to"]}]}
        values = {"if": is_range, "then": self.object(RangeSpec) | {"required": ["from", "to"]}}
        self.definitions["Values"] = values
        columns = {"type": "object", "additionalProperties": _reference("Values")}
        keys = {
            "zip": {"anyOf": [columns, {"type": "array", "items": columns}]},
            "variants": {"type": "object", "additionalProperties": {"type": ["object", "null"]}},
        }
        return columns | {"properties": keys}

    def _value(self, annotation: Any, metadata: Sequence[Any] = ()) -> Schema:
        if get_origin(annotation) is Annotated:
            inner, *more = get_args(annotation)
            unpacked = [each.metadata if isinstance(each, FieldInfo) else [each] for each in more]
            return self._value(inner, [*(each for part in unpacked for each in part), *metadata])
        if any(isinstance(each, PlainValidator) for each in metadata):
            return {}
        readers = [each.func for each in metadata if isinstance(each, BeforeValidator)]
        for reader in readers:
            if reader in _QUANTITIES:
                return {"type": ["string", "number"], "examples": [_QUANTITIES[reader]]}
        schema = self._plain(annotation)
        if schema.get("type") in ("integer", "number"):
            for each in metadata:
                schema |= {
                    _BOUNDS[key]: getattr(each, key) for key in _BOUNDS if hasattr(each, key)
                }
        if any(reader is not not_a_flag for reader in readers):
            return {"anyOf": [schema, {"type": ["string", "number", "boolean", "array"]}]}
        return schema

    def _plain(self, annotation: Any) -> Schema:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin in (Union, types.UnionType):
            options = [self._value(each) for each in arguments if each is not type(None)]
            return options[0] if len(options) == 1 else {"anyOf": options}
        if origin is Literal:
            return {"enum": list(arguments)}
        if origin in (tuple, list, frozenset):
            is_uniform = len(arguments) == 1 or arguments[1] is ...
            return {"type": "array", "items": self._value(arguments[0]) if is_uniform else {}}
        if origin in (dict, Mapping):
            return {"type": "object", "additionalProperties": self._value(arguments[1])}
        if isinstance(annotation, type) and issubclass(annotation, Spec):
            return self._section(annotation)
        if isinstance(annotation, type) and issubclass(annotation, enum.StrEnum):
            return {"enum": list(map(str, annotation))}
        return {"type": _TYPES[annotation]} if annotation in _TYPES else {}


_source = cache(inspect.getsource)


def _comment(kind: type, name: str) -> str:
    """The comment right above a field."""
    for owner in kind.__mro__:
        if name in inspect.get_annotations(owner):
            found = re.search(rf"((?:^    # .*\n)*)^    {name}:", _source(owner), re.M)
            return " ".join(line[6:] for line in found[1].splitlines()) if found else ""
    return ""
