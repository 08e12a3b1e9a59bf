import json

import pytest

from simulator import InputError
from simulator.base.documents import Document
from simulator.base.spec import parse_spec
from simulator.workloads.architecture import Architecture, architecture_names
from tests.shared import shared


def model(data):
    return parse_spec(Architecture, Document(data))


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("llama-3.1-8b", 8_030_261_248),
        ("llama-3.1-405b", 405_853_388_800),
        ("llama-2-7b", 6_738_415_616),
        ("mixtral-8x7b", 46_702_792_704),
        ("deepseek-v3", 671.0e9),
        ("qwen3-235b-a22b", 235.1e9),
        ("gpt-3-175b", 174.6e9),
    ],
)
def test_parameters_are_those_published(name, published):
    assert model(name).parameters == pytest.approx(published, rel=2e-4)


def test_a_token_meets_only_its_experts():
    assert model("mixtral-8x7b").active_parameters == pytest.approx(12.9e9, rel=0.005)
    assert "2 of 8 experts" in architecture_names()["mixtral-8x7b"]


def test_each_published_config_gives_the_bundled_model():
    for path in shared("data/measured/model-configs").iterdir():
        read = model(str(path)).model_copy(update={"stored_precision": None})
        assert read == model(path.stem).model_copy(update={"source": ""})


def test_keys_beside_a_name_change_that_model_and_survive_a_dump():
    cut = model({"name": "deepseek-v3", "layers": 4})
    assert (cut.layer_blocks[3][1].name, cut.head_dim, cut.v_head_dim) == ("experts", 192, 128)
    assert model(cut.model_dump()) == cut


def test_a_folder_stands_for_its_config_in_gpt2s_spelling(tmp_path):
    config = {"model_type": "gpt2", "n_layer": 12, "n_embd": 768, "n_head": 12, "n_inner": None}
    config |= {"vocab_size": 50257, "n_positions": 1024}
    (tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-16")
    assert model(str(tmp_path)).parameters == pytest.approx(124.4e6, rel=0.002)


def test_a_multimodal_config_gives_its_text_model():
    text = {"num_hidden_layers": 6, "hidden_size": 64, "num_attention_heads": 4}
    text |= {"sliding_window": 16, "sliding_window_pattern": 6}
    found = model({"model_type": "gemma3", "text_config": text})
    assert (found.layers, found.gated_mlp, found.sliding_share) == (6, True, pytest.approx(5 / 6))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("llama-31-8b", 'Did you mean "llama-3.1-8b"'),
        ({"name": "llama-3-8b", "kv_heads": 5}, "32 heads cannot share 5"),
        ({"name": "mixtral-8x7b", "top_k": 9}, "between 1 and 8 experts"),
        ({"layers": 2, "hidden": 64}, "heads: this key is required"),
        ({"model_type": "resnet"}, "no num_hidden_layers"),
        ("missing/config.json", "config.json"),
    ],
)
def test_a_faulty_model_is_refused_with_its_cause(data, message):
    with pytest.raises(InputError, match=message):
        model(data)


def test_gemma_3_takes_the_defaults_that_its_files_leave_out():
    text = {"model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240}
    text |= {"num_hidden_layers": 34, "sliding_window": 1024}
    model = Architecture.model_validate({"model_type": "gemma3", "text_config": text})
    assert model.parameters == pytest.approx(3.88e9, rel=0.01)
    assert model.sliding_share == pytest.approx(5 / 6)


def test_expert_layers_that_alternate_with_dense_ones_keep_their_places():
    config = {"num_hidden_layers": 5, "hidden_size": 64, "num_attention_heads": 2}
    config |= {"num_local_experts": 4, "num_experts_per_tok": 1, "interleave_moe_layer_step": 2}
    model = Architecture.model_validate(config | {"intermediate_size": 128})
    assert [n for n, (_, mlp) in enumerate(model.layer_blocks) if mlp.name == "experts"] == [1, 3]
