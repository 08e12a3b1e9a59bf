"""A process on each core.

They are fresh interpreters, as `multiprocessing` would either run the user's script again or fork
a notebook's threads. Each outcome comes back as it is ready, and a worker that dies is replaced.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from simulator.scenario.stages import Stages
from simulator.studies.workers.task import Chunk, Failure, Outcome, Point, Task

_START = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    "from simulator.studies.workers.child import serve; serve()"
)
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _CannotSendError(Exception):
    """Something in the scenario, such as a plugin that holds a lock, lives in this process only."""


def _packed(value: object) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise _CannotSendError(f"{type(error).__name__}: {error}") from None


class _Worker:
    def __init__(self, messages: "SimpleQueue[tuple[_Worker, Any]]") -> None:
        self.points: deque[Point] = deque()
        self.has_task = False
        self.process = subprocess.Popen(
            [sys.executable, "-c", _START, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=_ONE_THREAD | dict(os.environ),
            # Ctrl-C is for the parent, which then ends its workers.
            start_new_session=True,
        )
        threading.Thread(target=self._listen, args=(messages,), daemon=True).start()

    def _listen(self, messages: "SimpleQueue[tuple[_Worker, Any]]") -> None:
        assert self.process.stdout
        with self.process.stdout as pipe, suppress(Exception):
            while True:
                messages.put((self, pickle.load(pipe)))
        messages.put((self, None))

    def send(self, packed: bytes) -> None:
        assert self.process.stdin
        # If it has died, its listener says so.
        with suppress(OSError):
            self.process.stdin.write(pickle.dumps(packed))
            self.process.stdin.flush()

    def stop(self) -> None:
        assert self.process.stdin
        self.process.kill()
        self.process.wait()
        with suppress(OSError):
            self.process.stdin.close()


class LocalPool:
    """Up to `size` worker processes. With a size of one, points run in this process."""

    def __init__(self, task: Task, size: int) -> None:
        self.size = size
        self.notes: list[str] = []
        self._task, self._stages, self._packed_task = task, Stages(), b""
        self._workers: list[_Worker] = []
        self._messages: SimpleQueue[tuple[_Worker, Any]] = SimpleQueue()
        self._again: deque[Chunk] = deque()
        self._crashed: set[int] = set()

    def run(self, chunks: Iterator[Chunk]) -> Generator[Outcome, None, None]:
        """Outcomes as they come. A chunk is drawn only when a worker is free for it."""
        if self.size > 1:
            try:
                yield from self._in_workers(chunks)
            except _CannotSendError as error:
                self.notes.append(f"Ran on one core, as workers cannot be given this: {error}")
                self._again.extend(worker.points for worker in self._workers)
                self.size = 1
                self.close()
        while (chunk := self._next(chunks)) is not None:
            yield from self._task.run(chunk, self._stages)

    def close(self) -> None:
        while self._workers:
            self._workers.pop().stop()

    def _next(self, chunks: Iterator[Chunk]) -> Chunk | None:
        return self._again.popleft() if self._again else next(chunks, None)

    def _in_workers(self, chunks: Iterator[Chunk]) -> Iterator[Outcome]:
        while self._keep_busy(chunks):
            worker, message = self._messages.get()
            if isinstance(message, Outcome):
                worker.points.popleft()
                yield message
            elif message is None:
                yield from self._after_death(worker)
            else:
                raise _CannotSendError(message)

    def _keep_busy(self, chunks: Iterator[Chunk]) -> bool:
        given = []
        while sum(bool(worker.points) for worker in self._workers) < self.size:
            if (chunk := self._next(chunks)) is None:
                break
            worker = next((each for each in self._workers if not each.points), None)
            if worker is None:
                self._workers.append(worker := _Worker(self._messages))
            worker.points.extend(chunk)
            given.append(worker)
        # Sending a large task waits for its reader, so all are started first.
        for worker in given:
            if not worker.has_task:
                self._packed_task = self._packed_task or _packed(self._task)
                worker.send(self._packed_task)
                worker.has_task = True
            worker.send(_packed(list(worker.points)))
        return any(worker.points for worker in self._workers)

    def _after_death(self, worker: _Worker) -> Iterator[Outcome]:
        """Its point gets a second try, since the cause may have lain elsewhere."""
        self._workers.remove(worker)
        worker.stop()
        if worker.points and worker.points[0].number in self._crashed:
            problem = (
                f"its worker died twice (exit status {worker.process.returncode}), perhaps for "
                "lack of memory. Try fewer workers."
            )
            yield Outcome(worker.points.popleft().number, Failure(problem))
        elif worker.points:
            self._crashed.add(worker.points[0].number)
        if worker.points:
            self._again.append(worker.points)
