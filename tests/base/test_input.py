import gzip

import pytest

from simulator.base import files, limits, units
from simulator.base.documents import parse_document, read_document
from simulator.base.errors import InputError
from simulator.base.files import atomic_output, atomic_outputs, read_text


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (units.parse_bytes, "64MiB", 64 << 20),
        (units.parse_bytes, "1.5 GB", 1_500_000_000),
        (units.parse_bytes, "8M", 8 << 20),
        (units.parse_bytes, "1e6", 1_000_000),
        (units.parse_bytes, "512 bytes", 512),
        (units.parse_bytes, "1,048,576", 1 << 20),
        (units.parse_bytes_per_s, "400 Gb/s", 50e9),
        (units.parse_bytes_per_s, "400Gbps", 50e9),
        (units.parse_bytes_per_s, "50 GB/s", 50e9),
        (units.parse_us, "1.5 ms", 1500),
        (units.parse_us, "3 µs", 3),
        (units.parse_count, "15T", 15e12),
    ],
)
def test_quantities_read_as_people_write_them(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize("parse", [units.parse_bytes, units.parse_bytes_per_s, units.parse_us])
@pytest.mark.parametrize("text", ["-1", "nan", "1e999", "", True, "3 parsecs", [1], "1,5"])
def test_what_is_no_quantity_is_refused(parse, text):
    with pytest.raises(InputError):
        parse(text)


def test_megabits_do_not_pass_for_megabytes():
    with pytest.raises(InputError, match="bits"):
        units.parse_bytes("8 Mb")


@pytest.mark.parametrize(
    "saved",
    [
        "a:\r\n  b: µ\r\n".encode("utf-8-sig"),
        "a:\n\tb: µ".encode("utf-16"),
        '{"a": {"b": "µ"}}'.encode("utf-16-le"),
        '// mine\n{"a":\n  // why\n  {"b": "µ"}}'.encode(),
        "a:\r  b: µ".encode("cp1252"),
        "```yaml\na: {b: µ}\n```\n".encode(),
        gzip.compress('{"a":\t{"b": "µ"}}'.encode(), mtime=0),  # the bytes are the test's id
    ],
)
def test_a_file_reads_alike_however_it_was_saved(tmp_path, saved):
    (tmp_path / "file").write_bytes(saved)
    assert read_document(tmp_path / "file").data == {"a": {"b": "µ"}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text", ["", "µ", "2×8", "café", "🚀", "─┼─", "\x1b[32mok\x1b[0m", "BMM", "# coding: cp1252\né"]
)
def test_a_short_unicode_text_is_never_taken_for_another(tmp_path, text, encoding):
    (tmp_path / "file").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "file") == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le"])
@pytest.mark.parametrize("start", ["\x1b[1mtime\x1b[0m ", "a: 1\n" * 100_000], ids=["bold", "long"])
def test_a_sign_reads_after_colour_codes_or_much_ascii(tmp_path, start, encoding):
    (tmp_path / "file").write_bytes(f"{start}µs".encode(encoding))
    assert read_text(tmp_path / "file").removeprefix(start) == "µs"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("a: 1\na: 2", "appears twice"),
        ('{"a": 1, "a": 2}', "appears twice"),
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("[" * 500, "levels deep"),
        ('{"a":' * 100 + "1" + "}" * 100, "levels deep"),
        ("a: &a [*a]", "aliases"),
        (
            "a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
            "aliases",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_a_harmful_document_is_refused(text, problem):
    with pytest.raises(InputError, match=problem):
        parse_document(text)


def test_a_gzip_bomb_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", 1 << 20)
    (tmp_path / "bomb").write_bytes(gzip.compress(b" " * (2 << 20)))
    with pytest.raises(InputError, match="decompressed size"):
        read_text(tmp_path / "bomb")


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_write_that_fails_leaves_the_old_file_and_no_other(tmp_path, fault):
    (tmp_path / "out").write_text("old")
    with pytest.raises((KeyboardInterrupt, InputError)), atomic_output(tmp_path / "out") as file:
        file.write(b"half")
        raise fault
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_several_files_replace_the_old_ones_together_or_not_at_all(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_outputs() as outputs:
        for name in "ab":
            with outputs.open(tmp_path / name) as file:
                file.write(b"new")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_large_file_is_counted_and_then_read_whole(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(files, "_CHUNK_BYTES", 7)
    monkeypatch.setattr(files, "_KEPT_UNCOUNTED_BYTES", 10)
    text = " ".join(map(str, range(100)))
    (tmp_path / "file").write_bytes(pack(text.encode()))
    assert read_text(tmp_path / "file") == text


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"PK\x03\x04\x14\x00", "Excel workbook"),
        (b"logs/".ljust(257, b"\0") + b"ustar\0", "tar archive"),
        (b"\x28\xb5\x2f\xfd\x04", "zstd"),
        (b"\x7fELF\x02\x01\x01\x00", "binary file"),
    ],
)
def test_a_packed_file_is_named_for_what_it_is(tmp_path, content, problem):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=problem):
        read_text(tmp_path / "file")


def test_a_hole_in_a_file_joins_no_digits(tmp_path):
    (tmp_path / "file").write_bytes(b"12" + bytes(5000) + b"34")
    assert read_text(tmp_path / "file") == "12 34"


def test_yaml_has_a_lower_limit_than_json(monkeypatch):
    monkeypatch.setattr(limits, "MAX_YAML_BYTES", 5)
    assert parse_document('{"a": 1}').data == {"a": 1}
    with pytest.raises(InputError, match="YAML may hold"):
        parse_document("a: 1234")
