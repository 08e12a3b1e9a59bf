"""Storing a graph."""

import json
from typing import Any

import yaml

from simulator.base.files import PathLike, write_text
from simulator.formats.graph_file.exact import describe_op
from simulator.graph import Graph, Groups


def write_graph(graph: Graph, path: PathLike) -> None:
    """As YAML if the name says so, else as JSON; gzipped if it ends in .gz."""
    table: dict[Groups, int] = {}
    computations = graph.computations.values()
    ops = {c.name: [describe_op(op, c.ops, table) for op in c.ops] for c in computations}
    data: dict[str, Any] = {
        "version": 1,
        "name": graph.name,
        "gpus": graph.devices,
        "stage": str(graph.stage),
        "fingerprint": graph.fingerprint,
        "notes": graph.notes,
        "donated": graph.donated,
        "computations": ops,
        "roots": {c.name: c.ops[c.root].name for c in computations},
        "groups": [{"members": each.members, "are_pairs": each.are_pairs} for each in table],
    }
    if graph.measured_on is not None:
        data["measured_on"] = dict(graph.measured_on)
    data |= {key: v for key in ("xla_releases", "compiled_for") if (v := getattr(graph, key))}
    if graph.software.stack:
        data |= graph.software._asdict()
    if len(graph.programs) == 1:
        data["entry"] = graph.entry.name
    else:
        data["programs"] = [{"entry": p.entry, "ranks": list(p.ranks)} for p in graph.programs]
    text = json.dumps(data, separators=(",", ":"))
    if str(path).removesuffix(".gz").endswith((".yaml", ".yml")):
        text = yaml.safe_dump(json.loads(text), sort_keys=False, default_flow_style=None)
    write_text(path, text)
