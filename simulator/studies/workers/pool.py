"""Running points: in this process, on a process for each core, or on a Dask cluster."""

import gc
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from itertools import chain, islice
from typing import Any

from simulator.base.bundled import product_digest
from simulator.base.errors import InputError
from simulator.scenario.stages import Stages
from simulator.studies.workers.fingerprint import Fingerprints
from simulator.studies.workers.task import Chunk, Failure, Outcome, Task

MAX_WORKERS = 1024
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_DIED = Failure("its worker died twice, perhaps for lack of memory. Try fewer workers.")
_worker = threading.local()


def worker_count(workers: int | None) -> int:
    if workers is None:
        from loky import cpu_count

        return int(cpu_count())
    if not isinstance(workers, int) or not 1 <= workers <= MAX_WORKERS:
        raise InputError(f"workers must number from 1 to {MAX_WORKERS:,}, not {workers}.")
    return workers


class Pool:
    """With a size of one, points run in this process."""

    def __init__(self, task: Task, size: int, files: dict[str, str] | None = None) -> None:
        """A worker must see these files, with these digests."""
        self.size, self.notes = size, list[str]()
        self._task, self._stages, self._files = task, Stages(), files or {}
        self._executor: Any = None
        self._flying: dict[Future[list[Outcome] | str], Chunk] = {}

    def run(self, chunks: Iterator[Chunk]) -> Generator[Outcome, None, None]:
        """Outcomes as they come. A chunk is drawn only when a worker is nearly free for it."""
        if self.size > 1:
            try:
                yield from self._in_workers(chunks)
            except InputError as error:
                self.notes.append(f"Ran on one core, as {error}")
                chunks = chain(list(self._flying.values()), chunks)
                self.size = 1
                self.close()
        for chunk in chunks:
            yield from self._task.run(chunk, self._stages)

    def close(self) -> None:
        self._drop_workers()

    def _drop_workers(self) -> None:
        if self._executor:
            self._executor.shutdown(kill_workers=bool(self._flying))
        self._executor, self._flying = None, {}

    def _open(self) -> Executor:
        from loky import ProcessPoolExecutor

        start = {"initializer": _start_worker, "initargs": (os.getpid(),)}
        # A worker keeps graphs for its next points, which loky would take for a leak.
        env = _ONE_THREAD | {"LOKY_MAX_MEMORY_LEAK_SIZE": "4e9"}
        executor: Executor = ProcessPoolExecutor(self.size, env=env, **start)
        return executor

    def _is_death(self, error: BaseException) -> bool:
        return isinstance(error, BrokenExecutor)

    def _in_workers(self, chunks: Iterator[Chunk], alone: bool = False) -> Iterator[Outcome]:
        """After a worker's death, each point that was lost runs `alone`, to find the culprit."""
        study = _packed((self._task, product_digest(), self._files))
        while True:
            self._executor = self._executor or self._open()
            for chunk in islice(
                chunks, max((1 if alone else 2 * self.size) - len(self._flying), 0)
            ):
                self._flying[self._submit(study, chunk)] = chunk
            if not self._flying:
                return
            done, _ = wait(self._flying, return_when=FIRST_COMPLETED)
            if any(self._is_death(error) for each in done if (error := each.exception())):
                lost = [point for chunk in self._flying.values() for point in chunk]
                self._drop_workers()
                if alone:
                    yield from (Outcome(point.number, _DIED) for point in lost)
                else:
                    yield from self._in_workers(iter([[point] for point in lost]), True)
                continue
            for future in done:
                if isinstance(outcomes := future.result(), str):
                    raise InputError(outcomes)
                del self._flying[future]
                yield from outcomes

    def _submit(self, study: bytes, chunk: Chunk) -> "Future[list[Outcome] | str]":
        try:
            future: Future[list[Outcome] | str] = self._executor.submit(_run, study, _packed(chunk))
        except (BrokenExecutor, InputError) as error:
            (future := Future()).set_exception(error)
        return future


def _packed(value: object) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise InputError(f"the scenario cannot be sent to a worker: {error}.") from None


def _start_worker(parent: int) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()
    gc.set_threshold(1_000_000, 20, 100)
    # Ctrl-C is for the parent, and what a plugin prints must not land in the parent's JSON.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)
    sys.stdout = sys.stderr


def _run(study: bytes, chunk: bytes) -> list[Outcome] | str:
    """On a worker, which remembers the shared work of the study that it is in."""
    try:
        points = pickle.loads(chunk)
        if getattr(_worker, "study", None) != study:
            task, product, files = pickle.loads(study)
            if product != product_digest():
                return "a worker has another version of lhsim. Install the same one everywhere."
            for path, digest in files.items():
                if Fingerprints(task).file_digest(path) != digest:
                    return f'a worker lacks this "{path}". Put it on a file system that all share.'
            task.register_plugins()
            _worker.study, _worker.task, _worker.stages = study, task, Stages()
    except Exception as error:
        return f"a worker cannot load the scenario: {type(error).__name__}: {error}."
    return list(_worker.task.run(points, _worker.stages))
