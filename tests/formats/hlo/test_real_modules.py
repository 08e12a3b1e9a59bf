from collections import Counter

import pytest

from simulator.formats.hlo.files import read_hlo
from simulator.graph import Attention, Collective, HostCopy, Kind, Matmul, Stage
from tests.shared import manifest_rows, shared

# With no latency hiding, these two end up as the very text that the scheduler would receive.
LIKE_THEIR_INPUT = ("tiny_all_gather_matmul_2x8", "tiny_send_recv_2x8")


def works(graph):
    runs = graph.executions()
    for name, computation in graph.computations.items():
        yield from ((op.work, runs[name]) for op in computation.ops if op.does_work)


def matmul_flops(graph):
    return sum(work.flops * runs for work, runs in works(graph) if isinstance(work, Matmul))


def check(row):
    graph = read_hlo(shared(f"data/hlo/{row['path']}"))
    nodes, gpus = map(int, row["topology"].split("x"))
    assert graph.devices == nodes * gpus
    assert (graph.entry.name, len(graph.entry.ops)) == (row["entry"], row["instructions"]["entry"])
    assert matmul_flops(graph) == row["matmul_flops_per_step"]
    assert {op.calls[0]: op.trips for op in graph.ops() if op.kind is Kind.LOOP} == row[
        "trip_counts"
    ]
    assert sum(op.sync for op in graph.ops()) == row["async_starts_marked_sync"]
    collectives = {}
    for work, runs in works(graph):
        if isinstance(work, Collective):
            crosses = any(len({rank // gpus for rank in g}) > 1 for g in work.groups.members)
            collectives.setdefault(work.kind, Counter()).update(
                count=1,
                cross_node=int(crosses),
                operand_bytes=work.operand_bytes,
                count_per_step=runs,
                operand_bytes_per_step=work.operand_bytes * runs,
            )
    assert collectives == row["collectives"]
    assert not any(getattr(work, "opaque", False) for work, _ in works(graph))
    is_ambiguous = row["variant"] == "lhs_off" and row["name"] in LIKE_THEIR_INPUT
    assert graph.stage is (Stage.UNSCHEDULED if is_ambiguous else Stage.FINAL)
    assert (len(graph.fingerprint), graph.notes) == (32, ())
    return graph


@pytest.mark.parametrize("row", manifest_rows())
def test_a_compiled_module_agrees_with_its_manifest_row(row):
    final = check(row)
    if "before_lhs" in row and row["instructions"]["entry"] < 2000:
        before = read_hlo(shared(f"data/hlo/{row['before_lhs']}"))
        assert (before.stage, before.fingerprint) == (Stage.UNSCHEDULED, final.fingerprint)


def test_the_unoptimised_mixtral_agrees_with_the_reference():
    graph = read_hlo(shared("data/hlo/public/xla_benchmarks/hlo_mixtral_8x7b_bf16_2x8.hlo.gz"))
    found = [work for work, _ in works(graph)]
    counts, sizes = Counter(), Counter()
    for work in found:
        if isinstance(work, Collective):
            counts[work.kind, str(work.groups)] += 1
            sizes[work.kind, str(work.groups)] += work.result_bytes
    assert {key: (counts[key], round(sizes[key] / 1e9, 1)) for key in counts} == {
        ("all-gather", "1 × 16"): (322, 5.9),
        ("all-gather", "8 × 2"): (192, 22.5),
        ("all-to-all", "2 × 8"): (192, 12.9),
        ("all-reduce", "1 × 16"): (877, 3.2),
        ("all-reduce", "8 × 2"): (288, 11.3),
        ("all-reduce", "2 × 8"): (384, 0.0),
    }
    assert round(matmul_flops(graph) / 1e12, 1) == 471.6
    assert sum(isinstance(work, Matmul) for work in found) == 1221
    assert Counter(w.backward for w in found if isinstance(w, Attention)) == {False: 64, True: 32}


def test_offloading_copies_two_activations_a_layer_each_way():
    name = "llama3_8b_bf16_activation_offloading_1x8"
    compiled = f"data/hlo/compiled/{name}/h100_sxm.lhs_sol.scheduled.hlo.gz"
    for path in (compiled, f"data/hlo/public/xla_benchmarks/hlo_{name}.hlo"):
        copies = Counter()
        for work, runs in works(read_hlo(shared(path))):
            copies[work] += runs * isinstance(work, HostCopy)
        assert +copies == {HostCopy(8192 * 14336 * 2, way): 64 for way in (True, False)}
