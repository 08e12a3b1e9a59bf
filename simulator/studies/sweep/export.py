"""A table of columns as CSV, Parquet or a DataFrame."""

import csv
import io
import json
import re
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from simulator.base.errors import InputError
from simulator.base.files import PathLike, atomic_output, write_text
from simulator.base.text import printable
from simulator.studies.sweep.grid import as_text

VERSION = 1
Columns = Mapping[str, list[Any]]
# A spreadsheet runs such a cell as a formula.
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def format_of(path: PathLike) -> str:
    """Whatever would stop the file from being written is said here, before a long sweep runs."""
    match = re.search(r"\.(csv|json)(?:\.gz)?$|\.(parquet)$", str(path).lower())
    if not match:
        raise InputError("the name must end in .csv, .parquet or .json.", path)
    if match[2]:
        _require("pyarrow")
    check_folder(path)
    return match[1] or match[2]


def check_folder(path: PathLike) -> None:
    if not Path(path).parent.is_dir():
        raise InputError("cannot write it, as its folder does not exist. Make it first.", path)


def _require(package: str) -> ModuleType:
    try:
        return import_module(package)
    except ImportError as error:
        raise InputError(f"this needs {package} ({error}). Run: pip install {package}") from None


def of_one_type(values: list[Any]) -> list[Any]:
    """Numbers, flags or text. Whatever else a column holds becomes text, as JSON."""
    kinds = {type(value) for value in values if value is not None}
    if kinds <= {int, float} and all(abs(value or 0) < 2**53 for value in values):
        return values
    if kinds == {bool}:
        return values
    return [None if value is None else _encodable(as_text(value)) for value in values]


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def write_json(path: PathLike, result: Mapping[str, Any]) -> None:
    write_text(path, json.dumps({"version": VERSION, **result}, indent=2, allow_nan=False) + "\n")


def write_csv(path: PathLike, columns: Columns) -> None:
    text = io.StringIO()
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    csv.writer(text).writerows([_inert(cell) for cell in row] for row in rows)
    write_text(path, text.getvalue())


def _inert(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    return printable(f"'{cell}" if _FORMULA.match(cell) else cell)


def write_parquet(path: PathLike, columns: Columns, provenance: Mapping[str, Any]) -> None:
    arrow, parquet = import_module("pyarrow"), import_module("pyarrow.parquet")
    metadata = {"lhsim": json.dumps({"version": VERSION, **provenance})}
    content = io.BytesIO()
    parquet.write_table(arrow.table(dict(columns), metadata=metadata), content)
    with atomic_output(path) as file:
        file.write(content.getvalue())


def frame(columns: Columns, provenance: Mapping[str, Any]) -> Any:
    table = _require("pandas").DataFrame(dict(columns))
    table.attrs.update(provenance)
    return table
