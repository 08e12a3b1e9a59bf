"""Graphs, prices, schedules and a sweep's rows, kept on disk under a digest of what made them.

The digest covers lhsim's own code and data, so an entry cannot go stale. Loading one builds only
lhsim's own value types. Whatever goes wrong with the cache costs time, never a result.
"""

import hashlib
import io
import os
import pickle
import shutil
import zlib
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from simulator.base.bundled import product_digest

T = TypeVar("T")
MAX_CACHE_BYTES = 512 << 20
_VALUE_MODULES = (
    "simulator.graph.",
    "simulator.costs.machine",
    "simulator.costs.model",
    "simulator.costs.prices",
    "simulator.scheduling.memory",
    "simulator.scheduling.schedule",
)


def digest(*parts: object) -> str:
    content = hashlib.sha256(product_digest().encode())
    for part in parts:
        content.update(
            hashlib.sha256(part if isinstance(part, bytes) else repr(part).encode()).digest()
        )
    return content.hexdigest()


def cached(key: str, compute: Callable[[], T]) -> T:
    value: T | None = load(key)
    if value is None:
        store(key, value := compute())
    return value


def load(key: str) -> Any:
    """None if there is no sound entry. zlib's checksum tells a damaged one."""
    if key and (folder := _folder()):
        with suppress(Exception):
            return _Unpickler(io.BytesIO(zlib.decompress(_opened(folder).get(key)))).load()
    return None


def store(key: str, value: object) -> str:
    """Gives the reason if the entry could not be written."""
    if (folder := _folder()) is None:
        return ""
    try:
        _Pickler(packed := io.BytesIO()).dump(value)
        _opened(folder).set(key, zlib.compress(packed.getvalue(), 1))
    except Exception as error:
        return f"{folder} cannot be used ({error}). Set LHSIM_CACHE_DIR to a folder of your own."
    return ""


def _folder() -> Path | None:
    if os.environ.get("LHSIM_NO_CACHE", "0") not in ("", "0"):
        return None
    from platformdirs import user_cache_path

    return Path(os.environ.get("LHSIM_CACHE_DIR") or user_cache_path("lhsim", False)) / "entries"


@lru_cache(maxsize=1)
def _opened(folder: Path) -> Any:
    import sqlite3

    import diskcache

    class OnlyBytes(diskcache.Disk):  # type: ignore[misc]
        def fetch(self, mode: int, *rest: Any) -> Any:
            return None if mode == diskcache.core.MODE_PICKLE else super().fetch(mode, *rest)

    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        return diskcache.Cache(folder, 10, OnlyBytes, size_limit=MAX_CACHE_BYTES)
    except sqlite3.DatabaseError as error:
        if not isinstance(error, sqlite3.OperationalError):
            shutil.rmtree(folder)  # It is damaged, and the next use makes it anew.
        raise


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Early releases of Python 3.11 would store an enum as a call of getattr."""
        return (type(value), (value.value,)) if isinstance(value, Enum) else NotImplemented


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(_VALUE_MODULES) or (module, name) == ("builtins", "range"):
            found = super().find_class(module, name)
            if isinstance(found, type) and found.__module__ == module:
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is no value of lhsim's")
