"""Predictions beside measurements: which suite a file belongs to, and running it."""

import re
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from simulator.accuracy.validation.result import Validation
from simulator.base.errors import InputError, unknown
from simulator.base.files import PathLike, read_text
from simulator.scenario.overrides import Overrides, anchor_paths, apply_overrides
from simulator.scenario.scenario import Target

# Each has a module of its name here, with a function `validate_<name>`.
_SUITES = ("training", "collectives", "xla", "gpu", "mlperf", "bettertransformer")
# What tells a suite's files from those of the suites after it.
_MARKS = {
    "xla": r'"modules"\s*:',
    "gpu": r"(?m)^(?=.*\bmodule\b).*\bstep",
    "mlperf": r'"submission(\.scenario)?"|\A\s*\[\s*[{\]]|\bround\b.*\baccelerators\b',
    "bettertransformer": r"pad.percent",
    "training": r"\bglobal.batch\b",
    "collectives": r"\bgroup.size\b|message_size|bus_?bw|\branks\b",
}


def validate(
    file: PathLike | None = None,
    suite: str | None = None,
    overrides: Overrides | None = None,
    graph: Target | None = None,
) -> Validation:
    """A user's measurements, or with no file those that come with a suite; by default training.

    With `graph`, the file is a profile of that graph's ops.
    """
    if graph is not None:
        from simulator.accuracy.validation.profile import validate_profile

        if file is None or suite is not None:
            raise InputError(
                "--graph goes with a profile, and no suite: validate PROFILE --graph G"
            )
        return validate_profile(file, graph, overrides)
    if suite is None:
        suite = "training" if file is None else _suite_of(file)
    if suite not in _SUITES:
        raise InputError(unknown("suite", suite, _SUITES))
    function = getattr(import_module(f"{__package__}.{suite}"), f"validate_{suite}")
    result: Validation = function(file, **_arguments(suite, anchor_paths(dict(overrides or {}))))
    return result


def _suite_of(file: PathLike) -> str:
    from simulator.formats.traces import is_jax_profile

    if is_jax_profile(Path(file)):
        raise InputError("this is a profile. Name the module that it timed with --graph.", file)
    head = read_text(file)[:20_000]
    # A table's header first, since its cells may hold any words.
    header = re.search(r"^[^#\n]*\w.*", head, re.MULTILINE)
    for text in (header[0] if header else "", head):
        for suite, mark in _MARKS.items():
            if re.search(mark, text, re.IGNORECASE):
                return suite
    problem = (
        "its columns are those of no suite: training has global_batch, collectives group_size."
    )
    raise InputError(f"{problem} Add the header, or name the suite with --suite.", Path(file))


def _arguments(suite: str, overrides: Overrides) -> Mapping[str, Any]:
    """What a suite makes of `--set`."""
    if not overrides:
        return {}
    if suite in ("training", "gpu", "bettertransformer"):
        return {"overrides": overrides}
    if suite != "collectives":
        raise InputError(f"the {suite} suite takes no --set: its file gives every setting.")
    keys = apply_overrides({"truth": "hardware", "cluster": {}}, overrides)
    for key in keys.keys() - {"truth", "cluster"}:
        raise InputError(unknown("key", key, ("truth", "cluster")))
    return {"cost_model": keys["truth"], "cluster": keys["cluster"]}
