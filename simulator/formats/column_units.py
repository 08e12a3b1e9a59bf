"""The unit in a column's header: "Step time (ms)", nic_GBps, peak_memory_gib."""

import re
from typing import NamedTuple

from simulator.base.units import parse_bytes, parse_us

TIME_UNITS = {unit: unit for unit in ("ns", "us", "ms", "s")} | {
    name + plural: unit
    for unit, names in (
        ("ns", "nsec nanosecond"),
        ("us", "usec microsecond"),
        ("ms", "msec millisecond"),
        ("s", "sec second"),
    )
    for name in names.split()
    for plural in ("", "s")
}
_TIME = re.compile(rf"(\w+?)(?<!_per)(?:_in)?_({'|'.join(TIME_UNITS)})")
_SIZE = re.compile(r"(\w+?)(?:_in)?_((?:[kmgt]i?)?(?:b|bytes))")
_RATE = re.compile(
    r"(\w+?)(?:_(?:bandwidth|bw|speed|rate))?(?:_in)?"
    r"_([kmgt]i?|)(b|bits?|bytes?)(ps|(?:_per)?_s(?:ec)?)"
)


class ColumnUnit(NamedTuple):
    # What is measured, such as ("step_time", "time"). Columns that share it convert to each other.
    quantity: tuple[str, str]
    # In µs, bytes or bytes a second. None if it could be bits or bytes.
    scale: float | None


def plain_name(header: str) -> str:
    """ "Time (µs)" → time_us."""
    header = header.lower().replace("µ", "u").replace("μ", "u")
    return re.sub(r"[\W_]+", "_", header).strip("_")


def unit_of(header: str) -> ColumnUnit | None:
    name = plain_name(header[:200])
    if rate := _RATE.fullmatch(name):
        bits = _bits_in(rate, header)
        return ColumnUnit((rate[1], "rate"), bits and parse_bytes(f"1{rate[2]}B") * bits / 8)
    if time := _TIME.fullmatch(name):
        return ColumnUnit((time[1], "time"), parse_us(f"1{TIME_UNITS[time[2]]}"))
    if size := _SIZE.fullmatch(name):
        return ColumnUnit((size[1], "size"), parse_bytes(f"1{size[2]}"))
    return None


def _bits_in(rate: re.Match[str], header: str) -> int | None:
    """Only its case tells b from B, and a header may have lost that."""
    if rate[3] != "b":
        return 1 if rate[3].startswith("bit") else 8
    written = next(iter(re.findall(r"(?i)[kmgt]?i?b", header)[::-1]), "b")
    if header.isupper() or written.islower():
        # gbps and GBPS stand for bits by custom, and gb/s for either.
        return 1 if rate[4] == "ps" else None
    return 8 if written.endswith("B") else 1
