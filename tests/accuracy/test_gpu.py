import pytest

from simulator.accuracy.validation.gpu import BUNDLED_RUNS, validate_gpu
from simulator.base.errors import InputError
from tests.cli.helpers import lhsim
from tests.shared import shared

OFFLOADING = BUNDLED_RUNS.parent / "offloading"


def test_the_bundled_runs_are_predicted_as_the_readme_says():
    found = validate_gpu().to_dict()
    step, gain, memory = (found["errors"][name] for name in ("step", "gain", "memory"))
    assert (step["rows"], gain["rows"]) == (36, 21)
    assert step["mean_error"] < 0.018 and step["worst_error"] < 0.076
    assert gain["mean_error"] < 0.01 and gain["worst_error"] < 0.04
    assert memory["worst_error"] < 0.05
    assert found["errors"]["watts"]["mean_error"] < 0.03
    assert "emulated" in found["warnings"][1]


def test_the_mixtral_benchmark_wins_little_from_an_exported_profile_and_more_from_search(tmp_path):
    folder = shared("data/gpu")
    header, *lines = (folder / "runs.csv").read_text().splitlines()
    kept = [line for line in lines if line.startswith("mixtral") and ",lhs_approx," not in line]
    text = "\n".join([header, *kept]).replace(
        "mixtral_8x7b_bf16_2x8/", f"{folder}/mixtral_8x7b_bf16_2x8/"
    )
    (tmp_path / "runs.csv").write_text(text)
    for row in validate_gpu(tmp_path / "runs.csv").rows[1:]:
        assert row.extra["predicted_gain"] == pytest.approx(row.extra["measured_gain"], abs=0.025)


def test_a_users_table_needs_only_modules_and_steps_and_its_first_order_is_the_baseline(tmp_path):
    (tmp_path / "mine.csv").write_text(
        "Program;Order;Module;Step (ms)\n"
        f"a;plain;{OFFLOADING}/lhs_off.hlo.gz;166,09\n"
        f"a;tuned;{OFFLOADING}/lhs_sol.hlo.gz;146,28\n"
    )
    plain, tuned = lhsim("validate", tmp_path / "mine.csv", "--json").json["rows"]
    assert (plain["measured"], plain["measured_gain"]) == (pytest.approx(166_090), None)
    assert tuned["measured_gain"] == pytest.approx(0.135, abs=0.001)
    assert tuned["predicted_gain"] == pytest.approx(0.135, abs=0.02)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["a,x,none.hlo,5"], "runs.csv:2: module: there is no"),
        ([f"a,x,{OFFLOADING}/lhs_off.hlo.gz,0"], "runs.csv:2: step_us"),
        ([f"a,x,{OFFLOADING}/lhs_off.hlo.gz,166"], "runs.csv:2: .* MFU over 100%"),
        ([f"a,x,{OFFLOADING}/lhs_off.hlo.gz,5"] * 2, "runs.csv:3: order: .* twice"),
    ],
)
def test_a_faulty_row_is_named(tmp_path, rows, message):
    (tmp_path / "runs.csv").write_text("\n".join(["program,order,module,step_us", *rows]))
    with pytest.raises(InputError, match=message):
        validate_gpu(tmp_path / "runs.csv")


def test_a_final_module_with_only_copies_is_not_scheduled_anew():
    assert lhsim("run", OFFLOADING / "lhs_off.hlo.gz", "--json").json["scheduler"] == "as-given"
