import simulator as sim
from simulator.base.bundled import bundled_path
from tests.shared import CASES

SCAN = "mixtral_8x7b_2x8_scan"


def texts(explanation):
    return [" ".join(row) for row in explanation.tables()[-1].rows]


def test_it_ends_with_the_most_exposed_op_and_its_source_line():
    explanation = sim.explain(SCAN)
    worst = max(explanation.to_dict()["exposed"], key=lambda op: op["exposed_comm_us"])
    assert worst["source"] == "programs.py:90"
    assert texts(explanation)[0].startswith(f"look at {worst['name']} (all_to_all, programs.py:90)")
    assert "lhsim tune" in texts(explanation)[-1]


def test_a_combined_op_says_of_how_many():
    exposed = sim.explain("llama_fsdp_scan_2x8").to_dict()["exposed"]
    ops = {op.name: op for op in sim.load_graph("llama_fsdp_scan_2x8").ops()}
    assert max(each["combined_from"] for each in exposed) > 1
    assert all(each["combined_from"] == len(ops[each["name"]].operands) for each in exposed)


def test_a_blocking_control_edge_is_named_with_what_dropping_it_gives():
    path = CASES / "explain-control-edge/r2.yaml"
    explanation = sim.explain(path)
    (gain,) = [each for each in explanation.to_dict()["what_if"] if "edge" in each["change"]]
    assert gain["change"] == "no control edge from cp to ag"
    assert gain["step_time_us"] == sim.run(path, {"what_if.drop_control_edges": True}).step_time_us
    assert any("from cp to ag" in text for text in texts(explanation))


def test_a_change_gets_no_credit_for_the_rescheduling_that_comes_with_it():
    said = " ".join(texts(sim.explain(bundled_path("models/steps/moe_4layer_2x8/lhs_off.hlo.gz"))))
    assert "--xla_gpu_enable_latency_hiding_scheduler=true" in said
    assert "slop" not in said
