"""What holds for every graph, cluster and cost model."""

from dataclasses import replace

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import simulator as sim
from simulator.execution.engine import execute
from simulator.execution.settings import ExecutionSettings
from simulator.graph import COMPUTE_STREAM, Kind
from simulator.scheduling.bounds import lower_bound_us
from simulator.testing import clusters, cost_models, graphs

SCHEDULERS = st.sampled_from(["sync", "as-given", "lhs", {"name": "lhs", "overlap_limit": 3}])
STREAMS = st.sampled_from([1, 1, 2])


@st.composite
def schedules(draw, **options):
    graph = draw(graphs(side_streams=True, **options))
    cluster = draw(clusters(graph.devices))
    return sim.schedule(graph, cluster, draw(cost_models()), draw(SCHEDULERS)), cluster


def at_most(small, large):
    return small <= large * (1 + 1e-9) + 1e-9


def times(timeline, rank=0):
    return [(s.op.name, s.stream, s.start_us, s.end_us) for s in timeline.ranks[rank].spans()]


@given(schedules())
def test_every_scheduler_keeps_each_op_once_and_after_its_predecessors(scheduled):
    schedule, _ = scheduled
    for name, computation in schedule.graph.computations.items():
        place = {position: n for n, position in enumerate(schedule.orders[name])}
        assert sorted(schedule.orders[name]) == list(range(len(computation.ops)))
        for position, op in enumerate(computation.ops):
            assert all(place[each] < place[position] for each in op.predecessors)


@given(schedules(), cost_models(), STREAMS)
def test_no_schedule_beats_the_lower_bound(scheduled, truth, streams):
    timeline = sim.simulate(*scheduled, truth, comm_streams=streams)
    bound_us = lower_bound_us(timeline.schedule.graph, timeline.prices, streams)
    assert at_most(bound_us, timeline.step_time_us)


@given(schedules(), cost_models(contention=False))
def test_without_contention_no_schedule_is_slower_than_sync(scheduled, truth):
    schedule, cluster = scheduled
    sync = sim.simulate(sim.schedule(schedule.graph, cluster, scheduler="sync"), cluster, truth)
    assert at_most(sim.simulate(schedule, cluster, truth).step_time_us, sync.step_time_us)
    assert sync.step_time_us == pytest.approx(sync.compute_us + sync.comm_us)


@given(schedules(), cost_models(), STREAMS, st.sampled_from([0, 0.1]))
def test_the_engine_is_deterministic(scheduled, truth, streams, jitter):
    first, second = (
        sim.simulate(*scheduled, truth, comm_streams=streams, jitter=jitter) for _ in range(2)
    )
    assert times(first) == times(second)


@given(schedules(loops=False), cost_models(), STREAMS)
def test_no_op_starts_before_its_operands_end(scheduled, truth, streams):
    timeline = sim.simulate(*scheduled, truth, comm_streams=streams)
    spans = list(timeline.busiest.spans())
    transfers = {s.position: s for s in spans if s.stream != COMPUTE_STREAM}
    on_compute = {s.position: s for s in spans if s.stream == COMPUTE_STREAM}
    for position, span in on_compute.items():
        for each in set(span.op.predecessors) & on_compute.keys():
            assert at_most(on_compute[each].end_us, transfers.get(position, span).start_us)
        if span.op.kind is Kind.DONE:
            assert at_most(transfers[span.op.operands[0]].end_us, span.end_us)


@given(schedules(), cost_models(), STREAMS)
def test_a_stream_runs_one_op_at_a_time(scheduled, truth, streams):
    free_us = {}
    for span in sim.simulate(*scheduled, truth, comm_streams=streams).busiest.spans():
        assert at_most(free_us.get(span.stream, 0), span.start_us)
        free_us[span.stream] = span.end_us


@given(schedules(), cost_models(), st.sampled_from([{}, {1: 1.5}]))
def test_the_parts_add_up_to_the_step(scheduled, truth, stragglers):
    timeline = sim.simulate(*scheduled, truth, stragglers=stragglers)
    for rank in timeline.ranks:
        parts = rank.totals(timeline.step_time_us)
        total_us = parts.compute_us + parts.exposed_comm_us + parts.idle_us + parts.host_us
        assert total_us == pytest.approx(timeline.step_time_us, abs=1e-6)


@given(schedules(), cost_models(), STREAMS, st.dictionaries(st.integers(0, 1), st.floats(1, 3)))
def test_folded_and_replayed_equals_unfolded(scheduled, truth, streams, stragglers):
    settings = ExecutionSettings(comm_streams=streams, stragglers=stragglers)
    folded = sim.simulate(*scheduled, truth, **dict(settings))
    unfolded = execute(*scheduled, folded.prices, settings, shortcuts=False)
    assert len(unfolded.ranks) == sum(rank.count for rank in folded.ranks)
    assert folded.step_time_us == pytest.approx(unfolded.step_time_us)
    for number, role in enumerate(folded.ranks):
        ours, theirs = times(folded, number), times(unfolded, role.rank)
        assert [row[:2] for row in ours] == [row[:2] for row in theirs]
        assert [row[3] for row in ours] == pytest.approx([row[3] for row in theirs])


@given(schedules(), cost_models(), st.sampled_from([{"stragglers": {1: 1.5}}, {"jitter": 0.3}]))
def test_lockstep_equals_op_by_op(scheduled, truth, noise):
    quick = sim.simulate(*scheduled, truth, **noise)
    slow = execute(*scheduled, quick.prices, ExecutionSettings(**noise), lockstep=False)
    for ours, theirs in zip(quick.ranks, slow.ranks, strict=True):
        assert ours.end_us == pytest.approx(theirs.end_us)
        assert ours.totals(0) == pytest.approx(theirs.totals(0), abs=1e-4)


@given(graphs(), st.sampled_from(["graph.json", "graph.yaml", "graph.json.gz"]))
def test_graph_files_round_trip(tmp_path_factory, graph, name):
    path = tmp_path_factory.mktemp("graph") / name
    sim.write_graph(graph, path)
    assert replace(sim.load_graph(path), source="") == graph


@given(schedules(), st.sampled_from(["drop", "repeat", "swap"]), st.data())
def test_the_validity_check_catches_a_corrupted_schedule(scheduled, harm, data):
    schedule, _ = scheduled
    order, ops = list(schedule.orders["main"]), schedule.graph.entry.ops
    place = data.draw(st.integers(0, len(order) - 1))
    if harm == "drop":
        del order[place]
    elif harm == "repeat":
        order.append(order[place])
    else:
        assume(ops[order[place]].predecessors)
        other = order.index(data.draw(st.sampled_from(ops[order[place]].predecessors)))
        order[place], order[other] = order[other], order[place]
    with pytest.raises(sim.InputError):
        sim.check_schedule(replace(schedule, orders={**schedule.orders, "main": order}))
