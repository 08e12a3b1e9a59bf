"""Is each decoder family's default config read right, warned of or refused?

    pip install torch transformers
    python benchmarks/config_parameters.py [--keep FILE.json]

`transformers` builds each model on the meta device and counts its parameters. `--keep` holds the
configs and counts between runs. It exits with 1 if a config is misread in silence.
"""

import argparse
import json
import os
import warnings
from pathlib import Path

TOLERANCE = 0.02


def families():
    os.environ["HF_HUB_OFFLINE"] = "1"
    import torch
    import transformers
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    transformers.logging.set_verbosity_error()
    for family in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        try:
            with warnings.catch_warnings(action="ignore"), torch.device("meta"):
                config = transformers.AutoConfig.for_model(family)
                model = transformers.AutoModelForCausalLM.from_config(config)
        except Exception:  # A default config need not be one that can be built.
            continue
        sizes = {name: each.numel() for name, each in model.named_parameters()}
        towers = ("vision", "visual", "audio", "multi_modal", "image", "vqmodel")
        count = sum(n for name, n in sizes.items() if not any(each in name for each in towers))
        yield family, {"config": json.loads(config.to_json_string()), "parameters": count}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path)
    keep = parser.parse_args().keep
    known = json.loads(keep.read_text()) if keep and keep.exists() else dict(families())
    if keep:
        keep.write_text(json.dumps(known))

    from simulator import InputError
    from simulator.base.documents import Document
    from simulator.base.spec import parse_spec
    from simulator.workloads.architecture import Architecture

    groups = ["right", "right, with a warning", "wrong, with a warning", "refused", "MISREAD"]
    found = {group: [] for group in groups}
    for family, each in known.items():
        try:
            model = parse_spec(Architecture, Document(each["config"]))
        except InputError:
            found["refused"].append(family)
            continue
        error = model.parameters / each["parameters"] - 1
        if abs(error) <= TOLERANCE:
            found[groups[bool(model.notes)]].append(family)
        else:
            found[groups[2 if model.notes else 4]].append(f"{family} ({error:+.0%})")
    for group, names in found.items():
        print(f"{group}: {len(names)}\n  {', '.join(names)}\n")
    raise SystemExit(bool(found["MISREAD"]))


if __name__ == "__main__":
    main()
