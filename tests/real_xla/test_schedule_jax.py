import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import pytest

import simulator as sim
from simulator.compiler.ordering import orderer
from tests.real_xla.job import CLUSTER, compiled, graph_of, order_of
from tests.real_xla.programs import fsdp_mlp, mesh_of


def start(keys, *before, **environment):
    return subprocess.Popen(
        [*before, sys.executable, "-m", "tests.real_xla.job", json.dumps(keys)],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def job(keys, *before, **environment):
    out, errors = start(keys, *before, **environment).communicate(timeout=300)
    assert out, errors
    return json.loads(out)


@pytest.fixture(scope="module")
def xlas():
    return compiled()


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orders")
    with sim.schedule_jax(CLUSTER, save=folder) as scheduling:
        return compiled(), scheduling.orders, folder


def test_the_final_module_runs_as_promised_and_faster_than_xlas(xlas, ours):
    executable, (order,), _ = ours
    before, after = (sim.run(graph_of(each)).step_time_us for each in (xlas, executable))
    assert order.xla_step_time_us == pytest.approx(before, rel=0.01)
    assert order.step_time_us == pytest.approx(after, rel=0.01)
    assert after < 0.995 * before
    assert executable.memory_analysis().temp_size_in_bytes <= order.memory_limit_bytes


def test_after_the_block_xla_keeps_its_own_order(xlas, ours):
    assert order_of(compiled()) == order_of(xlas) != order_of(ours[0])


def test_the_gain_is_logged(caplog):
    with sim.schedule_jax(CLUSTER) as scheduling:
        compiled()
    assert f"{scheduling.orders[0].gain:+.1%}" in caplog.text


def test_a_saved_order_is_applied_with_no_search(ours, monkeypatch):
    executable, (order,), folder = ours
    assert [path.name for path in folder.iterdir()] == [f"{order.fingerprint}.json"]
    monkeypatch.delattr(orderer, "choose_order")
    with sim.schedule_jax(CLUSTER, load=folder):
        assert order_of(compiled()) == order_of(executable)


def edited(ours, folder, **keys):
    (order,) = ours[1]
    (folder / "order.json").write_text(json.dumps(order.model_dump() | keys))
    return folder


def test_an_order_of_another_module_is_not_applied(xlas, ours, tmp_path, caplog):
    with sim.schedule_jax(CLUSTER, load=edited(ours, tmp_path, wiring="other")):
        assert order_of(compiled()) == order_of(xlas)
    assert "none was saved for it" in caplog.text


def test_an_order_that_cannot_run_fails_the_compile(ours, tmp_path):
    backwards = {name: names[::-1] for name, names in ours[1][0].op_names.items()}
    with (
        sim.schedule_jax(CLUSTER, load=edited(ours, tmp_path, op_names=backwards)),
        pytest.raises(Exception, match=r"is not scheduled after|schedule"),
    ):
        compiled()


def test_xlas_order_stays_where_ours_takes_more_memory_than_its_limit(xlas, ours, tmp_path):
    own, found = (each.memory_analysis().temp_size_in_bytes for each in (xlas, ours[0]))
    with sim.schedule_jax(CLUSTER, load=edited(ours, tmp_path, memory_limit_bytes=0)) as scheduling:
        assert compiled().memory_analysis().temp_size_in_bytes == min(own, found)
    assert ("memory" in scheduling.orders[0].kept_because) == (own < found)


def test_a_module_that_cannot_be_read_keeps_xlas_order(xlas, monkeypatch, caplog):
    def refuse(*arguments):
        raise sim.InputError("a new syntax.")

    monkeypatch.setattr(orderer, "parse_hlo", refuse)
    with sim.schedule_jax(CLUSTER):
        assert order_of(compiled()) == order_of(xlas)
    assert "a new syntax" in caplog.text


def test_a_failure_that_one_process_could_have_alone_is_raised(monkeypatch):
    def fail(*arguments):
        raise MemoryError

    monkeypatch.setattr(orderer, "choose_order", fail)
    with sim.schedule_jax(CLUSTER), pytest.raises(MemoryError):
        compiled()


def test_donated_buffers_stay_donated(caplog):
    usual = compiled(donate_argnums=0).memory_analysis().alias_size_in_bytes
    with sim.schedule_jax(CLUSTER) as scheduling:
        assert compiled(donate_argnums=0).memory_analysis().alias_size_in_bytes == usual > 0
    if jax.__version__.startswith("0.10."):
        assert "loses its buffer donation" in caplog.text
    else:
        assert scheduling.orders[0].op_names


def test_from_jax_gives_the_reordered_module():
    with sim.schedule_jax(CLUSTER) as scheduling:
        graph = sim.from_jax(fsdp_mlp(mesh_of(real=False)), CLUSTER)
    (order,) = scheduling.orders
    assert order.op_names
    assert sim.run(graph).step_time_us == pytest.approx(order.step_time_us, rel=0.002)


def test_hash_seeds_and_cores_do_not_change_the_order(ours):
    one_core = "taskset", "-c", str(min(os.sched_getaffinity(0)))
    orders = job({}, PYTHONHASHSEED="1"), job({}, *one_core, PYTHONHASHSEED="2")
    assert orders[0]["order"] == orders[1]["order"] == order_of(ours[0])


def test_the_persistent_cache_is_keyed_by_the_settings():
    from jax._src import cache_key

    keys = []
    for cluster, settings in [
        (CLUSTER, {}),
        (CLUSTER, {}),
        (CLUSTER, {"budget": 7}),
        (CLUSTER, {"estimator": "ring"}),
        (sim.Cluster(nodes=2, nic_bandwidth="100 Gb/s"), {}),
    ]:
        with sim.schedule_jax(cluster, **settings):
            keys.append(cache_key.custom_hook())
    assert keys[0] == keys[1]
    assert len({*keys, cache_key.custom_hook()}) == 5


def test_an_order_for_another_gpu_is_warned_of(caplog):
    with sim.schedule_jax(CLUSTER):
        compiled()
    assert "the order is for" not in caplog.text
    with sim.schedule_jax(sim.Cluster(gpu="b200")):
        compiled()
    assert "the order is for b200" in caplog.text


@pytest.mark.parametrize("case", ["alike", "another scheduler", "a stale folder"])
def test_processes_with_different_orders_raise_rather_than_hang(case, ours, tmp_path):
    stale = {"load": str(edited(ours, tmp_path, wiring="other"))}
    second = {"another scheduler": {"scheduler": "as-given"}, "a stale folder": stale}.get(case, {})
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    jobs = [start(keys | {"group": [address, 2, at]}) for at, keys in enumerate([{}, second])]
    for _ in range(1200):
        if any(codes := [each.poll() for each in jobs]) or None not in codes:
            break
        time.sleep(0.1)
    for each in jobs:
        each.kill()
    errors = "".join(each.communicate()[1] for each in jobs)
    assert ("another process ordered" in errors) == bool(second), errors
    assert (codes == [0, 0]) != bool(second), errors
