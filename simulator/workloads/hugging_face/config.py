"""A config's keys, and which of them nothing has read."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from simulator.base.errors import InputError

# Multimodal models, DBRX and Kimi keep part of the shape one level down.
_NESTS = ("text_config", "llm_config", "language_config", "attn_config", "ffn_config", "moe")
# These change values, kernels' details or a thousandth of the parameters, or belong to other modes.
_OF_NO_WEIGHT = re.compile(
    r"""token|rope|rotary|alibi|norm|bias|scal(e|ing)|_fp32|dtype|softcap|init|drop|cache$|loss
    |vision|visual|audio|image|video|^mm_|projector|^_|label|summary_|classifier|^task_|temperature
    |^(n|topk|num_expert)_groups?$|^time_step|_limit(_list)?$|^(sup|begin_sup)press|^output_|^seed$
    |^(architectures|auto_map|pretraining_tp|ep_size|num_logits_to_keep|n_ctx|seq_aux|is_decoder)$
    |^(original_)?max_(position_embeddings|length)$|model_max_length|type_vocab_size|^mtp_|_mtp$
    |^use_(mamba_kernels|flash_attn|parallel_residual)|parallel_attn|checkpointing|^return_dict
    |^(num_beams|num_beam_groups|num_return_sequences|top_k)$|_overlap$|num_hash_layers
    |vocab_size_per_layer_input|(alpha|beta)_factor|_scalar$""",
    re.VERBOSE,
)
# A number with a point, or a word, gives a shape only under such a name.
_OF_A_SHAPE = re.compile(r"(mlp|ffn|expan).*(ratio|mult|factor)$|att\w*_type|pattern|gating")


class Config:
    def __init__(self, data: Mapping[str, Any]) -> None:
        self._keys = dict(data)
        for nest in _NESTS:
            if isinstance(self._keys.get(nest), dict):
                inner = self._keys.pop(nest).items()
                self._keys |= {key: value for key, value in inner if value not in (None, "")}
        if data.get("tie_word_embeddings"):
            self._keys["tie_word_embeddings"] = True
        self._read: set[str] = set()
        self.family = self.word("model_type").removesuffix("_text")

    def default_to(self, defaults: Mapping[str, Any]) -> None:
        self._keys = dict(defaults) | self._keys

    def get(self, *keys: str) -> Any:
        """The first that has a value. All count as read."""
        self._read.update(keys)
        return next((self._keys[key] for key in keys if self._keys.get(key) is not None), None)

    def word(self, *keys: str) -> str:
        return unicodedata.normalize("NFKC", str(self.get(*keys) or "")).strip().lower()

    def count(self, *keys: str) -> int | None:
        self._read.update(keys)
        for key in keys:
            value = self._keys.get(key)
            # Meta's params.json leaves the vocabulary to the tokenizer with -1.
            if value is None or (key == "vocab_size" and value == -1):
                continue
            if isinstance(value, str) and re.fullmatch(r"\s*[0-9]{1,15}\s*", value):
                value = int(value)
            if type(value) not in (int, float) or value % 1 or value < 0:
                raise InputError(f"a whole number is needed, not {value!r:.40}.", key=(key,))
            return min(int(value), 1 << 62)
        return None

    def needed(self, *keys: str) -> int:
        if not (value := self.count(*keys)):
            raise InputError("this model's layers need this key.", key=(keys[0],))
        return value

    def listed(self, *keys: str) -> list[Any] | None:
        value = self.get(*keys)
        return list(value) if isinstance(value, list | tuple) else None

    def by_layer(self, key: str, layers: int) -> list[Any] | None:
        """A list or a text with an entry for each layer."""
        value = self.get(key)
        if not (value and isinstance(value, list | tuple | str)):
            return None
        if len(value) < layers:
            raise InputError(f"it lists {len(value)} layers of {layers}.", key=(key,))
        return list(value[:layers])

    def unread(self) -> list[str]:
        """Those that could change the shape."""
        return [
            str(key)
            for key, value in self._keys.items()
            if key not in self._read and value and not _OF_NO_WEIGHT.search(str(key))
            if not isinstance(value, float | str) or _OF_A_SHAPE.search(str(key))
        ]
