import json
from pathlib import Path

import pytest

import simulator as sim
from tests.cli.helpers import lhsim
from tests.shared import CASES

TRAINERS = Path(__file__).parents[1] / "data/trainers"


def imported(path, *settings):
    outcome = lhsim("import", str(path), "--json", *(f"--set={each}" for each in settings))
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)


def test_a_megatron_script_gives_the_job_that_one_would_write():
    answer = imported(TRAINERS / "mixtral.sh")
    workload = {
        "model": "mixtral-8x7b",
        "framework": "megatron",
        "seq_len": 4096,
        "global_batch": 256,
        "parallel": {"pp": 4, "ep": 8, "dp": 2},
        "pipeline": {"interleave": 8},
        "gradients": "fp32",
        "recompute": ["moe_act", "layernorm"],
    }
    assert sim.run(answer["scenario"]).step_time_us == sim.run({"workload": workload}).step_time_us
    assert answer["not_understood"] == ["optimizer-cpu-offload"]


def test_a_variable_that_the_script_does_not_set_is_named(tmp_path):
    path = tmp_path / "line.txt"
    path.write_text("pretrain_gpt.py --num-layers 2 --hidden-size $H --num-attention-heads 4")
    assert "hidden-size is $H" in " ".join(imported(path)["warnings"])


def test_torchtitan_takes_its_shards_and_batch_from_the_cluster():
    answer = imported(TRAINERS / "llama.toml", "cluster.nodes=32")
    result = sim.run(answer["scenario"]).to_dict()
    assert (result["parallel"]["fsdp"], result["parallel"]["tp"]) == (32, 8)
    assert answer["scenario"]["workload"]["global_batch"] == 256
    assert answer["not_understood"] == ["training.enable_cpu_offload"]


def test_maxtext_reads_alike_as_a_file_and_as_a_command_line(tmp_path):
    answer = imported(TRAINERS / "maxtext.yml")
    assert answer["scenario"]["workload"]["parallel"] == {"dp": 2, "fsdp": 8}
    assert answer["scenario"]["workload"]["global_batch"] == 64
    pairs = (TRAINERS / "maxtext.yml").read_text().replace(": ", "=").split()
    (tmp_path / "run.sh").write_text(
        "python -m MaxText.train base.yml \\\n  " + " \\\n  ".join(pairs)
    )
    assert imported(tmp_path / "run.sh")["scenario"] == answer["scenario"]


def test_deepspeed_asks_for_a_model_and_names_its_offloading(tmp_path):
    answer = imported(TRAINERS / "deepspeed.json")
    assert any("workload.model" in warning for warning in answer["warnings"])
    assert answer["not_understood"] == ["zero_optimization.offload_optimizer.device=cpu"]
    out = tmp_path / "job.yaml"
    lhsim(
        "import",
        str(TRAINERS / "deepspeed.json"),
        "--set=workload.model=llama-2-7b",
        f"--out={out}",
    )
    result = sim.run(out).to_dict()
    assert (result["parallel"]["fsdp"], result["microbatches"]) == (16, 4)


@pytest.mark.parametrize(
    "path", [*TRAINERS.iterdir(), CASES / "hf-quantised/awq.json"], ids=lambda p: p.name
)
def test_other_commands_say_what_the_file_is(path):
    outcome = lhsim("run", str(path))
    assert (outcome.code, "lhsim import" in outcome.err) == (2, True)


def test_a_config_json_gives_a_scenario_whose_model_inspect_counts(tmp_path):
    out = tmp_path / "job.yaml"
    lhsim("import", str(CASES / "hf-quantised/awq.json"), f"--out={out}")
    assert json.loads(lhsim("inspect", str(out), "--json").out)["parameters"] == 8_030_261_248


def of_text(tmp_path, text, *settings):
    (tmp_path / "given.txt").write_text(text)
    return imported(tmp_path / "given.txt", *settings)


def test_a_script_as_people_write_one_for_slurm(tmp_path):
    answer = of_text(
        tmp_path,
        """#SBATCH --nodes=4
        TP=4; PP=4
        : ${MBS:=2}
        [ "$FP8" = 1 ] && MORE="--fp8-format hybrid"
        torchrun --nproc_per_node 8 --nnodes=$SLURM_NNODES pretrain_gpt.py --num-layers 30 $MORE \\
          --tensor-model-parallel-size $TP --pipeline-model-parallel-size $PP --bf16 \\
          --micro-batch-size $MBS --decoder-first-pipeline-num-layers 6 --checkpoint-activations""",
    )
    workload = answer["scenario"]["workload"]
    assert answer["scenario"]["cluster"]["nodes"] == 4
    assert (workload["parallel"], workload["micro_batch"]) == ({"pp": 4, "tp": 4}, 2)
    assert (workload["pipeline"]["layers"], workload["recompute"]) == ([6, 8, 8, 8], "full")
    assert any("branches" in warning for warning in answer["warnings"])


def test_maxtext_names_its_model_over_stale_sizes_and_replicates_across_nodes(tmp_path):
    text = "model_name: llama3.1-70b\nbase_emb_dim: 2048\nper_device_batch_size: 4\n"
    workload = of_text(tmp_path, text, "cluster.nodes=4")["scenario"]["workload"]
    assert workload["model"] == {"name": "llama-3.1-70b"}
    assert (workload["parallel"], workload["global_batch"]) == ({"dp": 4, "fsdp": 8}, 128)
    scaled = of_text(tmp_path, "base_emb_dim: 2048\nglobal_parameter_scale: 16\n")
    assert scaled["not_understood"] == ["global_parameter_scale=16"]
