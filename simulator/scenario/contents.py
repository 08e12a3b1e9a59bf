"""A digest of some settings that changes whenever a result under them could.

It covers the settings, every file that they name, the files that those name, installed plugins'
source, and lhsim's own code and data. Any text that happens to name a file counts as one: a
needless miss costs time, while a wrong hit would cost trust.
"""

import hashlib
import os
import pickle
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from importlib import metadata, util
from pathlib import Path
from typing import Any

import pydantic

from simulator.base.bundled import digest_of_files, file_digest
from simulator.base.documents import read_document
from simulator.base.errors import InputError
from simulator.base.overwrites import note_input
from simulator.formats import cache
from simulator.graph import Graph
from simulator.scenario.named_files import MAX_NAMING_BYTES

_PLUGIN_GROUPS = ("lhsim.cost_models", "lhsim.schedulers")
# What lhsim may read in a folder. A model's weights, beside its config.json, are not among it.
_READ_IN_FOLDERS = re.compile(r"\.(txt|hlo|json|ya?ml|csv|pbtxt|debug_options)(\.gz)?$", re.I)


class _LivesInPython:
    """Stands for an object whose behaviour no digest can vouch for."""

    def __repr__(self) -> str:
        return "\0"


class Contents:
    """Paths start from `folder`. `registered` names the plugins registered from Python."""

    def __init__(self, folder: Path, registered: Collection[str]) -> None:
        # What the settings seen so far name: files with their digests, and registered plugins.
        self.files: dict[str, str] = {}
        self.plugins: set[str] = set()
        self._folder, self._registered = folder, registered
        self._installed = {
            point.name: point
            for group in _PLUGIN_GROUPS
            for point in metadata.entry_points(group=group)
        }
        self._texts: dict[tuple[str, Path], Any] = {}
        self._graphs: dict[int, str] = {}
        self._stamps: dict[Path, tuple[int, int] | None] = {}

    def digest(self, data: Any) -> str | None:
        """None if it uses a plugin that lives in this Python process."""
        content = repr(self._content(data, self._folder))
        return None if "\0" in content else cache.digest(content)

    def are_current(self) -> bool:
        """Whether no file has been written to since its digest was taken."""
        return all(_stamp(path) == stamp for path, stamp in self._stamps.items())

    def file_digest(self, name: str) -> str | None:
        path = Path(name)
        with suppress(OSError, ValueError):
            if path.is_dir():
                return digest_of_files(path, _files_in(path))
            if path.is_file():
                return file_digest(path)
        return None

    def _content(self, value: Any, folder: Path) -> Any:
        if isinstance(value, str | Path):
            place = str(value), folder
            if place not in self._texts:
                self._texts[place] = None  # A file may name itself.
                self._texts[place] = self._named_by(*place)
            return str(value), self._texts[place]
        if value is None or isinstance(value, int | float):
            return value
        if isinstance(value, Mapping | pydantic.BaseModel):
            return {key: self._content(each, folder) for key, each in dict(value).items()}
        if isinstance(value, list | tuple):
            return [self._content(each, folder) for each in value]
        if isinstance(value, Graph):
            if id(value) not in self._graphs:
                self._graphs[id(value)] = hashlib.sha256(pickle.dumps(value)).hexdigest()
            return self._graphs[id(value)]
        return _LivesInPython()

    def _named_by(self, text: str, folder: Path) -> list[Any]:
        """XLA's flags and lists with commas hold names among their words."""
        found: list[Any] = []
        parts = re.split(r"""[,="']|\s+--""", text)
        for name in dict.fromkeys(filter(None, [text, *map(str.strip, parts), *text.split()])):
            if name in self._registered:
                self.plugins.add(name)
                found.append(_LivesInPython())
            elif name in self._installed:
                found.append(_plugin_digest(self._installed[name]))
            for start in dict.fromkeys([folder, Path.cwd()]):
                found += self._file(start / os.path.expanduser(name))  # noqa: PTH111
        return found

    def _file(self, path: Path) -> list[Any]:
        stamp, digest = _stamp(path), self.file_digest(str(path))
        if digest is None:
            # A pipe gives something else each time.
            return [] if stamp is None else [_LivesInPython()]
        self.files[str(path)] = digest
        # Workers read these, and cannot tell what the command is about to write.
        for each in _files_in(path) if path.is_dir() else [path]:
            note_input(each)
        if path.is_dir():
            return [digest]
        self._stamps[path] = stamp
        is_document = re.search(r"\.(ya?ml|json)(\.gz)?$", path.name, re.I)
        if is_document and stamp and stamp[0] <= MAX_NAMING_BYTES:
            with suppress(InputError):
                data = read_document(path).data
                if not (isinstance(data, dict) and data.keys() & {"ops", "computations"}):
                    return [digest, self._content(data, path.parent.resolve())]
        return [digest]


def _files_in(folder: Path) -> list[Path]:
    return [each for each in folder.iterdir() if _READ_IN_FOLDERS.search(each.name)]


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns


def _plugin_digest(point: metadata.EntryPoint) -> Any:
    spec = util.find_spec(point.module.partition(".")[0])
    if spec is None or not spec.origin:
        return _LivesInPython()
    origin = Path(spec.origin)
    files = origin.parent.rglob("*") if spec.submodule_search_locations else [origin]
    sources = (file for file in files if file.suffix != ".pyc")
    return point.value, digest_of_files(origin.parent, sources)
