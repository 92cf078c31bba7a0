"""Refuses deeply nested TOML before tomllib, which recurses on brackets and takes quadratic time on dotted keys."""

import re

from build_rules.base import limits

# A string or a comment is one token. A string that is never closed is left for tomllib to refuse.
_TOKEN = re.compile(
    r'''"""(?:[^"\\]|\\.|"(?!""))*+"{0,5}|'{3}(?:[^']|'(?!''))*+'{0,5}'''
    r"""|"(?:[^"\\\n]|\\.)*+"?|'[^'\n]*+'?|\#[^\n]*+|[\[\]{}.,=\n]""",
    re.DOTALL,
)


def require_shallow(text: str, file: str) -> None:
    brackets = dots = 0
    for match in _TOKEN.finditer(text):
        sign = match[0][0]
        if sign == ".":
            dots += 1
        elif sign not in "\"'":
            brackets, dots = max(0, brackets + (sign in "[{") - (sign in "]}")), 0
        if max(brackets, dots + 1) > limits.NESTING.most:
            line = text.count("\n", 0, match.start()) + 1
            raise limits.NESTING.exceeded("this nests", f"{file}:{line}")
