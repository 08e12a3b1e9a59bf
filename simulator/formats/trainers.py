"""Which trainer's settings a text holds."""

import re

_MARKS = {
    "a Megatron-LM command line": r"--(num-layers|tensor-model-parallel-size|seq-length)\b",
    "a TorchTitan config": r"(?m)^\s*\[(training|parallelism)\]",
    "a DeepSpeed config": r'"(zero_optimization|train_micro_batch_size_per_gpu|train_batch_size)"',
    "a MaxText config": r"\b(per_device_batch_size|base_emb_dim|(ici|dcn)_\w+_parallelism)\s*[:=]",
    "a model's config.json": r'"(model_type|num_hidden_layers|n_layers?)"\s*:',
}
MEGATRON, TORCHTITAN, DEEPSPEED, MAXTEXT, MODEL = _MARKS
_OUR_OWN = re.compile(r"""HloModule|^[\s{]*["']?(workload|ops|computations)["']?\s*:""", re.M)


def trainer_of(text: str) -> str | None:
    if _OUR_OWN.search(text):
        return None
    return next((kind for kind, mark in _MARKS.items() if re.search(mark, text)), None)
