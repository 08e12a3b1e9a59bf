"""Finding a cost model: by name, in a file, from a scenario's mapping, or among plugins."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from simulator.base import limits
from simulator.base.bundled import bundled_files
from simulator.base.documents import Document, read_document
from simulator.base.errors import InputError, unknown
from simulator.base.spec import looks_like_path, parse_spec
from simulator.costs.blocks import BLOCKS, Block, check_names
from simulator.costs.composition import ModelFile, RuleSpec, Variant, with_full_paths
from simulator.costs.model import CostModel
from simulator.costs.rules import FixedTime, Rule, Rules

ENTRY_POINT_GROUP = "lhsim.cost_models"
_MAX_RULES = 10_000

Plugin = CostModel | Callable[..., CostModel]
CostModelLike = str | Path | Mapping[str, Any] | CostModel

_registered: dict[str, Plugin] = {}


def load_cost_model(spec: CostModelLike, as_estimator: bool = False) -> Rules:
    """A bundled or registered name, a YAML file, a mapping as in a scenario, or an object.

    What a plugin declines is priced as it would be without: by `xla` or, in a truth, `hardware`.
    """
    if isinstance(spec, Rules):
        return spec
    loader = _Loader(as_estimator)
    if _is_model(spec):
        return loader.completed(Rule(spec, plugin=_name_of(spec)))  # type: ignore[arg-type]
    return loader.model(with_full_paths(spec))


def is_bundled(spec: CostModelLike) -> bool:
    return isinstance(spec, str) and spec in _bundled()


def register_cost_model(name: str, model: Plugin) -> None:
    """Give a name to a model, or to a class or function that builds one from its parameters."""
    if not name or looks_like_path(name) or name in BLOCKS or name in _bundled():
        raise InputError(f'"{name}" is the name of a bundled cost model or a path. Pick another.')
    if not (_is_model(model) or callable(model)):
        raise InputError(f"{model!r:.60} is no cost model: it lacks `price(op, cluster)`.")
    _registered[name] = model


def registered_plugins() -> dict[str, Plugin]:
    """What `register_cost_model` was given, for a worker process to register again."""
    return dict(_registered)


def cost_model_names() -> dict[str, str]:
    """Each name with a line that says what it is."""
    names = {name: f"plugin: {point.value}" for name, point in _entry_points().items()}
    for name, plugin in _registered.items():
        names[name] = (inspect.getdoc(plugin) or "plugin").splitlines()[0]
    bundled = {name: read_document(path).data["description"] for name, path in _bundled().items()}
    return bundled | {name: line for name, line in names.items() if name not in bundled}


def name_of(spec: CostModelLike, as_estimator: bool = False) -> str:
    """It checks the model too. A bundled one need not be loaded for that."""
    return str(spec) if is_bundled(spec) else load_cost_model(spec, as_estimator).name


def _checked(spec: Any, as_estimator: bool = False) -> Any:
    name_of(spec := with_full_paths(spec), as_estimator)
    return spec


def _dumped(spec: Any) -> Any:
    if isinstance(spec, Mapping):
        return {key: _dumped(value) for key, value in spec.items()}
    if isinstance(spec, list | tuple):
        return [_dumped(value) for value in spec]
    return _name_of(spec) if _is_model(spec) else spec


# A scenario's `estimator` or `truth`: as written, checked, and ready for `load_cost_model`.
_AS_WRITTEN = PlainSerializer(_dumped, when_used="json")
CostModelRef = Annotated[Any, PlainValidator(lambda spec: _checked(spec)), _AS_WRITTEN]
EstimatorRef = Annotated[Any, PlainValidator(lambda spec: _checked(spec, True)), _AS_WRITTEN]


class _Loader:
    """One load. It knows the files that it is inside of, and refuses one that uses itself."""

    def __init__(self, as_estimator: bool = False) -> None:
        self._as_estimator = as_estimator
        self._open: list[Path] = []
        self._rules = 0

    def model(self, reference: Any, in_rule: bool = False) -> Rules:
        variant = parse_spec(Variant, Document(reference))
        parameters = variant.model_extra or {}
        ahead = self._each_rule(variant.rules)
        if not variant.name:
            model = Rules("custom", ahead)
        else:
            try:
                model = self._named(variant.name, parameters, in_rule)
            except InputError as error:
                in_name = isinstance(reference, Mapping) and not error.key
                raise (error.under("name") if in_name else error) from None
            model = replace(model, rules=ahead + model.rules)
        if variant.fallback is not None:
            model = self._with_fallback(model, variant.fallback)
        if parameters:
            check_names(parameters, model.parameter_names() | set(Variant.model_fields))
            model = model.with_parameters(parameters)
        return model

    def _with_fallback(self, model: Rules, fallback: Any) -> Rules:
        *own, last = model.rules
        try:
            if not own:
                raise InputError(f'"{model.name}" prices every op itself. Remove this key.')
            is_object = _is_model(fallback)
            rest = (
                load_cost_model(fallback, self._as_estimator) if is_object else self.model(fallback)
            )
        except InputError as error:
            raise error.under("fallback") from None
        return replace(model, rules=(*own, replace(last, model=rest, block=None)))

    def _named(self, name: str, parameters: Mapping[str, Any], in_rule: bool) -> Rules:
        """In a rule, `ring` is the block alone; elsewhere, the model that completes it."""
        if in_rule and name in BLOCKS:
            return Rules(name, (_rule_of(Block.bundled(name), parameters),))
        if name in _bundled():
            return _bundled_model(name)
        if looks_like_path(name):
            return self.file(Path(name))
        plugin: Any = _registered.get(name)
        if plugin is None:
            plugin = _installed(name, known=BLOCKS if in_rule else ())
        rule = Rule(plugin) if _is_model(plugin) else _rule_of(Block(plugin), parameters)
        rule = replace(rule, plugin=name)
        return Rules(name, (rule,)) if in_rule else self.completed(rule, parameters)

    def completed(self, rule: Rule, parameters: Iterable[str] = ()) -> Rules:
        """A plugin need price only what it knows about. Keys of `hardware` ask for that."""
        others = set(parameters) - rule.parameter_names()
        rest = _bundled_model("xla" if self._as_estimator else "hardware")
        if not others <= rest.parameter_names():
            rest = _bundled_model("hardware")
        return Rules(rule.plugin, (rule, Rule(rest)))

    def file(self, path: Path) -> Rules:
        document = read_document(path)
        if path.resolve() in self._open or len(self._open) >= limits.MAX_NESTING:
            raise InputError(f"{path.name} uses itself, or files nest too deep. Remove the loop.")
        spec = parse_spec(ModelFile, document)
        self._open.append(path.resolve())
        try:
            return Rules(spec.name or path.stem, self._each_rule(spec.rules))
        except InputError as error:
            raise document.locate(error) from None
        finally:
            self._open.pop()

    def _each_rule(self, specs: Sequence[RuleSpec]) -> tuple[Rule, ...]:
        rules = []
        for index, spec in enumerate(specs):
            try:
                rules.append(replace(self._answer(spec), **_conditions(spec)))
            except InputError as error:
                raise error.under("rules", index, "use") from None
        return tuple(rules)

    def _answer(self, spec: RuleSpec) -> Rule:
        self._rules += 1
        if self._rules > _MAX_RULES:
            raise InputError(f"a cost model may hold {_MAX_RULES:,} rules, its files' included.")
        if spec.time is not None:
            return Rule(FixedTime(spec.time))
        if _is_model(spec.use):
            return Rule(spec.use, plugin=_name_of(spec.use))
        model = self.model(spec.use, in_rule=True)
        only = model.rules[0]
        is_bare = len(model.rules) == 1 and only == Rule(only.model, only.block, plugin=only.plugin)
        return only if is_bare else Rule(model)


def _conditions(spec: RuleSpec) -> dict[str, Any]:
    return {"when": spec.when, "keeps_demands": spec.demands, "note": spec.note}


def _rule_of(block: Block, parameters: Mapping[str, Any]) -> Rule:
    names = block.parameter_names()
    block = block.with_parameters({key: parameters[key] for key in parameters if key in names})
    return Rule(block.build(), block)


def _is_model(thing: object) -> bool:
    return isinstance(thing, CostModel) and not isinstance(thing, type)


def _name_of(model: object) -> str:
    return str(getattr(model, "name", type(model).__name__))


@cache
def _bundled() -> dict[str, Path]:
    return bundled_files("models/costs")


@cache
def _bundled_model(name: str) -> Rules:
    return _Loader().file(_bundled()[name])


def _entry_points() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group=ENTRY_POINT_GROUP)}


def _installed(name: str, known: Iterable[str]) -> Any:
    points = _entry_points()
    if name not in points:
        if name and Path(name[:255]).is_dir():
            raise InputError(f'"{name}" is taken for a name. For the folder, write ./{name}')
        names = {*_bundled(), *_registered, *points, *known}
        raise InputError(unknown("cost model", name, names, "`lhsim list` shows all."))
    try:
        return points[name].load()
    except (ImportError, AttributeError) as error:
        raise InputError(f'the plugin "{name}" does not load: {error}. Reinstall it.') from None
