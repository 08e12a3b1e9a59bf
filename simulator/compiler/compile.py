"""StableHLO to the HLO text that XLA makes of it for a GPU, with no GPU present.

XLA runs in a process of its own: it reads its flags once, it aborts on some faults, and we stop it
when it has scheduled the module, before it spends minutes on machine code.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

from simulator.base.errors import InputError
from simulator.base.files import read_text
from simulator.compiler import worker
from simulator.compiler.target import target_config, topology
from simulator.hardware.cluster import Cluster

# Autotuning needs a device, and without it a Triton matmul gets a placeholder tile.
_NO_DEVICE_FLAGS = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"
_POLL_S = 0.05
# From JAX 0.12 on, XLA asks a GPU how much scratch memory attention needs. Under another name it is
# any custom call, which XLA lays out and schedules alike. One length keeps bytecode valid.
_ATTENTION, _IN_DISGUISE = b"__cudnn$fmha", b"__lhsim$fmha"
_NEEDS_A_DEVICE = re.compile(r"StreamExecutor is null|[Dd]eviceless|cuInit|[Nn]o (?:visible )?GPU")


def compile_for_gpu(stablehlo: str, cluster: Cluster, options: Mapping[str, object]) -> str:
    """`options` are jax.jit's compiler_options. XLA_FLAGS applies as it would on the cluster."""
    replicas, partitions = (_count(stablehlo, key) for key in ("num_replicas", "num_partitions"))
    job = {
        "target": target_config(cluster.gpu),
        "topology": topology(cluster, replicas * partitions),
        "replicas": replicas,
        "partitions": partitions,
        "options": {key: value for key, value in options.items() if "xla_dump" not in key},
    }
    with tempfile.TemporaryDirectory(prefix="lhsim-") as name:
        folder = Path(name)
        (folder / "job.json").write_text(json.dumps(job, default=str))
        (folder / "program.mlir").write_bytes(stablehlo.encode().replace(_ATTENTION, _IN_DISGUISE))
        text = _run_until_scheduled(folder)
        if text is None:
            raise InputError(_failure((folder / "log").read_text(errors="replace")))
        return text.replace(_IN_DISGUISE.decode(), _ATTENTION.decode())


def _count(stablehlo: str, key: str) -> int:
    match = re.search(rf"mhlo\.{key} = (\d+)", stablehlo)
    return int(match[1]) if match else 1


def _run_until_scheduled(folder: Path) -> str | None:
    own = [f for f in os.environ.get("XLA_FLAGS", "").split() if not f.startswith("--xla_dump")]
    flags = " ".join([_NO_DEVICE_FLAGS, *own, "--xla_dump_to=dump", "--xla_dump_hlo_as_text"])
    # Without the last, JAX may ask a cloud's metadata server whether it runs on a TPU.
    settings = {"XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1"}
    ours, its = Pipe()
    command = [sys.executable, "-P", worker.__file__, str(folder), str(its.fileno())]
    with (
        ours,
        its,
        (folder / "log").open("wb") as log,
        subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | settings,
            stdout=log,
            stderr=log,
            pass_fds=[its.fileno()],
        ) as child,
    ):
        try:
            while child.poll() is None and _scheduled_module(folder) is None:
                _answer(ours)
        finally:
            child.kill()
    return _scheduled_module(folder)


def _answer(child: Connection) -> None:
    if child.poll(_POLL_S):
        answer = worker.run_callback(*child.recv())
        if isinstance(answer, tuple):
            bytecode, *shardings = answer
            answer = bytecode.replace(_ATTENTION, _IN_DISGUISE), *shardings
        child.send(answer)


def _scheduled_module(folder: Path) -> str | None:
    """Its text once it is whole. XLA writes its files in no fixed order, and the entry last."""
    for path in folder.glob("dump/*gpu_after_optimizations.txt"):
        if b"\n}" in path.read_bytes().partition(b"\nENTRY ")[2]:
            return read_text(path)
    return None


def _failure(log: str) -> str:
    lines = [line for line in log.splitlines() if line.strip()]
    causes = [line for line in lines if re.match(r"F\d{4} |[\w.]*(Error|Exception)\b", line)]
    cause = (causes or lines or ["it gave no reason, and may have run out of memory"])[-1][:600]
    if "topology not implemented" in cause:
        advice = 'That needs Linux and JAX\'s CUDA plugin: pip install "jax[cuda12]".'
    elif _NEEDS_A_DEVICE.search(cause):
        op = re.search(r"custom call: (\S+)", cause)
        advice = (
            f"XLA needs a real GPU for {op[1] if op else 'one of its ops'}. Use another form of "
            "it, or run the program on a GPU with XLA_FLAGS=--xla_dump_to=DIR, and give lhsim DIR."
        )
    elif "XLA_FLAGS" in cause or "Flag parsing failed" in cause:
        advice = "Correct XLA_FLAGS: XLA would abort on the cluster too."
    else:
        advice = ""
    return f"XLA could not compile this for a GPU: {cause.rstrip('.')}. {advice}".rstrip()
