"""Writes the errors of a trace's replay and of a what-if on its network. Nothing is fitted.

    python -m tools.refit.replays ../shared/data/gpu/torch

Each job's folder has `facts.json`, and a trace `wire_xN.json.gz` with collectives N times as long.
"""

import json
import sys
from collections import defaultdict
from itertools import permutations
from pathlib import Path
from typing import Any

from simulator.scenario.ranges import FASTER_NETWORK, REPLAY, SLOWER_NETWORK, work_of
from simulator.scenario.run import run
from tools.refit.errors import summary, write_errors


def trace_errors(folder: Path) -> dict[str, dict[str, Any]]:
    ratios: dict[str, list[tuple[str, float]]] = defaultdict(list)
    for job in sorted(path.parent for path in folder.glob("*/facts.json")):
        runs = json.loads((job / "facts.json").read_text("utf-8"))["runs"]
        steps_us = {each["wire_slowdown"]: each["step_us"] for each in runs}
        paths = {wire: job / f"wire_x{wire:g}.json.gz" for wire in steps_us}
        replays_us = {wire: run(path).step_time_us for wire, path in paths.items()}
        ratios[REPLAY] += [(job.name, steps_us[wire] / replays_us[wire]) for wire in paths]
        for before, after in permutations(paths, 2):
            what_if = run(paths[before], {"truth.network_efficiency": before / after})
            miss_us = replays_us[after] - what_if.step_time_us
            # The miss is put down to the time by which the collectives were repriced.
            ratio = 1 + miss_us / abs(work_of(what_if.timeline).repriced_collectives_us)
            ratios[SLOWER_NETWORK if after > before else FASTER_NETWORK].append((job.name, ratio))
            error = what_if.step_time_us / replays_us[after] - 1
            print(f"{job.name}, from × {before:g} to × {after:g}: {error:+.1%}")
    return {name: summary(each) for name, each in ratios.items()}


if __name__ == "__main__":
    write_errors(trace_errors(Path(sys.argv[1])))
