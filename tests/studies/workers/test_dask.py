import os
import signal
import socket

import pytest

import simulator as sim
from simulator.studies.sweep.study import sweep
from simulator.studies.workers import dask, pool
from tests.cli.helpers import lhsim
from tests.studies.small import BANDWIDTHS, column

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address="127.0.0.1:0",
            silence_logs=50,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_an_address_gives_the_same_result_as_this_machine(study, client):
    path = study("vary: {cluster.nodes: [2, 3], truth: [ring, hardware]}")
    remote = lhsim("sweep", path, "--json", "--dask", client.scheduler.address).json
    assert remote == lhsim("sweep", path, "--json", "--workers", 1, "--fresh").json


def test_a_worker_killed_midway_loses_no_point(study, client, tmp_path):
    victim, mark = tmp_path / "victim", str(os.getpid())

    class KillsItsWorkerOnce:
        def price(self, op, cluster):
            if cluster.nic_latency_us == 10 and not victim.exists() and str(os.getpid()) != mark:
                victim.write_text(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)
            return sim.Cost(cluster.nic_latency_us) if op.does_work else None

    vary = {"cluster.nic_latency": {"from": "1 us", "to": "20 us", "step": "1 us"}}
    keys = {"truth": KillsItsWorkerOnce()}
    before = set(client.run(os.getpid).values())
    result = sweep(study(), vary, keys, dask=client)
    assert int(victim.read_text()) in before
    assert None not in column(result)
    assert result.rows == sweep(study(), vary, keys, workers=1).rows


def test_a_worker_with_another_lhsim_is_refused(study, client, monkeypatch):
    monkeypatch.setattr(pool, "product_digest", lambda: "another")
    with pytest.raises(sim.InputError, match="another version of lhsim"):
        sweep(study(), BANDWIDTHS, dask=client)


def test_an_address_where_nothing_answers_is_bad_input(study, monkeypatch):
    monkeypatch.setattr(dask, "_CONNECT_S", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        outcome = lhsim("sweep", study("vary: {truth: [ring]}"), "--dask", address)
    assert "no Dask scheduler answers" in outcome.refusal


def test_a_malformed_address_is_refused_before_a_client_is_made(monkeypatch):
    class Unwanted:
        def __init__(self, *arguments, **options):
            pytest.fail("a client was made")

    monkeypatch.setattr(distributed, "Client", Unwanted)
    with pytest.raises(sim.InputError, match="tcp://HOST:PORT"):
        dask._connect("tcp://scheduler.invalid:port")
