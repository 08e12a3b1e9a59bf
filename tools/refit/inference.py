"""Fits models/serving/constants.yaml, once on all rows and once without each GPU or batch size.

python -m tools.refit.inference                         from the figures that ship
python -m tools.refit.inference ../shared/data/seeds    copies the figures first

It then writes the errors of those held-out fits to models/hardware/errors.yaml.
"""

import csv
import io
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray
from scipy.optimize import least_squares

from simulator.accuracy.validation import bettertransformer, mlperf
from simulator.accuracy.validation.mlperf_cases import Case, Predictor, known_rounds, nearest_round
from simulator.base.bundled import bundled_path
from simulator.base.files import write_text
from simulator.costs.hardware.software.inference import CONSTANTS_PATH, Pytorch, constants
from simulator.formats.mlperf import Submission, read_submissions
from simulator.scenario import ranges
from tools.refit.errors import summary, write_errors

Vector = NDArray[np.float64]
# Errors beyond this share count by their size and not its square: some submissions are poor.
_ROBUST_BEYOND = 0.05
# A token's time is nearly linear in the host's time, so a line through these serves every fit.
_SEQUENCE_US = 25.0, 45.0
_HEADER = """\
# Written by `python -m tools.refit.inference`; docs/inference.md explains each constant.
# `assumed` is kept as it is. `without` holds the fits that `lhsim validate` predicts with.
"""


def fit_serving(submissions: Sequence[Submission]) -> dict[str, Any]:
    rounds, (cases, _) = known_rounds(), mlperf.sort_into_cases(submissions)
    measured_s = np.array([1 / mlperf.median_per_gpu(rows) for rows in cases.values()])
    low_us, high_us = _SEQUENCE_US
    low_s, high_s = (_token_times_s(cases, each) for each in _SEQUENCE_US)
    round_of = [rounds.index(nearest_round(case.round)) for case in cases]

    def errors(x: Vector) -> Vector:
        predicted_s = low_s + (high_s - low_s) * (x[round_of] - low_us) / (high_us - low_us)
        found: Vector = np.log(predicted_s / measured_s)
        return found

    def written(x: Vector) -> dict[str, Any]:
        return {"sequence_us": dict(zip(rounds, np.round(x, 1).tolist(), strict=True))}

    return _fits(errors, np.full(len(rounds), low_us), [case.gpu for case in cases], written)


def _token_times_s(cases: Iterable[Case], sequence_us: float) -> Vector:
    predictor = Predictor()
    return np.array([1 / predictor.tokens_per_s_per_gpu(case, sequence_us) for case in cases])


def fit_pytorch(trials: Sequence[bettertransformer.Trial]) -> dict[str, Any]:
    measured = np.array([(trial.row.eager, trial.row.fused) for trial in trials])
    known: dict[Pytorch, Vector] = {}

    def errors(x: Vector) -> Vector:
        pytorch = Pytorch(float(x[0]), float(x[1]))
        if pytorch not in known:
            predicted = np.array([trial.predicted(pytorch) for trial in trials])
            known[pytorch] = np.log(predicted / measured).ravel()
        return known[pytorch]

    def written(x: Vector) -> dict[str, Any]:
        return Pytorch(*(round(float(each), 1) for each in x))._asdict()

    sizes = [trial.row.batch_size for trial in trials for _ in ("eager", "fused")]
    return _fits(errors, np.array([45.0, 45.0]), sizes, written)


def _fits(
    errors: Callable[[Vector], Vector],
    start: Vector,
    classes: Sequence[Hashable],
    written: Callable[[Vector], dict[str, Any]],
) -> dict[str, Any]:
    def fit(left_out: Hashable) -> dict[str, Any]:
        kept = np.array([each != left_out for each in classes])
        solution = least_squares(
            lambda x: errors(x)[kept],
            start,
            bounds=(0, np.inf),
            x_scale=start,
            loss="soft_l1",
            f_scale=_ROBUST_BEYOND,
            xtol=1e-3,
        )
        return written(solution.x)

    return fit(None) | {"without": {each: fit(each) for each in sorted(set(classes), key=str)}}


def serving_errors() -> dict[str, dict[str, Any]]:
    """Of the time for a token. A gain is between two cases of one model on one GPU."""
    errors = {each["id"]: each["error"] for each in mlperf.validate_mlperf().to_dict()["medians"]}
    cases, _ = mlperf.sort_into_cases(read_submissions(bundled_path(mlperf.BUNDLED)))
    ratios = {case: 1 + errors[str(case)] for case in cases if str(case) in errors}

    def job(case: Case) -> Hashable:
        return case.benchmark.removesuffix("-interactive"), case.gpu

    def of(scenario: str) -> dict[str, Any]:
        own = {case: ratio for case, ratio in ratios.items() if case.scenario == scenario}
        found = summary((job(case), ratio) for case, ratio in own.items())
        return found | {"gpus": sorted({case.gpu for case in own})}

    pairs = [
        (job(a), ratios[a] / ratios[b]) for a, b in permutations(ratios, 2) if job(a) == job(b)
    ]
    return {
        ranges.OFFLINE: of("Offline"),
        ranges.SERVER: of("Server"),
        ranges.SERVING_GAINS: summary(pairs),
    }


def encoder_errors() -> dict[str, dict[str, Any]]:
    """A gain is between the eager and the fused pass of one row, either way."""
    checks = bettertransformer.validate_bettertransformer().rows
    ratios = [(check.measured or 0.0) / check.predicted for check in checks]
    gains = [eager / fused for eager, fused in zip(ratios[::2], ratios[1::2], strict=True)]
    gpus = sorted({check.group for check in checks})
    return {
        ranges.ENCODER: summary(enumerate(ratios)) | {"gpus": gpus},
        ranges.ENCODER_GAINS: summary([*enumerate(gains), *enumerate(1 / each for each in gains)]),
    }


def copy_figures(seeds: Path) -> None:
    _write_table(
        mlperf.BUNDLED,
        "MLPerf Inference: Datacenter v4.1 and v5.0 results, from MLCommons (mlcommons.org)",
        Submission._fields,
        read_submissions(seeds / "mlperf_inference.json"),
    )
    trials, _ = bettertransformer.read_trials(sorted(seeds.glob("bettertransformer_*")))
    _write_table(
        bettertransformer.BUNDLED,
        "measured by fxmarty (T4) and younesbelkada (A100), with Hugging Face's Optimum",
        ("gpu", "model", "batch_size", "seq_len", "pad_percentage", "hf_time", "bt_time", "unit"),
        (
            (
                t.cluster.gpu.name,
                t.eager.model.name,
                *t.row[1:4],
                f"{t.row.eager:.6g}",
                f"{t.row.fused:.6g}",
                t.unit,
            )
            for t in trials
        ),
    )


def _write_table(
    name: str, credit: str, header: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *rows])
    write_text(bundled_path(name), f"# version 1: {credit}\n{text.getvalue()}")


def main(arguments: Sequence[str]) -> None:
    if arguments:
        copy_figures(Path(arguments[0]))
    trials, _ = bettertransformer.read_trials([bundled_path(bettertransformer.BUNDLED)])
    fitted = {
        "version": 1,
        "assumed": constants()["assumed"],
        "serving": fit_serving(read_submissions(bundled_path(mlperf.BUNDLED))),
        "pytorch": fit_pytorch(trials),
    }
    text = _HEADER + yaml.safe_dump(fitted, sort_keys=False, default_flow_style=None, width=100)
    write_text(CONSTANTS_PATH, text)
    constants.cache_clear()
    write_errors(serving_errors() | encoder_errors())
    print(text, end="")


if __name__ == "__main__":
    main(sys.argv[1:])
