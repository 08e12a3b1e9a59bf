import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulator.accuracy.fitting.collectives import never_falling
from simulator.graph import Collective, CollectiveKind, Groups, HostCopy
from simulator.graph.builder import groups_for
from simulator.hardware.cluster import Cluster
from simulator.hardware.gpu import gpu_names
from tests.costs.priced import H100, MiB, collective, cost, pairwise, time_us

GiB = 1024 * MiB


def links(work, cluster=H100):
    return {use.link: use for use in cost("hardware", work, cluster).demands.links}


@pytest.mark.parametrize(
    ("kind", "size_bytes", "ranks", "why"),
    [
        ("all-reduce", 1024, 8, "ring, LL:"),
        ("all-reduce", GiB, 8, "NVLS:"),
        ("all-reduce", GiB, 4, "ring, Simple"),
        ("all-reduce", 1024, 16, "tree, LL:"),
        ("all-reduce", GiB, 16, "NVLS tree"),
        ("all-gather", GiB, 16, "ring"),
    ],
)
def test_the_algorithm_is_the_one_that_nccl_runs(kind, size_bytes, ranks, why):
    assert cost("hardware", collective(kind, size_bytes, size=ranks)).why.startswith(why)


@pytest.mark.parametrize(
    ("gpu", "ranks", "channels"),
    [("h100-sxm", 8, 16), ("h100-sxm", 16, 16), ("b200", 8, 24), ("b200", 16, 32)],
)
def test_nvls_takes_the_sms_that_nccl_gives_it_on_that_generation(gpu, ranks, channels):
    cluster = Cluster(gpu=gpu, nodes=2)
    priced = cost("hardware", collective("all-reduce", 4 * GiB, size=ranks), cluster)
    assert priced.why.startswith("NVLS")
    assert priced.demands.sm_share * cluster.gpu.sms == pytest.approx(channels)


def test_one_gpu_a_node_gathers_small_buffers_by_pat():
    work = collective("all-gather", MiB, ranks=2048, size=256, stride=8)
    assert cost("hardware", work, Cluster(nodes=256)).why.startswith("PAT")


def test_a_measured_case_takes_its_measured_time():
    """aiconfigurator timed this at 78.9 µs."""
    assert time_us("hardware", collective("all-reduce", 8 * MiB, size=8)) == pytest.approx(
        78.9, 0.01
    )


def test_a_group_gets_the_nics_of_its_own_gpus():
    whole, eighth = (
        time_us(
            "hardware",
            collective("all-gather", 8 * GiB, 64, 64 // stride, stride),
            Cluster(nodes=8),
        )
        for stride in (1, 8)
    )
    assert 6.3 < eighth / whole < 8


def test_sibling_groups_share_the_nics_that_a_lone_group_has_to_itself():
    cluster = Cluster(nodes=2, nics_per_node=2)
    lone = Collective(CollectiveKind.ALL_GATHER, GiB, Groups(((0, 8),)))
    shared = replace(lone, groups=Groups.strided(16, 2, 8))
    ratio = time_us("hardware", shared, cluster) / time_us("hardware", lone, cluster)
    assert ratio == pytest.approx(4, rel=0.02)


def test_oversubscription_slows_an_all_to_all_but_not_a_ring():
    def slowdown(kind):
        fair, thin = (Cluster(nodes=16, nodes_per_leaf=4, oversubscription=by) for by in (1, 4))
        work = collective(kind, GiB, 128)
        return time_us("hardware", work, thin) / time_us("hardware", work, fair)

    assert slowdown("all-to-all") == pytest.approx(4 * 0.75 / (15 / 16), rel=0.03)
    assert slowdown("all-gather") == pytest.approx(1)


def test_on_rails_an_all_to_all_forwards_over_nvlink():
    work = collective("all-to-all", 16 * MiB)
    rails, tree = links(work), links(work, Cluster(nodes=2, fabric="fat-tree"))
    assert (tree["nvlink"].size_bytes, rails["nvlink"].size_bytes) == (7 * MiB, 14 * MiB)
    assert rails["nic"].size_bytes == tree["nic"].size_bytes == 8 * MiB


def test_a_rack_needs_no_nic():
    assert links(collective("all-to-all", GiB, 72), Cluster(gpu="gb200", nodes=18)).keys() == {
        "nvlink"
    }


def test_pcie_hosts_use_pcie():
    assert links(collective("all-reduce", MiB, 4), Cluster(gpu="l40s")).keys() == {"pcie"}


def test_efa_has_the_longer_latency():
    small = collective("all-reduce", 1024)
    efa = time_us("hardware", small, Cluster(nodes=2, transport="efa"))
    assert efa > 1.8 * time_us("hardware", small)


def test_a_clusters_own_link_figures_count():
    small, large = collective("all-reduce", 1024), collective("all-gather", GiB, size=8)
    assert time_us("hardware", small, Cluster(nodes=2, nic_latency="140 us")) > 100
    halved = Cluster(gpu={"name": "h100", "nvlink_bandwidth": "225 GB/s"}, nodes=2)
    assert time_us("hardware", large, halved) / time_us("hardware", large) == pytest.approx(2, 0.03)


def test_a_send_across_nodes_has_one_nic():
    assert 40e3 < GiB / time_us("hardware", pairwise(GiB, [(0, 8)], "send")) < 50e3


def test_tensorrt_llm_beats_nccl_on_small_buffers_only():
    def gain(size_bytes):
        work = collective("all-reduce", size_bytes, size=8)
        return time_us("hardware", work) / time_us("hardware", replace(work, backend="trtllm"))

    assert gain(16384) > 4
    assert gain(GiB // 4) == pytest.approx(1, rel=0.03)


def test_l40s_follows_its_table_but_for_the_spike():
    """It has 12.2, 24.7 and 15.3 µs at 2, 4 and 8 KiB, and 1,262.4 at 4 MiB."""
    times = [
        time_us(
            "hardware", collective("all-reduce", size, 4, backend="trtllm"), Cluster(gpu="l40s")
        )
        for size in (2048, 4096, 8192, 4 * MiB)
    ]
    assert times == pytest.approx([12.2, 15.3, 15.3, 1262.4], rel=0.005)


def test_deepep_sends_a_token_to_a_node_once():
    """Measured at 893 µs, for 4,096 tokens of 7,168 bytes with 8 experts each."""
    work = collective("all-to-all", 4096 * 8 * 7168, backend="deepep")
    assert time_us("hardware", work) == pytest.approx(893, rel=0.15)


def test_an_unknown_backend_is_a_guess():
    assert cost("hardware", collective("all-reduce", MiB, backend="mscclpp")).guessed


def test_a_host_copy_takes_the_hosts_link_and_no_sm():
    demands = cost("hardware", HostCopy(GiB, True)).demands
    assert ([use.link for use in demands.links], demands.sm_share) == (["host"], 0)


def test_network_efficiency_divides_the_time():
    work = collective("all-gather", GiB)
    half = time_us({"name": "hardware", "network_efficiency": 0.5}, work)
    assert half == pytest.approx(2 * time_us("hardware", work))


def test_a_spike_and_a_dip_are_levelled():
    assert never_falling([10, 50, 11, 12, 2, 20]) == [10, 11, 11, 11, 11, 20]


@st.composite
def cases(draw):
    cluster = Cluster(
        gpu=draw(st.sampled_from(gpu_names())),
        nodes=draw(st.sampled_from([1, 2, 3, 40])),
        nics_per_node=draw(st.sampled_from([1, 8])),
        transport=draw(st.sampled_from(["infiniband", "efa", "slingshot"])),
        oversubscription=draw(st.sampled_from([1, 3])),
    )
    kind = draw(st.sampled_from(CollectiveKind))
    size = draw(st.sampled_from([n for n in (1, 2, 3, 4, 8, 16, 160) if cluster.devices % n == 0]))
    groups = groups_for(kind, size, cluster.devices)
    if not kind.is_pairwise and draw(st.booleans()):
        groups = Groups.strided(cluster.devices, size, cluster.devices // size)
    size_bytes = draw(st.integers(0, 40).flatmap(lambda power: st.integers(0, 2**power)))
    backend = draw(st.sampled_from(["", "trtllm", "deepep"]))
    return Collective(kind, size_bytes, groups, backend=backend), cluster


@given(cases(), st.floats(1, 3))
def test_a_larger_buffer_never_takes_less_time(case, growth):
    work, cluster = case
    larger = replace(work, buffer_bytes=int(work.buffer_bytes * growth))
    assert 0 < time_us("hardware", work, cluster) <= time_us("hardware", larger, cluster)


@given(cases())
def test_demands_fit_in_the_time_and_bytes_within_the_line_rate(case):
    work, cluster = case
    priced = cost("hardware", work, cluster)
    demands = priced.demands
    assert 0 <= demands.sm_share < 1
    assert 0 <= demands.memory_share < 1
    for use in demands.links:
        assert 0 <= demands.latency_us + use.busy_us <= priced.time_us * (1 + 1e-9)
        if use.link == "nic":
            node_rate = cluster.nics_per_node * cluster.nic_bytes_per_s
            assert use.size_bytes / priced.time_us * 1e6 <= node_rate


def test_pricing_imports_neither_numpy_nor_scipy():
    script = (
        "import sys; from tests.costs.priced import *; from simulator.graph import Matmul\n"
        "cost('hardware', collective('all-reduce', MiB, size=8))\n"
        "cost('hardware', Matmul(9, 9, 9))\n"
        "print({'numpy', 'scipy'} & set(sys.modules))"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout == "set()\n"


@pytest.mark.parametrize("kind", ["all-reduce", "all-gather", "reduce-scatter"])
def test_a_second_pcie_node_does_not_make_a_ring_faster(kind):
    cluster = Cluster(gpu="l40s", nodes=2)
    one, two = (time_us("hardware", collective(kind, 4 * MiB, size=n), cluster) for n in (8, 16))
    assert two >= one
