"""What the lines around an nccl-tests log's rows say against taking its times as usual ones."""

import re
from collections.abc import Iterator, Sequence

from simulator.base.units import format_bytes
from simulator.hardware.nccl import VARIABLES, variables_in

_SETTING = re.compile(rf"\b({'|'.join(VARIABLES)}) set by environment to (\S*[^\s.])")
_OUT_OF_BOUNDS = re.compile(r"Out of bounds values ?: ?\d+ FAILED")
_ABORT = re.compile(r"\bTest (?:(?:NCCL|CUDA) )?(?:failure|timeout)\b")


def failure_notes(text: str, wrong_sizes_bytes: Sequence[int]) -> Iterator[str]:
    """`wrong_sizes_bytes` are of the rows that count wrong results."""
    advice = "Its times are read all the same: find the fault, and run it again."
    if wrong_sizes_bytes:
        count, first = len(wrong_sizes_bytes), format_bytes(wrong_sizes_bytes[0])
        yield f"The test failed: {count} row(s) have wrong results, the first at {first}. {advice}"
    elif found := _OUT_OF_BOUNDS.search(text) or _ABORT.search(text):
        line = text.count("\n", 0, found.start()) + 1
        yield f'The test failed: line {line} says "{found[0]}". {advice}'


def setting_notes(text: str) -> Iterator[str]:
    """As NCCL reports its variables, or as an echoed command or script sets them."""
    found = set(_SETTING.findall(text))
    for line in text.split("\n"):
        # NCCL's own lines may advise a setting. In a log, "#" is a prompt or starts a heading.
        if "NCCL_" in line and not re.search(r"NCCL (INFO|WARN)", line):
            found.update(variables_in(line.replace("#", " ")).items())
    settings = sorted(f"{name}={value}" for name, value in found if name in VARIABLES and value)
    if settings:
        yield (
            f"It ran with {' '.join(settings)[:200]}. Unless --set cluster.nccl states that, its "
            "times pass for those of NCCL's defaults."
        )
