"""Take a release's flags and measured tables from the release itself.

    PYTHON tools/xla_release.py

PYTHON has jax[cuda12] at that release, and protobuf; `nm` must be on the path. The script rewrites
`flags` in models/xla/VERSION.yaml, which for a new release starts as a copy of the last, and the
tables in models/tables/. The other keys are found by compiling: see docs/contributing.md.
"""

import math
import mmap
import os
import re
import subprocess
import sys
import textwrap
from collections import defaultdict
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

MODELS = Path(__file__).resolve().parents[1] / "models"
READ_FLAGS = (
    "from jaxlib import xla_client; "
    "xla_client.CompileOptions().executable_build_options.debug_options"
)
# XLA cuts its message at 15,000 characters.
FLAGS_AT_ONCE = 100
TABLES = ("sm_90", "sm_100_B200", "sm_100_GB200")
CREDIT = """# version: 1
# Measured by the OpenXLA project (openxla/xla, Apache-2.0), as built into JAX.
"""


def main():
    plugin = Path(find_spec("jax_plugins.xla_cuda12").origin).with_name("xla_cuda_plugin.so")
    with plugin.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as binary:
        words = {word.decode() for word in re.findall(rb"(?<=\0)\w*xla_[a-z0-9_]+(?=\0)", binary)}
        data = dict(constants(plugin, binary))
    pool = descriptors(data, "xla/service/gpu/model/hlo_op_profile.proto", "xla/xla.proto")
    words |= set(pool.FindMessageTypeByName("xla.DebugOptions").fields_by_name)
    # The linker stores a string that ends another only once.
    names = {word[found.start() :] for word in words for found in re.finditer("xla_", word)}
    write_flags(flag_types(sorted(names)))
    write_collectives(table(data, pool, "collective", "xla.gpu.DeviceHloInstructionProfiles"))
    write_matmuls(table(data, pool, "matmul", "xla.GemmPerfTable"))


def constants(plugin, binary):
    """The plugin's tables and message descriptors. Each ends in a NUL."""
    listing = subprocess.run(["nm", "-S", "-p", plugin], capture_output=True, text=True, check=True)
    wanted = r"^(\w+) (\w+) [rR] (\S*(?:protodef|PTable|perf_table)\S*)$"
    for at, size, name in re.findall(wanted, listing.stdout, re.M):
        yield name, binary[int(at, 16) : int(at, 16) + int(size, 16) - 1]


def descriptors(data, *needed):
    parse = descriptor_pb2.FileDescriptorProto.FromString
    files = {file.name: file for file in (parse(data[key]) for key in data if "protodef" in key)}
    pool = descriptor_pool.DescriptorPool()

    def add(name):
        if file := files.pop(name, None):
            for dependency in file.dependency:
                add(dependency)
            pool.Add(file)

    for name in needed:
        add(name)
    return pool


def flag_types(names):
    """What each flag takes. Only a boolean may stand bare, and a number names what it refuses."""
    others = set(names) - accepted(names, "")
    types = dict.fromkeys(set(names) - others, "boolean")
    for name in accepted(sorted(others), "=1"):
        if "Couldn't interpret" not in complaint([name], "=x"):
            types[name] = "text"
        else:
            types[name] = (
                "integer" if "Couldn't interpret" in complaint([name], "=.5") else "number"
            )
    return types


def accepted(names, value):
    """The names that XLA knows in this form. It lists the others, unless a value stops it first."""
    if len(names) <= FLAGS_AT_ONCE:
        said = complaint(names, value)
        if not said or "Unknown flag" in said:
            return set(names) - set(re.findall(r"--(\w+)", said.partition("Unknown flag")[2]))
        if len(names) == 1:
            return set(names)
    half = len(names) // 2
    return accepted(names[:half], value) | accepted(names[half:], value)


def complaint(names, value):
    flags = " ".join(f"--{name}{value}" for name in names)
    outcome = subprocess.run(
        [sys.executable, "-c", READ_FLAGS],
        env=os.environ | {"XLA_FLAGS": flags},
        capture_output=True,
        text=True,
    )
    return outcome.stderr if outcome.returncode else ""


def write_flags(types):
    path = MODELS / "xla" / f"{version('jax')}.yaml"
    lines = [path.read_text().partition("\nflags:")[0], "flags:"]
    for kind in ("boolean", "integer", "number", "text"):
        names = " ".join(sorted(name for name in types if types[name] == kind))
        indent = {"initial_indent": "    ", "subsequent_indent": "    "}
        lines += [f"  {kind}: >-", *textwrap.wrap(names, 100, break_long_words=False, **indent)]
    path.write_text("\n".join(lines) + "\n")


def table(data, pool, kind, message):
    (name,) = [key for key in data if re.search(f"(?i){kind}_?p", key) and "protodef" not in key]
    empty = message_factory.GetMessageClass(pool.FindMessageTypeByName(message))()
    if "table_pb" in name:
        return empty.FromString(data[name]).entries
    return text_format.Parse(data[name].decode(), empty).entries


def write_collectives(devices):
    rows = defaultdict(dict)
    for device in TABLES:
        for entry in devices[device].entries:
            op = entry.instruction
            pairs = {(pair.source, pair.target) for pair in op.source_target_pairs}
            groups = op.iota_collective_device_list
            ranks = groups.num_devices_per_group
            size_bytes = 4 * math.prod(op.shape.dimensions)
            size_bytes *= ranks if op.opcode == "reduce-scatter" else 1
            pattern = pattern_of(pairs) if pairs else f"{groups.num_replica_groups}x{ranks}"
            row = rows[device, op.opcode, pattern]
            row.setdefault(size_bytes, entry.network_throughput_bytes_per_sec)
    lines = [
        ",".join([*key, " ".join(f"{size}:{row[size]}" for size in sorted(row))])
        for key, row in sorted(rows.items())
    ]
    (MODELS / "tables/xla_collectives.csv").write_text(
        f"{CREDIT}# `pattern` is GROUPSxRANKS or, for a permute, how its pairs lie.\n"
        "# Each rate is BYTES:BYTES_PER_SECOND, the size ÷ the measured time, for f32.\n"
        "table,kind,pattern,rates\n" + "\n".join(lines) + "\n"
    )


def pattern_of(pairs):
    if not {source for source, _ in pairs} & {target for _, target in pairs}:
        return "one_way"
    mutual = all((target, source) in pairs for source, target in pairs)
    return "two_way_all_mutual" if mutual else "two_way_non_mutual"


def write_matmuls(devices):
    rows = defaultdict(dict)
    for device in filter(devices.__contains__, TABLES):
        for entry in devices[device].entries:
            for types, rate in entry.flops.items():
                key = (device, *re.split("x|->", types), entry.b, entry.m, entry.n)
                rows[key][entry.k] = rate
    lines = [
        ",".join([*map(str, key), " ".join(f"{k}:{row[k]}" for k in sorted(row))])
        for key, row in sorted(rows.items())
    ]
    (MODELS / "tables/xla_matmuls.csv").write_text(
        f"{CREDIT}# Each rate is K:FLOPS_PER_SECOND.\n"
        "table,lhs,rhs,out,batch,m,n,rates\n" + "\n".join(lines) + "\n"
    )


if __name__ == "__main__":
    main()
