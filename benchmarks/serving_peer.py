"""lhsim beside aiconfigurator on MLPerf v5.0's Offline results, each estimate in a fresh process.

python -m venv aic && aic/bin/pip install aiconfigurator==0.12.0
python benchmarks/serving_peer.py aic/bin/aiconfigurator ../shared/data/measured/model-configs

aiconfigurator needs a batch size, and is given the number of requests that lhsim finds running, or
the largest of a few smaller ones that it accepts. lhsim takes the host time that was fitted
without the case's GPU. Times are the CPU seconds of one estimate.
"""

import json
import os
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from simulator.accuracy.validation.mlperf import BUNDLED, median_per_gpu, sort_into_cases
from simulator.accuracy.validation.mlperf_cases import cluster_of, held_out_sequence_us, workload_of
from simulator.base.bundled import bundled_path
from simulator.formats.mlperf import read_submissions

SYSTEMS = {
    "h100-sxm": "h100_sxm",
    "h200": "h200_sxm",
    "b200": "b200_sxm",
    "gb200": "gb200",
    "l40s": "l40s",
}


def timed(command):
    def cpu_s():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before, offline = cpu_s(), os.environ | {"HF_HUB_OFFLINE": "1", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=offline)
    return done, cpu_s() - before


def ours(case, workload, folder):
    keys = workload.model_dump(mode="json", exclude_unset=True)
    keys |= {"mode": "serve", "model": workload.model.name}
    keys["host_time_per_sequence"] = f"{held_out_sequence_us(case)} us"
    cluster = {"gpu": case.gpu, "nodes": cluster_of(case, workload).nodes}
    scenario = folder / "scenario.json"
    scenario.write_text(json.dumps({"workload": keys, "cluster": cluster}))
    done, cpu_s = timed([sys.executable, "-m", "simulator", "run", scenario, "--json"])
    done.check_returncode()
    return json.loads(done.stdout), cpu_s


def theirs(program, case, workload, result, folder, share=1.0):
    plan, is_fp4 = result["parallel"], workload.precision == "fp4"
    flags = {
        "model-path": folder,
        "system": SYSTEMS[case.gpu],
        "isl": workload.seq_len,
        "osl": workload.output_len,
        "batch-size": round(result["mean_batch"] * share),
        "ctx-tokens": workload.max_step_tokens,
        "tp-size": plan["tp"],
        "pp-size": plan["pp"],
        "gemm-quant-mode": "nvfp4" if is_fp4 else "fp8",
        "kvcache-quant-mode": "fp8",
        "fmha-quant-mode": "fp8",
    }
    if workload.model.is_moe:
        flags |= {"moe-tp-size": plan["tp"], "moe-ep-size": 1, "moe-quant-mode": "fp8"}
    arguments = [part for name, value in flags.items() for part in (f"--{name}", value)]
    done, cpu_s = timed([program, "cli", "estimate", "--no-color", *arguments])
    found = re.search(r"tokens/s/gpu:?\s+([\d,.]+)", done.stdout, re.IGNORECASE)
    if not found and "OOM" in done.stderr and share > 0.4:
        return theirs(program, case, workload, result, folder, share * 0.7)
    if not found:
        last_line = (done.stdout + done.stderr).strip().splitlines()[-1]
        print(f"aiconfigurator refuses {case}: {last_line[:200]}", file=sys.stderr)
    return float(found[1].replace(",", "")) if found else None, cpu_s


def main(program, configs):
    cases, _ = sort_into_cases(read_submissions(bundled_path(BUNDLED)))
    print("| case | measured | lhsim | aiconfigurator | lhsim, s | aiconfigurator, s |")
    print("|---|---|---|---|---|---|")
    both = []
    for case in sorted(cases):
        workload = workload_of(case)
        # aiconfigurator has no beam search, and an interactive Offline run is an ordinary one.
        is_covered = case.gpu in SYSTEMS and workload.beams == 1 and not case.watts
        if not is_covered or case[2:4] != ("5.0", "Offline") or "interactive" in case.benchmark:
            continue
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            shutil.copy(Path(configs) / f"{workload.model.name}.json", folder / "config.json")
            result, our_s = ours(case, workload, folder)
            their, their_s = theirs(program, case, workload, result, folder)
        measured, our = median_per_gpu(cases[case]), result["tokens_per_s_per_gpu"]
        cells = [f"{x:,.0f} ({x / measured - 1:+.0%})" if x else "refused" for x in (our, their)]
        cells += [f"{our_s:.1f}", f"{their_s:.1f}"]
        print(
            f"| {case.benchmark}, {case.gpu} | {measured:,.0f} | {' | '.join(cells)} |", flush=True
        )
        if their:
            both.append((abs(our / measured - 1), abs(their / measured - 1), our_s, their_s))
    our, their, our_s, their_s = map(statistics.median, zip(*both, strict=True))
    print(f"| median of {len(both)} | | {our:.1%} | {their:.1%} | {our_s:.1f} | {their_s:.1f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
