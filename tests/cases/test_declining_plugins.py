"""A cost model changes nothing where it declines."""

import simulator as sim


class AllToAlls:
    def price(self, op, cluster):
        is_its_own = op.kind == "start" and getattr(op.work, "kind", "") == "all-to-all"
        return sim.Cost(1e4) if is_its_own else None


class Nothing:
    def price(self, op, cluster):
        return None


def test_an_all_to_all_estimator_wins_nothing_on_a_module_without_one():
    def step_us(module, estimator):
        return sim.run(module, {"estimator": estimator, "scheduler": "lhs"}).step_time_us

    dense, experts = "llama_fsdp_scan_2x8", "moe_scan_ep_in_node_2x8"
    assert step_us(dense, AllToAlls()) == step_us(dense, "xla") != step_us(dense, "hardware")
    assert step_us(experts, AllToAlls()) != step_us(experts, "xla")


def test_a_truth_that_declines_all_leaves_a_pipeline_of_experts_as_it_is():
    job = {"model": "mixtral-8x7b", "framework": "megatron", "parallel": {"pp": 4, "ep": 8}}
    usual, declined = (
        sim.run({"workload": job | {"global_batch": 64}}, {"truth": truth})
        for truth in ("hardware", Nothing())
    )
    assert declined.step_time_us == usual.step_time_us
    assert declined.host_wait_us == usual.host_wait_us > 0
