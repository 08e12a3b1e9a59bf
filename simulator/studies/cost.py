"""One collective under each cost model.

cost model       time   alg GB/s   bus GB/s   why
ring          2.94 ms       22.8       42.8   ring: 30 × (14 µs + 4.0 MiB at 50 GB/s) over nic
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from simulator.base.documents import Document
from simulator.base.errors import InputError, unknown
from simulator.base.spec import Spec, parse_spec
from simulator.base.units import format_bytes, format_us, parse_bytes
from simulator.costs.hardware import Hardware
from simulator.costs.model import Cost
from simulator.costs.prices import price_graph
from simulator.costs.registry import CostModelLike, cost_model_names, load_cost_model
from simulator.costs.rules import Rules
from simulator.formats.measurements.records import find_kind
from simulator.graph import Collective, CollectiveKind
from simulator.graph.builder import GraphBuilder, groups_for
from simulator.hardware.cluster import Cluster
from simulator.reports.tables import Table
from simulator.scenario.network import nccl_notes, network_figures
from simulator.scenario.overrides import Overrides, apply_overrides
from simulator.workloads.workload import Figure

_SHARDED = {
    CollectiveKind.ALL_GATHER: "the whole output, and each GPU gives a shard of {}",
    CollectiveKind.REDUCE_SCATTER: "the whole input, and each GPU gets a shard of {}",
    CollectiveKind.ALL_TO_ALL: "each GPU's whole buffer, with a shard of {} for each rank",
    CollectiveKind.RAGGED_ALL_TO_ALL: "each GPU's whole buffer, with a mean shard of {}",
}


class _Settings(Spec):
    """The scenario keys that bear on one collective. Either role names or tunes the models."""

    cluster: Cluster
    estimator: Any = None
    truth: Any = None


@dataclass(frozen=True)
class CollectiveCosts:
    collective: Collective
    group_size: int
    cluster: Cluster
    # Each cost model's name and price.
    rows: tuple[tuple[str, Cost], ...]
    warnings: tuple[str, ...]
    # The network and NCCL's settings.
    figures: tuple[Figure, ...] = ()

    @property
    def shard_bytes(self) -> int | None:
        """One rank's part, where the size is that of the whole."""
        is_whole = self.collective.kind in _SHARDED
        return -(-self.collective.buffer_bytes // self.group_size) if is_whole else None

    def algorithm_bytes_per_s(self, cost: Cost) -> float | None:
        return self.collective.buffer_bytes / cost.time_us * 1e6 if cost.time_us else None

    def bus_bytes_per_s(self, cost: Cost) -> float | None:
        """As nccl-tests defines it, so that it compares with a link's rate."""
        kind, ranks = self.collective.kind, self.group_size
        share = 1.0 if kind.is_pairwise or kind.has_root else (ranks - 1) / ranks
        passes = 2 if kind is CollectiveKind.ALL_REDUCE else 1
        bus_bytes = passes * share * self.collective.buffer_bytes
        return bus_bytes / cost.time_us * 1e6 if cost.time_us else None

    def to_dict(self) -> dict[str, Any]:
        rows = [
            {
                "cost_model": name,
                "time_us": cost.time_us,
                "algorithm_bytes_per_s": self.algorithm_bytes_per_s(cost),
                "bus_bytes_per_s": self.bus_bytes_per_s(cost),
                "why": cost.why,
                "guessed": cost.guessed,
            }
            for name, cost in self.rows
        ]
        return {
            "kind": str(self.collective.kind),
            "size_bytes": self.collective.buffer_bytes,
            "size_is": self._size_is(),
            "shard_bytes": self.shard_bytes,
            "group_size": self.group_size,
            **{figure.key: figure.value for figure in self.figures},
            "rows": rows,
            "warnings": list(self.warnings),
        }

    def tables(self) -> list[Table]:
        what = f"{self.collective.kind} of {format_bytes(self.collective.buffer_bytes)}"
        rows = [
            (
                name,
                format_us(cost.time_us),
                f"{(self.algorithm_bytes_per_s(cost) or 0) / 1e9:,.1f}",
                f"{(self.bus_bytes_per_s(cost) or 0) / 1e9:,.1f}",
                cost.why + " (a guess)" * cost.guessed,
            )
            for name, cost in self.rows
        ]
        title = f"{what} among {self.group_size:,} GPUs of {self.cluster}"
        lines = [f"The size is {self._size_is()}."]
        lines += [
            f"{each.label}: {each.text.replace('; ', ' ', 1).strip()}." for each in self.figures
        ]
        header = "cost model", "time", "alg GB/s", "bus GB/s", "why"
        return [Table(title, header, rows, caption="\n".join(lines), ends_in_text=True)]

    def _size_is(self) -> str:
        if self.shard_bytes is None:
            return "each GPU's whole buffer"
        return _SHARDED[self.collective.kind].format(format_bytes(self.shard_bytes))


def price_collective(
    kind: str,
    size: int | str,
    group_size: int | None = None,
    cost_models: Sequence[CostModelLike] = (),
    overrides: Overrides | None = None,
) -> CollectiveCosts:
    """One group of neighbouring GPUs, by default the whole cluster. `size` is as in nccl-tests."""
    what, size_bytes = _collective_kind(kind), parse_bytes(size)
    if group_size is not None and group_size < 2:
        raise InputError(f"a group needs 2 GPUs or more, not {group_size}.")
    settings = _settings(overrides or {}, group_size)
    cluster = settings.cluster
    ranks = group_size or cluster.devices
    if ranks > cluster.devices:
        raise InputError(
            f"a group of {ranks:,} is larger than the cluster's {cluster.devices:,} GPUs. "
            "Raise cluster.nodes, or leave it out."
        )
    collective = Collective(what, size_bytes, groups_for(what, ranks, ranks))
    builder = GraphBuilder("collective", cluster.devices)
    builder.done("done", builder.start(str(what), collective))
    graph = builder.build()
    prices = [price_graph(graph, cluster, model) for model in _models(cost_models, settings)]
    rows = tuple((each.model, each.costs[graph.entry.name][0]) for each in prices)
    notes = tuple(dict.fromkeys(note for each in prices for note in each.notes))
    notes += tuple(nccl_notes(graph, cluster, Hardware()))
    stated = apply_overrides({"cluster": {}}, overrides or {})["cluster"]
    figures = network_figures(cluster, stated if isinstance(stated, Mapping) else (), Hardware())
    return CollectiveCosts(collective, ranks, cluster, rows, notes, tuple(figures))


def _collective_kind(name: str) -> CollectiveKind:
    # A table of times reads a send or a ragged all-to-all as another kind; here each is itself.
    own = {kind.replace("-", ""): kind for kind in CollectiveKind}
    kind = own.get(re.sub(r"[-_ ]", "", name.lower())) or find_kind(name)
    if kind is None:
        raise InputError(unknown("collective", name, [*map(str, CollectiveKind), "sendrecv"]))
    return kind


def _settings(overrides: Overrides, group_size: int | None) -> _Settings:
    data = apply_overrides({"cluster": {}}, overrides)
    settings = parse_spec(_Settings, Document(data))
    if group_size is None or "nodes" in settings.cluster.model_fields_set:
        return settings
    nodes = -(-group_size // settings.cluster.gpus_per_node)
    return parse_spec(_Settings, Document(apply_overrides(data, {"cluster.nodes": nodes})))


def _models(asked: Sequence[CostModelLike], settings: _Settings) -> list[Rules]:
    """A role with a name adds that model. One with only parameters tunes those that take them."""
    specs = list(asked)
    parameters: dict[str, Any] = {}
    for role in filter(None, (settings.estimator, settings.truth)):
        if isinstance(role, Mapping) and not role.keys() & {"name", "rules"}:
            parameters.update(role)
        else:
            specs.append(role)
    # A profile knows ops by name, so it has nothing to say about a nameless one.
    specs = specs or [name for name in cost_model_names() if name != "profile"]
    models = [load_cost_model(spec) for spec in specs]
    known = {name for model in models for name in model.parameter_names()}
    for name in parameters.keys() - known:
        raise InputError(unknown("parameter", name, known))
    return [_tuned(spec, model, parameters) for spec, model in zip(specs, models, strict=True)]


def _tuned(spec: CostModelLike, model: Rules, parameters: Mapping[str, Any]) -> Rules:
    names = model.parameter_names()
    taken = {name: value for name, value in parameters.items() if name in names}
    if not taken:
        return model
    return load_cost_model({**(spec if isinstance(spec, Mapping) else {"name": spec}), **taken})
