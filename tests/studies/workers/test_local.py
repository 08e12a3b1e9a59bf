import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import simulator as sim
from simulator.formats import cache
from simulator.studies.sweep.study import sweep
from tests.studies.small import BANDWIDTHS, column

SCRIPT = """
import os, sys
import simulator as sim

print("started")

def mine(problem):
    print("a plugin that talks")
    if problem.settings.seed == 1:
        os._exit(9)
    if problem.settings.seed == 2:
        raise KeyError("oops")
    return {}

class Flat:
    def price(self, op, cluster):
        return sim.Cost(10.0) if op.does_work else None

sim.register_scheduler("mine", mine)
sim.register_cost_model("flat", Flat)
keys = {"scheduler": "mine", "truth": "flat"}
for row in sim.sweep(sys.argv[1], {"scheduler.seed": [0, 1, 2, 3]}, keys, workers=2).rows:
    print(row["error"] or row["truth"])
"""


def test_a_plain_script_with_plugins_survives_points_that_crash(study, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py", study()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)
    started, good, died, raised, last = done.stdout.splitlines()
    assert (started, good, raised, last) == ("started", "flat", "KeyError: 'oops'", "flat")
    assert "died twice" in died


def test_a_plugin_that_cannot_leave_this_process_runs_in_it(study):
    class Locked:
        lock = threading.Lock()

        def price(self, op, cluster):
            return sim.Cost(1.0) if op.does_work else None

    result = sweep(study(), BANDWIDTHS, {"truth": Locked()}, workers=2)
    assert column(result, "error") == [None] * 3
    assert "Ran on one core" in result.notes[-1]


def _stored():
    return len(cache._opened(cache._folder()))


def _is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def _wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers in /proc")
@pytest.mark.parametrize("ending", ["SIGKILL", "SIGINT"])
def test_a_killed_sweep_leaves_no_worker_and_resumes_to_the_same_rows(study, ending):
    path = study("vary: {estimator: [xla, ring, stuck.yaml, hardware], execution.seed: [1, 2]}")
    # A worker that opens it waits for ever, so the sweep cannot end before it is killed.
    os.mkfifo(stuck := path.with_name("stuck.yaml"))
    command = [sys.executable, "-m", "simulator", "sweep", path, "--workers", "2"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background jobs ignore Ctrl-C, and their children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        _wait_until(lambda: _stored() == 6 or process.poll() is not None)
        workers = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        os.kill(process.pid, getattr(signal, ending))
        _, err = process.communicate(timeout=120)
    _wait_until(lambda: not any(map(_is_running, workers)))
    assert len(workers) >= 2 and "Traceback" not in err
    assert process.returncode == {"SIGKILL": -9, "SIGINT": 130}[ending]
    stuck.unlink()
    stuck.write_text("rules: [{use: xla}]")
    resumed = sweep(path, workers=1)
    assert resumed.stored == 6
    assert resumed.to_dict() == sweep(path, workers=1, fresh=True).to_dict()
