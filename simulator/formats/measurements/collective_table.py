"""Tables in the format of collectives.csv, whose rows each name their own cluster."""

from collections.abc import Collection

from simulator.base.errors import InputError
from simulator.formats.measurements.records import CollectiveTime, backend_of, parse_kind
from simulator.formats.tables import Row, Table

COLUMNS = ("collective", "bytes")
RANKS: tuple[str, ...] = ("group_size", "ranks", "nranks", "n_ranks", "num_ranks", "num_gpus")
RANKS += ("ngpus", "n_gpus", "gpus", "gpu_count", "num_devices", "world_size")
_NODES = ("nodes", "num_nodes", "nnodes", "n_nodes")


def is_collective_table(columns: Collection[str]) -> bool:
    return all(name in columns for name in COLUMNS)


def read_collective_rows(table: Table) -> list[CollectiveTime]:
    return [_read(row) for row in table.rows]


def _read(row: Row) -> CollectiveTime:
    try:
        kind = parse_kind(row.text("collective"))
    except InputError as error:
        raise row.error("collective", error.problem) from None
    has_time = row.optional_number("time_us") is not None
    time_us = row.positive("time_us") if has_time else None
    return on_its_cluster(row, CollectiveTime(row.line, kind, row.integer("bytes"), time_us, 0))


def on_its_cluster(row: Row, time: CollectiveTime) -> CollectiveTime:
    """With all that the row says of the machine. `time.ranks` serves if it names no group."""
    nodes = row.optional_integer(next((name for name in _NODES if row.text(name)), "nodes"), 1)
    per_node = row.optional_integer("gpus_per_node", 1)
    group = next((name for name in RANKS if row.text(name)), "group_size")
    ranks = row.optional_integer(group, 1) or time.ranks or (nodes or 1) * (per_node or 0)
    if not ranks:
        raise row.error("group_size", "give it, or `nodes` and `gpus_per_node`.")
    if nodes and nodes > ranks:
        raise row.error("nodes", f"a group of {ranks:,} cannot span {nodes:,} nodes.")
    if nodes and per_node and ranks > nodes * per_node:
        raise row.error(group, f"{ranks:,} ranks are more than {nodes:,} × {per_node} GPUs.")
    nic_gbps = row.optional_number("nic_gbps")
    if nic_gbps and not 0.01 <= nic_gbps <= 1e5:
        raise row.error("nic_gbps", f"no NIC runs at {nic_gbps:g} Gbit/s. Check its unit.")
    return time._replace(
        ranks=ranks,
        nodes=nodes or (-(-ranks // per_node) if per_node else None),
        gpu=row.text("gpu") or row.text("device"),
        backend=backend_of(row.text("library") or row.text("backend")) or time.backend,
        nics_per_node=row.optional_integer("nics_per_node"),
        nic_gbps=nic_gbps,
        fabric=row.text("fabric").lower(),
        source=row.text("source"),
        id=row.text("id"),
    )
