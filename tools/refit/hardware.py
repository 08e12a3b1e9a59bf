"""Fit `hardware` again, or measure its error on rows left out of the fit.

python -m tools.refit.hardware ../shared/data [--accuracy]

It writes models/hardware and models/tables. With --accuracy it writes only the held-out errors, to
models/hardware/errors.yaml, and prints them as Markdown tables.
"""

import argparse
import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from simulator.accuracy.validation.collectives import PUBLISHED
from simulator.base.bundled import bundled_path
from simulator.base.errors import InputError
from simulator.base.files import write_text
from simulator.costs.hardware import stored
from simulator.costs.hardware.collectives.tuning import FAMILIES
from simulator.formats.tables import read_table
from simulator.reports.tables import Table
from tools.refit import accuracy
from tools.refit.collectives import (
    Fitter,
    bundled_curves,
    read_placed,
    series_of,
)
from tools.refit.kernels import fit_gpu
from tools.refit.samples import read_samples

_WRITTEN_BY = "Written by `python -m tools.refit.hardware`."
_KERNEL_SOURCE = (
    "kernel times from ai-dynamo/aiconfigurator (Apache-2.0) and NVIDIA/cudnn-frontend (MIT)"
)
_COLLECTIVE_SOURCE = "published collective times, credited in docs/hardware.md"


def _write_constants(name: str, source: str, meanings: str, constants: Mapping[str, Any]) -> None:
    head = (
        f"# {_WRITTEN_BY}\n# simulator/costs/hardware/{meanings} says what each constant means.\n"
    )
    body = yaml.safe_dump({"version": 1, "source": source, **constants}, sort_keys=False, width=100)
    write_text(stored.constants_path(name), head + body)


def _write_table(name: str, source: str, key: str, entries: Iterable[str], brackets: str) -> None:
    """JSON with an entry on each line, so that a refit's changes can be read."""
    head = json.dumps({"version": 1, "source": source, "note": _WRITTEN_BY})[:-1]
    body = ",\n".join(entries)
    write_text(
        stored.table_path(name), f'{head}, "{key}": {brackets[0]}\n{body}\n{brackets[1]}}}\n'
    )


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def refit_kernels(data: Path) -> None:
    samples = read_samples(data / "measured/kernels")
    for name in stored.MEASURED:
        fit = fit_gpu(name, samples)
        _write_constants(name, _KERNEL_SOURCE, "kernels", fit.constants())
        grids = (f'"{family}":{_compact(grid)}' for family, grid in fit.grids().items())
        _write_table(f"kernels_{name}", _KERNEL_SOURCE, "grids", grids, "{}")


def refit_collectives(data: Path) -> None:
    series = series_of(read_placed(data))
    constants = Fitter().constants(series)
    _write_constants("collectives", _COLLECTIVE_SOURCE, "collectives/constants.py", constants)
    for family in FAMILIES:
        curves = map(_compact, bundled_curves(series, family))
        _write_table(f"collectives_{family}", _COLLECTIVE_SOURCE, "curves", curves, "[]")


def copy_published(data: Path) -> None:
    """The figures alone, for `lhsim validate --suite collectives`."""
    table = read_table(data / "measured/collectives.csv")
    lines = [f"# {_COLLECTIVE_SOURCE}. {_WRITTEN_BY}", ",".join(table.columns)]
    lines += [",".join(row.cells) for row in table.rows]
    write_text(bundled_path(PUBLISHED), "\n".join(lines) + "\n")


def _markdown(table: Table) -> str:
    rows = [table.header, ["---"] * len(table.header), *table.rows]
    return f"### {table.title}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit the `hardware` cost model to measurements.")
    parser.add_argument("data", type=Path, help="the folder that holds measured/, seeds/ and xla/")
    parser.add_argument("--only", choices=("kernels", "collectives"))
    parser.add_argument("--accuracy", action="store_true", help="print held-out errors instead")
    asked = parser.parse_args()
    kernels, collectives = asked.only != "collectives", asked.only != "kernels"
    tables = []
    if collectives and asked.accuracy:
        tables += accuracy.collective_tables(read_placed(asked.data))
    elif collectives:
        refit_collectives(asked.data)
        copy_published(asked.data)
    if kernels and asked.accuracy:
        tables += accuracy.kernel_tables(read_samples(asked.data / "measured/kernels"), asked.data)
    elif kernels:
        refit_kernels(asked.data)
    for table in tables:
        print(_markdown(table))


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(str(error))
