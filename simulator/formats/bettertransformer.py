"""The tables of Optimum's BetterTransformer benchmark, with tabs, pipes or commas.

    bert-base-uncased - A100 - half - cuda
    batch_size | seq_len | pad_percentage | HF_time | BT_time | Speedup

The script prints no unit and need not print the GPU, so the reader only says what it was told.
"""

from typing import NamedTuple

from simulator.base.files import PathLike, read_text
from simulator.formats.tables import Row, parse_table

_REQUIRED = ("batch_size", "seq_len", "pad_percentage")
_TIMES = ("hf_time", "bt_time")
_SUMMARIES = frozenset({"total", "sum", "mean", "average", "median"})


class EncoderTime(NamedTuple):
    line: int
    batch_size: int
    seq_len: int
    # A share, whatever its column is called.
    padding: float
    eager: float
    fused: float
    # From optional columns of these names.
    gpu: str
    model: str
    unit: str


class EncoderTable(NamedTuple):
    # The lines above the header.
    title: str
    rows: list[EncoderTime]
    notes: list[str]


def read_encoder_table(path: PathLike) -> EncoderTable:
    text = read_text(path)
    table = parse_table(text, path, _REQUIRED)
    in_ms = [name for name in _TIMES if table.find(f"{name}_ms")]
    if lacking := [name for name in _TIMES if name not in in_ms and name not in table.columns]:
        raise table.error(f"the table lacks the column {lacking[0]}. Add it.")
    if len(in_ms) == 1:
        raise table.error("only one of hf_time and bt_time has a unit. Give both theirs.")
    rows = [row for row in table.rows if _SUMMARIES.isdisjoint(map(str.lower, row.cells))]
    if not rows:
        raise table.error("the table has a header but no measurements.")
    whole = 1 if any(0 < row.number("pad_percentage") < 1 for row in rows) else 100
    title = " ".join(text.split("\n")[: table.header_line - 1])
    times = [_time(row, whole, "ms" if in_ms else "") for row in rows]
    return EncoderTable(title, times, table.unread_notes("speedup"))


def _time(row: Row, whole: int, unit: str) -> EncoderTime:
    padding = row.number("pad_percentage") / whole
    if not 0 <= padding < 1:
        raise row.error("pad_percentage", "give all rows as shares below 1, or all in percent.")
    return EncoderTime(
        row.line,
        row.integer("batch_size", least=1),
        row.integer("seq_len", least=1),
        padding,
        row.positive(f"hf_time_{unit}" if unit else "hf_time"),
        row.positive(f"bt_time_{unit}" if unit else "bt_time"),
        row.text("gpu"),
        row.text("model"),
        unit or row.text("unit"),
    )
