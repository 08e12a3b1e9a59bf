"""How XLA sees a collective: how its groups lie over the nodes, and how many bytes it has."""

from collections import Counter
from enum import Enum, auto
from functools import lru_cache
from typing import Any

from simulator.base.spec import Count, Spec
from simulator.formats.xla_release import (
    Release,
    ReleaseName,
    load_release,
    release_names,
    release_of,
)
from simulator.graph import Collective, Graph, Groups
from simulator.hardware.cluster import Cluster


class ReleaseBound(Spec):
    """A block that differs between XLA's releases."""

    # By default, the graph's.
    release: ReleaseName | None = None

    @property
    def xla_release(self) -> Release:
        return load_release(self.release or release_names()[0])

    def for_graph(self, graph: Graph, cluster: Cluster) -> tuple[Any, tuple[str, ...]]:
        return self.model_copy(update={"release": self.release or release_of(graph).name}), ()


class NodeOptions(ReleaseBound):
    """XLA's estimator options for the size of a node. Without them, it is the NVLink domain."""

    gpus_per_node: Count | None = None
    # The GPUs of one fast-interconnect domain, if not those of a node.
    partition_size: Count | None = None

    def node_gpus(self, cluster: Cluster) -> int:
        return self.gpus_per_node or cluster.nvlink_domain

    def partition_gpus(self, cluster: Cluster) -> int:
        told = cluster.nvlink_domain if self.xla_release.knows_nvlink_domain else None
        return self.partition_size or told or self.node_gpus(cluster)


class Spread(Enum):
    INSIDE = auto()  # each group within one partition
    FILLING = auto()  # across partitions, each group filling those that it touches
    PARTIAL = auto()  # across partitions otherwise
    UNLIKE = auto()  # the groups differ from each other


@lru_cache(maxsize=1024)
def spread(groups: Groups, partition_size: int) -> Spread:
    layouts = {
        tuple(sorted(Counter(rank // partition_size for rank in group).values()))
        for group in groups.members
    }
    if groups.are_pairs:
        return Spread.INSIDE if all(len(each) == 1 for each in layouts) else Spread.PARTIAL
    if len(layouts) != 1:
        return Spread.UNLIKE
    (ranks_by_partition,) = layouts
    if len(ranks_by_partition) == 1:
        return Spread.INSIDE
    return Spread.FILLING if ranks_by_partition[0] == partition_size else Spread.PARTIAL


def transfer_bytes(work: Collective) -> int:
    return first_array_bytes(work) if work.kind.is_pairwise else work.buffer_bytes


def first_array_bytes(work: Collective) -> int:
    return work.buffer_bytes if work.first_operand_bytes is None else work.first_operand_bytes
