"""Which op of a module each kernel of its profile belongs to.

Inside a command buffer, a kernel carries no op name. But kernels run in the module's order. One
that XLA generated is named after its fusion, or after the first fusion like it, and a library's
name tells a matmul from an attention. So a beam search follows the compute stream's kernels:

    ops       fusion.3      custom-call.7 (matmul)       copy.2
    kernels   fusion_1      Memset  nvjet_…  splitK…     memcpy128

What runs on other streams belongs to the starts that this path has passed, in their order.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from heapq import nsmallest
from typing import NamedTuple

from simulator.formats.traces.events import Event
from simulator.formats.traces.recording import Communication
from simulator.graph import Attention, Collective, Graph, Kind, Matmul, Op
from simulator.graph.ops import WRAPPED_NAME

_BEAM, _LOOKAHEAD = 6, 24
# What a guess costs: an op with no kernel, a kernel of another sort, a second main kernel.
_SKIPPED, _UNLIKE, _FURTHER = 2.0, 7.0, 3.0
# For each kernel, on average.
_MOST_COST = 0.5
_MOST_OPS = 2_000_000
_LIBRARY_KERNELS = (
    ("before", r"^Memset|compute_dot_do_o|init_device_workspace|nchwToNhwc|Padding"),
    ("after", r"splitKreduce|convert_dq|fmha_reduce|nhwcToNchw"),
    ("copy", r"(?i)^memcpy"),
    ("sort", r"^sort|RadixSort"),
    ("attention", r"sdpa|fmha|flash"),
    ("matmul", r"nvjet|gemm|gemv|cutlass|xmma|cublas|conv|[wd]grad|fprop"),
)
# A collective, the op that a generated kernel is named after, or what a library's kernel does.
_Sort = Communication | Op | str


class Run(NamedTuple):
    """One run of an op."""

    computation: str
    position: int
    events: list[Event]

    @property
    def time_us(self) -> float:
        return sum(each.time_us for each in self.events)


@dataclass(eq=False)
class _Place:
    """An op where it is called from, or with no op, a point where paths meet."""

    computation: str = ""
    position: int = 0
    op: Op | None = None
    following: list["_Place"] = field(default_factory=list)


class _Path(NamedTuple):
    cost: float
    place: _Place
    has_main: bool
    # Its last kernel began a run of that op; None if that kernel belongs to no op.
    began: bool | None
    earlier: "_Path | None"
    passed_starts: tuple[_Place, ...] = ()


def match_ops(graph: Graph, events: Sequence[Event]) -> list[Run]:
    """`events` are one GPU's kernels of this module, in the order of time.

    Gives nothing if they do not follow its order, as those of another compile do not.
    """
    streams = Counter(each.stream for each in events if not each.communication)
    main = max(streams, key=streams.__getitem__, default="")
    computed, aside = list[Event](), list[Event]()
    for event in events:
        # A command buffer may put its kernels on any stream.
        is_main = event.stream == main or not (event.hlo_op or event.communication)
        (computed if is_main else aside).append(event)
    matcher = _Matcher(graph)
    runs, starts, cost = matcher.follow(computed)
    return runs + matcher.hand_out(aside, starts) if cost <= _MOST_COST * len(computed) else []


class _Matcher:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._named: dict[str, list[_Place]] = {}
        self._by_kernel = {
            re.sub(r"[.\-]", "_", name): op for op in graph.ops() for name in _names(op)
        }
        self._count, self._start = 0, _Place()
        self._lay_out(graph.entry.name, self._start).following.append(self._start)
        self._ahead, self._sort_of = cache(self._find_ahead), cache(self._find_sort)

    def _lay_out(self, name: str, last: _Place) -> _Place:
        def then(place: _Place, *before: _Place) -> _Place:
            for each in before:
                each.following.append(place)
            return place

        for position, op in enumerate(self._graph.computations[name].ops):
            self._count += 1
            if self._count > _MOST_OPS:
                break
            if op.kind is Kind.LOOP:
                test = then(_Place(), last)
                last = self._lay_out(op.calls[1], test) if len(op.calls) > 1 else test
                then(test, self._lay_out(op.calls[0], last))
            elif op.calls:
                last = then(_Place(), *(self._lay_out(callee, last) for callee in op.calls))
            elif op.does_work:
                last = then(_Place(name, position, op), last)
                for each in _names(op):
                    self._named.setdefault(each, []).append(last)
        return last

    def _find_ahead(self, place: _Place) -> list[tuple[_Place, float, tuple[_Place, ...]]]:
        """The next ops, each with the cost of passing over those before it, and their starts."""
        found, seen, kernels = [], set[_Place](), 0
        reached = [(each, 0.0, tuple[_Place, ...]()) for each in place.following]
        for each, cost, starts in reached:
            if each in seen or kernels == _LOOKAHEAD:
                continue
            seen.add(each)
            if op := each.op:
                found.append((each, cost, starts))
                kernels += op.kind is Kind.KERNEL
                starts += (each,) * (op.kind is Kind.START)
                # XLA counts a loop's trips on the host.
                is_optional = (op.kind is Kind.START and not op.sync) or op.shape.elements <= 1
                cost += _SKIPPED / 64 if is_optional else _SKIPPED
            reached += [(later, cost, starts) for later in each.following]
        return found

    def _find_sort(self, kernel: str) -> Op | str:
        name = kernel.removesuffix(".kd")
        for _ in range(3):
            if name in self._by_kernel:
                return self._by_kernel[name]
            name = re.sub(r"_+\d+$", "", name)
        return next((sort for sort, words in _LIBRARY_KERNELS if re.search(words, kernel)), "")

    def follow(
        self, events: Sequence[Event]
    ) -> tuple[list[Run], list[tuple[float, _Place]], float]:
        """The compute stream's runs, the starts between them with their times, and the cost."""
        paths = [_Path(0.0, self._start, True, None, None)]
        for event in events:
            best: dict[tuple[_Place, bool], _Path] = {}
            for path in self._extended(paths, event):
                key = path.place, path.has_main
                if key not in best or path.cost < best[key].cost:
                    best[key] = path
            paths = nsmallest(_BEAM, best.values(), key=lambda path: path.cost)
            paths = [path for path in paths if path.cost <= paths[0].cost + 2 * _UNLIKE]
        path, runs, held = paths[0], [], list[Event]()
        passed = max((its for *_, its in self._ahead(path.place)), key=len, default=())
        starts: list[tuple[float, _Place]] = []
        for event in reversed(events):
            starts += [(event.start_us or 0.0, each) for each in reversed(passed)]
            if path.began is not None:
                held.insert(0, event)
            if path.began:
                runs.append(Run(path.place.computation, path.place.position, held))
                held = []
            passed, path = path.passed_starts, path.earlier or path
        return runs[::-1], [(0.0, each) for each in passed] + starts[::-1], paths[0].cost

    def _extended(self, paths: Sequence[_Path], event: Event) -> Iterator[_Path]:
        label = event.hlo_op if event.hlo_op in self._named else ""
        sort = event.communication or self._sort_of(event.kernel)
        is_main = sort not in ("before", "after")
        is_a_pass = sort == "sort" or (isinstance(sort, Op) and event.kernel not in self._by_kernel)
        for path in paths:
            cost, place, has_main = path[:3]
            yield _Path(cost + 1.5 * _UNLIKE, place, has_main, None, path)
            if place.op and (misfit := _misfit(label, sort, place.op)) < _UNLIKE:
                further = _FURTHER * (has_main and sort != "after") / (3 if is_a_pass else 1)
                yield _Path(cost + misfit + further, place, has_main or is_main, False, path)
            cost += _FURTHER * (not has_main) + (sort == "after")
            for later, skipped, starts in self._ahead(place):
                assert later.op
                if (misfit := _misfit(label, sort, later.op)) < _UNLIKE:
                    yield _Path(cost + skipped + misfit, later, is_main, True, path, starts)
        # A profile may begin anywhere, and a name says where it is.
        name = label or (sort.name if isinstance(sort, Op) else "")
        jump = _FURTHER + 0.5 if label else 1.4 * _UNLIKE
        for place in self._named.get(name, ())[:_BEAM]:
            yield _Path(paths[0].cost + jump, place, is_main, True, paths[0])

    def hand_out(self, events: Sequence[Event], starts: list[tuple[float, _Place]]) -> list[Run]:
        """An async collective carries a name from before XLA split it in two, which is learnt."""
        runs, waiting, coming = list[Run](), list[_Place](), starts[::-1]
        names: dict[str, set[str]] = {}
        taken, latest = set[str](), dict[str, Run]()
        for event in events:
            while coming and coming[-1][0] <= (event.start_us or 0.0):
                waiting.append(coming.pop()[1])
            label = event.hlo_op
            sort = event.communication or self._sort_of(event.kernel)
            known = {label} if label in self._named else names.get(label)
            fitting = (
                each
                for each in waiting
                if each.op
                and (
                    known & _names(each.op)
                    if known
                    else each.op.name not in taken and _misfit("", sort, each.op) < 1
                )
            )
            if (place := next(fitting, None)) and place.op:
                waiting.remove(place)
                runs.append(Run(place.computation, place.position, [event]))
                if label:
                    names[label], latest[label] = {place.op.name}, runs[-1]
                    taken.add(place.op.name)
            elif label in latest and latest[label].events[-1].kernel != event.kernel:
                latest[label].events.append(event)
            elif label in self._named:
                place = self._named[label][0]
                runs.append(Run(place.computation, place.position, [event]))
                latest[label] = runs[-1]
            del waiting[: -_LOOKAHEAD * 64]
        return runs


def _names(op: Op) -> set[str]:
    """A profiler sees the op that an async-start wraps, not the start."""
    if not op.does_work:
        return set()
    return {op.name, op.scheduling_name, op.hint(WRAPPED_NAME) or op.name}


def _misfit(label: str, sort: _Sort, op: Op) -> float:
    if label:
        return 0.0 if label in _names(op) else _UNLIKE
    if isinstance(sort, Communication) and isinstance(op.work, Collective):
        return 0.0 if sort.kind in (op.work.kind, None) else 1.0
    if isinstance(sort, Communication) or isinstance(op.work, Collective):
        return _UNLIKE
    if isinstance(sort, Op):
        return 0.0 if sort is op else 0.01 if sort.work == op.work else _UNLIKE
    if sort == "sort":
        return 0.0 if "sort" in op.name + op.label + op.target.lower() else 4.0
    if sort == "copy":
        is_copy = op.opcode == "copy" or op.kind is Kind.START
        return 0.0 if is_copy else 1.0 if op.aliases or op.target == "kLoop" else 3.0
    is_library = op.opcode == "custom-call" or op.kind is Kind.START or op.target == "kCustom"
    if sort in ("matmul", "attention"):
        fits = isinstance(op.work, Matmul if sort == "matmul" else Attention)
        return 0.0 if fits and is_library else 4.0 if op.opcode == "custom-call" else _UNLIKE
    return 0.0 if op.opcode == "custom-call" else 1.0 if is_library or sort else 4.0
