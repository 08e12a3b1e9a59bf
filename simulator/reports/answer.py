"""What every study returns."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any, Protocol

from simulator.reports.tables import Table


class Answer(Protocol):
    @property
    def warnings(self) -> Sequence[str]: ...
    def to_dict(self) -> dict[str, Any]: ...
    def tables(self) -> Sequence[Table]: ...


class InNotebook:
    """Jupyter asks an object for its own HTML. So this one call goes up to the views, by name."""

    def _repr_html_(self) -> str:
        html: str = import_module("simulator.views.output").notebook_html(self)
        return html
