"""Graphs kept on disk, so that a large module is parsed once.

An entry is named by a hash of the module's content and of the code that read it, so it cannot go
stale. It holds a checksum and JSON, and loading it builds only the types listed here. Whatever goes
wrong with the cache costs time, never a result.
"""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from simulator import graph as graph_types
from simulator.base.bundled import bundled_files
from simulator.base.errors import InputError
from simulator.base.files import atomic_output
from simulator.graph import Computation, Graph, Op

VERSION = 1
# A smaller module parses in a few hundredths of a second.
MIN_CONTENT_BYTES = 1 << 20
MAX_CACHE_BYTES = 512 << 20

_SUFFIX = ".graph"
_TYPES: dict[str, Callable[..., Any]] = {
    "tuple": lambda *items: items,
    "range": range,
    **{
        name: value
        for name in graph_types.__all__
        if isinstance(value := getattr(graph_types, name), type) and name == value.__name__
    },
}
# Nearly every op has its own of these, so they are stored as they are. The rest repeat.
_TEXT_COLUMNS, _POSITION_COLUMNS = ("name", "label"), ("operands", "after")
_DAMAGE = (OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError)


def cached_graph(content: bytes, setting: object, read: Callable[[], Graph]) -> Graph:
    """What `read` makes of `content` under `setting`. From the cache, it has no `source`."""
    if len(content) < MIN_CONTENT_BYTES or os.environ.get("LHSIM_NO_CACHE", "0") not in ("", "0"):
        return read()
    key = hashlib.sha256(f"{VERSION} {_code_hash()} {setting!r}\n".encode())
    key.update(content)
    path = cache_folder() / f"{key.hexdigest()}{_SUFFIX}"
    with suppress(*_DAMAGE):
        return _load(path)
    graph = read()
    with suppress(OSError, InputError):
        _store(path, replace(graph, source=""))
    return graph


def cache_folder() -> Path:
    if folder := os.environ.get("LHSIM_CACHE_DIR"):
        return Path(folder)
    from platformdirs import user_cache_path

    return user_cache_path("lhsim", appauthor=False)


@cache
def _code_hash() -> str:
    here = Path(__file__)
    package = here.parents[1]
    files = [here, *package.glob("formats/hlo/**/*.py"), *package.glob("graph/*.py")]
    files += [*package.glob("base/*.py"), *bundled_files("models/xla").values()]
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).hexdigest().encode()


def _load(path: Path) -> Graph:
    if not path.is_file() or path.stat().st_size > MAX_CACHE_BYTES:
        raise FileNotFoundError(path)
    checksum, _, payload = path.read_bytes().partition(b"\n")
    if checksum != _checksum(path, payload):
        raise ValueError("the entry is damaged")
    graph = _decode(json.loads(payload))
    with suppress(OSError):
        os.utime(path)
    return graph


def _store(path: Path, graph: Graph) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    payload = json.dumps(_encode(graph), separators=(",", ":")).encode()
    if len(payload) > MAX_CACHE_BYTES // 2 or (path.exists() and not path.is_file()):
        return
    with atomic_output(path) as file:
        file.write(_checksum(path, payload) + b"\n" + payload)
    # The entries used longest ago go first.
    entries = [(each.stat(), each) for each in path.parent.glob("[0-9a-f]" * 64 + _SUFFIX)]
    room_bytes = MAX_CACHE_BYTES
    for status, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime):
        room_bytes -= status.st_size
        if room_bytes < 0:
            entry.unlink(missing_ok=True)


class _Values:
    """Each object once: a plain value, or its type's name and the places of its parts."""

    def __init__(self) -> None:
        self.table: list[Any] = []
        self._places: dict[int, int] = {}
        self._alive: list[Any] = []

    def place(self, value: Any) -> int:
        if id(value) not in self._places:
            entry = self._entry(value)
            self._places[id(value)] = len(self.table)
            self.table.append(entry)
            self._alive.append(value)
        return self._places[id(value)]

    def column(self, values: tuple[Any, ...]) -> list[int]:
        ids = list(map(id, values))
        for value in dict(zip(ids, values, strict=True)).values():
            self.place(value)
        return list(map(self._places.__getitem__, ids))

    def _entry(self, value: Any) -> Any:
        name = type(value).__name__
        if name not in _TYPES:
            return value
        if is_dataclass(value):
            parts = [getattr(value, each.name) for each in fields(value) if each.init]
        elif isinstance(value, range):
            parts = [value.start, value.stop, value.step]
        else:
            parts = [str(value)] if isinstance(value, str) else list(value)
        return [name, *map(self.place, parts)]


def _encode(graph: Graph) -> dict[str, Any]:
    values = _Values()
    computations = []
    for computation in graph.computations.values():
        columns = [
            column if name in _TEXT_COLUMNS + _POSITION_COLUMNS else values.column(column)
            for name, column in zip(Op._fields, zip(*computation.ops, strict=True), strict=True)
        ]
        computations.append([computation.name, computation.root, columns])
    rest = values.place(replace(graph, computations={}))
    return {"version": VERSION, "values": values.table, "graph": rest, "ops": computations}


def _decode(data: dict[str, Any]) -> Graph:
    values: list[Any] = []
    for entry in data["values"]:
        is_plain = not isinstance(entry, list)
        values.append(entry if is_plain else _TYPES[entry[0]](*[values[at] for at in entry[1:]]))
    computations = {}
    for name, root, stored in data["ops"]:
        columns = [
            column
            if field in _TEXT_COLUMNS
            else map(tuple if field in _POSITION_COLUMNS else values.__getitem__, column)
            for field, column in zip(Op._fields, stored, strict=True)
        ]
        ops = tuple(map(Op._make, zip(*columns, strict=True)))
        computations[name] = Computation(name, ops, root)
    graph: Graph = replace(values[data["graph"]], computations=computations)
    return graph
