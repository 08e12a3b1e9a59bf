"""Any study's result as a page, as a picture, or in a notebook."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Protocol

from simulator.base.errors import InputError
from simulator.base.files import PathLike, atomic_output, write_text
from simulator.reports.tables import Table
from simulator.views.drawing.charts import Page, Picture
from simulator.views.drawing.html import cell_html, page_html

_PLOT_FORMATS = ("png", "svg", "pdf")
# By the name of an answer's class, so that showing one study does not import all the others.
_VIEWS = {
    "Result": "result:view_of",
    "Explanation": "steps:StepView",
    "Difference": "steps:DifferenceView",
    "Comparison": "steps:ComparisonView",
    "Tuning": "tune:TuningView",
    "Suite": "suite:SuiteView",
    "Sweep": "sweep:SweepView",
    "PlanSearch": "plan:PlanView",
    "Validation": "validation:ValidationView",
}


class View(Protocol):
    """How one kind of result is shown. Its picture is quick; its page may simulate more."""

    def page(self) -> Page: ...

    def picture(self) -> Picture: ...


def write_html(result: object, path: PathLike) -> None:
    """One page that works offline."""
    write_text(path, page_html(_view(result).page()))


def plot_format(path: PathLike) -> str:
    """Call it before a long study, so that a wrong name is refused at once."""
    file_format = Path(path).suffix.lower().removeprefix(".")
    if file_format not in _PLOT_FORMATS:
        raise InputError("a plot's name must end in .png, .svg or .pdf.", path)
    return file_format


def write_plot(result: object, path: PathLike) -> None:
    file_format = plot_format(path)
    from simulator.views.drawing.plot import draw

    drawn = draw(_view(result).picture(), file_format)
    with atomic_output(path) as file:
        file.write(drawn)


def notebook_html(result: Any) -> str:
    """Its picture and its tables, for `_repr_html_`."""
    from simulator.views.drawing.plot import draw

    picture = _view(result).picture()
    tables: list[Table] = result.tables()
    return cell_html(draw(picture, "png"), picture.finding, tables, result.warnings)


def _view(answer: Any) -> View:
    names = [each.__name__ for each in type(answer).__mro__]
    if not (name := next(filter(_VIEWS.__contains__, names), None)):
        raise InputError(f"a {names[0]} cannot be drawn. Give the result of a study.")
    view: View = resolve_name(f"simulator.views.{_VIEWS[name]}")(answer)
    return view
