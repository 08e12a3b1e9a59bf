"""The HLO reader's speed, and how near its fusion estimate comes to what XLA compiles.

python benchmarks/hlo_reader.py
"""

import os
import tempfile
import time
from pathlib import Path

import simulator as sim
from simulator.formats.hlo.files import read_hlo

DATA = Path(__file__).resolve().parents[2] / "shared/data/hlo"
COMPILED = "compiled/{}/h100_sxm.lhs_sol.before_lhs.hlo.gz"


def cpu_s(path: Path) -> float:
    began = time.process_time()
    read_hlo(path)
    return time.process_time() - began


def print_speed() -> None:
    path = DATA / COMPILED.format("mixtral_8x7b_bf16_2x8")
    runs = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["LHSIM_CACHE_DIR"] = folder
            runs.append((cpu_s(path), cpu_s(path)))
    cold_s, cached_s = map(min, zip(*runs, strict=True))
    print(f"Mixtral 2x8, best of 3: {cold_s:.2f} s of CPU, and {cached_s:.2f} s from the cache\n")


def print_estimate_errors() -> None:
    os.environ["LHSIM_NO_CACHE"] = "1"
    print("| module | compute | step | peak memory |\n|---|---|---|---|")
    for path in sorted(DATA.glob("public/xla_benchmarks/hlo_*")):
        name = path.name.removeprefix("hlo_").partition(".")[0]
        if (twin := DATA / COMPILED.format(name)).exists():
            ours, xla = (sim.run(each) for each in (path, twin))
            keys = "compute_us", "step_time_us", "peak_memory_bytes"
            errors = [f"{getattr(ours, key) / getattr(xla, key) - 1:+.0%}" for key in keys]
            print(f"| {name} | {' | '.join(errors)} |")


if __name__ == "__main__":
    print_speed()
    print_estimate_errors()
