"""`tune` against what an engineer would do by hand: MaxText's flags and an exported profile.

    JAX_VENV/bin/python benchmarks/tune_gain.py

The steps are those of ../shared/cases/jax-flax-step, compiled by real XLA with no GPU.
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from oracle import SHARED

import simulator as sim
from simulator.base.units import format_us
from simulator.compiler.export_pgle import export_pgle
from simulator.reports.tables import Table
from simulator.studies.tune.moves import MAXTEXT_FLAGS
from simulator.views.text import print_tables

os.environ |= {"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1"}
CLUSTER = sim.Cluster(gpu="h100-sxm", nodes=2)


def traced(kind):
    """The case's script up to its use of lhsim, with the axes that JAX 0.10 gave its mesh."""
    source = (SHARED / "cases/jax-flax-step/model.py").read_text().partition("import simulator")[0]
    auto = "AbstractMesh(shape,names,(jax.sharding.AxisType.Auto,)*len(shape))"
    names = {"__name__": __name__}
    with patch.object(sys, "argv", ["model.py", "", kind]):
        exec(source.replace("AbstractMesh(shape,names)", auto), names)
    return names["step"].trace(names["p"], names["o"], names["batch"])


def compiled(step, *flags):
    with patch.dict(os.environ, XLA_FLAGS=" ".join(flags)):
        return sim.from_jax(step, CLUSTER)


def row_of(kind, folder):
    step = traced(kind)
    began_s = time.perf_counter()
    tuning = sim.tune(step, folder, CLUSTER)
    seconds = time.perf_counter() - began_s
    print_tables(tuning.tables())
    flagged = compiled(step, *MAXTEXT_FLAGS)
    profile = export_pgle(flagged, CLUSTER, "hardware", folder / "by-hand.pbtxt")
    by_hand = flagged, compiled(step, *MAXTEXT_FLAGS, profile.xla_flag)
    times_us = [tuning.baseline_step_time_us, *(sim.run(each).step_time_us for each in by_hand)]
    cells = map(format_us, [*times_us, tuning.step_time_us])
    return [kind, *cells, f"{times_us[-1] / tuning.step_time_us:.3f}×", f"{seconds:.0f} s"]


def main():
    with tempfile.TemporaryDirectory() as folder:
        rows = [row_of(kind, Path(folder, kind)) for kind in ("dense", "moe")]
    header = (
        "step",
        "XLA as it is",
        "MaxText's flags",
        "and a profile",
        "tune",
        "ratio",
        "tune takes",
    )
    print_tables([Table("Simulated under hardware", header, rows)])


if __name__ == "__main__":
    main()
