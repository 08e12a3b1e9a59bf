"""`compare`: of one module, or of a suite."""

from collections.abc import Sequence
from typing import Any

from simulator.base.text import some_of
from simulator.costs.registry import CostModelLike
from simulator.scenario.overrides import Overrides
from simulator.scenario.scenario import Target
from simulator.studies.compare.members import members_of, names_of
from simulator.studies.compare.one_module import ESTIMATORS, Comparison, compare_on
from simulator.studies.compare.suite import Suite

BASELINE = "xla"


def compare(
    target: Target | Sequence[Target],
    estimators: Sequence[CostModelLike] | None = None,
    truths: Sequence[CostModelLike] | None = None,
    overrides: Overrides | None = None,
    *,
    baseline: CostModelLike | None = None,
) -> Comparison:
    """Estimators × truths. By default, those that the scenario varies, or else the usual ones.

    Several modules, or a `baseline`, give a `Suite` of gains over that estimator.
    """
    targets: Any = target if isinstance(target, list | tuple) else [target]
    members = members_of(targets, overrides or {})
    are_several = len({id(member.scenario.document) for member in members}) > 1
    roles = [key for key, asked in (("estimator", estimators), ("truth", truths)) if asked is None]
    keys = [
        key for m in members for key in roles if are_several and key in m.scenario.settings.vary
    ]
    unvaried = list(dict.fromkeys([*keys, *(key for m in members for key in m.unvaried)]))
    note = f"compare leaves out what `vary` gives for {some_of(unvaried)}. `lhsim sweep` runs that."
    notes = (note,) if unvaried else ()
    if len(members) == 1 and baseline is None:
        return Comparison(compare_on(members[0].scenario, estimators, truths)[0], notes)
    if are_several:
        # Every module gets the same columns, whatever its own scenario varies.
        estimators = ESTIMATORS if estimators is None else estimators
        members = [m._replace(scenario=m.scenario.with_overrides({"vary": {}})) for m in members]
    compared = [compare_on(m.scenario, estimators, truths, baseline or BASELINE) for m in members]
    graphs = [rows[0].timeline.schedule.graph for rows, _ in compared]
    rows = tuple(row for rows, _ in compared for row in rows)
    return Suite(rows, notes, names_of(members, graphs), compared[0][1])
