"""XLA's flags, from the lines in which people keep them.

export BASE="--xla_a=true \\          ENV XLA_FLAGS="${XLA_FLAGS} --xla_a"
    --xla_b=${SIZE:-1024}"           os.environ["XLA_FLAGS"] = "--xla_a"
XLA_FLAGS="$BASE --xla_c" python train.py

Only variables that the text sets are known, so that a scenario means the same everywhere.
"""

import re

from simulator.base.errors import InputError

_QUOTED = r"""\"[^"]*+"|'[^']*+'"""
_WORD = re.compile(
    rf"""#[^\n]*+|\n|(?:{_QUOTED}|\$\{{(?:[^{{}}]|\{{[^{{}}]*+\}})*+\}}|\$\(\([^()]*+\)\)|[^\s"';])++|["';]"""
)
_VARIABLE = re.compile(r"\$(?:(\w++)|\{(\w++)(?::?[-=]((?:[^{}]|\{[^{}]*+\})*+))?\})")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*+)(\+?)=(.*)", re.S)
# Python's, a Dockerfile's older, csh's and YAML's, which all become NAME=.
_OTHER_ASSIGNMENT = re.compile(
    r"""os\.environ\[["'](\w++)["']\]\s*+(\+?)=\s*+"""
    r"|\b(?:ENV|setenv) ++(\w++) ++|\b(\w*XLA\w*FLAGS): ++"
)
# Python's strings in brackets, which join.
_BRACKETED = re.compile(rf"=\(\s*+((?:(?:{_QUOTED})\s*+)++)\)")
_KEYWORDS = ("export", "ENV", "ARG", "env", "set", "declare", "local", "readonly", "-x", "-e")
_TYPOGRAPHIC = {0x201C: '"', 0x201D: '"', 0x2018: "'", 0x2019: "'", 0xA0: " "}
_LONGEST = 1 << 20


def flag_words(text: str) -> list[str]:
    """Each flag as XLA would get it. A variable that the text does not set stays as written."""
    text = re.sub(r"\\\s|\\$", " ", _without_comment_lines(text.translate(_TYPOGRAPHIC)))
    text = _OTHER_ASSIGNMENT.sub(lambda m: f"{m[1] or m[3] or m[4]}{m[2] or ''}=", text)
    text = _BRACKETED.sub(lambda m: "=" + "".join(re.findall(_QUOTED, m[1])), text)
    script = _Script()
    for word in _WORD.findall(text):
        script.read(word)
    words = re.split(r"\s++(?=--|-[A-Za-z]|\$)", " ".join(script.flags()).strip())
    return [" ".join(word.split()) for word in words if word]


def _without_comment_lines(text: str) -> str:
    """People put them inside a quoted string of flags too. One ends with its continued line."""
    return re.sub(r"(?:^|(?<=\s))#(?:(?!\\\s).)*", " ", text)


class _Script:
    def __init__(self) -> None:
        self._variables: dict[str, str] = {}
        self._used: set[str] = set()
        self._bare: list[str] = []
        # The variable that this line set, and whether a command has followed it.
        self._assigned = ""
        self._in_command = False

    def read(self, word: str) -> None:
        if word in ("'", '"'):
            raise InputError("a quote is not closed. Paste the whole XLA_FLAGS string.")
        if word in ("\n", ";", "&&", "||"):
            self._assigned, self._in_command = "", False
        elif self._in_command and word.startswith("--xla_"):
            raise InputError(f'"{word[:80]}" stands outside XLA_FLAGS. Put it inside the quotes.')
        elif self._in_command or word in _KEYWORDS:
            pass
        elif assignment := _ASSIGNMENT.fullmatch(word):
            name, appends, value = assignment.groups()
            value = self._expanded(_unquoted(value), name)
            self._variables[name] = f"{self._variables.get(name, '')} {value}" if appends else value
            self._assigned = name
        elif self._assigned and _unquoted(word).startswith(("-", "$")):
            self._variables[self._assigned] += " " + self._expanded(_unquoted(word), self._assigned)
        elif _unquoted(word).lstrip().startswith(("--", "$")) or not _unquoted(word).strip():
            self._bare.append(self._expanded(_unquoted(word), ""))
        elif "xla_" not in word and any("--xla" in each for each in self._variables.values()):
            self._in_command = True
        else:
            raise InputError(f'"{word[:80]}" is not a flag. Write each as --name=value.')

    def flags(self) -> list[str]:
        """XLA_FLAGS if it is set; else each variable that holds flags and went into no other."""
        names = [n for n, v in self._variables.items() if "--xla" in v and n not in self._used]
        names = ["XLA_FLAGS"] if "XLA_FLAGS" in self._variables else names
        for name in self._variables.keys() - self._used - set(names):
            if name.startswith("xla_") or not (names or self._bare or name.isupper()):
                raise InputError(f'"{name[:80]}" is not a flag. Write each as --name=value.')
        return [*(self._variables[name] for name in names), *self._bare]

    def _expanded(self, text: str, into: str) -> str:
        def value_of(variable: re.Match[str]) -> str:
            name = variable[1] or variable[2]
            if name != into:
                self._used.add(name)
            if name in self._variables or variable[3] is not None:
                return self._variables.get(name) or self._expanded(variable[3] or "", into)
            # A script that adds to a variable does not expect it to be set.
            return "" if name in (into, "XLA_FLAGS") else variable[0]

        expanded = _VARIABLE.sub(value_of, text[:_LONGEST])
        if len(expanded) >= _LONGEST:
            raise InputError("its variables expand to over a million characters. Use fewer.")
        return expanded


def _unquoted(word: str) -> str:
    return re.sub(_QUOTED, lambda quoted: quoted[0][1:-1], word)
