"""The same points on a Dask cluster, whose workers have this lhsim and see the same files."""

from collections.abc import Generator, Iterator
from concurrent.futures import Executor
from typing import Any

from simulator.base.errors import InputError
from simulator.studies.workers.pool import Pool
from simulator.studies.workers.task import Chunk, Outcome, Task

_CONNECT_S = 10
_FIRST_WORKER_S = 120


class DaskPool(Pool):
    def __init__(self, task: Task, files: dict[str, str], cluster: Any) -> None:
        """`cluster` is a scheduler's address, or a client, which is left open."""
        self._client = _connect(cluster)
        self._owns_client = self._client is not cluster
        super().__init__(task, max(1, sum(self._client.nthreads().values())), files)

    def run(self, chunks: Iterator[Chunk]) -> Generator[Outcome, None, None]:
        try:
            self._client.wait_for_workers(1, timeout=_FIRST_WORKER_S)
            yield from self._in_workers(chunks)
        except TimeoutError:
            problem = f"the Dask cluster had no worker for {_FIRST_WORKER_S} s. Start some."
            raise InputError(problem) from None
        except InputError:
            raise
        except Exception as error:
            problem = f"the Dask cluster failed ({type(error).__name__}: {error}). Run it again."
            raise InputError(problem) from error

    def close(self) -> None:
        self._drop_workers()
        if self._owns_client:
            self._client.close()

    def _drop_workers(self) -> None:
        if self._executor and self._client.status == "running":
            self._executor.shutdown(wait=False)
        self._executor, self._flying = None, {}

    def _open(self) -> Executor:
        executor: Executor = self._client.get_executor(pure=False)
        return executor

    def _is_death(self, error: BaseException) -> bool:
        return type(error).__name__ == "KilledWorker"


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
