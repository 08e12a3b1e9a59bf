"""MLPerf Inference results: MLCommons' JSON list with dotted keys, or a table with our columns."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from simulator.base.documents import parse_document
from simulator.base.errors import InputError
from simulator.base.files import PathLike, read_text
from simulator.formats.tables import parse_table


class Submission(NamedTuple):
    id: str
    benchmark: str
    round: str
    scenario: str
    division: str
    organization: str
    accelerator: str
    system: str
    units: str
    accelerators: int
    # Of the whole system. None where the file gives a system and no result for it.
    result: float | None


# The JSON keys of the fields that hold text; the first that a record has counts.
_KEYS = {
    "id": ("submission.debug_uid",),
    "benchmark": ("model.mlperf_name", "model.name"),
    "round": ("benchmark.version",),
    "scenario": ("submission.scenario",),
    "division": ("submission.division",),
    "organization": ("submission.organization",),
    "accelerator": ("system.accelerator.name",),
    "system": ("system.name",),
    "units": ("metrics.units",),
}
_REQUIRED = ("benchmark", "scenario", "accelerator")


def read_submissions(path: PathLike, notes: list[str] | None = None) -> list[Submission]:
    """`notes` gets what there is to say of a table's other columns."""
    text = read_text(path)
    if not re.match(r"\s*(```.*\s*)?([\[{]|//)", text):
        table = parse_table(text, path, (*_REQUIRED, "accelerators"))
        submissions = [
            Submission(
                **{name: row.text(name) for name in _KEYS}
                | {"id": row.text("id") or f"line {row.line}"},
                accelerators=row.integer("accelerators", least=1),
                result=None if row.optional_number("result") is None else row.positive("result"),
            )
            for row in table.rows
        ]
        if notes is not None:
            notes += table.unread_notes()
        return submissions
    document = parse_document(text, Path(path))
    records = document.data if isinstance(document.data, list) else [document.data]
    if not records:
        raise InputError("the list holds no results.", path)
    submissions = []
    for index, record in enumerate(records):
        try:
            submissions.append(_submission(record, index))
        except InputError as error:
            raise document.locate(error.under(index)) from None
    return submissions


def _submission(record: Any, index: int) -> Submission:
    if not isinstance(record, Mapping):
        raise InputError('a result holds keys and values, such as "metrics.result".')
    texts = {
        name: next((str(record[key]).strip() for key in keys if record.get(key) is not None), "")
        for name, keys in _KEYS.items()
    }
    for name in _REQUIRED:
        if _KEYS[name][0] not in record and not texts[name]:
            raise InputError("an MLPerf result needs this key. Add it.", key=_KEYS[name][:1])
    texts["id"] = texts["id"] or f"row {index + 1}"
    count = _number(record, "system.accelerator.total_count") or (
        (_number(record, "system.accelerator.count_per_node") or 0)
        * (_number(record, "system.number_of_nodes") or 1)
    )
    result = _number(record, "metrics.result")
    if result == 0:
        problem = "no system ran at a rate of 0. Leave it out to ask for a prediction alone."
        raise InputError(problem, key=("metrics.result",))
    result = result or (_number(record, "metrics.result_per_accelerator") or 0) * count
    return Submission(**texts, accelerators=int(count), result=result or None)


def _number(record: Mapping[str, Any], key: str) -> float | None:
    value = record.get(key)
    if value is None or value == "":
        return None
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not 0 <= number < 1e15:
        raise InputError(f"a number from 0 up is needed, not {repr(value)[:40]}.", key=(key,))
    return number
