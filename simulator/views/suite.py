"""A suite's gains: a row of dots for each module."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from simulator.scenario.ranges import gains_text
from simulator.studies.compare.suite import Gains, Suite, findings, tables_of, title
from simulator.views.drawing.charts import (
    MARKERS,
    PALETTE,
    Axis,
    Lines,
    Page,
    Picture,
    Rule,
    Section,
    Series,
)

_HOW_COMPARED = "Each estimator schedules each module, and all schedules run under the same truth"


@dataclass(frozen=True)
class SuiteView:
    suite: Suite

    def picture(self) -> Picture:
        blocks = self.suite.gains()
        charts = [_dots(block, title(block) * bool(at)) for at, block in enumerate(blocks[:4])]
        return Picture(title(blocks[0]), " ".join(findings(blocks[0])), charts)

    def page(self) -> Page:
        blocks = self.suite.gains()
        sections = []
        for block in blocks:
            table, *likely = tables_of(block)
            figures = replace(table, title="", caption="")
            sections.append(Section(f"Run under {block[0].truth}", [_dots(block)]))
            sections.append(Section("In figures", [figures]))
            sections += [Section(each.title, [replace(each, title="")]) for each in likely]
        said = findings(blocks[0])
        return Page(title(blocks[0]), _HOW_COMPARED, said, sections, (), self.suite.warnings)


def _dots(block: Sequence[Gains], heading: str = "") -> Lines:
    first, others = block[0], block[1:] or block
    labels = [*first.modules, "geometric mean"]
    series = []
    for number, each in enumerate(others):
        # Equal gains must not hide each other.
        shift = 0.6 * ((number + 0.5) / len(others) - 0.5)
        gains = [*each.gains, each.mean]
        likely = [f"\nlikely {gains_text(r)}" * bool(r) for r in (*each.ranges, each.mean_range)]
        tips = [
            f"{each.estimator}\n{gain:+.2%} on {name}{its}"
            for gain, name, its in zip(gains, labels, likely, strict=True)
        ]
        x, y = [100 * gain for gain in gains], [-at - shift for at in range(len(gains))]
        look = PALETTE[number % len(PALETTE)], "none", MARKERS[number % len(MARKERS)]
        series.append(Series(each.estimator, x, y, *look, tips))
    x_axis = Axis(
        f"gain{f' of {others[0].estimator}' * (len(others) == 1)} over {first.estimator}, %"
    )
    rows = Axis("", ticks=[(-at, label) for at, label in enumerate(labels)], names_rows=True)
    return Lines(heading, x_axis, rows, series, [Rule("x", 0.0, "")])
