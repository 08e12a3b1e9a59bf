"""How far `hardware` is from measurements left out of its fit: as tables, and for the ranges."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path

from simulator.accuracy.validation.collectives import predict_collectives
from simulator.costs.hardware import Hardware, stored
from simulator.formats.measurements.reader import read_measurements
from simulator.formats.measurements.records import Answers, CollectiveTime
from simulator.graph import Kind, Op
from simulator.hardware.cluster import Cluster
from simulator.reports.tables import Table, percent
from simulator.scenario import ranges
from tools.refit.collectives import DEEPEP_SOURCE, L40S_SOURCE, Fitter, Placed
from tools.refit.errors import summary, write_errors
from tools.refit.kernels import borrowed_errors, held_out_errors
from tools.refit.samples import Samples

_RIVALS = ("ring", "s-curve", "perf-table")
_CLASSES = ("above 2 MiB", "up to 2 MiB")

# Predicted times, by the position of their row.
Predicted = dict[int, float]


def _median(errors: Iterable[float]) -> str:
    sizes = [abs(error) for error in errors]
    return percent(statistics.median(sizes)) if sizes else "–"


def _by_size(placed: Placed, predicted: Predicted, rows: Iterable[int]) -> list[str]:
    errors: tuple[list[float], list[float]] = [], []
    for index in rows:
        time = placed[index][0]
        errors[time.size_bytes <= ranges.SMALL_BYTES].append(
            predicted[index] / (time.time_us or 1) - 1
        )
    return list(map(_median, errors))


def collective_tables(placed: Placed) -> list[Table]:
    """On the rows of collectives.csv."""
    fitter = Fitter()

    def held_out(fold_of: Callable[[CollectiveTime], Hashable]) -> Predicted:
        return dict(fitter.held_out(placed, fold_of))

    by_source = held_out(lambda time: None if time.source == DEEPEP_SOURCE else time.source)
    by_ranks = held_out(lambda time: time.ranks)
    models = {
        "hardware, its source left out": by_source,
        "hardware, its group size left out": by_ranks,
    }
    for name in ("hardware", *_RIVALS):
        label = "hardware as shipped (not held out)" if name == "hardware" else name
        models[label] = dict(enumerate(predict_collectives(placed, name)[0]))
    sources = defaultdict(list)
    for index, (time, _) in enumerate(placed):
        sources[time.source].append(index)
    l40s, deepep = sources.pop(L40S_SOURCE), sources.pop(DEEPEP_SOURCE)
    rows = [index for indices in sources.values() for index in indices]
    inside = [i for i in rows if placed[i][0].ranks <= placed[i][1].cluster.nvlink_domain]
    within = set(inside)
    scopes = {"all": rows, "inside": inside, "across": sorted(set(rows) - within)}
    header = ["cost model", *(f"{scope}, {size}" for scope in scopes for size in _CLASSES)]
    medians = [
        [name, *(cell for scope in scopes.values() for cell in _by_size(placed, times, scope))]
        for name, times in models.items()
    ]
    ratios = defaultdict(list)
    for index in rows:
        time = placed[index][0]
        ratio = time.source, (time.time_us or 0.0) / by_source[index]
        ratios[ranges.collective_class(index not in within, time.size_bytes)].append(ratio)
        ratios["all large collectives"] += [ratio] * (time.size_bytes > ranges.SMALL_BYTES)
    write_errors({name: summary(each) for name, each in ratios.items()})
    each_source = [
        [source, f"{len(indices):,}", *_by_size(placed, by_source, indices)]
        for source, indices in sources.items()
    ]
    return [
        Table("Collectives: median error, inside an NVLink domain and across", header, medians),
        Table("Each source, left out", ["source", "rows", *_CLASSES], each_source),
        _serving_table(fitter, placed, by_ranks, l40s, deepep),
    ]


def _serving_table(
    fitter: Fitter, placed: Placed, by_ranks: Predicted, l40s: Sequence[int], deepep: Sequence[int]
) -> Table:
    def parity(time: CollectiveTime) -> Hashable:
        return time.size_bytes.bit_length() % 2

    def is_l40s(time: CollectiveTime) -> bool:
        return "l40s" in time.gpu.lower()

    def own(fold_of: Callable[[CollectiveTime], Hashable]) -> Predicted:
        return dict(
            fitter.held_out(placed, lambda t: fold_of(t) if t.source == L40S_SOURCE else None)
        )

    sizes = dict(fitter.held_out(placed, lambda time: parity(time) if is_l40s(time) else None))
    cases = {
        "L40S all-reduce: every other size, of all L40S tables": (sizes, l40s),
        "L40S all-reduce: a group size, of this table": (own(lambda time: time.ranks), l40s),
        "L40S all-reduce: a group size, of all tables": (by_ranks, l40s),
        "DeepEP: a group size": (by_ranks, deepep),
    }
    rows = [
        [
            name,
            f"{len(indices):,}",
            _median(times[i] / (placed[i][0].time_us or 1) - 1 for i in indices),
        ]
        for name, (times, indices) in cases.items()
    ]
    return Table("Serving collectives", ["left out", "rows", "median error"], rows)


def kernel_tables(samples: Samples, data: Path) -> list[Table]:
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    ratios: dict[str, list[tuple[Hashable, float]]] = defaultdict(list)
    for gpu in stored.MEASURED:
        for name, others in _stand_ins(gpu).items():
            for other in others:
                for family, errors in borrowed_errors(gpu, other, samples):
                    ratios[name] += [((gpu, family), 1 / (1 + error)) for error in errors]
        for family, errors in held_out_errors(gpu, samples):
            ratios[ranges.OTHER_SHAPE] += [((gpu, family), 1 / (1 + error)) for error in errors]
            sizes = sorted(map(abs, errors))
            cells[family][gpu] = f"{_median(sizes)} ({percent(sizes[len(sizes) * 9 // 10])})"
    write_errors({name: summary(each) for name, each in ratios.items()})
    rows = [
        [name, *(cells[name].get(gpu, "–") for gpu in stored.MEASURED)] for name in sorted(cells)
    ]
    title = "Kernels of shapes left out: median error (90th percentile)"
    return [Table(title, ["family", *stored.MEASURED], rows), _xla_matmuls(data)]


def _stand_ins(name: str) -> dict[str, list[str]]:
    """For each class of error, the GPUs whose constants predict this one's kernels."""
    gpu, generation = stored.bundled_gpu(name), stored.MEASURED[name]
    nearest = stored.nearest_among(gpu, (other for other in stored.MEASURED if other != name))
    unlike = [other for other, its in stored.MEASURED.items() if its != generation]
    return {ranges.OTHER_GPU: [nearest.name], ranges.OTHER_ARCHITECTURE: unlike}


def _xla_matmuls(data: Path) -> Table:
    """Another library's kernels on other machines. Its FP8 rows beat the peak, so they are out."""
    model, errors = Hardware(clocks="boost"), defaultdict(list)
    clusters = {gpu: Cluster(gpu=gpu) for gpu in stored.MEASURED}
    for time in read_measurements(data / "xla/matmul_perf_table.csv", Answers()).matmuls:
        cost = model.price(Op("dot", Kind.KERNEL, work=time.work), clusters[time.gpu])
        if cost and time.work.lhs_dtype in ("bf16", "f32"):
            errors[time.gpu, time.work.lhs_dtype].append(cost.time_us / time.time_us - 1)
    rows = [
        [*key, f"{len(each):,}", _median(each), percent(statistics.median(each), signed=True)]
        for key, each in errors.items()
    ]
    header = ["GPU", "dtype", "rows", "median error", "bias"]
    return Table("XLA's matmul table, which no fit reads", header, rows, text_columns=2)
