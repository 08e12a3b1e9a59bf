"""How a job configures NCCL: by keys, or by the variables that it exports.

    nccl: {algorithm: ring, protocol: ^LL128, channels: 8}
    nccl: export NCCL_ALGO="ring;allreduce:tree" NCCL_NVLS_ENABLE=0

The variables of lhsim's own process are never read, so that a scenario means the same everywhere.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from simulator.base.errors import InputError, unknown
from simulator.base.spec import Count, Spec
from simulator.graph import CollectiveKind

ALGORITHMS = ("ring", "tree", "nvls", "nvlstree", "pat", "collnet", "collnetdirect", "collnetchain")
PROTOCOLS = ("ll", "ll128", "simple")
_FUNCTIONS = ("allreduce", "allgather", "reducescatter", "broadcast", "reduce", "sendrecv")
MOST_CHANNELS = 64
# Each variable's key. Of two with one key, NCCL prefers the later.
VARIABLES = {
    "NCCL_ALGO": "algorithm",
    "NCCL_PROTO": "protocol",
    "NCCL_NVLS_ENABLE": "nvls",
    "NCCL_MIN_NRINGS": "min_channels",
    "NCCL_MAX_NRINGS": "max_channels",
    "NCCL_MIN_NCHANNELS": "min_channels",
    "NCCL_MAX_NCHANNELS": "max_channels",
    "NCCL_MIN_CTAS": "min_ctas",
    "NCCL_MAX_CTAS": "max_ctas",
    "NCCL_NVLS_NCHANNELS": "nvls_channels",
}
# These change what is logged, how ranks find each other, or when they give up.
_OF_NO_EFFECT = re.compile(
    r"DEBUG|TIMEOUT|RETRY|ERROR_HANDLING|BLOCKING_WAIT|DUMP|SOCKET_(IFNAME|FAMILY)|GID_INDEX"
    r"|_(VERSION|HOME|ROOT|DIR|PATH)$"
)
# As a shell, a Dockerfile, mpirun's -x, YAML, JSON or Python sets one.
_ASSIGNMENT = re.compile(
    r"""(?<![\w${])(NCCL_[A-Z0-9_]+)(?:=|["']?\]? *[=:] *)"""
    r"""("[^"\n]*"|'[^'\n]*'|(?:(?!,[A-Z_]+=)[^\s;"'}]|;(?=\w+:))*)"""
)


def _plain(word: str) -> str:
    return re.sub(r"[-_\s]", "", word.lower())


def _function(kind: CollectiveKind) -> str:
    return _plain(kind.removeprefix("collective-"))


@lru_cache(maxsize=256)
def _enabled(text: str, known: tuple[str, ...]) -> dict[str, frozenset[str]]:
    """By function, from a list such as "ring,tree", "^ll128" or "ring;allreduce:tree"."""
    enabled = dict.fromkeys(_FUNCTIONS, frozenset(known))
    for place, entry in enumerate(filter(None, _plain(text).split(";"))):
        function, _, listed = entry.rpartition(":")
        if function not in ("", *_FUNCTIONS):
            advice = 'Part entries with ";", as in "ring;allreduce:tree".'
            raise InputError(unknown("collective", function, _FUNCTIONS, advice))
        if place and not function:
            raise InputError('only the first entry may lack a collective, as in "allreduce:tree".')
        names = frozenset(listed.removeprefix("^").split(","))
        for name in sorted(names.difference(known)):
            raise InputError(
                unknown("algorithm" if known is ALGORITHMS else "protocol", name, known)
            )
        chosen = frozenset(known) - names if listed.startswith("^") else names
        enabled |= dict.fromkeys([function] if function else _FUNCTIONS, chosen)
    return enabled


def _joined(names: Any) -> Any:
    return ",".join(map(str, names)) if isinstance(names, list | tuple) else names


def _list_of(known: tuple[str, ...]) -> AfterValidator:
    return AfterValidator(lambda text: _enabled(text, known) and text)


Channels = Annotated[Count, Field(le=MOST_CHANNELS)]


class Nccl(Spec):
    # Those that NCCL may choose from, as NCCL_ALGO and NCCL_PROTO list them.
    algorithm: Annotated[str, BeforeValidator(_joined), _list_of(ALGORITHMS)] = ""
    protocol: Annotated[str, BeforeValidator(_joined), _list_of(PROTOCOLS)] = ""
    nvls: bool = True
    # So many under every algorithm, whatever the keys below say. Each takes an SM.
    channels: Channels | None = None
    # Bounds under every algorithm but NVLS.
    min_channels: Channels | None = None
    max_channels: Channels | None = None
    nvls_channels: Channels | None = None
    # Bounds under every algorithm.
    min_ctas: Channels | None = None
    max_ctas: Channels | None = None
    # Pasted lines that set NCCL's variables. The other keys outweigh them.
    env: Annotated[str, BeforeValidator(_joined)] = ""

    @classmethod
    def expand(cls, data: Any) -> Any:
        """`env` keeps only the variables that are not modelled."""
        data = {"env": data} if isinstance(data, str | list) else data
        if not isinstance(data, dict):
            return data
        given = {key: value for key, value in data.items() if value is not None}
        named = {key: given.pop(key) for key in list(given) if str(key).startswith("NCCL_")}
        variables = _variables(given.pop("env", "")) | named
        others = list(filter(is_unmodelled, variables))
        left = {"env": " ".join(f"{name}={variables[name]}" for name in others)} if others else {}
        return keys_of(variables) | left | given

    @property
    def changed(self) -> dict[str, Any]:
        """The modelled keys that differ from NCCL's defaults."""
        return self.model_dump(exclude_defaults=True, exclude={"env"})

    @property
    def is_usual(self) -> bool:
        return not self.changed

    @property
    def unmodelled(self) -> list[str]:
        return list(variables_in(self.env))

    @property
    def outweighed(self) -> list[str]:
        """The counts and bounds that `channels` goes against."""
        count = self.channels or 0
        broken = {
            **{key: count < (getattr(self, key) or 0) for key in ("min_channels", "min_ctas")},
            **{key: count > (getattr(self, key) or count) for key in ("max_channels", "max_ctas")},
            "nvls_channels": count != (self.nvls_channels or count),
        }
        return [key for key, is_broken in broken.items() if count and is_broken]

    def allows(self, kind: CollectiveKind, algorithm: str, protocol: str) -> bool:
        return (
            algorithm in _enabled(self.algorithm, ALGORITHMS)[_function(kind)]
            and self.has_protocol(kind, protocol)
            and (self.nvls or not algorithm.startswith("nvls"))
        )

    def has_protocol(self, kind: CollectiveKind, protocol: str) -> bool:
        return protocol in _enabled(self.protocol, PROTOCOLS)[_function(kind)]

    def channels_for(self, usual: int, is_nvls: bool = False) -> int:
        """Where the bounds cross, NCCL follows the lower."""
        count, least, most = usual, [self.min_ctas], [self.max_ctas]
        if is_nvls:
            count = self.nvls_channels or usual
        else:
            least, most = [*least, self.min_channels], [*most, self.max_channels]
        return self.channels or max([min([count, *filter(None, most)]), *filter(None, least)])

    def __str__(self) -> str:
        return ", ".join(f"{key} {str(value).lower()}" for key, value in self.changed.items())


def making_way(section: Mapping[str, Any], name: str, value: Any) -> dict[str, Any]:
    """`section` without the other spellings of what `name: value` sets, which might outweigh it."""
    names = _readable_variables(value) if name == "env" else [name]
    keys = {VARIABLES.get(each, each) for each in names}

    def others(given: Mapping[str, Any]) -> dict[str, Any]:
        return {key: each for key, each in given.items() if VARIABLES.get(key, key) not in keys}

    kept, pasted = others(section), _readable_variables(section.get("env"))
    return kept if others(pasted) == pasted else kept | {"env": others(pasted)}


def _readable_variables(given: Any) -> dict[str, Any]:
    """A fault is left for `Nccl` to report, under its key."""
    try:
        return _variables(given or "")
    except InputError:
        return {}


def is_unmodelled(variable: str) -> bool:
    """Whether it may change a collective's time in a way that lhsim does not follow."""
    return variable not in VARIABLES and not _OF_NO_EFFECT.search(variable)


def variables_in(text: str) -> dict[str, str]:
    """The NCCL_* that a script sets, each with its last value."""
    text = re.sub(r"(?m)(^|\s)#.*", " ", text)
    text = re.sub(r"\b(?:ENV|setenv) +(NCCL_\w+) +(?!=)", r"\1=", text)
    # A default serves, as no variable from outside the text is set.
    text = re.sub(r"\$\{\w+:?[-=]([^{}]*)\}", r"\1", text)
    found = _ASSIGNMENT.findall(text)
    return {name: value.strip("\"'").rstrip(",\\") for name, value in found}


def _variables(given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return {name: value for name, value in given.items() if str(name).startswith("NCCL_")}
    text = "\n".join(map(str, given)) if isinstance(given, list) else str(given)
    if text.strip() and not variables_in(text):
        raise InputError(
            f'"{text[:40]}" sets no variable. Give lines such as NCCL_ALGO=Ring, or keys such as '
            "`algorithm: ring`."
        )
    return variables_in(text)


def keys_of(variables: Mapping[str, Any]) -> dict[str, Any]:
    """What the variables that are modelled set. An empty one sets nothing."""
    keys: dict[str, Any] = {}
    for name, key in VARIABLES.items():
        value = variables.get(name)
        if not (text := "" if value is None else str(value).strip()):
            continue
        if "$" in text:
            raise InputError(f"{name} is {text[:40]}, which is not set here. Write its value.")
        if key in ("algorithm", "protocol"):
            keys[key] = text
        elif not re.fullmatch(r"-?[0-9]{1,9}", text):
            raise InputError(f'{name} takes a whole number, not "{text[:40]}".')
        elif key == "nvls":
            keys[key] = int(text) != 0
        elif int(text) >= 0:
            # NCCL clamps a count in the same way.
            keys[key] = min(max(int(text), 1), MOST_CHANNELS)
    return keys
