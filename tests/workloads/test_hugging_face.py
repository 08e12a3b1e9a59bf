import pytest

import simulator as sim
from simulator.workloads.architecture import Architecture
from tests.shared import CASES, shared

LLAMA = {"num_hidden_layers": 32, "hidden_size": 4096, "num_attention_heads": 32}
LINEAR = {"type": "linear-attention", "key_heads": 16, "value_heads": 32}


def test_metas_params_give_llama_3_8b():
    params = {"dim": 4096, "n_layers": 32, "n_heads": 32, "n_kv_heads": 8, "vocab_size": 128256}
    model = Architecture.model_validate(params | {"multiple_of": 1024, "ffn_dim_multiplier": 1.3})
    assert (model.ffn, model.kv_heads, model.gated_mlp) == (14336, 8, True)


def test_mistrals_params_give_mixtral():
    params = {"dim": 4096, "n_layers": 32, "n_heads": 32, "n_kv_heads": 8, "hidden_dim": 14336}
    moe = {"num_experts": 8, "num_experts_per_tok": 2}
    model = Architecture.model_validate(params | {"moe": moe})
    assert (model.experts, model.top_k, model.expert_ffn) == (8, 2, 14336)


def test_numbers_as_text_and_another_case_read_alike():
    typed = {key: str(value) for key, value in LLAMA.items()} | {"hidden_act": "SiLU"}
    assert Architecture.model_validate(typed) == Architecture.model_validate(LLAMA)


@pytest.mark.parametrize("key", ["mamba_d_state", "linear_conv_kernel_dim"])
def test_a_hybrid_does_not_pass_for_a_transformer(key):
    with pytest.raises(ValueError, match="state-space and linear-attention"):
        Architecture.model_validate(LLAMA | {key: 4})


# Billions, from each model's card or from `transformers`.
PUBLISHED = {
    "deepseek-v3.2": 671.9,
    "deepseek-v4-flash": 284.3,
    "gemma-4-26b-a4b": 25.2,
    "glm-5": 743.9,
    "gpt-oss-120b": 116.8,
    "kimi-k2-instruct": 1026,
    "llama-4-maverick-17b-128e-instruct": 400,
    "mimo-v2-flash": 309,
    "minimax-m2.7": 229,
    "nemotron-h-56b-base-8k": 56,
    "nvidia-nemotron-3-nano-30b-a3b-bf16": 31.6,
    "qwen3.5-35b-a3b": 35,
    "qwen3.5-397b-a17b": 397,
}


@pytest.mark.parametrize("name", PUBLISHED)
@pytest.mark.parametrize("mode", ["train", "prefill", "decode"])
def test_each_current_model_has_its_parameters_and_runs(name, mode):
    path = str(shared(f"data/measured/current-models/{name}.json"))
    plan = {"tp": 2} | ({"cp": 2} if mode == "train" else {})
    workload = {"model": path, "mode": mode, "seq_len": 8192, "parallel": plan}
    result = sim.run({"workload": workload})
    assert result.to_dict()["parameters"] == pytest.approx(PUBLISHED[name] * 1e9, rel=0.02)
    assert result.lower_bound_us <= result.step_time_us


def decode(case, model):
    return sim.run(
        next((CASES / case).glob("*.yaml")), {"workload.model": str(CASES / case / model)}
    )


@pytest.mark.parametrize(
    "case", ["hf-all-softmax-refused", "hf-top-k-spelling", "hf-window-pattern"]
)
def test_two_spellings_give_one_step(case):
    read, control = decode(case, "config.json"), decode(case, "control.json")
    assert (read.step_time_us, read.warnings) == (control.step_time_us, [])
    assert read.peak_memory_bytes == control.peak_memory_bytes


def test_a_window_in_three_layers_of_four_leaves_a_quarter_of_the_cache():
    cache_bytes = decode("hf-window-pattern", "config.json").to_dict()["kv_cache_bytes"]
    assert cache_bytes == (6 * 131_072 + 18 * 128) * 16 * 4096


@pytest.mark.parametrize(
    ("case", "model", "billions"),
    [("hf-low-rank-attention", "config.json", 4.05), ("hf-native-format", "ds_infer.json", 671)],
)
def test_other_keys_for_a_shape_are_read(case, model, billions):
    parameters = Architecture.model_validate(str(CASES / case / model)).parameters
    assert parameters == pytest.approx(billions * 1e9, rel=0.01)


def test_a_quantised_checkpoint_is_served_as_it_is_stored():
    stated = sim.run(CASES / "hf-quantised/decode.yaml", {"workload.precision": "int4"})
    assert decode("hf-quantised", "awq.json").step_time_us == stated.step_time_us


def test_experts_with_no_top_k_are_refused():
    with pytest.raises(ValueError, match="how many a token takes"):
        Architecture.model_validate(LLAMA | {"num_experts": 8, "intermediate_size": 64})


def test_a_key_that_was_not_read_and_a_width_that_was_assumed_are_named():
    model = LLAMA | {"model_type": "new", "vocab_size": 100, "wide_dim": 9, "rope_theta": 1e4}
    said = " ".join(sim.run({"workload": {"model": model, "mode": "decode"}}).warnings)
    assert "were not read: wide_dim." in said
    assert "`ffn` is taken to be" in said


def test_new_blocks_scale_with_the_context_as_they_should():
    def grows(block):
        model = {
            "layers": 2,
            "hidden": 2048,
            "heads": 16,
            "kv_lora_rank": 512,
            "pattern": [[block]],
        }
        workload = {"model": model, "mode": "decode", "global_batch": 64, "parallel": {"tp": 1}}
        short, long = (sim.run({"workload": workload | {"seq_len": n}}) for n in (8192, 131_072))
        caches = [each.to_dict()["kv_cache_bytes"] for each in (short, long)]
        return long.step_time_us / short.step_time_us, caches[1] / caches[0], long

    whole, _, _ = grows("latent-attention")
    time, cache, _ = grows("sparse-attention")
    assert (time < whole / 2, cache) == (True, 16)
    assert grows({"type": "compressed-attention", "window": 128})[1] == 6
    for block in ({"type": "mamba", "mamba_heads": 64}, LINEAR):
        time, cache, result = grows(block)
        assert (time, cache, result.guessed_share > 0) == (1, 1, True)


def test_what_a_family_leaves_unsaid_is_known_or_warned_of():
    def model(family, **keys):
        shape = LLAMA | {"vocab_size": 151_936, "intermediate_size": 22_016, "model_type": family}
        return Architecture.model_validate(shape | keys)

    assert model("qwen").parameters == pytest.approx(7.72e9, rel=0.01)
    assert model("cohere2").tied_embeddings
    assert "tied_embeddings" in model("new").notes[0]
    assert not model("new", tie_word_embeddings=False).notes
