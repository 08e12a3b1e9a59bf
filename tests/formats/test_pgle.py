import contextlib
import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulator.base.errors import InputError
from simulator.formats.pgle import read_pgle, write_pgle

TEXT = """# proto-message: ProfiledInstructionsProto
costs { name: "a" cost_us: 1.5 }
costs: { cost_us: 2e1, name: 'mine::b' };
costs [< name: "theirs::c" cost_us: 3 >, { name: "free" }]
latencies { source: "a" target: "b" latency_us: 9 }
costs {
  name: "a.remat2"
  cost_us: 2.5
}
"""


@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: gzip.compress(text.encode("utf-8-sig")),
    ],
)
def test_text_is_filtered_by_fingerprint_and_clones_are_averaged(tmp_path, saved):
    (tmp_path / "p.pbtxt").write_bytes(saved(TEXT))
    assert read_pgle(tmp_path / "p.pbtxt", "mine") == {"a": 2.0, "b": 20.0, "free": 0.0}


@pytest.mark.parametrize("name", ["p.pbtxt", "p.pb"])
def test_what_is_written_reads_back(tmp_path, name):
    times_us = {"fusion.1": 176.16, "x" * 300: 0.0, "all-gather-start": 1e-3}
    write_pgle(tmp_path / name, times_us)
    assert read_pgle(tmp_path / name) == times_us


def test_the_binary_form_is_protobufs_wire_format(tmp_path):
    cost = b"\x0a\x0c\x0a\x01a\x11\x00\x00\x00\x00\x00\x00\xf0\x3f"
    write_pgle(tmp_path / "p.pb", {"a": 1.0})
    assert (tmp_path / "p.pb").read_bytes() == cost
    (tmp_path / "p.pb").write_bytes(b"\x12\x03\x0a\x01a" + cost)
    assert read_pgle(tmp_path / "p.pb") == {"a": 1.0}


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("p.pbtxt", b'\ncosts { name: "a" cost_us: 1', ':2: .*Expected "}"'),
        ("p.pbtxt", b'costs { name: "a" cost: 1 }', ':1: .*no field named "cost"'),
        ("p.pbtxt", b'costs { name: "a" cost_us: -1 }', "cost a needs .* 0 or more"),
        ("p.pbtxt", b'costs { name: "a" cost_us: nan }', "0 or more"),
        ("p.pbtxt", b'costs { name: "a" cost_us: 1,5 }', 'no field named "5"'),
        ("p.pbtxt", b"", "holds no costs"),
        ("p.pb", b"\x0a\x0c\x0a\x01a\x11\x00", "truncated"),
    ],
)
def test_a_bad_profile_gets_one_clear_message(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_pgle(tmp_path / name)


def test_a_name_that_xla_would_ignore_is_refused(tmp_path):
    with pytest.raises(InputError, match="XLA ignores"):
        write_pgle(tmp_path / "p.txt", {"a": 1.0})


@given(st.binary(max_size=8), st.integers(0, 200), st.sampled_from(["p.pb", "p.pbtxt"]))
def test_damage_gives_valid_times_or_a_clean_error(tmp_path_factory, noise, at, name):
    path = tmp_path_factory.getbasetemp() / name
    write_pgle(path, {f"op.{i}": i for i in range(9)})
    path.write_bytes(path.read_bytes()[:at] + noise + path.read_bytes()[at + 2 :])
    with contextlib.suppress(InputError):
        assert all(time_us >= 0 for time_us in read_pgle(path).values())
