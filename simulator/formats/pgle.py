"""XLA's profiles for profile-guided latency estimation: a ProfiledInstructionsProto.

costs { name: "custom-call.1" cost_us: 176.2 }
costs { name: "3f43c8eba2192f4e18dd75896b9dab5c::fusion.7" cost_us: 10.0 }

Its `latencies` are skipped, as XLA skips them on GPU.
"""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from simulator.base.errors import InputError
from simulator.base.files import PathLike, atomic_output, read_bytes, read_text
from simulator.formats import protos
from simulator.formats.tables import check_lines

SUFFIXES = (".pbtxt", ".pb")

_PROFILE = """
Profile { repeated Cost costs = 1; repeated Latency latencies = 2 }
Cost { bytes name = 1; double cost_us = 2 }
Latency { bytes source = 1; bytes target = 2; double latency_us = 3 }
"""
_REMAT = re.compile(r"\.remat\d*$")


def read_pgle(path: PathLike, fingerprint: str = "") -> dict[str, float]:
    """The times in µs, by op name, that apply to the module with this fingerprint."""
    file = _in_folder(Path(path), fingerprint) if Path(path).is_dir() else Path(path)
    costs = _profile(file).costs
    if not costs:
        raise InputError("this profile holds no costs. Profile or export again.", file)
    times_us: dict[str, list[float]] = defaultdict(list)
    for number, cost in enumerate(costs, 1):
        if not cost.name or not 0 <= cost.cost_us < 1e18:
            which = protos.text_of(cost.name)[:80] or f"number {number:,}"
            raise InputError(f"cost {which} needs a name, and a cost_us of 0 or more.", file)
        module, _, name = protos.text_of(cost.name).rpartition("::")
        if module in ("", fingerprint):
            # Rematerialisation clones ops after scheduling; the scheduler sees only the original.
            times_us[without_remat(name)].append(cost.cost_us)
    return {name: math.fsum(t / len(each) for t in each) for name, each in times_us.items()}


def without_remat(name: str) -> str:
    return _REMAT.sub("", name)


def write_pgle(path: PathLike, times_us: Mapping[str, float]) -> None:
    """Text or binary, by the suffix."""
    from google.protobuf.text_format import MessageToBytes

    if Path(path).suffix not in SUFFIXES:
        raise InputError("XLA ignores a profile unless its name ends in .pbtxt or .pb.", path)
    with atomic_output(path) as file:
        # Messages in a row read as one, so each cost can have its own line.
        for name, time_us in times_us.items():
            profile = protos.message_class(_PROFILE)()
            cost = profile.costs.add(name=protos.bytes_of(name), cost_us=time_us)
            if Path(path).suffix == ".pb":
                file.write(profile.SerializeToString())
            else:
                cost.cost_us = float(f"{time_us:.9g}")
                file.write(MessageToBytes(profile, as_one_line=True) + b"\n")


def _in_folder(folder: Path, fingerprint: str) -> Path:
    for suffix in SUFFIXES:
        if fingerprint and (file := folder / f"{fingerprint}{suffix}").is_file():
            return file
    wanted = f"{fingerprint or '<fingerprint>'}.pbtxt"
    raise InputError(f"this folder holds no {wanted} or .pb for the module. Name the file.", folder)


def _profile(file: Path) -> protos.Message:
    if file.name.lower().removesuffix(".gz").endswith(".pb"):
        problem = "not a binary profile, or truncated. A text one's name ends in .pbtxt."
        return protos.parse_binary(_PROFILE, read_bytes(file), file, problem)
    text = read_text(file)
    check_lines(text, file)
    advice = "A profile holds lines such as: costs { name: 'fusion.1' cost_us: 10 }"
    return protos.parse_text(_PROFILE, text, file, advice, whole=True)
