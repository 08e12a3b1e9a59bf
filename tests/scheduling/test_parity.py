"""`lhs` and the memory count against what real XLA recorded."""

import gzip
import json

import pytest

from simulator.formats.hlo.files import read_hlo
from simulator.hardware.cluster import Cluster
from simulator.scheduling.lhs import walk_graph
from simulator.scheduling.memory import peak_memory
from simulator.scheduling.problem import Problem
from simulator.scheduling.schedule import Schedule
from simulator.scheduling.settings import SchedulerSettings
from simulator.scheduling.xla_timeline import timeline_prices, timeline_schedule
from tests.shared import manifest_rows, shared

ROWS = manifest_rows(max_ops=1500)
SCHEDULED = [row for row in ROWS if row.values[0] is None or "timeline" in row.values[0]]
KNOBS = {"lhs_sol_tight": {"memory_slop": 6}, "lhs_sol_overlap2": {"overlap_limit": 2}}


@pytest.mark.parametrize("row", SCHEDULED)
def test_fed_xlas_costs_every_op_gets_xlas_position_and_live_bytes(row):
    graph = read_hlo(shared(f"data/hlo/{row['before_lhs']}"))
    timeline = json.loads(gzip.decompress(shared(f"data/hlo/{row['timeline']}").read_bytes()))
    settings = SchedulerSettings(**KNOBS.get(row["variant"], {}))
    posed = Problem(graph, Cluster(gpu=row["target"]), timeline_prices(graph, timeline), settings)
    schedule, walks = walk_graph(posed)
    assert schedule.op_names() == timeline_schedule(graph, timeline).op_names()
    for name, recorded in timeline["computations"].items():
        assert walks[name].live_bytes == [each[4] or 0 for each in recorded["instructions"]]
    assert walks[graph.entry.name].peak_bytes == row["lhs"]["peak_bytes"]
    assert schedule.memory_limit_bytes == row["lhs"]["limit_bytes"]


@pytest.mark.parametrize("row", ROWS)
def test_peak_memory_is_within_five_per_cent_of_xlas_allocation(row):
    graph = read_hlo(shared(f"data/hlo/{row['path']}"))
    schedule = Schedule(graph, {name: range(len(c.ops)) for name, c in graph.computations.items()})
    assert peak_memory(schedule).total_bytes == pytest.approx(
        row["buffer_bytes"]["total"], rel=0.05
    )
