"""What one change wins, predicted and measured, over pairs of published training runs.

python benchmarks/training_pairs.py
"""

import csv
from statistics import median

from oracle import SHARED

import simulator as sim
from simulator.accuracy.validation.training import BUNDLED_RUNS, read_runs
from simulator.reports.tables import Table, percent
from simulator.views.text import print_markdown


def main():
    runs = {run.id: run for run in read_runs(BUNDLED_RUNS)[0]}
    rows, misses = [], []
    with (SHARED / "data/measured/training-more/pairs.csv").open() as file:
        for pair in csv.DictReader(file):
            before, after = runs[pair["id_a"]], runs[pair["id_b"]]
            predicted = sim.run(before.scenario).step_time_us / sim.run(after.scenario).step_time_us
            measured = before.step_time_s / after.step_time_s
            misses.append(abs(predicted - measured))
            rows.append(
                [pair["what_differs"], *(percent(r - 1, True) for r in (predicted, measured))]
            )
    caption = f"The median miss is {100 * median(misses):.1f} points."
    print_markdown([Table("Gains", ("change", "predicted", "measured"), rows, caption=caption)])


if __name__ == "__main__":
    main()
