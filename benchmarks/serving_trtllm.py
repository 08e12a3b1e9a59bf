"""`mode: serve` beside NVIDIA's table of TensorRT-LLM's throughput.

No constant is fitted to it, but the server's model was changed to match it, so it is not held out.

python benchmarks/serving_trtllm.py
"""

import csv
import statistics
from pathlib import Path

import simulator as sim

# trtllm-bench picks its own caps, which the table does not state. These seldom bind.
SETTINGS = {"mode": "serve", "micro_batch": 2048, "max_step_tokens": 8192, "kv_memory_share": 0.95}


def error(row, lengths):
    seq_len, output_len = map(int, lengths.split("/"))
    workload = SETTINGS | {key: row[key] for key in ("model", "precision")}
    workload |= {"parallel": {"tp": int(row["tp"])}, "seq_len": seq_len, "output_len": output_len}
    result = sim.run({"workload": workload, "cluster": {"gpu": row["gpu"]}})
    return result.to_dict()["tokens_per_s"] / float(row[lengths]) - 1


def main():
    lines = Path(__file__).with_suffix(".csv").read_text("utf-8").splitlines()
    errors = {}
    for row in csv.DictReader(line for line in lines if not line.startswith("#")):
        errors.setdefault(row["model"], []).extend(error(row, key) for key in row if "/" in key)
    errors["all"] = [each for some in errors.values() for each in some]
    print("| model | results | median error | least | most |\n|---|--:|--:|--:|--:|")
    for model, some in errors.items():
        median = statistics.median(map(abs, some))
        print(f"| {model} | {len(some)} | {median:.1%} | {min(some):+.0%} | {max(some):+.0%} |")


if __name__ == "__main__":
    main()
