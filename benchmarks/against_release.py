"""CPU time of five commands, beside an earlier commit's in the same run.

    python benchmarks/against_release.py [COMMIT] [CASE ...]

The two take turns, and each figure is the least of several runs. Workers' time counts.
"""

import compileall
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
GPT = ["run", str(ROOT / "benchmarks/gpt_175b.yaml")]
# Each with its number of runs.
CASES = {
    "mixtral": (["run", "mixtral_8x7b_2x8"], 7),
    "gpt-175b": (GPT, 7),
    "straggler": ([*GPT, "--set", "execution.stragglers={0: 1.2}"], 5),
    "jitter": ([*GPT, "--set", "execution.jitter=0.05"], 2),
    "plan": (["plan", "which_plan_trains_llama_70b_fastest"], 3),
}


def cpu_s(tree, arguments, scratch):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    environment = {"PYTHONPATH": str(tree), "LHSIM_CACHE_DIR": str(scratch / f"{tree.name}-cache")}
    command = [sys.executable, "-m", "simulator", *arguments]
    subprocess.run(
        command, cwd=scratch, env=os.environ | environment, check=True, capture_output=True
    )
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main(commit="f8480c9", *names):
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        (old := scratch / "old").mkdir()
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, stdout=-1).stdout
        subprocess.run(["tar", "x"], cwd=old, input=archive, check=True)
        for tree in (old, ROOT):
            compileall.compile_dir(tree / "simulator", quiet=1)
        print(f"| case | {commit} | now | faster |\n|---|--:|--:|--:|")
        for name in names or CASES:
            arguments, runs = CASES[name]
            pairs = [[cpu_s(tree, arguments, scratch) for tree in (old, ROOT)] for _ in range(runs)]
            then_s, now_s = map(min, zip(*pairs, strict=True))
            print(f"| {name} | {then_s:.2f} s | {now_s:.2f} s | {then_s / now_s:.1f}× |")


if __name__ == "__main__":
    main(*sys.argv[1:])
