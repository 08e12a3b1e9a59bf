"""The files that a scenario names, whether or not this command loads them.

Those of `vary` and `measured.run` are among them, and those that an override takes the place of.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from simulator.base.documents import Document, parse_document
from simulator.base.errors import InputError
from simulator.base.files import as_text
from simulator.base.spec import looks_like_path
from simulator.scenario.overrides import Overrides

# Larger documents are graphs and profiles, which name no files.
MAX_NAMING_BYTES = 1 << 20
# Under these, a plain word is a path if a file has that name. Elsewhere it is a bundled name.
_TAKE_ANY_NAME = ("workload", "graph", "model")


def named_files(document: Document, overrides: Overrides) -> Iterator[Path]:
    folder = document.path.parent if document.path else Path()
    data = {key: value for key, value in document.data.items() if key != "description"}
    given = {key: value for key, value in overrides.items() if key != "description"}
    sources = [key for key in given if key in ("workload", "workload.graph", "workload.model")]
    # The workload in use is noted as it is read, so that an output may lie in a dump's folder.
    if sources:
        del given[sources[-1]]
    else:
        data.pop("workload", None)
    seen: set[Path] = set()
    for each in (data, given):
        yield from _within(each, "", folder, seen)


def _within(value: Any, key: str, folder: Path, seen: set[Path]) -> Iterator[Path]:
    if isinstance(value, Mapping):
        for name, each in value.items():
            yield from _within(each, str(name).rpartition(".")[2], folder, seen)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _within(each, key, folder, seen)
    elif isinstance(value, str | Path):
        # XLA's flags and lists with commas hold names among their words.
        for name in filter(None, [str(value), *re.split(r"""[\s,="']+""", str(value))]):
            if looks_like_path(name) or key in _TAKE_ANY_NAME:
                path = folder / os.path.expanduser(name)  # noqa: PTH111
                yield from _at(path, name == str(value) and key != "xla_flags", seen)


def _at(path: Path, may_be_folder: bool, seen: set[Path]) -> Iterator[Path]:
    """With the files that it names in turn. A fault in it is for the command that loads it."""
    with suppress(OSError, ValueError, InputError):
        if may_be_folder and path.is_dir():
            yield from (each for each in path.iterdir() if looks_like_path(each.name))
        elif path.is_file() and path.resolve() not in seen:
            seen.add(path.resolve())
            yield path
            is_document = re.search(r"\.(ya?ml|json)$", path.name, re.I)
            if is_document and path.stat().st_size <= MAX_NAMING_BYTES:
                # Not by `read_text`, which would count it as an input of this command.
                data = parse_document(as_text(path.read_bytes())).data
                if isinstance(data, dict) and not data.keys() & {
                    "ops",
                    "computations",
                    "traceEvents",
                }:
                    yield from _within(data | {"description": None}, "", path.parent, seen)
