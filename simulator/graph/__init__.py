"""Ops, shapes, replica groups and the graph that they make. No I/O and no costs."""

from simulator.graph.graph import Computation, Graph, Program, Stage, calls_made
from simulator.graph.groups import Groups
from simulator.graph.ops import COLLECTIVE_STREAM, COMPUTE_STREAM, HOST_SYNC, Alias, Kind, Op
from simulator.graph.shapes import NOTHING, Shape, ShapePath, dtype_bits
from simulator.graph.software import Launcher, Role, Software
from simulator.graph.work import (
    Attention,
    Collective,
    CollectiveKind,
    FusionDetail,
    HostCopy,
    Kernel,
    Matmul,
    Read,
    Work,
)

__all__ = [
    "COLLECTIVE_STREAM",
    "COMPUTE_STREAM",
    "HOST_SYNC",
    "NOTHING",
    "Alias",
    "Attention",
    "Collective",
    "CollectiveKind",
    "Computation",
    "FusionDetail",
    "Graph",
    "Groups",
    "HostCopy",
    "Kernel",
    "Kind",
    "Launcher",
    "Matmul",
    "Op",
    "Program",
    "Read",
    "Role",
    "Shape",
    "ShapePath",
    "Software",
    "Stage",
    "Work",
    "calls_made",
    "dtype_bits",
]
