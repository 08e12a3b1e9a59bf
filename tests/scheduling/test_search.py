from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simulator.base.documents import Document
from simulator.base.errors import InputError
from simulator.costs.model import Cost, Demands
from simulator.costs.registry import load_cost_model
from simulator.formats.graph_file import parse_graph
from simulator.graph import Kind
from simulator.graph.buffers import buffers_of
from simulator.graph.graph import Computation
from simulator.scenario.run import run
from simulator.scheduling.bounds import lower_bound_us
from simulator.scheduling.local_search.evaluator import Evaluator
from simulator.scheduling.local_search.tasks import Tasks
from simulator.scheduling.memory import peak_memory
from simulator.scheduling.problem import CostEstimate
from simulator.scheduling.registry import make_schedule
from simulator.scheduling.resources import slots_used
from simulator.testing import clusters, cost_models, graphs
from tests.scheduling.drawing import builder, gather, kernel, order, problem, step_us, tangled


def misleading():
    """`lhs` spends the only free kernel on the short transfer, and leaves the long one bare.

    long (100) ─ short (10) ─┬─ end
                    a (100) ─┘
    """
    b = builder()
    kernel(b, "end", 1, gather(b, "short", 10, gather(b, "long", 100)), kernel(b, "a", 100))
    return b


def test_search_finds_what_the_greedy_walk_misses():
    graph = misleading().build()
    assert step_us(graph, "lhs") == 201
    assert step_us(graph, "search") == step_us(graph, "optimal") == 111


def test_the_same_seed_gives_the_same_order():
    graph = tangled(5, ops=60, calls=False)
    first, again = (make_schedule(problem(graph, "search", iterations=20)) for _ in range(2))
    assert first.orders == again.orders


def test_a_time_limit_of_nothing_still_gives_a_schedule_no_slower_than_lhs():
    graph = tangled(5, ops=60, calls=False)
    assert step_us(graph, "search", time_limit="0 s") <= step_us(graph, "lhs")


def test_the_judge_has_the_last_word():
    posed = problem(misleading().build(), "search")
    contrary = replace(posed, judge=lambda schedule: -posed.judge(schedule))
    assert make_schedule(contrary).op_names()["main"] == order(misleading()).split()


@pytest.mark.parametrize("seed", range(60))
def test_search_stays_inside_the_limits_and_is_never_slower_than_lhs(seed):
    graph = tangled(seed, ops=20, hints=seed % 5 == 0)
    limits = {"overlap_limit": 1 + seed % 3 // 2, "memory_limit": [0, 600, 10**9][seed // 3 % 3]}
    posed = problem(graph, "search", iterations=30, comm_streams=1 + seed % 2, **limits)
    greedy = make_schedule(problem(graph, "lhs", **limits))
    found = make_schedule(replace(posed, judge=None))
    assert posed.judge(found) <= posed.judge(greedy) + 1e-6
    assert found.slots == greedy.slots
    most_bytes = max(limits["memory_limit"], peak_memory(greedy).temporary_bytes)
    assert peak_memory(found).temporary_bytes <= most_bytes


class Timed:
    """Takes the times that a graph stated, scaled for kernels, and may add demands."""

    def __init__(self, graph, kernel_scale=1.0, contends=False):
        computations = {}
        for name, each in graph.computations.items():
            ops = tuple(op._replace(given_us=None, label=str(op.given_us)) for op in each.ops)
            computations[name] = Computation(name, ops, each.root)
        self.graph = replace(graph, computations=computations)
        self.kernel_scale, self.contends = kernel_scale, contends

    def price(self, op, cluster):
        if not op.does_work:
            return None
        share = len(op.name) % 2 * 0.4 + ord(op.name[-1]) % 5 / 10
        race = {"waves": share * 5 // 1.5} if op.kind is Kind.KERNEL else {"race_odds": 0.4}
        demands = Demands(0, (), share, 0.9 - share, **race) if self.contends else None
        return Cost(
            float(op.label) * (self.kernel_scale if op.kind is Kind.KERNEL else 1), "", demands
        )


@pytest.mark.parametrize("seed", range(80))
def test_the_evaluator_equals_the_engine(seed):
    model, streams = Timed(tangled(seed, ops=18), contends=seed % 2), 1 + seed % 3
    graph = model.graph
    posed = problem(graph, "lhs" if seed % 4 < 2 else "as-given", model, streams, overlap_limit=3)
    schedule, evaluators = make_schedule(posed), {}
    used = slots_used(graph, schedule.orders)
    for name, computation in graph.computations.items():
        tasks = Tasks(computation, buffers_of(graph)[name], schedule.is_sync, used)
        evaluators[name] = Evaluator(tasks, posed.prices.costs[name], evaluators, streams)
        evaluators[name].settle(tasks.from_positions(schedule.orders[name]))
    assert evaluators["main"].settled_us == pytest.approx(posed.judge(schedule), rel=1e-9)


def test_robust_search_gains_under_every_model_where_plain_search_favours_one():
    source = tangled(11, ops=60, calls=False)
    believed, other = Timed(source), Timed(source, kernel_scale=0.2)
    posed = problem(believed.graph, "search", believed, iterations=200)
    second = problem(believed.graph, "lhs", other)
    robust = make_schedule(replace(posed, robust=(CostEstimate(second.prices, second.judge),)))
    greedy = make_schedule(problem(believed.graph, "lhs", believed))
    assert posed.judge(robust) < posed.judge(greedy)
    assert second.judge(robust) < min(second.judge(greedy), second.judge(make_schedule(posed)))


@settings(max_examples=25)
@given(st.data())
def test_bound_optimal_search_and_lhs_are_in_that_order(data):
    graph = data.draw(graphs(max_ops=7))
    model = data.draw(cost_models())
    options = {
        "cluster": data.draw(clusters(graph.devices)),
        "model": load_cost_model(model),
        "overlap_limit": data.draw(st.integers(1, 2)),
    }
    bound_us = lower_bound_us(graph, problem(graph, **options).prices)
    best_us, found_us, greedy_us = (
        step_us(graph, n, **options) for n in ("optimal", "search", "lhs")
    )
    assert bound_us <= best_us <= found_us <= greedy_us


def all_orders(ops, placed=()):
    if len(placed) == len(ops):
        yield placed
    for position, op in enumerate(ops):
        if position not in placed and set(op.predecessors) <= set(placed):
            yield from all_orders(ops, (*placed, position))


@pytest.mark.parametrize("seed", range(24))
def test_the_solver_alone_finds_the_best_of_all_valid_orders(seed, monkeypatch):
    monkeypatch.setattr(
        "simulator.scheduling.search._Searcher.improve", lambda self, part: part.order
    )
    drawn = (tangled(99 * seed + n, ops=5, calls=False) for n in range(99))
    graph = next(each for each in drawn if len(each.entry.done_of) == 2)
    limits = {"overlap_limit": 1 + seed % 2, "memory_limit": 0 if seed % 3 else 10**9}
    posed = problem(graph, "optimal", **limits)
    found, greedy = make_schedule(posed), make_schedule(problem(graph, "lhs", **limits))
    most_bytes = max(limits["memory_limit"], peak_memory(greedy).temporary_bytes)
    tasks = Tasks(graph.entry, buffers_of(graph)["main"], found.is_sync, {})
    evaluator = Evaluator(tasks, posed.prices.costs["main"], {}, 1)
    found_us = posed.judge(found)
    quicker = (
        replace(found, orders={"main": each})
        for each in all_orders(graph.entry.ops, (0,))
        if evaluator.time_us(tasks.from_positions(each)) < found_us - 1e-6
    )
    for schedule in quicker:
        used = slots_used(graph, schedule.orders)["main"]
        is_over = any(count > found.slots[resource] for resource, count in used.items())
        assert is_over or peak_memory(schedule).temporary_bytes > most_bytes


def test_optimal_refuses_a_large_graph_and_says_what_to_use():
    with pytest.raises(InputError, match=r"at most 40 ops.*Use `search`"):
        make_schedule(problem(tangled(1, ops=80, calls=False), "optimal"))


def test_results_that_nothing_reads_do_not_raise_the_peak_past_that_of_lhs():
    ops = [
        {"name": "large", "kernel": {"size": "512 MiB"}},
        {"name": "unread", "kernel": {"size": "512 MiB"}},
        {"name": "permute", "collective": "collective-permute", "groups": 2, "size": "256 MiB"},
        {"name": "end", "kernel": {"size": "1 MiB"}, "inputs": ["large"]},
    ]
    graph = parse_graph(Document({"gpus": 16, "ops": ops}), None)
    keys = {"scheduler.memory_limit": "100 MiB", "estimator": "ring", "truth": "ring"}
    lhs, found = (run(graph, keys | {"scheduler.name": name}) for name in ("lhs", "search"))
    assert found.peak_memory_bytes <= lhs.peak_memory_bytes
