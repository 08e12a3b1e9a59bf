"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.helpers import lhsim

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These take up to a minute each, and have tests of their own.
SLOW_COMMANDS = ("validate", "plan", "sweep")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def bundled_commands(page):
    """The commands whose target ships with lhsim, and so needs no file of the reader's."""
    names = {
        path.name.partition(".")[0] for f in ("configs", "graphs") for path in (ROOT / f).iterdir()
    }
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True) if line.startswith("lhsim ") else ["", ""]
        is_bundled = words[1] in ("cost", "list") or names.intersection(words[2:3])
        if is_bundled and words[1] not in SLOW_COMMANDS:
            yield words[1:]


def pages_with(examples):
    return pytest.mark.parametrize(
        "page", [p for p in PAGES if list(examples(p))], ids=lambda p: p.name
    )


# Those that need JAX run in real_xla/.
@pages_with(lambda page: ("import jax" not in page.read_text() and blocks(page, "python")) or [])
def test_python_examples_run(page, tmp_path):
    script = "\n".join(blocks(page, "python"))
    (tmp_path / "example.py").write_text(script)
    outcome = subprocess.run(
        [sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert outcome.returncode == 0, outcome.stderr


@pages_with(bundled_commands)
def test_commands_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for arguments in bundled_commands(page):
        outcome = lhsim(*arguments)
        assert outcome.code == 0, (arguments, outcome.err)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
