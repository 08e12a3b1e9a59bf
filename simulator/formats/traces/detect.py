"""Which kind of trace a file is, if any, from its first bytes."""

import re
import zlib
from enum import Enum
from pathlib import Path

from simulator.base.files import as_text

_HEAD_BYTES = 1 << 16
_JSON_KEYS = re.compile(r'"(traceEvents|deviceProperties|schemaVersion)"\s*:|"ph"\s*:\s*"')
_EXECUTION_TRACE = re.compile(r'"schema"\s*:\s*"\d|"nodes"\s*:\s*\[\s*\{')
# How reports/trace.py begins a file.
_TIMELINE = re.compile(
    r'\{"displayTimeUnit": "ms", "traceEvents": \[\s+'
    r'\{"ph": "M", "name": "process_name", "args": \{"name": "rank \d'
)
_OP_TIMES = re.compile(r"(?im)^(?=.{0,400}hlo.?op).{0,400}time.{0,2}[numµμ]?s")


class Format(Enum):
    KINETO = "a PyTorch profiler trace"
    EXECUTION_TRACE = "a PyTorch execution trace"
    CHAKRA = "a Chakra trace"
    JAX = "a JAX profile"
    TIMELINE = "a timeline that lhsim wrote"


def format_of(path: Path) -> Format | None:
    name = path.name.lower().removesuffix(".gz")
    if is_xplane(path):
        return Format.JAX
    if name.endswith(".et"):
        return Format.CHAKRA
    head = _head(path)
    text = as_text(head).lstrip()
    if _TIMELINE.match(text):
        return Format.TIMELINE
    if text.startswith(("{", "[")):
        # Once linked with the profiler's trace, an execution trace has some of its keys too.
        if _EXECUTION_TRACE.search(text) and '"traceEvents"' not in text:
            return Format.EXECUTION_TRACE
        return Format.KINETO if _JSON_KEYS.search(text) else None
    if b"\n\tis_cpu_op" in head:
        return Format.CHAKRA
    is_table = not name.endswith((".yaml", ".yml")) and "HloModule" not in text
    return Format.JAX if is_table and _OP_TIMES.search(text[:8000]) else None


def is_xplane(path: Path) -> bool:
    return bool(re.search(r"xplane.*\.pb(\.gz)?$", path.name, re.IGNORECASE))


def traces_in(folder: Path) -> dict[Path, Format]:
    """A folder's traces of the most useful kind that it holds. Of JAX's, the newest."""
    try:
        files = sorted(p for p in folder.iterdir() if p.is_file() and not p.name.startswith("."))
    except OSError:
        return {}
    # An XLA dump may hold thousands of files.
    if any(re.search(r"module_\d+\.", path.name) for path in files):
        return {}
    runs = [p for under in ("*", "plugins/profile/*") for p in folder.glob(f"{under}/*.pb*")]
    found = {path: format_of(path) for path in [*files, *filter(is_xplane, runs)]}
    if planes := list(filter(is_xplane, found)):
        return {max(planes): Format.JAX}
    for kind in (Format.KINETO, Format.CHAKRA, Format.JAX, Format.EXECUTION_TRACE):
        if paths := [path for path, its in found.items() if its is kind]:
            return dict.fromkeys(paths[-1:] if kind is Format.JAX else paths, kind)
    return {}


def is_trace(path: Path) -> bool:
    return bool(traces_in(path) if path.is_dir() else format_of(path))


def is_jax_profile(path: Path) -> bool:
    return Format.JAX in (traces_in(path).values() if path.is_dir() else [format_of(path)])


def _head(path: Path) -> bytes:
    """Empty if it cannot be read. Whoever reads the file in full says why."""
    try:
        # To look into a pipe would take the bytes from its reader.
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if head.startswith(b"\x1f\x8b"):
            return zlib.decompressobj(wbits=31).decompress(head, _HEAD_BYTES)
    except (OSError, ValueError, zlib.error):
        return b""
    return head
