"""Reading users' files however they were saved, and writing ours whole or not at all."""

import gzip
import io
import math
import os
import re
import signal
import stat
import sys
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from simulator.base import limits
from simulator.base.errors import InputError
from simulator.base.overwrites import note_input, note_output
from simulator.base.units import format_bytes

PathLike = str | os.PathLike[str]
_CHUNK_BYTES = 1 << 24
# More than this is first counted without being kept, so that a refusal takes little memory.
_KEPT_UNCOUNTED_BYTES = 1 << 27
# A pipe gives its bytes once, and a file is read to tell its kind before it is read for good.
_last_pipe: dict[int, bytes] = {}
_CONTROL = re.compile("[\x01-\x08\x0e-\x1a]")
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
# What users take for text, by its first bytes.
_PACKED = {
    b"PK\x03\x04": "a zip archive or an Excel workbook. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Decompress it, or use gzip",
    b"\xfd7zXZ": "compressed with xz. Decompress it, or use gzip",
    b"SQLite format 3": "an SQLite database. Export the table as CSV",
}


def _too_large(what: str, limit_bytes: int, path: PathLike) -> InputError:
    problem = f"{what} is over the limit of {format_bytes(limit_bytes)}. Give a smaller one."
    return InputError(problem, path)


def _read_up_to(stream: io.BufferedIOBase, limit_bytes: int, what: str, path: PathLike) -> bytes:
    chunks, size_bytes = [], 0
    keeps = not stream.seekable()
    while chunk := stream.read(_CHUNK_BYTES):
        size_bytes += len(chunk)
        if size_bytes > limit_bytes:
            raise _too_large(what, limit_bytes, path)
        if keeps or size_bytes <= _KEPT_UNCOUNTED_BYTES:
            chunks.append(chunk)
    if keeps or size_bytes <= _KEPT_UNCOUNTED_BYTES:
        return b"".join(chunks)
    chunks.clear()
    stream.seek(0)
    return stream.read(size_bytes)


def read_bytes(path: PathLike, packed: bool = False) -> bytes:
    """A file's content: decompressed if it is gzipped, whatever its name says, unless `packed`."""
    try:
        with Path(path).open("rb") as file:
            note_input(path)
            status = os.fstat(file.fileno())
            if status.st_size > limits.MAX_FILE_BYTES:
                raise _too_large("the file", limits.MAX_FILE_BYTES, path)
            data = _read_up_to(file, limits.MAX_FILE_BYTES, "the file", path)
        if stat.S_ISFIFO(status.st_mode):
            data = data or _last_pipe.get(status.st_ino, b"")
            _last_pipe.clear()
            _last_pipe[status.st_ino] = data
        if data.startswith(b"\x1f\x8b") and not packed:
            with gzip.GzipFile(fileobj=io.BytesIO(data)) as inner:
                return _read_up_to(
                    inner, limits.MAX_DECOMPRESSED_BYTES, "its decompressed size", path
                )
    except FileNotFoundError:
        raise InputError("no such file. Check the path.", path) from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError("the gzip data is truncated or damaged. Copy it again.", path) from None
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}.", path) from None
    return data


def as_text(data: bytes) -> str:
    """In the first of the usual encodings that fits."""
    from charset_normalizer import from_bytes

    fitting = from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    return str(
        min(fitting, key=lambda each: min(map(_ENCODINGS.index, each.could_be_from_charset)))
    )


def decode_text(data: bytes, path: PathLike) -> str:
    """With plain line ends."""
    for start, what in _PACKED.items():
        if data.startswith(start):
            raise InputError(f"this is {what}.", path)
    if data[257:262] == b"ustar" and b"\0" in data[:257]:
        raise InputError("this is a tar archive. Unpack it.", path)
    text = as_text(data)
    if "\0" in text:
        if _CONTROL.search(text, 0, 4096) or not text[:4096].strip("\0"):
            raise InputError("this is a binary file, and text is needed.", path)
        # Ranks that share a log on a network file system leave holes in it.
        text = re.sub("\0{2,}", " ", text).replace("\0", "")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_text(path: PathLike) -> str:
    return decode_text(read_bytes(path), path)


class Outputs:
    """Files written beside their targets, which they replace together."""

    def __init__(self) -> None:
        self._waiting: list[tuple[Path, Path]] = []

    @contextmanager
    def open(self, path: PathLike) -> Iterator[IO[bytes]]:
        note_output(path)
        with _writing(path):
            mode = Path(path).stat().st_mode if Path(path).exists() else None
            if mode is not None and not stat.S_ISREG(mode):
                # A pipe or a device cannot be replaced, and holds nothing to lose.
                with Path(path).open("wb") as file:
                    yield file
                return
            target = Path(path).resolve()
            partial = target.with_name(f".{os.urandom(6).hex()}.partial")
            self._waiting.append((partial, target))
            with partial.open("xb") as file:
                yield file
            if mode is not None:
                partial.chmod(stat.S_IMODE(mode))

    def replace(self) -> None:
        for partial, target in self._waiting:
            with _writing(target):
                partial.replace(target)

    def discard(self) -> None:
        for partial, _ in self._waiting:
            with suppress(OSError):
                partial.unlink()


@contextmanager
def _writing(path: PathLike) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write it: {error.strerror}.", path) from None


@contextmanager
def atomic_outputs() -> Iterator[Outputs]:
    """Files that replace their paths only once the block has ended well."""
    outputs = Outputs()
    with _unwinding_on_termination():
        try:
            yield outputs
            outputs.replace()
        finally:
            outputs.discard()


@contextmanager
def _unwinding_on_termination() -> Iterator[None]:
    """A batch system's SIGTERM would otherwise end the process with its partial files in place."""
    is_ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    )
    if is_ours:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        if is_ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def atomic_output(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that replaces `path` only once the block has ended well."""
    with atomic_outputs() as outputs, outputs.open(path) as file:
        yield file


def make_folder(path: PathLike) -> Path:
    with _writing(path):
        Path(path).mkdir(parents=True, exist_ok=True)
    return Path(path).absolute()


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 atomically, gzipped if the name ends in .gz."""
    data = text.encode(errors="backslashreplace")
    with atomic_output(path) as file:
        file.write(gzip.compress(data, 6, mtime=0) if str(path).endswith(".gz") else data)
