"""A worker process: a task, then chunks, come in on stdin; each outcome goes out on stdout."""

import gc
import os
import pickle
import sys
import threading
from queue import SimpleQueue
from typing import Any


def _listen(inbox: "SimpleQueue[bytes]") -> None:
    """The pipe closes however the parent ends, so no worker outlives it."""
    try:
        while True:
            inbox.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def serve() -> None:
    gc.set_threshold(200_000, 20, 100)
    pipe = os.fdopen(os.dup(1), "wb")
    # What a plugin prints must not land among the outcomes.
    os.dup2(2, 1)
    sys.stdout = sys.stderr

    def send(message: Any) -> None:
        try:
            pipe.write(pickle.dumps(message))
            pipe.flush()
        except OSError:
            os._exit(0)

    inbox: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=(inbox,), daemon=True).start()
    try:
        from simulator.scenario.stages import Stages

        task, stages = pickle.loads(inbox.get()), Stages()
        task.register_plugins()
        while True:
            for outcome in task.run(pickle.loads(inbox.get()), stages):
                send(outcome)
    except Exception as error:
        send(f"{type(error).__name__}: {error}")
    finally:
        os._exit(1)
