import pytest

from simulator.graph import Matmul
from simulator.hardware.cluster import Cluster
from simulator.scenario.xla_flags import read_xla_flags
from tests.cli.helpers import lhsim
from tests.costs.priced import MiB, collective, time_us
from tests.formats.measurements.samples import AICONFIGURATOR, nccl_log, usual_us
from tests.shared import shared

SLOW_GATHER = nccl_log(factor=15 / 16, redop="none")


@pytest.fixture
def calibrate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def calibrate(text, *flags):
        (tmp_path / "times").write_text(text)
        return lhsim("calibrate", "times", "--out", "mine.yaml", *flags)

    return calibrate


def test_the_file_prices_what_was_measured_and_the_sizes_between(calibrate):
    result = calibrate(SLOW_GATHER, "--json").json
    assert result["held_out_error"] < 0.03 < 0.3 < result["bundled_error"]
    for size in (1024, 3 * MiB, 64 * MiB, 4096 * MiB):
        priced = time_us("mine.yaml", collective("all-gather", size))
        assert priced == pytest.approx(usual_us(size), rel=0.02)


def test_a_slow_network_carries_over_to_other_collectives_but_not_into_a_node(calibrate):
    calibrate(SLOW_GATHER)
    across, inside = (collective("all-to-all", 256 * MiB, size=ranks) for ranks in (16, 8))
    assert time_us("mine.yaml", across) > 10 * time_us("hardware", across)
    assert time_us("mine.yaml", inside) == time_us("hardware", inside)


def test_stated_nics_can_be_varied_afterwards_and_unstated_ones_cannot(calibrate):
    def gain():
        slow, fast = (Cluster(nodes=2, nic_bandwidth=f"{gbps} Gb/s") for gbps in (20, 40))
        work = collective("all-gather", 1024 * MiB)
        assert time_us("mine.yaml", work, slow) == pytest.approx(usual_us(1024 * MiB), rel=0.01)
        return time_us("mine.yaml", work, slow) / time_us("mine.yaml", work, fast)

    assert "NICs are not stated" in calibrate(SLOW_GATHER).err
    assert gain() == 1
    calibrate(SLOW_GATHER, "--set", "cluster.nic_bandwidth=20 Gb/s")
    assert gain() == pytest.approx(2, rel=0.02)


def test_a_spike_is_named_and_not_followed(calibrate):
    log = nccl_log(time_us=lambda size: usual_us(size) * (6 if size == MiB else 1))
    (outlier,) = calibrate(log, "--json").json["outliers"]
    assert (outlier["line"], outlier["size"]) == (29, "1.0 MiB")
    assert time_us("mine.yaml", collective("all-reduce", MiB)) < 3 * usual_us(MiB)


def test_the_flag_is_one_that_xla_reads_and_it_fits(calibrate):
    flag = next(
        line for line in calibrate(SLOW_GATHER).out.splitlines() if line.startswith("--xla")
    )
    settings = read_xla_flags(flag).settings
    estimator = {key.removeprefix("estimator."): value for key, value in settings.items()}
    believed = time_us(estimator | {"name": "s-curve"}, collective("all-gather", 256 * MiB))
    assert believed == pytest.approx(usual_us(256 * MiB), rel=0.05)


def test_measured_matmuls_keep_their_pace(calibrate):
    sides = [(m, n) for m in (2048, 4096, 8192) for n in (2048, 4096, 8192)]
    rows = "".join(f"{m},{n},4096,{2 * m * n * 4096 / 400e6}\n" for m, n in sides)
    assert calibrate("m,n,k,time_us\n" + rows, "--json").json["xla_flag"] is None
    work = Matmul(6144, 6144, 8192)
    assert work.flops / time_us("mine.yaml", work) / 1e6 == pytest.approx(400, rel=0.05)


def test_an_unknown_gpu_is_asked_for_and_a_data_sheet_answers(calibrate, tmp_path):
    log = nccl_log(8, 1).replace("H100 80GB HBM3", "Z9")
    assert 'times:11: unknown GPU "NVIDIA Z9"' in calibrate(log).refusal
    sheet = "name: z9\nsms: 80\nmemory: 96 GB\nmemory_bandwidth: 4 TB/s\nbf16_tflops: 150\n"
    (tmp_path / "z9.yaml").write_text(sheet + "nvlink_bandwidth: 200 GB/s\n")
    assert calibrate(log, "--set", "cluster.gpu=z9.yaml").code == 0
    cluster = Cluster(gpu="z9.yaml")
    (tmp_path / "z9.yaml").unlink()
    priced = time_us("mine.yaml", collective("all-reduce", MiB, 8), cluster)
    assert priced == pytest.approx(usual_us(MiB), rel=0.01)


def test_on_another_gpu_the_measured_times_stand_with_a_warning(calibrate):
    calibrate(nccl_log(8, 1))
    arguments = "cost", "all-reduce", "1MiB", "--cost-model", "mine.yaml", "--json"
    result = lhsim(*arguments, "--set", "cluster.gpu=b200").json
    assert result["rows"][0]["time_us"] == pytest.approx(usual_us(MiB), rel=0.01)
    assert "calibrated on h100-sxm" in result["warnings"][0]


def test_of_several_gpus_one_is_taken_and_the_rest_named(calibrate):
    both = AICONFIGURATOR.replace("NVIDIA H200", "NVIDIA B200", 1)
    result = calibrate(both, "--json", "--set", "cluster.gpu=b200").json
    assert (result["gpu"], result["points"]) == ("b200", 1)
    assert "rows of h200 were left out" in result["warnings"][0]


def test_a_fault_in_an_edited_file_names_its_line(calibrate, tmp_path):
    calibrate(SLOW_GATHER)
    path = tmp_path / "mine.yaml"
    path.write_text(path.read_text().replace("{hop_us", "{hops_us"))
    refusal = lhsim("cost", "all-reduce", "1MiB", "--cost-model", "mine.yaml").refusal
    assert "mine.yaml:11: " in refusal
    assert 'Did you mean "hop_us"' in refusal


def test_a_question_writes_nothing_and_the_input_is_never_replaced(calibrate, tmp_path):
    assert "--time-unit" in calibrate("op,ranks,bytes,time\nall-reduce,8,1024,5").refusal
    assert not (tmp_path / "mine.yaml").exists()
    assert "would overwrite" in lhsim("calibrate", "times", "--out", "./times").refusal


@pytest.mark.parametrize(
    "name", ["a100_2x8_scatter_srun", "h100_10x8_five_collectives", "a100_1x8_alltoall_old_format"]
)
def test_a_real_log_predicts_its_own_held_out_rows(name):
    result = lhsim("calibrate", shared(f"data/measured/nccl-tests/{name}.log"), "--json").json
    assert result["held_out_error"] < min(0.05, result["bundled_error"])


def test_a_fit_to_one_size_is_not_passed_off_as_a_good_one(calibrate):
    table = "collective,ranks,size_bytes,time_us\nall-reduce,16,1048576,90\n"
    assert "only 1 size" in calibrate(table).err
    assert "a small error says little" not in calibrate(SLOW_GATHER).err


def test_rows_faster_than_the_line_rate_are_left_out_or_refuse_the_file(calibrate):
    def table(*times_us):
        rows = (f"h100,all-reduce,1,8,8,{MiB << at},{us}" for at, us in enumerate(times_us, 6))
        return "\n".join(["gpu,collective,nodes,gpus_per_node,group_size,bytes,time_us", *rows])

    outcome = calibrate(table(400, 7, 1300, 2500))
    assert outcome.code == 0 and "times:3: 128.0 MiB in 7.0 µs is faster than" in outcome.err
    outcome = calibrate(table(0.4, 0.7, 1.3, 2500))
    assert outcome.code == 2 and "times:2:" in outcome.err and "3 of 4 rows" in outcome.err
