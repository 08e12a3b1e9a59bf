from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulator.costs.hardware import Hardware
from simulator.graph import Attention, Kernel, Kind, Matmul, Op
from simulator.graph.builder import GraphBuilder
from simulator.hardware.cluster import Cluster
from simulator.hardware.gpu import gpu_names
from tests.costs.priced import H100, cost, prices, time_us

BOOST = Hardware(clocks="boost")
LARGE = Matmul(8192, 8192, 8192)
CAUSAL = Attention(1, 64, 8, 8192, 8192, 128, 128, backend="cudnn")
SHEET = {"name": "mine", "sms": 132, "memory": "80 GB", "memory_bandwidth": "3350 GB/s"}


def tflops(work, cluster=H100, model=BOOST):
    return work.flops / time_us(model, work, cluster) / 1e6


@pytest.mark.parametrize(
    ("gpu", "measured"), [("a100", 262), ("h100", 788), ("h200", 787), ("b200", 1539)]
)
def test_a_large_matmul_runs_at_the_published_median(gpu, measured):
    assert tflops(LARGE, Cluster(gpu=gpu)) == pytest.approx(measured, rel=0.07)


def test_a_step_runs_below_the_clock_of_a_short_benchmark():
    assert 0.88 < tflops(LARGE, model="hardware") / tflops(LARGE) < 0.94


def test_one_row_takes_the_time_to_read_the_weights():
    work = Matmul(1, 16384, 8192)
    assert work.moved_bytes / time_us("hardware", work) / 1e3 == pytest.approx(2830, rel=0.05)


def test_narrower_weights_are_read_sooner_but_multiplied_no_faster():
    few_rows = Matmul(4, 16384, 8192)
    narrow = time_us("hardware", replace(few_rows, rhs_dtype="s4"))
    assert narrow < 0.45 * time_us("hardware", few_rows)
    assert tflops(replace(LARGE, rhs_dtype="s4")) == pytest.approx(tflops(LARGE), rel=0.02)


def test_each_halving_of_the_width_is_faster_where_the_gpu_has_the_units():
    def rates(gpu):
        dtypes = "f32", "bf16", "f8e4m3fn", "f4e2m1fn"
        return [tflops(replace(LARGE, lhs_dtype=t, rhs_dtype=t), Cluster(gpu=gpu)) for t in dtypes]

    f32, bf16, fp8, fp4 = rates("b200")
    assert f32 < 0.6 * bf16 < 0.4 * fp8 < 0.35 * fp4
    _, bf16, fp8, _ = rates("a100")
    assert fp8 == pytest.approx(bf16, rel=0.02)


def test_one_row_past_a_tile_costs_far_more_than_a_row():
    before, after = (time_us(BOOST, Matmul(m, 4096, 4096), Cluster(gpu="a100")) for m in (384, 385))
    assert after / before > 1.05


def test_cudnn_attention_runs_at_its_measured_pace():
    h200 = Cluster(gpu="h200")
    assert tflops(CAUSAL, h200) == pytest.approx(644, rel=0.05)
    assert tflops(replace(CAUSAL, backward=True), h200) == pytest.approx(541, rel=0.05)


def test_older_attention_kernels_are_slower():
    flash1, flash2, flash3 = (tflops(replace(CAUSAL, backend=f"flash{n}")) for n in (1, 2, 3))
    assert flash1 < 0.75 * flash2 < 0.5 * flash3


def test_a_window_bounds_what_a_decode_step_reads():
    long = Attention(64, 64, 8, 1, 65536, 128, 128)
    windowed, short = replace(long, window=4096), replace(long, kv_len=4096)
    assert time_us(BOOST, windowed) == pytest.approx(time_us(BOOST, short), rel=0.1)


def test_latent_attention_reads_its_cache_once_and_is_a_guess():
    work = Attention(64, 16, 1, 1, 8192, 576, 512)
    priced = cost("hardware", work)
    assert priced.guessed
    assert priced.time_us < work.moved_bytes / H100.gpu.memory_bytes_per_s * 1e6


def test_a_kernel_needs_what_bounds_it():
    compute, stream = (cost("hardware", w).demands for w in (LARGE, Kernel(1 << 30, 1 << 30)))
    assert compute.sm_share > 0.95 > 0.2 > compute.memory_share
    assert stream.memory_share > 0.95 > stream.sm_share


def test_only_an_opaque_kernel_is_a_guess():
    assert [cost("hardware", Kernel(8, 8, opaque=flag)).guessed for flag in (0, 1)] == [0, 1]


def test_an_op_that_launches_nothing_is_declined():
    assert Hardware().price(Op("t", Kind.TUPLE), H100) is None


def test_compute_efficiency_divides_the_time():
    half = time_us({"name": "hardware", "compute_efficiency": 0.5}, LARGE)
    assert half == pytest.approx(2 * time_us("hardware", LARGE))


def test_a_data_sheet_alone_takes_its_nearest_relatives_efficiencies_and_says_so():
    mine = Cluster(gpu=SHEET | {"bf16_tflops": 989})
    assert time_us("hardware", LARGE, mine) == pytest.approx(time_us("hardware", LARGE), rel=0.01)
    builder = GraphBuilder("main", mine.devices)
    builder.compute("dot", LARGE)
    assert "efficiencies of h100-sxm" in prices("hardware", builder, mine).notes[0]


def test_a_stated_sustained_pace_is_kept():
    mine = Cluster(gpu=SHEET | {"bf16_tflops": 989, "sustained_bf16_tflops": 500})
    assert tflops(LARGE, mine, "hardware") == pytest.approx(500, rel=0.05)


@pytest.mark.parametrize("gpu", ["h100", "gb200", "t4", "h100-pcie"])
def test_doubling_a_bundled_peak_doubles_the_pace(gpu):
    stock = Cluster(gpu=gpu)
    doubled = Cluster(gpu={"name": gpu, "bf16_tflops": 2 * stock.gpu.bf16_tflops})
    assert tflops(LARGE, doubled) / tflops(LARGE, stock) == pytest.approx(2, rel=0.1)


def test_a_lower_power_limit_slows_matmuls():
    capped = Cluster(gpu={"name": "h100", "power_watts": 500})
    assert tflops(LARGE, capped) / tflops(LARGE) == pytest.approx(0.79, rel=0.02)


sides = st.integers(0, 17).flatmap(lambda power: st.integers(0, 2**power))
dtypes = st.sampled_from(["bf16", "f32", "f8e4m3fn", "f4e2m1fn", "s8", "f64"])
flags = st.booleans()
matmuls = st.builds(
    Matmul, sides, sides, sides, sides, dtypes, dtypes, block_scaled=flags, grouped=flags
)
attentions = st.builds(
    Attention,
    *[sides] * 7,
    flags,
    flags,
    dtypes,
    dtypes,
    backend=st.sampled_from(["", "flash1", "x"]),
)


@given(matmuls | attentions, st.sampled_from(gpu_names()))
def test_any_kernel_takes_time_and_needs_no_more_than_the_gpu(work, gpu):
    priced = cost("hardware", work, Cluster(gpu=gpu))
    assert priced.time_us > 0.5
    assert 0 <= priced.demands.sm_share <= 1
    assert 0 <= priced.demands.memory_share <= 1


@given(matmuls, st.sampled_from(gpu_names()))
def test_no_matmul_beats_the_peak(work, gpu):
    cluster = Cluster(gpu=gpu)
    peak = max(map(cluster.gpu.matmul_flops_per_s, (work.lhs_dtype, work.rhs_dtype)))
    assert tflops(work, cluster) * 1e12 <= peak
