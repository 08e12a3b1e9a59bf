"""The words of a shell script, with the variables that it sets itself filled in."""

import ast
import operator
import re
from typing import Any

_COMMENT = re.compile(r"(?m)(^|\s)#.*")
_ASSIGNMENT = re.compile(
    r"(?m)(?:^|;|&&|\|\||\bthen\b|\belse\b)\s*(?:export\s+)?(\w+)(\+?)="
    r"""(\([^)]*\)|"[^"]*"|'[^']*'|\$\(\([^;\n]*\)\)|[^\s;]*)"""
)
_VARIABLE = re.compile(r"\$\{(\w+)(?:\[[@*]\])?(?::?[-=]([^{}]*))?\}|\$(\w+)")
_ARITHMETIC = re.compile(r"\$\(\(([^$]*?)\)\)(?!\))")
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
}
_LONGEST_VALUE = 100_000


def words_of(script: str) -> list[str]:
    """Those of an assignment count only where its variable is used."""
    text = _COMMENT.sub(r"\1", script).replace("\\\n", " ")
    variables: dict[str, str] = {}
    commands, end = [], 0
    for found in _ASSIGNMENT.finditer(text):
        commands.append(_expanded(text[end : found.start()], variables))
        name, appends, value = found.groups()
        value = value[1:-1] if value.startswith(("(", '"', "'")) else value
        value = f"{variables.get(name, '')} " * bool(appends) + _expanded(value, variables)
        variables[name], end = value[:_LONGEST_VALUE], found.end()
    commands.append(_expanded(text[end:], variables))
    return [word.strip("\"'") for word in re.findall(r"[^\s\\;]+", " ".join(commands))]


def has_branches(script: str) -> bool:
    return bool(re.search(r"(?m)^\s*(if|case|test|\[\[?|\(\()\s", script))


def _expanded(text: str, variables: dict[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        name = found[1] or found[3]
        if found[2] is None:
            return variables.get(name, found[0])
        given = variables.get(name) or found[2].strip("\"'")
        if re.match(r"\$\{\w+:?=", found[0]):
            variables[name] = given
        return given

    def result(found: re.Match[str]) -> str:
        try:
            return str(_evaluated(ast.parse(found[1].strip(), mode="eval").body, variables))
        except (SyntaxError, KeyError, ValueError, ZeroDivisionError, RecursionError):
            return "".join(found[0].split())

    return _ARITHMETIC.sub(result, _VARIABLE.sub(value, text))


def _evaluated(node: ast.expr, variables: dict[str, str]) -> int:
    if isinstance(node, ast.BinOp):
        operands = (_evaluated(each, variables) for each in (node.left, node.right))
        return int(_OPERATORS[type(node.op)](*operands))
    return int(variables[node.id] if isinstance(node, ast.Name) else ast.unparse(node))
