"""Rewrite the answers in docs/gallery.md from the scenarios in configs/.

    python benchmarks/gallery.py [NAME ...]

A scenario that the page lacks gets a section at its end.
"""

import re
import sys
from pathlib import Path

import simulator as sim
from simulator.base.bundled import bundled_files
from simulator.base.files import write_text
from simulator.reports.tables import Table
from simulator.scenario.scenario import load_scenario

PAGE = Path(__file__).resolve().parents[1] / "docs/gallery.md"


def markdown(table: Table) -> str:
    header = table.header or [""] * len(table.rows[0])
    is_text = [place < table.text_columns for place in range(len(header))]
    is_text[-1] |= table.ends_in_text
    rule = ["---" if text else "--:" for text in is_text]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *table.rows))


def basis(name, settings) -> str:
    """The graph and the estimator that its variants start from, as they differ between sections."""
    graph = getattr(settings.workload, "graph", None)
    if not graph or graph == name:
        return ""
    return f", starting from `{graph}` with `{settings.estimator}` as estimator"


def answer(name: str) -> str:
    settings = load_scenario(name).settings
    command = "plan" if settings.plan else "sweep" if settings.vary else "run"
    if "workload.graph" in settings.vary:
        return f"`lhsim compare {name}`\n\n{markdown(sim.compare(name).tables()[0])}"
    table = getattr(sim, command)(name).tables()[0]
    return f"`lhsim {command} {name}`{basis(name, settings)}\n\n{markdown(table)}"


def main() -> None:
    for name in sys.argv[1:] or bundled_files("configs"):
        print(name, file=sys.stderr)
        block = f"<!-- {name} -->\n{answer(name)}\n<!-- end -->"
        page = PAGE.read_text(encoding="utf-8")
        if old := re.search(rf"<!-- {re.escape(name)} -->.*?<!-- end -->", page, re.S):
            page = page.replace(old[0], block)
        else:
            page += f"\n## {load_scenario(name).settings.description}\n\n{block}\n"
        write_text(PAGE, page)


if __name__ == "__main__":
    main()
