"""A module from a file or a dump, through the cache. The parser is imported only on a miss."""

import os
from dataclasses import replace

from simulator.base.collector import collector_paused
from simulator.base.files import PathLike, read_bytes
from simulator.formats import cache
from simulator.formats.hlo.dumps import architecture_of, pick_with_note
from simulator.graph import Graph

# A smaller file parses in a few hundredths of a second, or tenths if it is gzipped.
MIN_CACHED_BYTES = 100_000


def read_hlo(path: PathLike, devices: int | None = None) -> Graph:
    """A file of HLO text, plain or gzipped, or a folder that --xla_dump_to wrote."""
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        graph, note = pick_with_note(path, lambda file: read_hlo(file, devices))
        return replace(graph, notes=(note, *graph.notes))
    data = read_bytes(path, packed=True)
    key = cache.digest(data, devices) if len(data) >= MIN_CACHED_BYTES else ""
    with collector_paused():
        graph = cache.load(key)
        if graph is None:
            from simulator.formats.hlo.reader import parse_file

            graph = parse_file(path, devices)
            # A file that was rewritten meanwhile must not be stored under its old digest.
            key = key if key and read_bytes(path, packed=True) == data else ""
            if key:
                cache.store(key, graph)
    return replace(graph, source=str(path), compiled_for=architecture_of(path), cache_key=key)
