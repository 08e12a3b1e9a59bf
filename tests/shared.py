"""Test data. What may not ship lies beside the repository; without it, its tests skip."""

import json
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
BUILDS = Path(__file__).resolve().parent / "data/xla"
CASES = BUILDS.with_name("cases")


def shared(relative):
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"needs the reference data at ../shared/{relative}")
    return path


def manifest_rows(max_ops=10**9):
    """The compiled modules with at most `max_ops` ops in their entry, as pytest parameters."""
    path = SHARED / "data/hlo/manifest.json"
    if not path.exists():
        return [pytest.param(None, marks=pytest.mark.skip("needs ../shared/data/hlo"))]
    return [
        pytest.param(row, id=f"{row['name']}.{row['target']}.{row['variant']}")
        for row in json.loads(path.read_text())["modules"]
        if row["instructions"]["entry"] <= max_ops
    ]


def bundled_builds(key="timeline"):
    """Our own programs as real XLA compiled them, which need no reference data."""
    return [
        pytest.param(row, id=row["path"].removesuffix(".scheduled.hlo.gz"))
        for row in json.loads((BUILDS / "manifest.json").read_text())["modules"]
        if key in row
    ]
