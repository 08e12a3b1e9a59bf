"""The type of a quantised checkpoint's weights."""

import json
import re
from typing import Any

from simulator.workloads.hugging_face.config import Config


def stored_precision(config: Config) -> tuple[str | None, list[str]]:
    """With notes on what one type for all layers leaves out."""
    keys = config.get("quantization_config", "compression_config")
    if not (keys and isinstance(keys, dict)):
        return None, []
    groups = keys.get("config_groups")
    group = next(iter(groups.values()), None) if isinstance(groups, dict) else None
    weights = group.get("weights") if isinstance(group, dict) else None
    precision = _precision(weights if isinstance(weights, dict) else keys)
    if precision is None:
        return None, ["its quantization_config is not understood. For inference, set `precision`."]
    precision = "fp4" if config.word("expert_dtype") == "fp4" else precision
    spared = json.dumps(
        [keys.get(key) for key in ("modules_to_not_convert", "ignore")], default=str
    )
    is_mixed = "attn" in spared or config.word("expert_dtype") == "fp4"
    note = f"inference takes its attention's weights to be {precision} too, though they are wider."
    return precision, [note] * is_mixed


def has_fp8_blocks(config: Config) -> bool:
    keys = config.get("quantization_config")
    return isinstance(keys, dict) and bool(keys.get("weight_block_size"))


def _precision(keys: dict[str, Any]) -> str | None:
    method = " ".join(str(keys.get(key, "")) for key in ("quant_method", "quant_algo")).lower()
    if named := re.search(r"fp[48]", method):
        return named[0]
    bits = keys.get("bits") or keys.get("num_bits") or keys.get("w_bit")
    bits = bits or (4 if keys.get("load_in_4bit") else 8 if keys.get("load_in_8bit") else None)
    return f"{'fp' if keys.get('type') == 'float' else 'int'}{bits}" if bits in (4, 8) else None
