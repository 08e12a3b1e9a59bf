"""What a pasted XLA_FLAGS string means for a scenario.

--xla_gpu_memory_limit_slop_factor=80           applied: scheduler.memory_slop = 80
--xla_dump_to=/tmp/dump                         no effect: it changes what is logged, ...
--xla_gpu_enable_pipelined_all_gather=true      needs recompile: it changes the collectives ...
--xla_gpu_enable_pipelined_all_gathr=true       aborts XLA: no release has it. Did you mean ...
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from simulator.base.bundled import bundled_path
from simulator.base.documents import read_document
from simulator.base.errors import InputError, unknown
from simulator.costs.composition import full_path
from simulator.formats.pgle import SUFFIXES as PROFILE_SUFFIXES
from simulator.formats.shell_flags import flag_words
from simulator.formats.xla_release import load_release, release_names
from simulator.graph import CollectiveKind
from simulator.hardware import nccl

_SCHEDULER = "xla_gpu_enable_latency_hiding_scheduler"
_ESTIMATOR = "xla_gpu_enable_analytical_sol_latency_estimator"
_OPTIONS = "xla_gpu_analytical_latency_estimator_options"
_COSTLY = "xla_gpu_enable_approx_costly_collectives"
_PROFILE = "xla_gpu_pgle_profile_file_or_directory_path"
_SYNCHRONOUS = "xla_gpu_disable_async_collectives"
_START_EARLY = "xla_gpu_experimental_collective_start_as_early_as_possible"
_CHANNELS = "xla_gpu_nccl_collective_max_nchannels"
_COUNTS = {
    "xla_gpu_experimental_parallel_collective_overlap_limit": "scheduler.overlap_limit",
    "xla_gpu_experimental_parallel_async_compute_limit": "scheduler.async_compute_limit",
    "xla_gpu_experimental_parallel_scale_up_collective_overlap_limit": (
        "scheduler.scale_up_overlap_limit"
    ),
    "xla_gpu_memory_limit_slop_factor": "scheduler.memory_slop",
}
# A value that lhsim cannot apply is an error of its own.
_CHECKED_HERE = (_SCHEDULER, _ESTIMATOR, _COSTLY, _START_EARLY, *_COUNTS)
_VALUES = {
    "boolean": (r"(?i)true|false|0|1", "true or false"),
    "integer": (r"[-+]?[0-9]+", "a whole number"),
    "number": (r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?", "a number"),
    "text": (r"(?s).*", "a value"),
}
_OPTION_NAMES = (
    *("nccl_op_launch_us", "nic_speed_gbps", "chunk_prep_us", "rtt_us"),
    *("chunk_size_bytes", "gpus_per_node", "partition_size"),
)
_KINDS = {
    kind.replace("-", "").upper(): [str(kind)]
    for kind in CollectiveKind
    if kind not in (CollectiveKind.SEND, CollectiveKind.RECV)
}
_KINDS |= {"ALLCOLLECTIVES": [kind for (kind,) in _KINDS.values()], "NOOP": []}


class Status(StrEnum):
    APPLIED = "applied"
    NO_EFFECT = "no effect"
    NEEDS_RECOMPILE = "needs recompile"
    UNKNOWN = "unknown"
    ABORTS = "aborts XLA"


class _Flag(NamedTuple):
    name: str
    # None for a bare flag.
    value: str | None
    written: str


class FlagReport(NamedTuple):
    flag: str
    status: Status
    why: str

    def __str__(self) -> str:
        return f"{self.flag}: {self.status}: {self.why}"


@dataclass(frozen=True)
class XlaFlags:
    # By dotted scenario key.
    settings: dict[str, Any]
    # One for each flag, in the order given.
    report: tuple[FlagReport, ...]


def read_xla_flags(text: str, releases: Sequence[str] = ()) -> XlaFlags:
    """`releases` are those that may get the flags, by default any."""
    followed, releases = (releases or release_names()[:1])[-1], releases or release_names()
    flags = list(map(_flag, flag_words(text)))
    refused = {flag: verdict for flag in flags if (verdict := _refusal(flag, releases))}
    usable = [flag for flag in flags if flag not in refused]
    reader = _Reader({name: "true" if value is None else value for name, value, _ in usable})
    reader.read_scheduler(load_release(followed).flag_turns_scheduler_off)
    reader.read_estimator()
    reader.read_channels()
    last = {flag.name: index for index, flag in enumerate(flags) if flag not in refused}
    report = []
    for index, flag in enumerate(flags):
        if flag in refused:
            status, why = refused[flag]
        elif last[flag.name] != index:
            status, why = Status.NO_EFFECT, "a later one overrides it"
        else:
            status, why = reader.verdicts.get(flag.name) or _classify(flag.name)
            if lacking := [r for r in releases if flag.name not in load_release(r).flag_types]:
                why += f"; JAX {' and '.join(lacking)} would abort on it"
        report.append(FlagReport(flag.written, status, why))
    variables = nccl.variables_in(text)
    report += (_nccl_report(name, value) for name, value in variables.items())
    keys = {f"cluster.nccl.{key}": value for key, value in nccl.keys_of(variables).items()}
    return XlaFlags(reader.settings | keys, tuple(report))


def _nccl_report(name: str, value: str) -> FlagReport:
    """People paste NCCL's variables along with XLA's."""
    written = f"{name}={value}"
    for key, setting in nccl.keys_of({name: value}).items():
        return FlagReport(written, Status.APPLIED, f"cluster.nccl.{key} = {setting}")
    if nccl.is_unmodelled(name):
        return FlagReport(written, Status.UNKNOWN, "lhsim does not model this setting of NCCL")
    return FlagReport(written, Status.NO_EFFECT, "it changes no collective's time")


def _flag(word: str) -> _Flag:
    name, equals, value = word.partition("=")
    if " " in name or not name.startswith(("--", "$")):
        stray = name.split()[-1]
        raise InputError(f'"{stray[:80]}" is not a flag. Write each as --name=value.')
    return _Flag(name.removeprefix("--"), value.strip("'\"") if equals else None, word)


def _refusal(flag: _Flag, releases: Sequence[str]) -> tuple[Status, str] | None:
    """Why XLA would not start with this flag, or why we cannot tell what it says."""
    if "$" in flag.name:
        return Status.UNKNOWN, "this variable is not set here, so its flags are not read"
    kinds = [kind for each in releases if (kind := load_release(each).flag_types.get(flag.name))]
    if not kinds:
        return Status.ABORTS, _why_unknown(flag.name, releases)
    if "$" in (flag.value or ""):
        is_applied = flag.name in (*_COUNTS, _CHANNELS) or _classify(flag.name)[0] is Status.UNKNOWN
        why = "its value is a variable that is not set here"
        return (Status.UNKNOWN, why) if is_applied else None
    pattern, wanted = _VALUES[kinds[-1]]
    fits = kinds[-1] == "boolean" if flag.value is None else re.fullmatch(pattern, flag.value)
    if fits or (flag.value is not None and flag.name in _CHECKED_HERE):
        return None
    return Status.ABORTS, f"it takes {wanted}"


def _why_unknown(name: str, releases: Sequence[str]) -> str:
    from difflib import get_close_matches

    here = f"JAX {' or '.join(releases)}"
    if having := [each for each in release_names() if name in load_release(each).flag_types]:
        return f"it is in JAX {' and '.join(having)}, but not in {here}"
    if any(fnmatchcase(name, f"xla_{pattern}") for pattern in _table()["retired"]):
        return f"it is retired, and not in {here}. Remove it"
    near = get_close_matches(name[:200], load_release(releases[-1]).flag_types, n=1, cutoff=0.85)
    return f"it is not in {here}" + (f"; did you mean --{near[0]}?" if near else "")


class _Reader:
    """The flags that lhsim applies. They bear on each other, so they are read together."""

    def __init__(self, values: dict[str, str]) -> None:
        self._values = values
        self.settings: dict[str, Any] = {}
        self.verdicts: dict[str, tuple[Status, str]] = {}
        self._s_curve = self._boolean(_ESTIMATOR, default=True)
        self._profile = self._profile_path()

    def read_scheduler(self, flag_turns_it_off: bool) -> None:
        for flag, key in _COUNTS.items():
            if flag in self._values:
                self._apply(flag, {key: _whole_number(f"--{flag}", self._values[flag], least=1)})
        self._apply(_START_EARLY, {"scheduler.start_early": self._boolean(_START_EARLY)})
        self._apply(_SYNCHRONOUS, {"scheduler.synchronous": self._synchronous_kinds()})
        asked = self._boolean(_SCHEDULER)
        is_off = flag_turns_it_off and _SCHEDULER in self._values
        name = "lhs" if asked or (not is_off and (self._s_curve or self._profile)) else "as-given"
        if asked or name == "as-given":
            self._apply(_SCHEDULER, {"scheduler.name": name})
        else:
            why = "the S-curve estimator, on by default, or a profile switches the scheduler on"
            self.verdicts[_SCHEDULER] = Status.NO_EFFECT, why
        if name == "as-given":
            self.settings["scheduler.name"] = name

    def read_estimator(self) -> None:
        # With a profile, the estimator of the other flags prices only what the profile lacks.
        key = "estimator.fallback" if self._profile else "estimator"
        name = "xla" if self._s_curve else "approximate"
        if self._profile:
            self._apply(_PROFILE, {"estimator.name": "profile", "estimator.file": self._profile})
        if self._profile or self._values.keys() & {_OPTIONS, _COSTLY}:
            self.settings[f"{key}.name"] = name
        self._apply(_ESTIMATOR, {f"{key}.name": name})
        self._apply(_COSTLY, {f"{key}.costly_collectives": self._boolean(_COSTLY)})
        options = {f"{key}.{option}": value for option, value in self._options().items()}
        if options and self._s_curve:
            self._apply(_OPTIONS, options)
        else:
            why = "XLA ignores values of 0 or less" if self._s_curve else "its estimator is off"
            self.verdicts[_OPTIONS] = Status.NO_EFFECT, why

    def read_channels(self) -> None:
        """XLA passes the count to NCCL as a communicator's most CTAs."""
        count = _whole_number(f"--{_CHANNELS}", self._values.get(_CHANNELS, "0"))
        if count > 0:
            self._apply(_CHANNELS, {"cluster.nccl.max_ctas": min(count, nccl.MOST_CHANNELS)})
        else:
            self.verdicts[_CHANNELS] = Status.NO_EFFECT, "it leaves the count to NCCL"

    def _apply(self, flag: str, settings: dict[str, Any]) -> None:
        if flag in self._values:
            self.settings |= settings
            why = ", ".join(f"{key} = {value}" for key, value in settings.items())
            self.verdicts[flag] = Status.APPLIED, why

    def _boolean(self, flag: str, default: bool = False) -> bool:
        value = self._values.get(flag, str(default))
        if value.lower() not in ("true", "false", "1", "0"):
            raise InputError(f'--{flag} takes true or false, not "{value}".')
        return value.lower() in ("true", "1")

    def _items(self, flag: str) -> list[str]:
        return [item.strip() for item in self._values.get(flag, "").split(",") if item.strip()]

    def _synchronous_kinds(self) -> list[str]:
        kinds: list[str] = []
        for item in self._items(_SYNCHRONOUS):
            if item.upper() not in _KINDS:
                known = map(str.lower, _KINDS)
                raise InputError(f"--{_SYNCHRONOUS}: {unknown('collective', item, known)}")
            kinds += _KINDS[item.upper()]
        return kinds

    def _options(self) -> dict[str, float]:
        options: dict[str, float] = {}
        for item in self._items(_OPTIONS):
            name, _, value = item.partition("=")
            if name not in _OPTION_NAMES:
                raise InputError(f"--{_OPTIONS}: {unknown('option', name, _OPTION_NAMES)}")
            read = _number if name == "nic_speed_gbps" else _whole_number
            options[name] = read(f"--{_OPTIONS}: {name}", value)
        return {name: value for name, value in options.items() if value > 0}

    def _profile_path(self) -> str | None:
        if not self._values.get(_PROFILE):
            self.verdicts[_PROFILE] = Status.NO_EFFECT, "it names no profile"
            return None
        path = full_path(self._values[_PROFILE])
        try:
            found = Path(path).is_dir() or (path.endswith(PROFILE_SUFFIXES) and Path(path).exists())
        except OSError:
            found = False
        if not found:
            why = "no .pbtxt, .pb or folder is at that path here, and XLA too would go on without"
            self.verdicts[_PROFILE] = Status.NO_EFFECT, why
        return path if found else None


def _number(what: str, text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f'{what} takes a number, not "{text}".')
    return value


def _whole_number(what: str, text: str, least: int | None = None) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,12}", text) or (least is not None and int(text) < least):
        bound = "" if least is None else f" of {least} or more"
        raise InputError(f'{what} takes a whole number{bound}, not "{text}".')
    return int(text)


def _classify(name: str) -> tuple[Status, str]:
    for group in _table()["groups"]:
        if any(fnmatchcase(name, f"xla_{pattern}") for pattern in group["flags"]):
            return Status(group["status"]), group["why"]
    return Status.UNKNOWN, "XLA has it, but lhsim does not know what it changes"


@cache
def _table() -> dict[str, Any]:
    return dict(read_document(bundled_path("models/tables/xla_flags.yaml")).data)
