"""The same points on a Dask cluster, whose workers have this lhsim and see the same files."""

import threading
import uuid
from collections.abc import Generator, Iterator
from itertools import islice
from typing import Any

from simulator.base.errors import InputError
from simulator.scenario.stages import Stages
from simulator.studies.workers.fingerprint import Fingerprints, product_digest
from simulator.studies.workers.task import Chunk, Failure, Outcome, Task

_CONNECT_S = 10
_FIRST_WORKER_S = 120
# Chunks in flight for each thread: enough to keep it busy across a round trip.
_AHEAD = 3
_thread = threading.local()


class DaskPool:
    def __init__(self, task: Task, files: dict[str, str], cluster: Any) -> None:
        """`cluster` is a scheduler's address, or a client, which is left open."""
        self.notes: list[str] = []
        self._owns_client = isinstance(cluster, str)
        self._client = _connect(cluster)
        self._study = (uuid.uuid4().hex, task, product_digest(), files)
        self._sent: Any = None
        self._flying: dict[Any, Chunk] = {}

    @property
    def size(self) -> int:
        return max(1, sum(self._client.nthreads().values()))

    def run(self, chunks: Iterator[Chunk]) -> Generator[Outcome, None, None]:
        import distributed

        client: Any = distributed
        finished = client.as_completed(loop=self._client.loop)
        try:
            self._client.wait_for_workers(1, timeout=_FIRST_WORKER_S)
            # A task rather than scattered data, so that Dask makes it again if its worker dies.
            self._sent = self._sent or self._client.submit(bytes, _packed(self._study), pure=False)
            while True:
                for chunk in islice(chunks, max(0, _AHEAD * self.size - len(self._flying))):
                    future = self._client.submit(_run, self._sent, _packed(chunk), pure=False)
                    self._flying[future] = chunk
                    finished.add(future)
                if not self._flying:
                    return
                for future in finished.next_batch():
                    yield from _outcomes(future, self._flying.pop(future))
        except TimeoutError:
            problem = f"the Dask cluster had no worker for {_FIRST_WORKER_S} s. Start some."
            raise InputError(problem) from None
        except InputError:
            raise
        except Exception as error:
            problem = f"the Dask cluster failed ({type(error).__name__}: {error}). Run it again."
            raise InputError(problem) from error

    def close(self) -> None:
        if self._flying and self._client.status == "running":
            self._client.cancel(list(self._flying))
        if self._owns_client:
            self._client.close()


def _connect(cluster: Any) -> Any:
    try:
        import distributed
        from distributed.comm.addressing import get_address_host
    except ImportError:
        raise InputError("Dask is not installed. Run: pip install distributed") from None
    client: Any = distributed.Client
    if isinstance(cluster, client):
        return cluster
    if not isinstance(cluster, str) or not cluster.strip():
        raise InputError(f"`dask` takes an address or a distributed.Client, not {cluster!r:.60}.")
    try:
        # A client that fails on a malformed address is left half made, and hangs at exit.
        get_address_host(cluster)
        return client(cluster, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError, RuntimeError):
        problem = f'no Dask scheduler answers at "{cluster}". Give it as tcp://HOST:PORT.'
        raise InputError(problem) from None


def _packed(value: object) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise InputError(f"the scenario cannot be sent to Dask's workers: {error}.") from None


def _outcomes(future: Any, chunk: Chunk) -> list[Outcome]:
    from distributed import KilledWorker

    try:
        outcomes: list[Outcome] | str = future.result()
    except KilledWorker:
        failure = Failure("its workers died, perhaps for lack of memory.")
        return [Outcome(point.number, failure) for point in chunk]
    if isinstance(outcomes, str):
        raise InputError(outcomes)
    return outcomes


def _run(packed_study: bytes, packed_chunk: bytes) -> list[Outcome] | str:
    """On a worker. Each of its threads remembers the shared work of the study that it is in."""
    import pickle

    if getattr(_thread, "packed_study", None) != packed_study:
        _, task, product, files = pickle.loads(packed_study)
        if product != product_digest():
            return "a Dask worker has another version of lhsim. Install the same one everywhere."
        for path, digest in files.items():
            if Fingerprints(task).file_digest(path) != digest:
                return f'a Dask worker lacks this "{path}". Put it on a file system that all share.'
        task.register_plugins()
        _thread.packed_study, _thread.task, _thread.stages = packed_study, task, Stages()
    return list(_thread.task.run(pickle.loads(packed_chunk), _thread.stages))
