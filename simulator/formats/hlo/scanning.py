"""The lexical level of HLO text: blanks, comments, brackets, and `, key=value` lists."""

import re

from simulator.base.errors import InputError

NAME = r"[A-Za-z_][\w.\-]*+"
STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_COMMENT = r"//[^\n]*+|/\*.*?(?:\*/|\Z)"

_BLANKS = re.compile(rf"(?:\s++|{_COMMENT})*+", re.S)
_COMMENTS = re.compile(_COMMENT, re.S)
# Each match ends on the next bracket outside strings and comments, or on a stray quote.
_BRACKET = re.compile(rf'(?:[^(){{}}\[\]"/]++|{STRING}|{_COMMENT}|/)*+(.)', re.S)
_KEY = re.compile(r"([\w\-]++)\s*+=\s*+")
_WORD = re.compile(rf'(?:[^\s,(){{}}\[\]"/]++|{STRING})*+', re.S)
_MESH_IDS = re.compile(r"(?:,\s*+device_ids=)?\s*+")
_INTEGER = re.compile(r"-?[0-9]{1,30}")
_INTEGER_LIST = re.compile(r"\{?+\s*+(?:-?[0-9]{1,30}+\s*+(?:,\s*+|(?=\}|$)))*+\}?")
_CLOSER = {"(": ")", "{": "}", "[": "]"}


class ScanError(InputError):
    """A fault at an offset, which the owner of the text turns into a line."""

    def __init__(self, problem: str, offset: int) -> None:
        super().__init__(problem)
        self.offset = offset


def skip_blanks(text: str, at: int) -> int:
    match = _BLANKS.match(text, at)
    return match.end() if match else at


def without_comments(text: str) -> str:
    return _COMMENTS.sub("", text) if "/" in text else text


def skip_brackets(text: str, at: int) -> int:
    """The offset just past the bracket that closes the one at `at`."""
    awaited = []
    while (match := _BRACKET.match(text, at)) and match[1] != '"':
        at = match.end()
        if match[1] in _CLOSER:
            awaited.append(_CLOSER[match[1]])
        elif not awaited or awaited.pop() != match[1]:
            raise ScanError(f'this "{match[1]}" closes no bracket. Check those before it.', at - 1)
        elif not awaited:
            return at
    raise ScanError("a bracket or a string is never closed.", len(text))


def skip_value(text: str, at: int) -> int:
    """The end of a run of words, strings and brackets with no blank or comma between them."""
    while True:
        word = _WORD.match(text, at)
        at = word.end() if word else at
        if text[at : at + 1] not in _CLOSER:
            return at
        at = skip_brackets(text, at)


def scan_attributes(text: str, at: int = 0) -> tuple[dict[str, str], int]:
    """The `, key=value` pairs from `at` on, with values as written, and where they end."""
    attributes = {}
    while text.startswith(",", comma := skip_blanks(text, at)):
        start = skip_blanks(text, comma + 1)
        key = _KEY.match(text, start)
        if not key:
            raise ScanError("expected an attribute such as key=value after the comma.", start)
        at = skip_value(text, key.end())
        # These two are the only values with a blank or a comma outside brackets.
        if text.startswith(("mesh[", "maximal_mesh["), key.end()):
            ids = _MESH_IDS.match(text, at)
            at = skip_value(text, ids.end() if ids else at)
            if not text.startswith("}", at - 1):
                at = skip_value(text, skip_blanks(text, at))
        elif key[1] == "literal" and text[at - 1] != ")":
            at = skip_value(text, skip_blanks(text, at))
        if key[1] in attributes:
            raise ScanError(f'the attribute "{key[1]}" stands twice. Keep one.', start)
        attributes[key[1]] = text[key.end() : at]
    return attributes, at


def integers(text: str) -> list[int]:
    return list(map(int, _INTEGER.findall(text)))


def integer_list(text: str) -> list[int]:
    """A number, or numbers in braces, and nothing else."""
    if not _INTEGER_LIST.fullmatch(plain := without_comments(text)):
        raise InputError(f'cannot read "{text[:80]}" as whole numbers, such as {{0,1}}.')
    return integers(plain)


def config_value(config: str, key: str) -> str:
    """A field of a backend config, be that JSON, JSON in a string or an MLIR dictionary."""
    if key not in config:
        return ""
    match = re.search(rf'\b{key}[\\"]*+\s*+[:=]\s*+[\\"]*+(\[[^\[\]]*+\]|[\w.+\-]*+)', config)
    return match[1] if match else ""
