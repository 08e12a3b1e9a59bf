"""A graph from whatever the user points to. The content decides the format, not the name."""

import re
from pathlib import Path

from simulator.base.bundled import bundled_files
from simulator.base.documents import parse_document
from simulator.base.errors import InputError, unknown
from simulator.base.files import PathLike, read_text
from simulator.base.spec import looks_like_path
from simulator.formats.traces import is_trace
from simulator.graph import Graph

_DOCUMENT_NAME = re.compile(r"\.(ya?ml|json)(\.gz)?$", re.IGNORECASE)
_GRAPH_KEY = re.compile(r"""(?:^|[{,])\s*["']?(ops|computations)["']?\s*:""", re.M)


def find_graph(name: PathLike) -> Path:
    """The file or folder of that path, else the bundled graph of that name."""
    bundled = bundled_files("graphs")
    if str(name) in bundled and not Path(name).is_file():
        return bundled[str(name)]
    if not looks_like_path(str(name)) and not (str(name) and Path(str(name)[:255]).exists()):
        raise InputError(unknown("graph", name, bundled, "A file or a folder would do too."))
    return Path(name)


def load_graph(name: PathLike, devices: int | None = None) -> Graph:
    """HLO text, an XLA dump folder, a graph file, a trace or a bundled name.

    `devices` is the number of GPUs for a graph that does not state its own.
    """
    path = find_graph(name)
    if is_trace(path):
        from simulator.formats.traces.reader import read_trace

        return read_trace(path)
    if _DOCUMENT_NAME.search(path.name):
        text = read_text(path)
        if not text.lstrip().startswith("HloModule"):
            from simulator.formats.graph_file import parse_graph

            return parse_graph(parse_document(text, path), devices)
    from simulator.formats.hlo.files import read_hlo

    return read_hlo(path, devices)


def holds_graph(path: Path) -> bool:
    """Whether a file or folder is a graph rather than a scenario."""
    if path.is_dir() or re.search(r"\.(hlo|pb|et|mlir)(\.gz)?$", path.name, re.IGNORECASE):
        return True
    if is_trace(path):
        return True
    text = read_text(path)
    if re.search(r"""^[\s{]*["']?workload["']?\s*:""", text[:100_000], re.M):
        return False
    is_document = _DOCUMENT_NAME.search(path.name) and not text.lstrip().startswith("HloModule")
    return not is_document or bool(_GRAPH_KEY.search(text))
