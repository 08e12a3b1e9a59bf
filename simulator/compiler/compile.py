"""StableHLO to the HLO text that XLA makes of it for a GPU, with no GPU present.

XLA runs in a process of its own: it reads its flags once, it aborts on some faults, and we stop it
when it has scheduled the module, before it spends minutes on machine code.
"""

import json
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from subprocess import Popen
from typing import Any

from simulator.base.errors import InputError
from simulator.base.files import read_text
from simulator.compiler import worker
from simulator.compiler.installed import installed_jax
from simulator.compiler.pjrt import Transform
from simulator.compiler.target import target_config, topology
from simulator.hardware.cluster import Cluster

# Autotuning needs a device, and without it a Triton matmul gets a placeholder tile.
NO_DEVICE_FLAGS = ("--xla_gpu_autotune_level=0", "--xla_gpu_enable_triton_gemm=false")
_POLL_S = 0.05
_FLAG = re.compile(r"""(?:"[^"]*"|'[^']*'|\S)+""")
# From JAX 0.12 on, XLA asks a GPU how much scratch memory attention needs. Under another name it is
# any custom call, which XLA lays out and schedules alike. One length keeps bytecode valid.
_ATTENTION, _IN_DISGUISE = b"__cudnn$fmha", b"__lhsim$fmha"
_NEEDS_A_DEVICE = re.compile(r"StreamExecutor is null|[Dd]eviceless|cuInit|[Nn]o (?:visible )?GPU")


@dataclass(frozen=True)
class Program:
    """StableHLO; or, with `is_hlo`, an unoptimised module as a dump holds it."""

    text: str = field(repr=False)
    # jax.jit's compiler_options.
    options: Mapping[str, object] = field(default_factory=dict)
    is_hlo: bool = False
    # Its collectives are in place. Such a module may not state its GPUs.
    is_partitioned: bool = False
    devices: int | None = None

    @property
    def grid(self) -> tuple[int, int]:
        """Replicas and partitions."""
        keys = ("num_replicas|replica_count", "num_partitions")
        head = self.text.partition("\n")[0] if self.is_hlo else self.text
        found = [re.search(rf"(?:{key}) ?= ?(\d+)", head) for key in keys]
        replicas, partitions = (int(match[1]) if match else 1 for match in found)
        return replicas, (self.devices or replicas * partitions) // replicas


def compile_for_gpu(
    program: Program,
    cluster: Cluster,
    flags: Sequence[str] = (),
    transform: Transform | None = None,
    while_waiting: Callable[[], None] = lambda: None,
) -> str:
    """XLA_FLAGS applies as it would on the cluster, and `flags` after it. `transform` gets the
    module once it is scheduled. What `while_waiting` raises ends the compile."""
    replicas, partitions = program.grid
    job = {
        "target": target_config(cluster.gpu),
        "topology": topology(cluster, replicas * partitions),
        "replicas": replicas,
        "partitions": partitions,
        "options": {key: each for key, each in program.options.items() if "xla_dump" not in key},
        "is_hlo": program.is_hlo,
        "is_partitioned": program.is_partitioned,
        "transforms": transform is not None,
    }
    with tempfile.TemporaryDirectory(prefix="lhsim-") as name:
        folder = Path(name)
        (folder / "job.json").write_text(json.dumps(job, default=str))
        (folder / "program").write_bytes(program.text.encode().replace(_ATTENTION, _IN_DISGUISE))
        with _child(folder, flags) as (child, connection):
            while child.poll() is None and _scheduled_module(folder) is None:
                while_waiting()
                if connection.poll(_POLL_S):
                    connection.send(_answer(transform, *connection.recv()))
        if (text := _scheduled_module(folder)) is None:
            raise InputError(_failure((folder / "log").read_text(errors="replace")))
        return text.replace(_IN_DISGUISE.decode(), _ATTENTION.decode())


def flags_in_force() -> list[str]:
    """The user's, less those that dump."""
    return [
        f for f in _FLAG.findall(os.environ.get("XLA_FLAGS", "")) if not f.startswith("--xla_dump")
    ]


@contextmanager
def _child(folder: Path, flags: Sequence[str]) -> Iterator[tuple["Popen[bytes]", Connection]]:
    dump = [f'--xla_dump_to="{folder / "dump"}"', "--xla_dump_hlo_as_text"]
    with installed_jax() as release:
        dump += ["--xla_dump_compact_gte=false"] * ("xla_dump_compact_gte" in release.flag_types)
    every = " ".join([*NO_DEVICE_FLAGS, *flags_in_force(), *flags, *dump])
    # Without the last, JAX may ask a cloud's metadata server whether it runs on a TPU.
    settings = {"XLA_FLAGS": every, "JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1"}
    ours, its = Pipe()
    command = [sys.executable, "-P", worker.__file__, str(folder), str(its.fileno())]
    with (
        ours,
        its,
        (folder / "log").open("wb") as log,
        Popen(
            command,
            env=os.environ | settings,
            stdout=log,
            stderr=log,
            pass_fds=[its.fileno()],
        ) as child,
    ):
        try:
            yield child, ours
        finally:
            child.kill()


def _answer(transform: Transform | None, name: str, arguments: Any) -> Any:
    if name == worker.TRANSFORM and transform:
        changed = transform(arguments.replace(_IN_DISGUISE, _ATTENTION))
        return changed and changed.replace(_ATTENTION, _IN_DISGUISE)
    answer = worker.run_callback(name, arguments)
    if isinstance(answer, tuple):
        bytecode, *shardings = answer
        return bytecode.replace(_ATTENTION, _IN_DISGUISE), *shardings
    return answer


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
