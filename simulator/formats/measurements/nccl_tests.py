"""Logs of nccl-tests, of any version, with whatever a launcher and NCCL printed among the rows.

# nThread 1 nGpus 1 minBytes 8 maxBytes 17179869184 ...
#  Rank  0 Group  0 Pid 25 on node01 device  0 [0x53] NVIDIA H100 80GB HBM3
#       size         count      type   redop    root     time   algbw   busbw #wrong ...
[1,0]<stdout>:     8     2     float     sum      -1    65.43    0.00    0.00      0 ...
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from simulator.base.errors import InputError
from simulator.base.files import PathLike
from simulator.base.text import some_of, without_colours
from simulator.base.units import parse_us
from simulator.formats.measurements.nccl_tests_notes import failure_notes, setting_notes
from simulator.formats.measurements.records import (
    Answers,
    CollectiveTime,
    Measurements,
    parse_kind,
)

_LONGEST_LINE = 1000
_TYPE = r"(?:u?int\d{1,2}|half|float|double|bfloat16|b?f8e\dm\d|fp8_e\dm\d)"
_START = re.compile(
    rf"(?<![\w.,-])(\d{{1,15}})\s+\d{{1,15}}\s+{_TYPE}(?:\s+(sum|prod|min|max|avg|mulsum|none))?",
    re.ASCII,
)
_RANK = re.compile(
    r"Rank\s+(\d{1,7})(?:\s+Group\s+(\d{1,7}))?\s+Pid\s+\d+\s+on\s+(\S+)\s+device\s+(\d+)\s+\[(.*?)\](.*)"
)
_HEADER = re.compile(r"\bsize\s+count\s+type\b")
_UNITS = re.compile(r"\(B\) \(elements\).*?\(([num]?s)\)")
_FIGURES, _CHECKS = ("time", "algbw", "busbw"), ("#wrong", "error")
_NAME = re.compile(
    r"\b(all_?reduce|all_?gather|reduce_?scatter|alltoallv?|sendrecv|broadcast"
    r"|reduce|scatter|gather|hypercube)_perf"
)
_NOISE = re.compile(r"(\[[\d :.-]+\] )?[A-Za-z][\w.-]{0,99}:\d+:\d+ \[\d+\].*|NCCL version.*")
# What mpirun, srun and kubectl put before a line.
_LABEL = re.compile(r"\s*(\[[^\]]*\](<\w+>)?:?|\d+:|\d{4}-\d\d-\d\dT\S+)")
_FIGURE = re.compile(r"-?\d{1,15}(\.\d*)?([eE][-+]?\d{1,2})?", re.ASCII)
_COUNT = re.compile(r"[0-9]{1,15}")
_FABRICS = {"efa": r"Provider is efa", "slingshot": r"Provider is cxi|FI_CXI_", "tcpxo": "FasTrak"}
# A reduce is a broadcast run backwards; a scatter or a gather, one rank's part of an all-to-all.
_PRICED_AS = {"reduce": "broadcast", "scatter": "alltoall", "gather": "alltoall"}


class _Row(NamedTuple):
    line: int
    size_bytes: int
    reduces: bool
    rooted: bool
    time_us: float
    algbw: float
    busbw: float
    # Whether the results out of place were checked, and those in place.
    # The second is None where the row does not show it.
    checked: tuple[bool, bool | None]


class _Layout(NamedTuple):
    """Where each figure stands among the words that follow a row's type and reduction."""

    root: int | None
    # Out of place: the time, algbw and busbw.
    figures: tuple[int, ...]
    # The count of wrong results: out of place, then in place.
    checks: tuple[int, ...]

    @classmethod
    def of(cls, names: Sequence[str]) -> "_Layout | None":
        if not all(name in names for name in _FIGURES):
            return None
        root = names.index("root") if "root" in names else None
        checks = tuple(place for place, name in enumerate(names) if name in _CHECKS)
        return cls(root, tuple(map(names.index, _FIGURES)), checks)

    @classmethod
    def guessed(cls, words: Sequence[str]) -> "_Layout":
        """For rows that were pasted without their header. Their two halves are equally wide."""
        start = int(words[:1] == ["-1"] or (len(words) >= 9 and len(words) % 2 == 1))
        half = max(sum(":" not in w and w.count("-") < 2 for w in words[start:]) // 2, 4)
        figures = start, start + 1, start + 2
        return cls(0 if start else None, figures, (start + 3, start + half + 3))


@dataclass
class _Run:
    name: str = ""
    # The test itself printed that name. One in an echoed command may be another run's.
    is_named: bool = False
    header: str = ""
    unit_us: float = 1.0
    # The host, the device's number and its PCI address, for each rank of the first group.
    hosts: dict[int, tuple[str, ...]] = field(default_factory=dict)
    is_split: bool = False
    gpu: str = ""
    rows: list[_Row] = field(default_factory=list)

    @property
    def columns(self) -> list[str]:
        """Those after a row's type and reduction."""
        return [name for name in _HEADER.split(self.header)[-1].split() if name != "redop"]


def is_nccl_tests_log(text: str) -> bool:
    return any(_HEADER.search(line) or _START.search(line) for _, line in _lines(text))


def is_surely_a_log(text: str) -> bool:
    """By what no table has: a list of ranks, or a header with each figure twice."""
    return "busbw" in text and any(
        _RANK.search(line) or (_HEADER.search(line) and line.split().count("busbw") > 1)
        for _, line in _lines(text)
    )


def read_nccl_tests(text: str, path: PathLike, answers: Answers) -> Measurements:
    text = re.sub(r"[ \t\xa0]+", " ", without_colours(text))
    reader = _Reader()
    for number, line in _lines(text):
        reader.read(number, line)
    reader.abandon_row()
    if any("cputime" in run.columns and "time" not in run.columns for run in reader.runs):
        raise InputError("this log has the host's times, not the GPUs'. Run it without -C.", path)
    fabric = next((name for name, sign in _FABRICS.items() if re.search(sign, text)), "")
    times: list[CollectiveTime] = []
    notes = []
    if reader.damaged:
        first, count = reader.damaged[0], len(reader.damaged)
        notes.append(f"{count} cut or garbled row(s) were left out, the first on line {first}.")
    notes += [*failure_notes(text, reader.wrong_sizes_bytes), *setting_notes(text)]
    columns = dict.fromkeys(name for run in reader.runs for name in run.columns)
    if unread := [name for name in columns if name not in (*_FIGURES, *_CHECKS, "root")]:
        notes.append(f"Columns not read: {some_of(unread, 12)}.")
    for run in filter(lambda run: run.rows, reader.runs):
        ranks, nodes = _size_of(run, path, answers)
        name = _name_of(run, ranks, path, answers, notes)
        if name == "hypercube":
            notes.append("Its hypercube run was left out: no op is like it.")
            continue
        kind, one_rank = parse_kind(_PRICED_AS.get(name, name)), name in ("scatter", "gather")
        times += [
            CollectiveTime(
                row.line, kind, row.size_bytes, row.time_us, ranks, nodes, run.gpu
            )._replace(fabric=fabric, rooted=one_rank)
            for row in run.rows
        ]
    if not times:
        problem = "this nccl-tests log has no row with a size and a time. Did the test fail?"
        raise InputError(problem, path)
    return Measurements("nccl-tests", times, [], list(dict.fromkeys(notes)))


def _lines(text: str) -> list[tuple[int, str]]:
    lines = enumerate(without_colours(text).replace("\xa0", " ").split("\n"), 1)
    return [(number, " ".join(line[:_LONGEST_LINE].split())) for number, line in lines if line]


class _Reader:
    def __init__(self) -> None:
        self.runs = [_Run()]
        self.damaged: list[int] = []
        self.wrong_sizes_bytes: list[int] = []
        # A row's size is printed before its test runs, so other output may come before its times.
        self._open: tuple[int, re.Match[str], list[str]] | None = None

    def _fresh(self) -> _Run:
        """The current run, or a new one if that has rows already."""
        if self.runs[-1].rows:
            self.runs.append(_Run())
        return self.runs[-1]

    def abandon_row(self) -> None:
        self.damaged += [self._open[0]] if self._open else []
        self._open = None

    def read(self, number: int, line: str) -> None:
        if "NCCL" in line:
            line = _NOISE.sub("", line)
        if rank := _RANK.search(line):
            run = self._fresh()
            run.gpu = rank[6].strip()
            run.is_split |= bool(int(rank[2] or 0))
            run.hosts.update({} if int(rank[2] or 0) else {int(rank[1]): rank.group(3, 4, 5)})
        elif _HEADER.search(line):
            last = self.runs[-1]
            run = self._fresh()
            run.header, run.hosts, run.gpu, run.is_split = line, last.hosts, last.gpu, last.is_split
        elif units := _UNITS.search(line):
            self.runs[-1].unit_us = parse_us(f"1 {units[1]}")
        elif name := _NAME.search(line):
            if "concluded" not in line:
                run = self._fresh()
                run.name, run.is_named = name[1].replace("_", ""), "test starting" in line
        elif "nThread" in line:
            self._fresh().hosts = {}
        elif start := _START.search(line):
            self.abandon_row()
            self._open = number, start, []
            self._add(line[start.end() :])
        elif self._open:
            while label := _LABEL.match(line):
                line = line[label.end() :]
            words = line.split()
            if len(words) >= 3 and all(map(_FIGURE.fullmatch, words[:3])):
                self._add(line)

    def _add(self, figures: str) -> None:
        assert self._open
        number, start, words = self._open
        words += figures.split()
        run = self.runs[-1]
        layout = _Layout.of(run.columns) or _Layout.guessed(words)
        own = [words[place] for place in layout.figures if place < len(words)]
        if len(own) < 3 or not all(map(_FIGURE.fullmatch, own)):
            del words[min(layout.figures) :]
            return
        self._open = None
        size_bytes, time_us = int(start[1]), float(own[0]) * run.unit_us
        algbw, busbw = map(float, own[1:])
        if not size_bytes:
            return
        if not 0 < time_us < 1e12 or abs(size_bytes / time_us / 1e3 - algbw) > 0.05 * algbw + 0.011:
            self.damaged.append(number)
            return
        checks = [words[place] for place in layout.checks if place < len(words)]
        # Under `error`, old versions print the largest rounding error, such as 2e-07.
        is_count = _FIGURE.fullmatch if "#wrong" in run.columns else _COUNT.fullmatch
        if any(is_count(word) and float(word) > 0 for word in checks):
            self.wrong_sizes_bytes.append(size_bytes)
        shown = [word != "N/A" for word in checks]
        checked = shown[:1] == [True], shown[1] if len(shown) > 1 else None
        rooted = layout.root is not None and "".join(words[layout.root :][:1]).isdecimal()
        reduces = start[2] not in (None, "none")
        run.rows.append(_Row(number, size_bytes, reduces, rooted, time_us, algbw, busbw, checked))


def _size_of(run: _Run, path: PathLike, answers: Answers) -> tuple[int, int | None]:
    """Its ranks and, if the whole list of them is there, its nodes."""
    if not run.hosts:
        if answers.ranks:
            return answers.ranks, None
        problem = "how many GPUs took part? The list of ranks is missing: give --group-size N."
        raise InputError(problem, path, run.rows[0].line)
    if run.is_split or len(run.hosts) == max(run.hosts) + 1:
        return len(run.hosts), _nodes(run.hosts.values())
    return answers.ranks or max(run.hosts) + 1, None


def _nodes(places: Collection[tuple[str, ...]]) -> int:
    """Containers on several nodes may share a name. Then each of its GPUs appears as often."""
    repeats: dict[str, dict[str, int]] = {}
    for (host, device, _), count in Counter(places).items():
        repeats.setdefault(host, {})[device] = count
    # A launcher may show each process its GPU as device 0, and old versions print only the bus.
    return sum(min(counts.values()) if len(counts) > 1 else 1 for counts in repeats.values())


def _name_of(run: _Run, ranks: int, path: PathLike, answers: Answers, notes: list[str]) -> str:
    """The log's word for it, the user's, the one test that fits its columns, or the file's name."""
    fitting = _fitting(run, ranks)
    line = run.rows[0].line
    is_named = run.is_named or run.name in (*fitting, "alltoallv", "hypercube")
    if is_named or (run.name and not fitting):
        said = re.sub(r"[^a-z]|perf$", "", (answers.collective or run.name).lower())
        if said != run.name and not _is_kind(run.name, answers.collective or said):
            notes.append(f"The run from line {line} is {run.name}, whatever --collective says.")
        return run.name
    if answers.collective:
        said = re.sub(r"[^a-z]|perf$", "", answers.collective.lower())
        same = [name for name in fitting if name == said or _is_kind(name, answers.collective)]
        if same or len(fitting) != 1:
            return same[0] if same else said
        notes.append(f"The run from line {line} is {fitting[0]}, whatever --collective says.")
    if len(fitting) == 1:
        notes.append(f"It does not name its collective, but only {fitting[0]} fits its columns.")
        return fitting[0]
    in_name = re.sub(r"[^a-z]", "", Path(path).name.lower())
    named = [name for name in fitting if name in in_name]
    if len(named) == 1:
        notes.append(f"It does not name its collective: {named[0]} is from the file's name.")
        return named[0]
    choice = " or ".join(fitting) or "all-reduce, for one"
    problem = f"which collective is this? The log does not say. Give --collective: {choice}."
    raise InputError(problem, path, line)


def _is_kind(test: str, said: str) -> bool:
    rooted = {*_PRICED_AS, "hypercube"}
    return not {test, said.lower()} & rooted and parse_kind(test) is parse_kind(said)


def _fitting(run: _Run, ranks: int) -> list[str]:
    """The tests that print such columns. Each has its own ratio of bus to algorithm bandwidth."""
    # The last row may be cut within a figure.
    row, share = max(run.rows[:-1] or run.rows, key=lambda row: row.algbw), (ranks - 1) / ranks
    # Those made of sends have no in-place form, and say so where results are checked.
    in_place = [row.checked[1]] if row.checked[0] and row.checked[1] is not None else [True, False]
    tests = {
        "allreduce": (2 * share, True, False, True),
        "reducescatter": (share, True, False, True),
        "allgather": (share, False, False, True),
        "alltoall": (share, False, False, False),
        "sendrecv": (1.0, row.reduces, False, False),
        "reduce": (1.0, True, True, True),
        "broadcast": (1.0, False, True, True),
        "scatter": (share, False, True, True),
        "gather": (share, False, True, True),
    }
    if "redop" in run.header and "root" not in run.header:
        del tests["allgather"]  # Where each test had its own header, its lacked that column.
    return [
        name
        for name, (ratio, reduces, rooted, has_in_place) in tests.items()
        if abs(ratio * row.algbw - row.busbw) <= 0.02 + 0.002 * row.busbw
        and (reduces, rooted) == (row.reduces, row.rooted)
        and has_in_place in in_place
    ]
