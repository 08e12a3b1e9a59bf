"""Compile, with real XLA, the collectives and matmuls that the reference modules lack.

    python benchmarks/xla_cost_cases.py --jax-python JAX_VENV/bin/python --out CORPUS

It then prints the parity table of that corpus. The oracle is ../shared/tools/xla_oracle.
"""

import argparse
import subprocess
from pathlib import Path

from simulator.accuracy.validation.xla import validate_xla
from simulator.views.text import print_tables

SHARED = Path(__file__).resolve().parents[2] / "shared"
APART = " ".join(
    f"--xla_gpu_{kind}_combine_threshold_bytes=0"
    for kind in ("all_gather", "all_reduce", "reduce_scatter", "collective_permute")
)
OPTIONS = f"{APART} --xla_gpu_analytical_latency_estimator_options="
NETWORK = "nccl_op_launch_us=20,nic_speed_gbps=37.5,chunk_prep_us=3,rtt_us=11,chunk_size_bytes=9999"
# Nodes, GPUs a node, target, tag and flags. Without APART, XLA combines like collectives.
CASES = [
    (4, 8, "h100_sxm", "apart", APART),
    (4, 8, "b200", "apart", APART),
    (4, 8, "h100_sxm", "network", OPTIONS + NETWORK),
    (2, 8, "h100_sxm", "node4", OPTIONS + "gpus_per_node=4"),
    (2, 8, "h100_sxm", "node16", OPTIONS + "gpus_per_node=16"),
    (2, 8, "h100_sxm", "partition4", OPTIONS + "partition_size=4"),
    (2, 8, "h100_sxm", "partition16", OPTIONS + "partition_size=16"),
    (2, 8, "h100_sxm", "combined", "--xla_gpu_collective_permute_combine_threshold_bytes=99999999"),
    (2, 4, "h100_sxm", "apart", APART),
    (2, 16, "b200", "apart", APART),
]


def braces(groups):
    return "{" + ",".join("{" + ",".join(map(str, group)) + "}" for group in groups) + "}"


def layouts(ranks):
    """Groups of every size, of neighbours and strided, and two kinds that lie unevenly."""
    for size in (2, 4, 8, 16, 32):
        if size <= ranks:
            yield [range(base, base + size) for base in range(0, ranks, size)]
        if size < ranks:
            yield [range(first, ranks, ranks // size) for first in range(ranks // size)]
    yield [[(base + 2 + i) % ranks for i in range(4)] for base in range(0, ranks, 4)]


def pairings(ranks):
    yield [(r, r + 1) for r in range(0, ranks, 2)]
    yield [(r, r ^ 1) for r in range(ranks)]
    yield [(r, r // 4 * 4 + (r + 1) % 4) for r in range(ranks)]
    yield [(0, 1), (1, 2), (2, 3)]
    yield [(r, (r + 1) % ranks) for r in range(ranks)]
    yield [(0, ranks - 1)]


def cases(ranks):
    """Each op as its result's shape, its opcode, its operands' shapes and its attributes."""
    for groups in layouts(ranks):
        n, among = len(groups[0]), f"replica_groups={braces(groups)}"
        by_id = f"{among}, use_global_device_ids=true"
        for width in (3, 100_000, 786_432, 40_000_000):
            whole, part = f"bf16[{n},{width}]", f"bf16[1,{width}]"
            yield whole, "all-gather", [part], f"{by_id}, dimensions={{0}}"
            yield whole, "all-reduce", [whole], f"{by_id}, to_apply=add"
            yield part, "reduce-scatter", [whole], f"{by_id}, dimensions={{0}}, to_apply=add"
            yield whole, "all-to-all", [whole], f"{among}, dimensions={{0}}"
    for pairs in pairings(ranks):
        for shape in ("bf16[100]", "bf16[3000000]", "bf16[5000000]"):
            yield shape, "collective-permute", [shape], f"source_target_pairs={braces(pairs)}"
    dims = "lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}, "
    dims += "rhs_contracting_dims={1}"
    for given, result in (("bf16", "bf16"), ("f32", "f32"), ("f16", "f16"), ("bf16", "f32")):
        for b, m, n, k in ((1, 96, 200, 128), (3, 700, 1500, 3000), (8, 8192, 512, 5000)):
            operands = [f"{given}[{b},{m},{k}]", f"{given}[{b},{k},{n}]"]
            yield f"{result}[{b},{m},{n}]", "dot", operands, dims


def module(ranks):
    lines, results, count = [], [], 0
    for index, (shape, opcode, operands, attributes) in enumerate(cases(ranks)):
        names = [f"p{count + i}" for i in range(len(operands))]
        lines += [f"{p} = {s} parameter({p[1:]})" for p, s in zip(names, operands, strict=True)]
        count += len(operands)
        channel = "" if opcode == "dot" else f", channel_id={index + 1}"
        lines.append(f"r{index} = {shape} {opcode}({', '.join(names)}), {attributes}{channel}")
        results.append(f"r{index}")
    add = "add {\n a = bf16[] parameter(0)\n b = bf16[] parameter(1)\n ROOT s = bf16[] add(a, b)\n}"
    body = "\n ".join([*lines, f"ROOT out = tuple({', '.join(results)})"])
    return f"HloModule jit_cases, num_partitions={ranks}\n{add}\nENTRY main {{\n {body}\n}}\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jax-python", required=True, help="a Python with jax[cuda12]==0.10.2")
    parser.add_argument("--out", type=Path, required=True, help="the corpus folder to write")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    def build(source, target, *options):
        command = [args.jax_python, "-B", SHARED / "tools/xla_oracle/build.py", source, *options]
        command += ["--target", SHARED / f"data/hlo/public/gpu_specs/{target}.txtpb"]
        subprocess.run([*command, "--out", args.out, "--variants", "lhs_sol"], check=True)

    for nodes, gpus, target, tag, flags in CASES:
        source = args.out / f"cases_{nodes}x{gpus}.hlo"
        source.write_text(module(nodes * gpus))
        build(source, target, "--tag", tag, f"--flags={flags}")
    build(f"{Path(__file__).with_name('xla_cost_programs.py')}:several_arrays_2x8", "h100_sxm")
    print_tables(validate_xla(args.out / "manifest.json").extra_tables)


if __name__ == "__main__":
    main()
