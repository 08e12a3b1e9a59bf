"""What a family's code says, and its config.json does not."""

ENCODERS = (
    *("bert", "roberta", "xlm-roberta", "distilbert", "electra", "deberta", "deberta-v2"),
    *("camembert", "mpnet", "megatron-bert"),
)
ROTARY_ENCODERS = ("modernbert", "nomic_bert")
LEARNED_POSITIONS = (*ENCODERS, "gpt2", "gpt-sw3", "gpt_neo", "gpt_bigcode", "opt", "biogpt")
WITH_BIAS = (*LEARNED_POSITIONS, "gptj", "codegen", "gpt_neox", "bloom", "phi", "starcoder2")
UNGATED = (*WITH_BIAS, "falcon", "mpt", "nemotron", "nemotron_h", "arcee", "apertus", "persimmon")
# Whatever their activation is called.
GATED = ("gemma", "vaultgemma", "modernbert", "bitnet")
# A config.json leaves out `tie_word_embeddings` when it is true, for these.
TIED = (*LEARNED_POSITIONS, "bloom", "mpt", "falcon", "starcoder2", "cohere", "cohere2", "minicpm")
# For those that begin so, it is false.
UNTIED = ("llama", "mistral", "mixtral", "qwen", "deepseek", "phi", "gptj", "codegen", "gpt_neox")
WITH_QK_NORM = ("qwen3", "gemma3", "gemma4", "olmo2")
# Their attention has a gate on its output.
WITH_OUTPUT_GATE = ("qwen3_next", "qwen3_5", "afmoe")

# Their layers are of a kind that no key reveals.
NOT_MODELLED = {"jetmoe": "attention that is a mixture of experts"}

# Published files leave out what equals the defaults of the family's class in transformers.
DEFAULTS: dict[str, dict[str, int]] = {
    "gemma2": {"sliding_window_pattern": 2},
    "gemma3": {
        "vocab_size": 262_208,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "sliding_window_pattern": 6,
        "max_position_embeddings": 131_072,
    },
    "llama4": {"sliding_window_pattern": 4, "n_shared_experts": 1},
}
