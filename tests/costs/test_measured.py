import pytest

import simulator as sim
from simulator.base.errors import InputError
from tests.formats.traces.cuda import Cuda
from tests.shared import shared

SIZE_BYTES = 1 << 28


def price_us(model, **cluster):
    builder = sim.GraphBuilder(devices=cluster["nodes"] * 8)
    builder.collective("r", "all-reduce", SIZE_BYTES)
    return sim.run(
        {"workload": {"graph": builder.build()}, "cluster": cluster, "truth": model}
    ).comm_us


def trace(folder, collective_us, elements=SIZE_BYTES // 4):
    """A GEMM, an add, and an all-reduce of 16 H100s, one after another."""
    cuda = Cuda(world=16)
    cuda.kernel(1000, name="sm90_xmma_gemm_bf16")
    cuda.kernel(500)
    cuda.collective(collective_us, elements=elements)
    return cuda.write(folder)


@pytest.fixture(scope="module")
def usual_us():
    return price_us("hardware", nodes=2)


@pytest.mark.parametrize(
    ("overrides", "cluster"),
    [
        ({"cluster.nic_bandwidth": "100 Gb/s"}, {"nodes": 2, "nic_bandwidth": "100 Gb/s"}),
        ({"cluster.nodes": 16}, {"nodes": 16}),
    ],
)
def test_another_cluster_scales_the_measured_time(tmp_path, usual_us, overrides, cluster):
    result = sim.run(trace(tmp_path, 1.5 * usual_us), overrides)
    assert result.comm_us == pytest.approx(1.5 * price_us("hardware", **cluster))
    assert (result.compute_us, result.guessed_share) == (1500, 0)


def test_what_is_far_beyond_the_price_is_a_wait_and_is_not_scaled(tmp_path, usual_us):
    result = sim.run(trace(tmp_path, 10 * usual_us), {"truth.network_efficiency": 0.5})
    assert result.comm_us == pytest.approx(12 * usual_us)
    assert any("wait for other ranks, kept" in warning for warning in result.warnings)


def test_the_network_that_it_was_measured_on_can_be_stated(tmp_path):
    path, slow = trace(tmp_path, 4000), {"workload.measured_on.nic_bandwidth": "100 Gb/s"}
    assert sim.run(path, slow).comm_us == pytest.approx(4000)
    assert sim.run(path, slow | {"cluster.nic_bandwidth": "400 Gb/s"}).comm_us < 2500
    with pytest.raises(InputError, match="measured_on: the trace is of 16 GPUs"):
        sim.run(path, {"workload.measured_on": {"nodes": 3, "gpus_per_node": 8}})


@pytest.mark.parametrize("model", ["ring", "xla"])
def test_another_model_prices_the_collectives_and_keeps_the_kernels(tmp_path, model):
    result = sim.run(trace(tmp_path, 500), {"truth": model})
    assert result.comm_us == pytest.approx(price_us(model, nodes=2))
    assert result.compute_us == 1500
    assert any("75.0% kept as measured; 25.0% collectives repriced" in w for w in result.warnings)


def test_a_collective_of_unknown_size_is_scaled_and_counts_as_a_guess(tmp_path, usual_us):
    path, slow = trace(tmp_path, usual_us, elements=None), {"nic_bandwidth": "100 Gb/s"}
    result = sim.run(path, {"cluster": slow})
    assert result.comm_us == pytest.approx(price_us("hardware", nodes=2, **slow), rel=0.02)
    assert result.guessed_share == pytest.approx(result.comm_us / (result.comm_us + 1500))


def test_another_gpu_scales_a_gemm_by_its_math_and_an_add_by_its_memory(tmp_path):
    result = sim.run(trace(tmp_path, 500), {"cluster.gpu": "h200"})
    gemm, add = (cost.time_us for cost in result.timeline.prices.costs["rank 0"][:2])
    assert gemm == pytest.approx(1000, rel=0.1)
    assert add == pytest.approx(500 * 3.35 / 4.8, rel=0.1)
    assert result.guessed_share > 0.5


def test_a_rule_can_time_a_kernel(tmp_path):
    rules = [{"when": {"target": "*gemm*"}, "time": "200 us"}]
    assert sim.run(trace(tmp_path, 500), {"truth.rules": rules}).compute_us == 700


def test_a_network_that_nothing_crosses_is_pointed_out(tmp_path):
    cuda = Cuda(world=8)
    cuda.collective(500)
    result = sim.run(cuda.write(tmp_path), {"cluster.nic_bandwidth": "1 Gb/s"})
    assert result.step_time_us == 500
    assert any("No collective crosses a NIC" in warning for warning in result.warnings)


def test_deepseeks_step_follows_its_network():
    path = shared("data/measured/traces/kineto_deepseek_v3_ep64_h800_rank0.json.gz")
    slow, fast = (sim.run(path, {"cluster.nic_bandwidth": f"{g} Gb/s"}) for g in (200, 800))
    assert slow.step_time_us > 170_000
    assert fast.compute_us < fast.step_time_us < 128_000
