import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulator.base import limits
from simulator.base.errors import InputError
from simulator.formats.tables import parse_table, read_table

WANTED = ("name", "bytes", "time_us")


def values(table):
    return [(row.text("name"), row.integer("bytes"), row.number("time_us")) for row in table.rows]


@pytest.mark.parametrize(
    "text",
    [
        "name,bytes,time_us\na,1048576,12.5\nb,2048,1234.75\n",
        "Name;Bytes;Time (µs)\na;1.048.576;12,5\nb;2.048;1.234,75\n",
        'name,bytes,time_us\na,"1,048,576",12.5\nb,"2,048","1,234.75"\n',
        "name\tbytes\ttime_us\na\t1 048 576\t12,5\nb\t2 048\t1 234,75\n",
        "| name | bytes | time_us |\n|---|--:|---|\n| a | 1048576 | 12.5 |\n| b | 2048 | 1234.75 |",
        "Runs,,\n\nname,bytes,time_us\n,,\na,1048576.0,12.5\n\nb,2.048E+03,1234.75\nBy us,,",
        "name,bytes,time_us,,\na,1048576,12.5,,\n# then\nname,bytes,time_us\nb,2048,1234.75\n",
        "name,bytes,time_us\n-,(B),(µs)\na,1048576,12.5 us\nb,2048,1234.75\nTotal,1050624,1247.25",
        "\x1b[1mname\x1b[0m,bytes,time_us\n\x1b[32ma\x1b[0m,1048576,12.5\nb,2048,1234.75\n",
        'sep=;\n"name"; "bytes"; "time_us"\n"a"; "1048576"; "12.5"\n"b"; "2048"; "1234.75"\n',
    ],
)
def test_tables_as_people_save_them_read_alike(text):
    assert values(parse_table(text, "t.csv", WANTED)) == [
        ("a", 1048576, 12.5),
        ("b", 2048, 1234.75),
    ]


def test_a_gzipped_utf16_file_reads(tmp_path):
    (tmp_path / "t").write_bytes(gzip.compress("name,bytes,time_us\r\né,1,2\r\n".encode("utf-16")))
    assert values(read_table(tmp_path / "t", WANTED)) == [("é", 1, 2.0)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "t.csv: the file is empty"),
        ("name,bytes\na,1", "t.csv:1: the table lacks the column time_us"),
        ("name,bytes,time_us", "t.csv:1: the table has a header but no rows"),
        ("name,bytes,time_us,Bytes\na,1,2,3", 't.csv:1: the column "bytes" appears twice'),
        ('title\nname,bytes,time_us\n"a\nb",1,2\nc,1,fast', 't.csv:5: time_us: "fast" is not a'),
        ("name,bytes,time_us\na,1,2,5", "t.csv:2: this row has 4 cells"),
        ("name,bytes,time_us\na,1.5,2", "t.csv:2: bytes: a whole number"),
        ("name,bytes,time_us\na,1,inf", 't.csv:2: time_us: "inf" is not a number'),
        ("name,bytes,time_us\na,1,2 ms", 't.csv:2: time_us: "2 ms" is not a number'),
        ("name,bytes,time_us\n,MiB,ms\na,1,2", 't.csv:2: bytes: "MiB" is not a number'),
        ("name,bytes,time_us\na,1,", "t.csv:2: time_us: this cell is empty"),
        ("name;bytes;time_us\na;1;1.234", 't.csv:2: time_us: is "1.234" 1.234 or 1234?'),
    ],
)
def test_a_fault_is_named_with_its_line(text, message):
    with pytest.raises(InputError) as caught:
        values(parse_table(text, "t.csv", WANTED))
    assert str(caught.value).startswith(message)


@given(st.text(alphabet='0123456789,.;"\n\t|-e a', max_size=60))
def test_any_text_gives_rows_or_one_error(body):
    try:
        rows = values(parse_table("name,bytes,time_us\n" + body, "t.csv", WANTED))
    except InputError as error:
        assert error.line
    else:
        assert rows


@pytest.mark.parametrize(("limit", "what"), [("ROWS", "lines"), ("CELLS", "cells")])
def test_a_table_past_a_limit_is_refused(monkeypatch, limit, what):
    monkeypatch.setattr(limits, f"MAX_TABLE_{limit}", 10)
    with pytest.raises(InputError, match=f"over the limit of 10 {what}"):
        parse_table("name,bytes,time_us\n" + "a,1,2\n" * 11, "t.csv", WANTED)


@pytest.mark.parametrize(
    ("header", "cell", "column", "value"),
    [
        ("nic_gbps", "400", "nic_gbps", 400),
        ("nic_GBps", "50", "nic_gbps", 400),
        ("nic_GBps", "50 GBps", "nic_gbps", 400),
        ("NIC bandwidth (GB/s)", "50", "nic_gbps", 400),
        ("NIC [Gb/s]", "400", "nic_gbps", 400),
        ("nic (Gbit/s)", "400", "nic_gbps", 400),
        ("nic_mbps", "400000", "nic_gbps", 400),
        ("nic\n,(GB/s)", "50", "nic_gbps", 400),
        ("step_time_ms", "1500", "step_time_s", 1.5),
        ("Step time in seconds", "1.5 s", "step_time_us", 1.5e6),
        ("Peak memory (MiB)", "512", "peak_memory_gib", 0.5),
        ("memory_gb", "2", "memory_bytes", 2e9),
    ],
)
def test_a_column_is_converted_from_the_unit_in_its_header(header, cell, column, value):
    required = ["name"] if "\n" in header else [column]
    table = parse_table(f"name,{header}\n1,{cell}\n", "t.csv", required)
    assert table.rows[0].number(column) == pytest.approx(value)
    assert table.unread_notes() == ["Columns not read: name."]


@pytest.mark.parametrize(
    ("text", "message"),
    [("nic_gb_per_s\n1,50", "in bits or in bytes"), ("nic_gbps\n1,50 GBps", "not a number")],
)
def test_bits_never_pass_for_bytes(text, message):
    with pytest.raises(InputError, match=message):
        parse_table(f"name,{text}", "t.csv").rows[0].number("nic_gbps")


def test_a_header_in_capitals_is_said_to_be_taken_for_bits():
    table = parse_table("NAME,NIC_GBPS\n1,400", "t.csv")
    assert table.rows[0].number("nic_gbps") == 400
    assert table.unread_notes("name") == ['"NIC_GBPS" is taken to be in bits.']
