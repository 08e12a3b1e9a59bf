"""Users' tables, however a spreadsheet or a script saved them.

    table = read_table("runs.csv", required=("gpu", "step_time_s"))
    for row in table.rows:
        row.text("gpu"), row.number("step_time_s"), row.optional_integer("nodes")

Columns go by plain names: "Step time (s)" is `step_time_s`, and "Step time (ms)" is converted to
it. A faulty cell raises an error with its file, line and column.
"""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from simulator.base import limits
from simulator.base.errors import InputError
from simulator.base.files import PathLike, read_text
from simulator.base.text import some_of, without_colours
from simulator.formats.column_units import plain_name, unit_of

_DELIMITERS = ",;\t|"
# Titles and notes above the header take no more lines than this.
_HEADER_WITHIN = 100
_LONGEST_HEADER, _SAMPLE_LINES = 20_000, 10
_EMPTY = frozenset(["", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none"])
_FLAGS = dict.fromkeys(["true", "yes", "y", "on", "1"], True) | dict.fromkeys(
    ["false", "no", "n", "off", "0"], False
)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{other}\d{{2,3}})*\{other}\d{{3}}(\{mark}\d*)?")
    for mark, other in (".,", ",.")
}
_WITH_UNIT = re.compile(r"(.*\d)\s*([^\W\d]+)")
_LARGEST = 1e24
_MOST_NAMED = 24
_UNIT = re.compile(r"[(\[]?([nuµμm]?s|sec|[kmgt]?i?b(/s|ps)?|bytes|elements|%)[)\]]?", re.I)
_TOTALS = frozenset(["total", "totals", "subtotal", "grand total", "average"])


class _Column(NamedTuple):
    position: int
    header: str
    # From the header's unit to the one that was asked for.
    factor: float


@dataclass(frozen=True)
class Table:
    path: PathLike
    header_line: int
    # As written, since only its case tells GB/s from Gb/s.
    headers: list[str]
    records: list[tuple[int, list[str]]] = field(repr=False)
    delimiter: str = ","
    # By each name that a reader has asked for.
    _asked: dict[str, _Column | None] = field(default_factory=dict, repr=False, compare=False)

    @cached_property
    def columns(self) -> dict[str, int]:
        """The position of each, by its plain name."""
        return {name: at for at, name in enumerate(map(plain_name, self.headers)) if name}

    def find(self, name: str) -> _Column | None:
        """The column of that name, or else the same in another unit. It then counts as read."""
        if name not in self._asked:
            self._asked[name] = self._find(name)
        return self._asked[name]

    def _find(self, name: str) -> _Column | None:
        if (own := _standing_for(name, self.columns)) is None:
            return None
        header = self.headers[self.columns[own]]
        has, wanted = unit_of(header), unit_of(name)
        if not (has and wanted and wanted.scale):
            return _Column(self.columns[own], header, 1.0)
        if has.scale is None:
            problem = f'is "{header}" in bits or in bytes? Write its unit as Gbps or as GBps.'
            raise self.error(problem)
        return _Column(self.columns[own], header, has.scale / wanted.scale)

    def unread_notes(self, *known: str) -> list[str]:
        """Once the rows are read: what to say of the other columns, but for those `known`."""
        read = {each.position for each in self._asked.values() if each}
        aside = {_standing_for(name, self.columns) for name in known}
        unread = [name for name, at in self.columns.items() if at not in read and name not in aside]
        notes = [f"Columns not read: {some_of(unread, _MOST_NAMED)}."] * bool(unread)
        used = (self.headers[at] for name, at in self.columns.items() if name not in unread)
        shouted = filter(str.isupper, used)
        return notes + [f'"{each}" is taken to be in bits.' for each in shouted if "BPS" in each]

    @property
    def rows(self) -> list["Row"]:
        return [Row(self, line, cells) for line, cells in self.records]

    @cached_property
    def decimal_mark(self) -> str | None:
        """What the cells that read only one way show. None if they leave it open."""
        shown: set[str] = set()
        for _, cells in self.records:
            for cell in cells:
                if "," in cell or "." in cell:
                    marks = [mark for mark in ".," if _read_number(cell, mark) is not None]
                    shown.update(marks if len(marks) == 1 else ())
        if len(shown) == 1:
            return shown.pop()
        return "." if self.delimiter == "," and not shown else None

    @cached_property
    def has_commas_in_numbers(self) -> bool:
        cells = (cell for _, cells in self.records for cell in cells if "," in cell)
        return any(re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", cell) for cell in cells)

    def error(self, problem: str) -> InputError:
        return InputError(problem, self.path, self.header_line)


@dataclass(frozen=True, slots=True)
class Row:
    """A column that the table lacks reads as an empty cell."""

    table: Table = field(repr=False)
    line: int
    cells: list[str]

    def text(self, column: str) -> str:
        found = self.table.find(column)
        return self.cells[found.position] if found and found.position < len(self.cells) else ""

    def is_empty(self, column: str) -> bool:
        return self.text(column).lower() in _EMPTY

    def error(self, column: str, problem: str) -> InputError:
        name = _standing_for(column, self.table.columns) or column
        return InputError(problem, self.table.path, self.line, (name,) if name else ())

    def optional_number(self, column: str) -> float | None:
        if (found := self.table.find(column)) is None:
            return None
        cell = self.text(column)
        # "7.2 s" under step_time_s.
        parts = _WITH_UNIT.fullmatch(cell[:99]) if cell[-1:].isalpha() else None
        repeats_unit = parts and _is_in(found.header, parts[2])
        number = self._number(column, parts[1] if parts and repeats_unit else cell)
        return number and number * found.factor

    def quantity(self, column: str) -> tuple[float, str] | None:
        """The number and the unit of a cell that has both, such as "1,5 ms"."""
        parts = _WITH_UNIT.fullmatch(self.text(column)[:99])
        number = self._number(column, parts[1]) if parts else None
        return None if parts is None or number is None else (number, parts[2])

    def _number(self, column: str, cell: str, whole: bool = False) -> float | None:
        table = self.table
        if cell.lower() in _EMPTY:
            return None
        point = _read_number(cell, ".")
        comma = _read_number(cell, ",") if point is None or "," in cell or "." in cell else None
        if point is None and comma is None:
            raise self.error(column, f'"{cell[:40]}" is not a number.')
        if point is None or comma is None or point == comma:
            return comma if point is None else point
        if whole and point.is_integer() != comma.is_integer():
            grouped = point if "," in cell else comma
            if grouped.is_integer() and table.decimal_mark != ("," if "," in cell else "."):
                return grouped
        if table.decimal_mark:
            return point if table.decimal_mark == "." else comma
        if table.delimiter != ";" and not table.has_commas_in_numbers:
            return point
        raise self.error(
            column,
            f'is "{cell}" {point:g} or {comma:g}? Save the table without thousands separators.',
        )

    def number(self, column: str) -> float:
        value = self.optional_number(column)
        if value is None:
            raise self.error(column, "this cell is empty, and a number is needed.")
        return value

    def positive(self, column: str) -> float:
        value = self.number(column)
        if value <= 0:
            raise self.error(column, f"it must be above zero, but it is {self.text(column)}.")
        return value

    def optional_integer(self, column: str, least: int = 0) -> int | None:
        value = self._number(column, self.text(column), whole=True)
        if value is not None and not (value.is_integer() and value >= least):
            problem = f'a whole number from {least} up is needed, not "{self.text(column)}".'
            raise self.error(column, problem)
        return None if value is None else int(value)

    def integer(self, column: str, least: int = 0) -> int:
        value = self.optional_integer(column, least)
        if value is None:
            raise self.error(column, "this cell is empty, and a whole number is needed.")
        return value

    def optional_flag(self, column: str) -> bool | None:
        cell = self.text(column).lower()
        if cell not in _EMPTY and cell not in _FLAGS:
            raise self.error(column, f'true or false is needed, not "{cell[:40]}".')
        return _FLAGS.get(cell)


def _standing_for(wanted: str, names: Collection[str]) -> str | None:
    if wanted in names:
        return wanted
    if unit := unit_of(wanted):
        return next(
            (n for n in names if (its := unit_of(n)) and its.quantity == unit.quantity), None
        )
    return None


def _is_in(header: str, unit: str) -> bool:
    has, said = unit_of(header), unit_of(f"cell ({unit})")
    if has and said:
        return (has.quantity[1], has.scale) == (said.quantity[1], said.scale)
    return plain_name(header).endswith(f"_{plain_name(unit)}")


def _read_number(cell: str, decimal_mark: str) -> float | None:
    if not _NUMBER.fullmatch(cell) or decimal_mark == ",":
        cell = re.sub(r"(?<=\d)[\s'\u2019_](?=\d{3}(?!\d))", "", cell.replace("−", "-").lstrip("'"))
        other = "," if decimal_mark == "." else "."
        if other in cell and not _GROUPED[decimal_mark].fullmatch(cell):
            return None
        cell = cell.replace(other, "").replace(",", ".")
        if not _NUMBER.fullmatch(cell):
            return None
    value = float(cell)
    return value if math.fabs(value) <= _LARGEST else None


Wanted = Collection[str] | Callable[[Collection[str]], bool]


def read_table(path: PathLike, required: Wanted = ()) -> Table:
    """`required` is the columns that the header must have, or a test of its names."""
    return parse_table(read_text(path), path, required)


def parse_table(text: str, path: PathLike, required: Wanted = ()) -> Table:
    check_lines(text, path)
    lines = without_colours(text).split("\n", _HEADER_WITHIN)
    number, delimiter, _ = _find_header(lines[:_HEADER_WITHIN], path, required)
    if text.count(delimiter) > limits.MAX_TABLE_CELLS:
        problem = f"the table is over the limit of {limits.MAX_TABLE_CELLS:,} cells. Split it."
        raise InputError(problem, path)
    headers = _split(lines[number - 1], delimiter)
    if len(lines) > number and (joined := _with_units(headers, lines[number], delimiter, required)):
        headers, lines[number] = joined, ""
    names = list(map(plain_name, headers))
    if twice := next((name for name, n in Counter(names).items() if name and n > 1), None):
        raise InputError(f'the column "{twice}" appears twice. Keep one.', path, number)
    records = list(_records("\n".join(lines[number:]), delimiter, names, path, number))
    if not records:
        raise InputError("the table has a header but no rows.", path, number)
    return Table(path, number, headers, records, delimiter)


def check_lines(text: str, path: PathLike) -> None:
    """For any file that is read line by line."""
    if text.count("\n") > limits.MAX_TABLE_ROWS:
        problem = f"the file is over the limit of {limits.MAX_TABLE_ROWS:,} lines. Split it."
        raise InputError(problem, path)


def _with_units(
    headers: list[str], line: str, delimiter: str, required: Wanted
) -> list[str] | None:
    """The headers with the units that the line below them gives. None if it is no such line."""
    cells = [cell.strip() for cell in _split(line[:_LONGEST_HEADER], delimiter)]
    cells = ["" if cell.lower() in _EMPTY else cell for cell in cells]
    if not any(cells) or not all(_UNIT.fullmatch(cell) for cell in cells if cell):
        return None
    joined = list(headers)
    for index, (header, cell) in enumerate(zip(headers, cells, strict=False)):
        name, unit = plain_name(header), plain_name(cell)
        if not unit or _is_in(header, cell) or (unit == "b" and name.endswith("bytes")):
            continue
        # Where the name is fixed or has another unit, the line stays a row, and is refused as one.
        is_fixed = not callable(required) and name in required
        if is_fixed or _UNIT.fullmatch(name.rpartition("_")[2]):
            return None
        joined[index] = f"{header} {cell}"
    return joined


def has_header(text: str, is_header: Callable[[Collection[str]], bool]) -> bool:
    head = without_colours(text[: _HEADER_WITHIN * _LONGEST_HEADER])
    lines = head.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN]
    return any(is_header(names) for _, _, names in _candidates(lines))


def _candidates(lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Each line's number, and its delimiter and names if the table began there."""
    from clevercsv import Detector

    for number, line in enumerate(lines, 1):
        if line.strip() and len(line) <= _LONGEST_HEADER:
            sample = "\n".join(lines[number - 1 :][:_SAMPLE_LINES])[:_LONGEST_HEADER]
            dialect = Detector().detect(sample, delimiters=list(_DELIMITERS))
            delimiter = (dialect and dialect.delimiter) or ","
            yield number, delimiter, [plain_name(cell) for cell in _split(line, delimiter)]


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _find_header(lines: list[str], path: PathLike, required: Wanted) -> tuple[int, str, list[str]]:
    """The first line with the columns wanted or, if none are, the first with the most names."""
    wanted = () if callable(required) else required

    def lacking(names: Collection[str]) -> list[str]:
        return [name for name in wanted if not _standing_for(name, names)]

    fits = required if callable(required) else lambda names: wanted and not lacking(names)
    candidates = []
    for candidate in _candidates(lines):
        if fits(candidate[2]):
            return candidate
        candidates.append(candidate)
    if not candidates:
        raise InputError("the file is empty, or has no header.", path)
    best = max(candidates, key=lambda c: (-len(lacking(c[2])), sum(n[:1].isalpha() for n in c[2])))
    if missing := lacking(best[2]):
        found = ", ".join(filter(None, best[2]))[:200]
        problem = f"the table lacks the column{'s' * (len(missing) > 1)} {', '.join(missing)}."
        raise InputError(f"{problem} Its header reads: {found}.", path, best[0])
    return best


def _records(
    body: str, delimiter: str, names: list[str], path: PathLike, header_line: int
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(body), delimiter=delimiter, skipinitialspace=True)
    width = max(index for index, name in enumerate(names) if name) + 1 if any(names) else 0
    first = next((index for index, name in enumerate(names) if name), 0)
    line = header_line + 1
    try:
        for raw in reader:
            cells = [cell.replace("\xa0", " ").strip().strip("\u200b\ufeff") for cell in raw]
            filled = [cell for cell in cells if cell]
            is_rule = all(not cell.strip("-:=") for cell in filled)
            # A comment, a total, a footnote or a section's title, or the header of a joined file.
            is_note = not is_rule and (
                (filled[0].startswith("#") and not filled[0][1:2].isdigit())
                or filled[0].lower().rstrip(":") in _TOTALS
                or (len(filled) == 1 and width > 2 and _read_number(filled[0], ".") is None)
                or (
                    len(cells) > first
                    and plain_name(cells[first]) == names[first]
                    and list(map(plain_name, cells[:width])) == names[:width]
                )
            )
            if not is_rule and not is_note:
                if any(cells[len(names) :]):
                    problem = f"this row has {len(cells)} cells, and the header {len(names)}."
                    raise InputError(
                        f"{problem} Quote any cell that holds a separator.", path, line
                    )
                yield line, cells
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"not a valid table: {error}.", path, line) from None
