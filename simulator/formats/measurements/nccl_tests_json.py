"""The JSON that nccl-tests writes with -J, as the log that it prints beside it.

{"args": ["all_reduce_perf", ...], "config": {"ngpus": 1, "devices": [{"rank": 0, ...}]},
 "results": [{"size": 1024, "count": 256, "out_of_place": {"time": 31.2, ...}, ...}]}
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from simulator.base import limits
from simulator.base.documents import parse_document
from simulator.base.errors import InputError
from simulator.base.files import PathLike


def is_nccl_tests_json(text: str) -> bool:
    return text.lstrip().startswith("{") and bool(re.search(r'"out_of_place"\s*:', text))


def as_log(text: str, path: PathLike) -> str:
    report = parse_document(text, Path(path)).data
    try:
        return "\n".join(_lines(report))
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        problem = "this is not the JSON of nccl-tests, with `config` and `results`. Give its log."
        raise InputError(problem, path) from None


def _lines(report: Any) -> Iterator[str]:
    config, results = report["config"], report["results"]
    yield f"# {report['args'][0]}"
    yield from (f"# {each}" for each in report.get("env") or () if str(each).startswith("NCCL_"))
    # A process lists only the first of its GPUs.
    each_has = int(config["nthreads"]) * int(config["ngpus"])
    if each_has * len(config["devices"]) > limits.MAX_RANKS:
        raise ValueError
    for device in config["devices"]:
        for place in range(each_has):
            yield (
                f"# Rank {device['rank'] + place} Group {device['group']} Pid 0 on "
                f"{device['hostname']} device {device['device'] + place} "
                f"[{device['device_hex']}] {device['device_info']}"
            )
    is_host_time = any("cpu_time" in (row["in_place"] or ()) for row in results)
    yield f"# size count type redop root {'cputime' if is_host_time else 'time'}"
    for row in results:
        halves = (_half(row[key] or row["in_place"]) for key in ("out_of_place", "in_place"))
        named = (str(row[key]) for key in ("size", "count", "type", "redop", "root"))
        yield " ".join([*named, *halves])


def _half(half: Any) -> str:
    figures = (f"{float(half.get(key, 0)):.4f}" for key in ("time", "alg_bw", "bus_bw"))
    wrong = half.get("nwrong")
    return " ".join([*figures, "N/A" if wrong is None else f"{float(wrong):.0f}"])
