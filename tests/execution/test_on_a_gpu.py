"""What a real GPU does to an order: its power limit, races for SMs, waves and launches."""

from dataclasses import replace

import pytest

import simulator as sim
from simulator.costs.model import Demands
from simulator.graph import Collective, CollectiveKind, HostCopy, Stage
from simulator.graph.builder import groups_for

LARGE = {"m": 4096, "n": 4096, "k": 8192}
AS_GIVEN = {"scheduler": "as-given"}
FIXED = AS_GIVEN | {"truth.clocks": "sustained"}


def gather(size_bytes, ranks=8, devices=8):
    kind = CollectiveKind.ALL_GATHER
    return Collective(kind, size_bytes, groups_for(kind, ranks, devices))


def offloading(hidden):
    builder = sim.GraphBuilder()
    start = builder.start("copy.start", HostCopy(100 << 20, True))
    if not hidden:
        builder.done("copy", start)
    for number in range(12):
        builder.matmul(f"matmul.{number}", **LARGE)
    if hidden:
        builder.done("copy", start)
    return builder.build()


def covered(*kernels):
    """A transfer about as long as one matmul, with these kernels between its ends."""
    builder = sim.GraphBuilder(devices=8)
    start = builder.start("gather.start", gather(160 << 20))
    for number, kind in enumerate(kernels):
        if kind == "matmul":
            builder.matmul(f"matmul.{number}", **LARGE)
        else:
            builder.kernel(f"small.{number}", size=1024)
    builder.done("gather", start)
    return builder.build()


def transfers(result):
    return [span for span in result.timeline.busiest.spans() if span.stream != "compute"]


def test_a_hidden_copy_lowers_the_clock_and_is_paid_back_in_part():
    waiting, busy = (sim.run(offloading(hidden), AS_GIVEN) for hidden in (False, True))
    assert busy.clock_mhz < 0.9 * waiting.clock_mhz
    assert 0.2 < (busy.compute_us - waiting.compute_us) / waiting.exposed_comm_us < 0.8
    assert busy.mean_watts == pytest.approx(700, rel=0.005)
    assert busy.energy_joules == pytest.approx(busy.mean_watts * busy.step_time_us / 1e6)


def test_a_fixed_clock_pays_nothing_back():
    waiting, busy = (sim.run(offloading(hidden), FIXED) for hidden in (False, True))
    assert busy.compute_us == pytest.approx(waiting.compute_us, rel=0.002)


@pytest.mark.parametrize("gpu", ["a100-sxm-80", "h100-pcie", "h200", "b200", "gb300", "t4"])
@pytest.mark.parametrize("hidden", [False, True])
def test_every_gpu_stays_inside_its_data_sheet_and_above_the_bound(gpu, hidden):
    result = sim.run(offloading(hidden), AS_GIVEN | {"cluster.gpu": gpu})
    sheet = result.timeline.cluster.gpu
    assert 0.4 * sheet.power_watts < result.mean_watts <= sheet.power_watts
    assert result.clock_mhz <= sheet.clock_ghz * 1e3 * (1 + 1e-9)
    assert 0.6 * result.step_time_us < result.bound_us <= result.step_time_us


def test_a_lower_limit_gives_a_slower_step_that_draws_less():
    stock, capped = (
        sim.run(offloading(True), AS_GIVEN | {"cluster.gpu.power_watts": watts})
        for watts in (700, 500)
    )
    assert capped.mean_watts == pytest.approx(500, rel=0.005)
    assert 1.15 < capped.step_time_us / stock.step_time_us < 1.4


def test_a_truth_without_energies_reports_no_power():
    result = sim.run(offloading(True), {"truth": "xla"}).to_dict()
    assert [result[key] for key in ("mean_watts", "energy_joules", "clock_mhz")] == [None] * 3


def test_a_transfer_issued_with_a_large_matmul_starts_late_unless_a_kernel_lies_between():
    racing, ahead = (sim.run(covered(*o), FIXED) for o in (["matmul"], ["small", "matmul"]))
    (late,), (prompt,) = transfers(racing), transfers(ahead)
    matmul_us = racing.timeline.prices.costs["main"][1].time_us
    # It loses about half of the time, and then waits for three of the matmul's four waves.
    assert late.start_us - late.ready_us == pytest.approx(0.47 * 0.75 * matmul_us, rel=0.2)
    assert prompt.start_us == prompt.ready_us
    assert ahead.exposed_comm_us < racing.exposed_comm_us


@pytest.mark.parametrize("cover_us", [300, 400, 550, 700, 900])
def test_one_delay_exposes_what_winning_and_losing_do_on_average(cover_us):
    transfer, rival = Demands(race_odds=0.4), Demands(waves=4.0)
    delay_us = transfer.late_start_us(400, rival, 400, cover_us)
    won_us, lost_us = (max(start_us + 400 - cover_us, 0) for start_us in (0, 300))
    assert max(delay_us + 400 - cover_us, 0) == pytest.approx(0.6 * won_us + 0.4 * lost_us)


def test_search_gives_a_transfer_a_head_start():
    result = sim.run(covered("matmul", "small"), {"scheduler": "search", "estimator": "hardware"})
    (transfer,) = transfers(result)
    assert transfer.start_us == transfer.ready_us
    assert result.step_time_us < sim.run(covered("matmul", "small"), AS_GIVEN).step_time_us


@pytest.mark.parametrize(
    ("rows", "columns", "channels", "measured"),
    # Matmuls that lay wholly beside a collective in the profiles, over their times alone.
    [(4096, 4096, 4, 1.25), (4096, 4096, 24, 1.46), (4096, 6144, 16, 1.35), (8192, 14336, 4, 1.04)],
)
def test_a_matmul_beside_a_collective_needs_further_waves(rows, columns, channels, measured):
    builder = sim.GraphBuilder()
    builder.matmul("matmul", m=rows, n=columns, k=4096)
    (cost,) = sim.run(builder.build()).timeline.prices.costs["main"]
    assert cost.demands.stretch(1 - channels / 132, 1.0) == pytest.approx(measured, abs=0.09)


@pytest.mark.parametrize(("ranks", "takes_turns"), [(8, True), (2, False)])
def test_a_synchronous_collective_waits_only_for_its_own_communicator(ranks, takes_turns):
    builder = sim.GraphBuilder(devices=8)
    start = builder.start("async.start", gather(1 << 30))
    builder.done("sync", builder.start("sync.start", gather(1 << 20, ranks), sync=True))
    builder.done("async", start)
    graph = replace(builder.build(), stage=Stage.FINAL, fingerprint="abc")
    result = sim.run(graph, {"truth": "ring"})
    first, second = transfers(result)
    assert (second.start_us >= first.end_us) == takes_turns
    assert result.bound_us <= result.step_time_us


def test_a_compiled_module_pays_its_dispatch_unless_steps_are_queued():
    builder = sim.GraphBuilder()
    for number in range(100):
        builder.kernel(f"kernel.{number}", size=1024)
    plain = builder.build()
    compiled = replace(plain, fingerprint="abc")
    called, queued = (sim.run(compiled, {"truth.dispatch": each}) for each in (True, False))
    assert called.step_time_us - queued.step_time_us == pytest.approx(900, rel=0.2)
    # One command buffer launches all of them.
    assert queued.host_wait_us == 3 < sim.run(plain).host_wait_us
