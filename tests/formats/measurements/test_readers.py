import io
import json
import random
import re

import pytest

from simulator.base.errors import InputError
from simulator.formats.measurements.reader import read_measurements
from simulator.formats.measurements.records import Answers
from simulator.graph import Matmul
from tests.formats.measurements.samples import AICONFIGURATOR, XLA_TABLE, nccl_log, usual_us
from tests.shared import CASES, shared


@pytest.fixture
def read(tmp_path):
    def read(content, name="times", **answers):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_measurements(path, Answers(**answers))

    return read


def figures(found):
    return [(t.kind, t.size_bytes, round(t.time_us, 6), t.ranks) for t in found.collectives]


@pytest.mark.parametrize(
    ("name", "kind", "ranks", "nodes", "rows", "last_us"),
    [
        ("a100_1x8_all_reduce_old_format", "all-reduce", 8, 1, 32, 63896),
        ("a100_1x8_alltoall_old_format", "all-to-all", 8, 1, 29, 33508),
        ("a100_2x8_alltoall", "all-to-all", 16, 2, 25, 25211),
        ("a100_2x8_scatter_srun", "all-to-all", 16, 2, 26, 24982),
        ("gh200_4x4_all_reduce_srun", "all-reduce", 16, 4, 30, 87057),
        ("h100_10x8_five_collectives", "collective-permute", 80, 10, 50, 1128428),
        ("h100_2x4_sendrecv_slow_cluster", "collective-permute", 8, 2, 13, 4586620),
        ("h100_2x8_all_reduce_debug_info", "all-reduce", 16, 2, 32, 66154),
        ("h100_2x8_all_reduce_kubernetes", "all-reduce", 16, 2, 5, 81958),
    ],
)
def test_real_logs_read_whatever_they_are_called(read, name, kind, ranks, nodes, rows, last_us):
    content = shared(f"data/measured/nccl-tests/{name}.log").read_bytes()
    times = read(content, collective="scatter" if "scatter" in name else None).collectives
    last = times[-1]
    assert (last.kind, last.ranks, last.nodes, len(times)) == (kind, ranks, nodes, rows)
    assert (last.time_us, last.rooted) == (last_us, "scatter" in name)


@pytest.mark.parametrize(
    ("columns", "kind"),
    [
        ({}, "all-reduce"),
        ({"factor": 15 / 16}, "reduce-scatter"),
        ({"factor": 15 / 16, "redop": "none"}, "all-gather"),
        ({"factor": 15 / 16, "redop": "none", "in_place": "N/A"}, "all-to-all"),
        ({"factor": 1, "in_place": "N/A"}, "collective-permute"),
    ],
)
def test_the_columns_show_the_collective(read, columns, kind):
    assert {time.kind for time in read(nccl_log(**columns)).collectives} == {kind}


def test_columns_that_fit_two_collectives_get_a_question(read):
    unchecked = nccl_log(factor=15 / 16, redop="none", in_place="N/A").replace(" 0 ", " N/A ")
    unchecked = unchecked.replace("Group N/A", "Group 0").replace("device N/A", "device 0")
    unchecked = unchecked.replace("Rank N/A", "Rank 0")
    with pytest.raises(InputError, match=r"which collective.*--collective: allgather or alltoall"):
        read(unchecked)
    assert read(unchecked, collective="all-to-all").collectives[0].kind == "all-to-all"
    assert read(unchecked, "all_gather.log").collectives[0].kind == "all-gather"


def test_noise_inside_a_row_and_labels_before_it_change_nothing(read):
    noisy = nccl_log().replace(" -1 ", " -1n0:12:34 [0] NCCL INFO Connected all trees\nwarning\n")
    noisy = "".join(f"[1,0]<stdout>:{line}\n" for line in noisy.splitlines())
    assert figures(read(noisy)) == figures(read(nccl_log()))


def test_each_run_of_a_file_keeps_its_own_ranks(read):
    times = read(nccl_log() + nccl_log(ranks=4, nodes=1)).collectives
    assert [(time.ranks, time.nodes) for time in times] == [(16, 2)] * 21 + [(4, 1)] * 21


def test_a_row_cut_short_is_left_out_and_named(read):
    log = nccl_log()
    found = read(log[: log.rindex("-1") + 6])
    assert (len(found.collectives), "first on line 39" in found.notes[0]) == (20, True)


def test_rows_without_their_ranks_get_a_question(read):
    rows = "\n".join(line for line in nccl_log().splitlines() if "#" not in line)
    with pytest.raises(InputError, match="--group-size"):
        read(rows)
    assert figures(read(rows, ranks=16)) == figures(read(nccl_log()))


def test_aiconfigurator_counts_elements_and_milliseconds(read):
    expected = [("all-gather", 2048, 7.2, 4), ("all-to-all", 1048576, 16.2, 8)]
    assert figures(read(AICONFIGURATOR)) == expected


def test_a_failed_run_is_left_out_and_counted(read):
    found = read(AICONFIGURATOR.replace("0.0072", "NaN"))
    assert (len(found.collectives), found.notes) == (1, ["1 row(s) without a time were left out."])


def test_the_l40s_seed_is_tensorrt_llms_all_reduce():
    found = read_measurements(shared("data/seeds/l40s_all_reduce.csv"), Answers())
    assert figures(found)[0] == ("all-reduce", 256, 6.99072, 2)
    assert {time.backend for time in found.collectives} == {"trtllm"}


def as_parquet(text):
    csv, parquet = pytest.importorskip("pyarrow.csv"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(csv.read_csv(io.BytesIO(text.encode())), buffer := io.BytesIO())
    return buffer.getvalue()


def test_parquet_reads_as_its_csv(read):
    assert figures(read(as_parquet(AICONFIGURATOR))) == figures(read(AICONFIGURATOR))
    with pytest.raises(InputError, match="truncated"):
        read(as_parquet(AICONFIGURATOR)[:-20])


@pytest.mark.parametrize(
    "text",
    [
        XLA_TABLE,
        f'char kTable[] = R"pb(\n{XLA_TABLE})pb";\n}}',
        f"```\n{XLA_TABLE}```\nDone.",
        XLA_TABLE.replace("}", "},"),
    ],
)
def test_xlas_table_gives_a_reduce_scatters_whole_input(read, text):
    found = read(text)
    assert figures(found) == [("reduce-scatter", 4096, 20.0, 4)]
    (matmul,) = found.matmuls
    assert (matmul.work, matmul.gpu) == (Matmul(256, 512, 1024, 2, out_dtype="f32"), "h100-sxm")
    assert matmul.time_us == pytest.approx(10)


def test_xlas_entries_keep_their_lines_among_fields_that_are_not_read(read):
    text = "# entries {\n" + XLA_TABLE.replace(
        "  network_", "  flops: 7 operands { id: 1 } network_"
    )
    found = read(text)
    assert [each.line for each in (*found.collectives, *found.matmuls)] == [5, 15]
    with pytest.raises(InputError, match=":15: this entry needs `k`"):
        read(text.replace("k: 1024", ""))


@pytest.mark.parametrize(
    "text", [XLA_TABLE[:-3], XLA_TABLE + "}", "entries { " + "a { " * 5000], ids=range(3)
)
def test_an_xla_table_with_unmatched_braces_is_refused(read, text):
    with pytest.raises(InputError, match="cut short"):
        read(text)


@pytest.mark.parametrize(
    ("text", "answers"),
    [
        ("op,ranks,Size (MiB),Time (ms)\nAllReduce,8,2,0.5", {}),
        ("collective;nodes;gpus_per_node;size;time\nall_reduce;1;8;2 MiB;0,5 ms", {}),
        (
            "size,latency\n2048,0.5",
            {"collective": "all-reduce", "ranks": 8, "size_unit": "KiB", "time_unit": "ms"},
        ),
        ("op,gpus,dtype,size,time_s\nall-reduce,8,bf16,1048576,5e-4", {"size_unit": "elements"}),
    ],
)
def test_a_unit_comes_from_the_header_the_cell_or_the_user(read, text, answers):
    assert figures(read(text, **answers)) == [("all-reduce", 2 << 20, 500.0, 8)]


@pytest.mark.parametrize(
    ("text", "question"),
    [
        ("op,ranks,bytes,time\nall-reduce,8,1024,5", 'unit of "time"\\? Give --time-unit'),
        ("op,ranks,size,time_us\nall-reduce,8,1024,5", 'unit of "size"\\? Give --size-unit'),
        ("ranks,bytes,time_us\n8,1024,5", "which collective is this\\?"),
        ("op,bytes,time_us\nall-reduce,1024,5", "how many GPUs took part\\?"),
        ("m,n,k,latency\n8,8,8,5", 'unit of "latency"\\?'),
        ("dear diary", "no nccl-tests log"),
    ],
)
def test_what_a_table_leaves_open_is_asked(read, text, question):
    with pytest.raises(InputError, match=question):
        read(text)


@pytest.mark.parametrize(
    "text", [nccl_log(4, 2), AICONFIGURATOR, XLA_TABLE, "m,n,k,time_us\n8,8,8,5\n"]
)
def test_a_damaged_file_gives_sound_rows_or_one_error(read, text):
    chance = random.Random(0)
    for _ in range(80):
        start = chance.randrange(len(text))
        patch = chance.choice(["", "0", "-1", "9" * 30, "1e999", "}", '"', "\n", ",", "nan", "²"])
        try:
            found = read(text[:start] + patch + text[start + chance.randrange(12) :])
        except InputError as error:
            assert error.file
        else:
            assert all(0 < t.time_us < 1e30 for t in [*found.collectives, *found.matmuls])


def test_containers_that_share_a_name_are_still_two_nodes(read):
    log = nccl_log()
    for rank in range(16):
        place = f"on n{rank // 8} device 0 [0x07]"
        log = log.replace(place, f"on localhost device {rank % 8} [0x0{rank % 8}]", 1)
    assert {(each.ranks, each.nodes) for each in read(log).collectives} == {(16, 2)}


def test_the_hosts_times_do_not_pass_for_the_gpus(read):
    with pytest.raises(InputError, match="without -C"):
        read(nccl_log().replace(" time ", " cputime "))


def test_the_json_of_nccl_tests_reads_as_its_log(read):
    def row(size):
        algbw = size / usual_us(size) / 1e3
        half = {"time": usual_us(size), "alg_bw": algbw, "bus_bw": algbw * 15 / 16, "nwrong": 0}
        named = {"size": size, "count": size // 64, "type": "float", "redop": "none"}
        return named | {"root": "    -1", "out_of_place": half, "in_place": half}

    gpu = {"group": 0, "device": 0, "device_hex": "0000:18:00", "device_info": "NVIDIA H200"}
    devices = [gpu | {"rank": 8 * node, "hostname": f"n{node}"} for node in range(2)]
    report = {
        "args": ["./build/all_gather_perf", "-J", "out.json"],
        "config": {"nthreads": 1, "ngpus": 8, "devices": devices},
        "results": [row(1 << 20), row(1 << 30)],
    }
    last = read(json.dumps(report)).collectives[-1]
    assert (last.kind, last.ranks, last.nodes, last.gpu) == ("all-gather", 16, 2, "NVIDIA H200")
    assert (last.size_bytes, last.time_us) == (1 << 30, pytest.approx(usual_us(1 << 30)))
    report["results"][0]["in_place"]["nwrong"] = 64.0
    failed, setting = read(json.dumps(report | {"env": ["HOME=/", "NCCL_ALGO=Ring"]})).notes
    assert failed.startswith("The test failed: 1 row(s)")
    assert setting.startswith("It ran with NCCL_ALGO=Ring.")
    with pytest.raises(InputError, match="not the JSON of nccl-tests"):
        read(json.dumps(report | {"config": []}))


@pytest.mark.parametrize(
    "text",
    [
        "collective,ranks,nodes,size,time\n,,,(MiB),(ms)\nall-reduce,16,4,64,0.47\n",
        "coll,n_gpus,num_nodes,num_bytes,out_of_place_time_us\nAllReduce,16,4,67108864,470\n",
        "op,gpus,nnodes,message_size_mib,ms\nall_reduce,16,4,64,0.47\n",
    ],
)
def test_a_table_reads_under_the_names_that_scripts_give_it(read, text):
    (row,) = read(text).collectives
    assert (row.kind, row.ranks, row.nodes, row.size_bytes) == ("all-reduce", 16, 4, 64 << 20)
    assert row.time_us == pytest.approx(470)


PER_ITERATION = (CASES / "nccl-per-iteration/nccl_per_iteration.log").read_text()


@pytest.mark.parametrize("without", ["nothing", "test starting", "#"])
def test_further_columns_do_not_turn_an_all_to_all_into_an_all_gather(read, without):
    log = "\n".join(line for line in PER_ITERATION.splitlines() if without not in line)
    found = read(log, ranks=8)
    assert figures(found)[-1] == ("all-to-all", 1 << 30, 2837.64, 8)
    assert ("Columns not read: i_min, i_max, i_p99, i_cv%." in found.notes) == (without != "#")


def test_a_logs_figures_are_found_by_its_header_and_read_in_its_unit(read):
    log = nccl_log()
    moved = re.sub(r" -1 (\S+)", lambda time: f" -1 RING {float(time[1]) / 1000}", log)
    moved = moved.replace(" root ", " root algo ").replace(
        "#wrong\n", "#wrong\n(B) (elements) (ms)\n"
    )
    assert figures(read(moved)) == figures(read(log))


def test_the_name_that_a_test_prints_outweighs_its_columns_and_the_flag(read):
    log = "# Collective test starting: alltoall_perf\n" + nccl_log(factor=15 / 16, redop="none")
    found = read(log, collective="all-gather")
    assert found.collectives[0].kind == "all-to-all"
    assert "whatever --collective says" in found.notes[0]


def test_columns_that_are_not_read_are_named(read):
    found = read(
        "op,ranks,bytes,time_min,time_us,p99_us,rails\nall-reduce,8,64,1,5,9,2\nbcast,8,0,1,5,9,2"
    )
    assert figures(found) == [("all-reduce", 64, 5.0, 8)]
    assert found.notes == [
        "1 row(s) of 0 bytes were left out.",
        "Columns not read: time_min, p99_us, rails.",
    ]


@pytest.mark.parametrize("start", ["# nThread", "#  size"])
def test_a_log_with_tabs_reads_as_with_spaces(read, start):
    log = nccl_log()[nccl_log().index(start) :] + "NCCL INFO NCCL_ALGO set by environment to Ring\n"
    assert read(re.sub(" +", "\t", log), ranks=16) == read(log, ranks=16)


@pytest.mark.parametrize(
    ("log", "said"),
    [
        (nccl_log(in_place="4096"), "21 row(s) have wrong results, the first at 1.0 KiB"),
        (nccl_log(in_place="1.04858e+06"), "21 row(s) have wrong results"),
        (nccl_log() + "# Out of bounds values : 4096 FAILED\n", 'line 40 says "Out of bounds'),
        (nccl_log() + "n0: Test NCCL failure common.cu:958 'remote error'\n", "Test NCCL failure"),
        ("NCCL_ALGO=Ring NCCL_PROTO=LL ./all_reduce_perf\n" + nccl_log(), "=Ring NCCL_PROTO=LL."),
        ("# mpirun -x NCCL_DEBUG=INFO -x NCCL_ALGO=Tree\n" + nccl_log(), "with NCCL_ALGO=Tree."),
        ("+ export NCCL_NVLS_ENABLE=0\n" + nccl_log(), "with NCCL_NVLS_ENABLE=0."),
        ("NCCL WARN Try NCCL_ALGO=Ring\n" + nccl_log() + "# Out of bounds values : 0 OK\n", ""),
        (nccl_log(in_place="2e-07").replace("#wrong", "error"), ""),
    ],
    ids=lambda value: value[:12],
)
def test_a_failed_test_and_an_echoed_setting_are_named(read, log, said):
    notes = [note for note in read(log).notes if "name its collective" not in note]
    assert [said in note for note in notes] == [True] * bool(said)


def test_a_column_that_decides_the_units_is_named_as_the_reason(read):
    table = "collective,ranks,bytes,latency,nccl_dtype\nall-reduce,8,1024,20,half\n"
    (note,) = (found := read(table)).notes
    assert note.startswith("`latency` is taken to be in ms, since the column `nccl_dtype`")
    assert figures(found) == [("all-reduce", 1024, 20e3, 8)]
    answered = read(table, time_unit="us")
    assert (figures(answered), answered.notes) == ([("all-reduce", 1024, 20, 8)], [])
    assert "`size` is taken to be in elements" in read(table.replace("bytes", "size")).notes[1]
    assert not read(AICONFIGURATOR).notes
    assert "--time-unit does not apply" in read(AICONFIGURATOR, time_unit="us").notes[0]
