"""Parses the tokens and expressions of linker scripts (the GNU ld manual, "Expressions in Linker Scripts")."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from build_rules.base.errors import EdgeError
from build_rules.project.sizes import UNITS

_MASK = (1 << 64) - 1
# White space, comments, and the line markers such as `# 12 "file"` that the C preprocessor leaves.
_BLANK = re.compile(r"(?:\s++|/\*.*?\*/|#(?! *+(?:include|if|ifn?def|define)\b)[^\n]*+)*+", re.DOTALL)
_NUMBER = re.compile(
    r"(?:(?:0x|\$)([0-9a-f]{1,16})|(\d{1,20}))([km]?)\b|(\d[0-9a-f]{0,63})([hxobd])\b", re.IGNORECASE | re.ASCII
)
_BASES = {"h": 16, "x": 16, "o": 8, "b": 2, "d": 10}
NAME = re.compile(r'[A-Za-z_.$][\w.$]*+|"[^"\n]*+"')
REGION_NAME = re.compile(r'[A-Za-z_.$][\w.$-]*+|"[^"\n]*+"')
_UNARY: dict[str, Callable[[int], int]] = {"-": operator.neg, "+": operator.pos, "~": operator.inv, "!": operator.not_}
_OPERATOR = re.compile(r"\|\||&&|[=!<>]=|<<|>>|[-+*/%&|^<>]")
# The binary operators, from the lowest precedence to the highest.
_LEVELS: list[dict[str, Callable[[int, int], int]]] = [
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge},
    {"<<": lambda a, b: a << b % 64, ">>": lambda a, b: a >> b % 64},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": lambda a, b: _divided(a, b), "%": lambda a, b: a - b * _divided(a, b)},
]
BINARY = {sign: apply for level in _LEVELS for sign, apply in level.items()}
_RANK = {sign: rank for rank, level in enumerate(_LEVELS) for sign in level}
_FUNCTIONS: dict[tuple[str, int], Callable[..., int]] = {
    ("ABSOLUTE", 1): int,
    ("ALIGN", 2): lambda value, unit: value + -value % max(unit, 1),
    ("LOG2CEIL", 1): lambda value: max(value - 1, 0).bit_length(),
    ("MAX", 2): max,
    ("MIN", 2): min,
}


class Scope(Protocol):
    def look_up(self, function: str, name: str) -> int:
        """Return ORIGIN(name), LENGTH(name) or DEFINED(name). If `function` is empty, return the symbol's value."""


Expression = Callable[[Scope], int]


@dataclass
class Reader:
    """A script's text, and the position up to which it has been read."""

    text: str
    file: str
    at: int = 0

    def take(self, pattern: re.Pattern[str] | str) -> str:
        """Consume and return the next token if it matches. Otherwise return an empty string."""
        self.done()
        if isinstance(pattern, str):
            word = pattern if self.text.startswith(pattern, self.at) else ""
        else:
            word = match[0] if (match := pattern.match(self.text, self.at)) else ""
        self.at += len(word)
        return word

    def expect(self, pattern: re.Pattern[str] | str, what: str = "") -> str:
        if word := self.take(pattern):
            return word
        if self.text.startswith("#", self.at):
            raise self.error("this script has not been preprocessed", "name the one that the build gave the linker")
        found = "the end of the file" if self.done() else ascii(self.text[self.at : self.at + 20].split()[0])
        raise self.error(f"expected {what or repr(pattern)}, and found {found}")

    def done(self) -> bool:
        """Skip white space and comments, and return whether the text has ended."""
        if blank := _BLANK.match(self.text, self.at):
            self.at = blank.end()
        if self.text.startswith("/*", self.at):
            raise self.error("this comment never ends")
        return self.at == len(self.text)

    def error(self, what: str, fix: str = "", at: int | None = None) -> EdgeError:
        line = self.text.count("\n", 0, self.at if at is None else at) + 1
        return EdgeError(what, where=f"{self.file}:{line}", fix=fix)


def read_expression(reader: Reader) -> Expression:
    condition = _binary(reader, 0)
    if not reader.take("?"):
        return condition
    chosen = read_expression(reader)
    reader.expect(":")
    other = read_expression(reader)
    return lambda scope: chosen(scope) if condition(scope) else other(scope)


def combined(sign: str, left: Expression, right: Expression) -> Expression:
    return lambda scope: BINARY[sign](left(scope), right(scope)) & _MASK


def _binary(reader: Reader, lowest: int) -> Expression:
    left = _operand(reader)
    while sign := reader.take(_OPERATOR):
        if _RANK[sign] < lowest:
            reader.at -= len(sign)
            break
        left = combined(sign, left, _binary(reader, _RANK[sign] + 1))
    return left


def _operand(reader: Reader) -> Expression:
    if sign := next(filter(reader.take, _UNARY), None):
        operand = _operand(reader)
        return lambda scope: _UNARY[sign](operand(scope)) & _MASK
    if reader.take("("):
        inner = read_expression(reader)
        reader.expect(")")
        return inner
    if number := _NUMBER.fullmatch(reader.take(_NUMBER)):
        value = _number(number, reader)
        return lambda _: value
    word = reader.expect(NAME, "a number or a symbol").strip('"')
    if not reader.take("("):
        return lambda scope: scope.look_up("", word)
    if word in ("ORIGIN", "LENGTH", "DEFINED"):
        name = reader.expect(REGION_NAME, "a name").strip('"')
        reader.expect(")")
        return lambda scope: scope.look_up(word, name)
    start = reader.at
    if word not in {name for name, _ in _FUNCTIONS}:
        skip_brackets(reader)
        return lambda scope: scope.look_up(word, reader.text[start:].partition(")")[0])
    arguments = [read_expression(reader)]
    while reader.take(","):
        arguments.append(read_expression(reader))
    reader.expect(")")
    if function := _FUNCTIONS.get((word, len(arguments))):
        return lambda scope: function(*(argument(scope) for argument in arguments)) & _MASK
    return lambda scope: scope.look_up("", ".")


_IN_BRACKETS = re.compile(r'"[^"]*+"|[^\s(){}";]++|;')


def skip_brackets(reader: Reader) -> None:
    """Skip past the bracket that closes the one just read. Inside a file pattern, `/*` does not start a comment."""
    depth = 1
    while depth:
        if reader.take("(") or reader.take("{"):
            depth += 1
        elif reader.take(")") or reader.take("}"):
            depth -= 1
        else:
            reader.expect(_IN_BRACKETS, "a closing bracket")


def _number(match: re.Match[str], reader: Reader) -> int:
    try:
        if match[4]:
            return int(match[4], _BASES[match[5].lower()])
        base = 16 if match[1] else 8 if match[2].startswith("0") else 10
        return int(match[1] or match[2], base) * UNITS[match[3].lower()]
    except ValueError:
        raise reader.error(f"{match[0]} is not a number; one that begins with 0 is octal") from None


def _divided(dividend: int, divisor: int) -> int:
    """Divide as ld does: signed, and rounded towards zero. Its other operators are unsigned."""
    a, b = (value - (value >> 63 << 64) for value in (dividend, divisor))
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
