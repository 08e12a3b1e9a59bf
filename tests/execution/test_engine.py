"""Small drawn steps, and the times that they must take."""

import itertools

import pytest
import simpy
from hypothesis import given
from hypothesis import strategies as st

import simulator as sim
from simulator.costs.model import Demands, LinkUse
from simulator.execution.engine import execute
from simulator.execution.folding import fold
from simulator.execution.links import Links, fair_rates
from simulator.execution.settings import ExecutionSettings
from simulator.graph import Collective, CollectiveKind, Groups, Kind, Program, Stage


class Stated:
    """A µs for each byte. Demands go by an op's name."""

    def __init__(self, **demands):
        self.demands = demands

    def price(self, op, cluster):
        if not op.does_work:
            return None
        size = getattr(op.work, "buffer_bytes", None) or op.work.written_bytes
        return sim.Cost(size, demands=self.demands.get(op.name, self.demands.get("others")))


def reduction(size, groups=None):
    return Collective(CollectiveKind.ALL_REDUCE, size, groups or Groups.strided(2, 2))


def simulate(graph, model=None, scheduler="as-given", **execution):
    graph = graph.build() if isinstance(graph, sim.GraphBuilder) else graph
    cluster, model = sim.Cluster(gpus_per_node=graph.devices), model or Stated()
    return sim.simulate(sim.schedule(graph, cluster, model, scheduler), cluster, model, **execution)


def overlapped(transfer_us, kernel_us, **options):
    builder = sim.GraphBuilder(devices=2)
    builder.start("t", reduction(transfer_us), **options)
    builder.kernel("k", size=kernel_us)
    builder.done("d", "t")
    return builder


def two_transfers(first_us, second_us):
    builder = sim.GraphBuilder(devices=2)
    builder.start("a", reduction(first_us))
    builder.start("b", reduction(second_us))
    builder.done("a.done", "a")
    builder.done("b.done", "b")
    return builder


def test_a_kernel_hides_its_own_length_of_a_transfer():
    timeline = simulate(overlapped(100, 30))
    assert (timeline.step_time_us, timeline.exposed_comm_us, timeline.comm_us) == (100, 70, 100)


def test_a_synchronous_mark_exposes_the_whole_transfer():
    assert simulate(overlapped(100, 30, sync=True)).exposed_comm_us == 100


def test_collectives_queue_on_one_stream_unless_there_are_more():
    assert simulate(two_transfers(100, 60)).step_time_us == 160
    assert simulate(two_transfers(100, 60), comm_streams=2).step_time_us == 100


def test_transfers_on_one_link_share_it_after_their_latency():
    # a  |10|--- 100 at half pace ---|-- 40 --|
    # b  |10|--- 100 at half pace ---|
    model = Stated(a=Demands(10, (LinkUse("nic", 1, 90),)), b=Demands(10, (LinkUse("nic", 1, 50),)))
    spans = simulate(two_transfers(100, 60), model, comm_streams=2).busiest.spans()
    assert {s.op.name: s.end_us for s in spans if s.stream != "compute"} == {"a": 150, "b": 110}


def test_transfers_on_different_links_do_not_slow_each_other():
    model = Stated(
        a=Demands(0, (LinkUse("nic", 1, 100),)), b=Demands(0, (LinkUse("nvlink", 1, 60),))
    )
    assert simulate(two_transfers(100, 60), model, comm_streams=2).step_time_us == 100


def test_a_kernel_slows_only_while_a_transfer_holds_sms():
    # In the transfer's 100 µs the kernel does 80 µs of its work, and the other 120 after.
    model = Stated(t=Demands(sm_share=0.2), k=Demands(sm_share=1))
    assert simulate(overlapped(100, 200), model).step_time_us == pytest.approx(220)


def test_a_kernel_meets_a_transfer_that_was_queued_behind_the_one_it_waited_for():
    # a |10|   b |--- 40 ---|      k does 20 µs of its work beside b, and 10 after
    builder = sim.GraphBuilder(devices=2)
    builder.start("a", reduction(10))
    builder.start("b", reduction(40))
    builder.kernel("k", builder.done("a.done", "a"), size=30)
    builder.done("b.done", "b")
    model = Stated(b=Demands(sm_share=0.5), k=Demands(sm_share=1))
    assert simulate(builder, model).step_time_us == pytest.approx(60)


def test_a_memory_bound_kernel_loses_the_bandwidth_that_a_transfer_takes():
    model = Stated(t=Demands(memory_share=0.5), k=Demands(memory_share=1))
    assert simulate(overlapped(1000, 200), model).compute_us == pytest.approx(400)


def looped(trips, kernel_us, lead_us=1):
    builder = sim.GraphBuilder(devices=2)
    builder.kernel("first", size=lead_us)
    body = builder.body("body")
    body.kernel("k", size=kernel_us)
    builder.loop("loop", body, trips)
    return builder


def test_the_hosts_launch_rate_bounds_small_kernels():
    timeline = simulate(looped(1000, 2), Stated(k=Demands(launch_us=5)))
    assert timeline.step_time_us == 5002
    assert timeline.totals.host_us == 3001


def test_a_long_kernel_lets_the_host_run_ahead():
    assert simulate(looped(100, 2, lead_us=400), Stated(k=Demands(launch_us=5))).step_time_us == 600
    assert (
        simulate(looped(200, 2, lead_us=400), Stated(k=Demands(launch_us=5))).step_time_us == 1002
    )


def test_a_billion_like_trips_are_replayed():
    assert simulate(looped(10**9, 2)).step_time_us == 2 * 10**9 + 1


def test_a_billion_trips_that_differ_are_refused():
    with pytest.raises(sim.InputError, match="one by one"):
        simulate(looped(10**9, 2), jitter=0.1)


def test_a_conditional_takes_its_costliest_branch():
    builder = sim.GraphBuilder(devices=2)
    builder.body("cheap").kernel("k", size=5)
    builder.body("dear").kernel("k", size=50)
    builder.add("if", Kind.CONDITIONAL, calls=("cheap", "dear"))
    assert simulate(builder).step_time_us == 50


def test_the_step_waits_for_a_transfer_that_has_no_done():
    builder = sim.GraphBuilder(devices=2)
    builder.start("t", reduction(100))
    builder.kernel("k", size=30)
    assert simulate(builder).exposed_comm_us == 70


def test_a_collective_begins_when_its_slowest_rank_arrives():
    builder = sim.GraphBuilder(devices=4)
    builder.collective("c", "all-reduce", 10, builder.kernel("k", size=100), groups=2)
    timeline = simulate(builder, stragglers={1: 1.5})
    assert [(r.rank, r.count, r.end_us) for r in timeline.ranks] == [
        (0, 1, 160),
        (1, 1, 160),
        (2, 2, 110),
    ]
    assert timeline.ranks[0].totals(160)[2:4] == (10, 50)


def test_jitter_follows_its_seed_and_only_delays():
    first, again, other = (
        simulate(looped(20, 10), jitter=0.1, seed=s).step_time_us for s in (1, 1, 2)
    )
    assert 201 < first == again != other > 201


def test_one_slow_rank_among_thousands_makes_few_roles():
    builder = sim.GraphBuilder(devices=4096)
    for stride in (1, 16, 256):
        builder.start(f"t{stride}", reduction(1, Groups.strided(4096, 16, stride)))
    assert len(fold(builder.build(), {7: 2.0}).roles) == 8


def pipeline(microbatches, width=2, receives_first=False):
    pairs = Groups.pairs((rank, rank + width) for rank in range(width))
    first = sim.GraphBuilder("first", 2 * width)
    second = first.body("second")
    for n in range(microbatches):
        send = Collective(CollectiveKind.SEND, 10, pairs, channel="a")
        first.done(f"sent{n}", first.start(f"send{n}", send, first.kernel(f"k{n}", size=100)))
        recv = Collective(CollectiveKind.RECV, 10, pairs, channel="b" if receives_first else "a")
        second.kernel(f"k{n}", second.done(f"got{n}", second.start(f"recv{n}", recv)), size=100)
    programs = [Program("first", range(width)), Program("second", range(width, 2 * width))]
    return first.build(programs, Stage.FINAL)


def test_a_pipeline_fills_and_drains():
    # first   k0 →  k1 →  k2 →
    # second      → k0  → k1  → k2
    timeline = simulate(pipeline(3))
    assert (timeline.step_time_us, len(timeline.ranks), timeline.totals.idle_us) == (430, 2, 100)


@given(st.integers(1, 4), st.dictionaries(st.integers(0, 7), st.floats(1, 2), max_size=2))
def test_a_folded_pipeline_equals_the_unfolded_one(microbatches, stragglers):
    folded = simulate(pipeline(microbatches, width=4), stragglers=stragglers)
    settings = ExecutionSettings(stragglers=stragglers)
    unfolded = execute(folded.schedule, folded.cluster, folded.prices, settings, shortcuts=False)
    ends_us = [unfolded.ranks[role.rank].end_us for role in folded.ranks]
    assert [role.end_us for role in folded.ranks] == pytest.approx(ends_us)


def test_a_deadlock_names_the_waiting_ops():
    graph, cluster = pipeline(1, receives_first=True), sim.Cluster(gpus_per_node=4)
    orders = {name: range(len(each.ops)) for name, each in graph.computations.items()}
    prices = simulate(pipeline(1)).prices
    with pytest.raises(sim.InputError, match=r'deadlock: rank 0 .* "send0"; rank 2 .* "recv0"'):
        execute(sim.Schedule(graph, orders), cluster, prices)


NEEDS = st.dictionaries(st.sampled_from("abc"), st.floats(0.05, 1), min_size=1)


def test_a_modest_flow_keeps_its_pace_and_the_others_halve_the_rest():
    assert fair_rates([{"a": 0.2}, {"a": 1.0}, {"a": 1.0}]) == pytest.approx([1, 0.4, 0.4])


@given(st.lists(NEEDS, min_size=1, max_size=6))
def test_no_link_is_overbooked_and_no_flow_slows_without_a_full_one(flows):
    rates = fair_rates(flows)
    load = {
        link: sum(f.get(link, 0) * p for f, p in zip(flows, rates, strict=True)) for link in "abc"
    }
    assert max(load.values()) <= 1 + 1e-9
    for flow, pace in zip(flows, rates, strict=True):
        assert pace > 1 - 1e-9 or any(load[link] > 1 - 1e-9 for link in flow)


@given(st.lists(st.tuples(st.floats(0, 100), st.floats(1, 100), NEEDS), min_size=1, max_size=6))
def test_link_sharing_conserves_bytes(flows):
    env = simpy.Environment()
    links, ends_us = Links(env), {}
    for number, (begin_us, alone_us, needs) in enumerate(flows):

        def begin(_, number=number, alone_us=alone_us, needs=needs):
            links.carry(needs, alone_us, lambda: ends_us.update({number: env.now}))

        env.timeout(begin_us).callbacks.append(begin)
    env.run()
    # Between any two events the fair rates hold, and under them each flow moves all that it has.
    events_us = sorted([begin_us for begin_us, *_ in flows] + list(ends_us.values()))
    moved_us = [0.0] * len(flows)
    for since_us, until_us in itertools.pairwise(events_us):
        running = [n for n, flow in enumerate(flows) if flow[0] <= since_us < ends_us[n]]
        for number, pace in zip(running, fair_rates([flows[n][2] for n in running]), strict=True):
            moved_us[number] += pace * (until_us - since_us)
    assert moved_us == pytest.approx([alone_us for _, alone_us, _ in flows])


def test_a_background_transfer_holds_up_only_the_first_trip_behind_it():
    builder = sim.GraphBuilder(devices=2)
    aside = {"stream": "aside", "background": True}
    body = builder.body("body")
    body.start("inner", reduction(10), **aside)
    body.done("inner-done", "inner")
    builder.start("outer", reduction(100), **aside)
    builder.loop("loop", body, 3)
    builder.done("outer-done", "outer")
    assert simulate(builder).step_time_us == 130
