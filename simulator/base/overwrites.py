"""While a command runs, no output may replace a file that it reads, or another of its outputs.

Inputs are noted as they are read, since a scenario may name any file. So are those that it names
for another command. Python callers, who name each file that they write, are left alone.
"""

import os
import stat
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from simulator.base.errors import InputError

_Path = str | os.PathLike[str]


@dataclass
class _Files:
    read: set[Hashable] = field(default_factory=set)
    written: set[Hashable] = field(default_factory=set)
    # The outputs that were named in advance, each with its flag.
    flags: dict[Hashable, str] = field(default_factory=dict)
    claimed: list[_Path] = field(default_factory=list)
    # The files that scenarios name, and the searches for more, which wait until one is at stake.
    named: set[Hashable] = field(default_factory=set)
    searches: list[Iterable[_Path]] = field(default_factory=list)

    def spare_named(self, output: _Path) -> None:
        names = _names(output)
        if not os.path.isfile(output) or names & self.written:  # noqa: PTH113
            return
        while self.searches:
            self.named.update(name for path in self.searches.pop() for name in _names(path))
        if names & self.named:
            flag = self.flag_of(names) or "--out"
            problem = f"{flag} would overwrite this file, which the scenario names. Name another."
            raise InputError(problem, output)

    def flag_of(self, names: set[Hashable]) -> str:
        return next((self.flags[name] for name in names if name in self.flags), "")


_files: ContextVar[_Files | None] = ContextVar("files", default=None)


@contextmanager
def refusing_overwrites() -> Iterator[None]:
    token = _files.set(_Files())
    try:
        yield
    finally:
        _files.reset(token)


def claim_output(path: _Path, flag: str) -> None:
    """Before the work, so that a refusal costs none."""
    if files := _files.get():
        names = _names(path)
        if other := files.flag_of(names):
            raise InputError(f"{other} and {flag} both name this file. Give each its own.", path)
        if names & files.read:
            raise _over_input(path, flag)
        files.flags |= dict.fromkeys(names, flag)
        files.claimed.append(path)


def note_input(path: _Path) -> None:
    if (files := _files.get()) and not (names := _names(path)) & files.written:
        files.read |= names
        if flag := files.flag_of(names):
            raise _over_input(path, flag)


def note_named(paths: Iterable[_Path]) -> None:
    """Files that may go unread. `paths` is consumed only if an output would replace some file."""
    if files := _files.get():
        files.searches.append(paths)
        for output in files.claimed:
            files.spare_named(output)


def note_output(path: _Path) -> None:
    if files := _files.get():
        names = _names(path)
        if names & files.read:
            raise _over_input(path, files.flag_of(names) or "--out")
        if names & files.written and (flag := files.flag_of(names)):
            raise InputError(f"{flag} would overwrite another output. Name another file.", path)
        files.spare_named(path)
        files.written |= names


def _over_input(path: _Path, flag: str) -> InputError:
    return InputError(f"{flag} would overwrite this file, which is read. Name another.", path)


def _names(path: _Path) -> set[Hashable]:
    """What tells a file under any spelling or link. A pipe or a device holds nothing to lose."""
    place = os.path.normcase(os.path.realpath(path))
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return {place}
    # With the time, since a deleted file's inode passes to another.
    inode = status.st_dev, status.st_ino, status.st_mtime_ns
    return {place, inode if status.st_ino else place} if stat.S_ISREG(status.st_mode) else set()
