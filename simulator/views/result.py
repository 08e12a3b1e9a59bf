"""The view of one run: its step, and for a server its latencies too."""

from simulator.scenario.result import Result
from simulator.studies.explain.study import Explanation
from simulator.views.server import ServerView
from simulator.views.steps import StepView


def view_of(result: Result) -> StepView | ServerView:
    step = StepView(Explanation(result))
    is_server = getattr(result.scenario.settings.workload, "mode", None) == "serve"
    return ServerView(result, step) if is_server else step
