"""What differs between XLA's releases. Each has a file in models/xla/, named for its JAX."""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Annotated, Any

from pydantic import BeforeValidator

from simulator.base.bundled import bundled_files
from simulator.base.documents import read_document
from simulator.base.errors import InputError
from simulator.graph import Graph


@dataclass(frozen=True)
class Release:
    """docs/xla.md describes the keys."""

    name: str
    marks: list[str]
    flag_turns_scheduler_off: bool
    transform_drops_donation: bool
    delays_fills_from_bytes: int | None
    orders_dones_by_data: bool
    memory_fencing: dict[str, int] | None
    tables: dict[str, dict[str, str]]
    largest_table_bytes: int | None
    knows_nvlink_domain: bool
    buffer_passes: dict[str, int]
    tables_reach_beyond_a_node: bool
    collective_fusions: dict[str, Any] | None
    free_custom_calls: list[str]
    flags: dict[str, str]

    @cached_property
    def flag_types(self) -> dict[str, str]:
        return {name: kind for kind, names in self.flags.items() for name in names.split()}


@cache
def release_names() -> tuple[str, ...]:
    """The oldest first."""
    return tuple(sorted(bundled_files("models/xla"), key=lambda n: list(map(int, n.split(".")))))


@cache
def load_release(name: str) -> Release:
    keys = read_document(bundled_files("models/xla")[name]).data
    return Release(name, **{key: keys[key] for key in keys.keys() - {"version", "source"}})


def release_of(graph: Graph) -> Release:
    """The chosen one, else the newest that could have compiled it, else the oldest of all."""
    return load_release((possible_releases(graph) or release_names()[:1])[-1])


def possible_releases(graph: Graph) -> tuple[str, ...]:
    """None if nothing tells."""
    return (graph.chosen_release,) if graph.chosen_release else graph.xla_releases


def releases_that_print(text: str) -> tuple[str, ...]:
    """Those with the most of their marks in a module's text."""
    marks = {name: load_release(name).marks for name in release_names()}
    found = {mark for mark in set().union(*marks.values()) if re.search(mark, text)}
    counts = {name: len(found.intersection(own)) for name, own in marks.items()}
    return tuple(name for name, count in counts.items() if count == max(counts.values()) > 0)


def _nearest_name(version: Any) -> str:
    """0.12, 0.12.0 and "JAX 0.12.1" all stand for 0.12.1. YAML reads 0.10 as the number 0.1."""
    text = f"{version:.2f}" if isinstance(version, float) else str(version)
    series = re.fullmatch(r"(?:jax(?:lib)?[ =-]*|v)?(\d+\.\d+)(?:\.[\w.+]+)?", text.strip().lower())
    for name in release_names():
        if series and name.startswith(f"{series[1]}."):
            return name
    raise InputError(
        f'unknown release "{text[:40]}". Give the version of JAX: {", ".join(release_names())}.'
    )


ReleaseName = Annotated[str, BeforeValidator(_nearest_name)]
