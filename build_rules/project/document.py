"""Reads a TOML file, and words its errors with the line of the key and a fix."""

import contextlib
import functools
import json
import os
import re
import tomllib
import unicodedata
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from build_rules.base import limits
from build_rules.base.errors import EdgeError, unknown
from build_rules.base.text import read_text
from build_rules.engine.step import normalise
from build_rules.project.model import Named
from build_rules.project.spelling import look_alike, loosely, spelt_as_on_disk
from build_rules.project.toml_nesting import require_shallow

Keys = tuple[str, ...]
S = TypeVar("S", bound=msgspec.Struct)

_KEY = r"""(?:[\w-]+|"[^"]*"|'[^']*')"""
_HEADER_OR_KEY = re.compile(r"""\s*+(\[*)\s*+((?:KEY\s*\.\s*)*KEY)\s*[\]=]""".replace("KEY", _KEY))
_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?f?"
_LONGEST_NAME = 255
_LONGEST_ADVISED = 500  # Longer lines get no advice: it would repeat the line, and its patterns would be slow.


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.as_posix()
        self._text = read_text(path, limits.TOML_BYTES)
        try:
            self.data = _parse(self._text, self.name)
        except tomllib.TOMLDecodeError as error:
            raise self._syntax_error(str(error)) from None
        except ValueError:  # Python refuses to convert a number of more than some thousands of digits.
            raise EdgeError("invalid TOML: a number is too long", where=self.name) from None

    def where(self, *keys: str) -> str:
        """Return "file:line" for a key, or else for the nearest table around it."""
        for length in range(len(keys), 0, -1):
            if line := self._lines.get(keys[:length]):
                return f"{self.name}:{line}"
        return self.name

    def error(self, keys: Keys, what: str, fix: str = "") -> EdgeError:
        return EdgeError(what, where=self.where(*keys), fix=fix)

    def named(self, text: str, *keys: str) -> Named:
        """Check and resolve the path `text`, which is relative to this file. `keys` say where it is written."""
        if not text.strip() or any(unicodedata.category(letter) == "Cc" for letter in text):
            fix = "write it with forward slashes: in double quotes, a backslash starts an escape"
            raise self.error(keys, f"{json.dumps(text)} is not a path", fix if text.strip() else "")
        if any(len(part) > _LONGEST_NAME for part in re.split(r"[/\\]", text)):
            raise self.error(keys, f"a name in this path has more than {_LONGEST_NAME} characters, which no file has")
        if hidden := [letter for letter in text if unicodedata.category(letter) == "Cf"]:
            what = f"the path holds the invisible U+{ord(hidden[0]):04X} ({unicodedata.name(hidden[0]).lower()})"
            raise self.error(keys, what, "type the path, rather than paste it")
        try:
            os.fsencode(text)
        except UnicodeEncodeError as error:
            what = f"this locale has file names in {error.encoding}, which cannot spell {json.dumps(text)}"
            raise self.error(keys, what, "set LC_ALL=C.UTF-8, or PYTHONUTF8=1") from None
        path = spelt_as_on_disk(self.path.parent / os.path.expanduser(text.replace("\\", "/")))
        # After a symbolic link, ".." leads to the parent of the link's destination, so normpath would be wrong.
        if ".." in path.parts and os.path.realpath(path) != os.path.realpath(os.path.normpath(path)):
            path = Path(os.path.realpath(path))
        return Named(Path(normalise(path)), self.where(*keys))

    def optional(self, text: str | None, *keys: str) -> Named | None:
        return None if text is None else self.named(text, *keys)

    def convert(self, schema: type[S], *keys: str) -> S:
        """Validate the table at `keys`, and return it as a struct."""
        table: Any = self.data
        for key in keys:
            table = table[key]
        with contextlib.suppress(msgspec.ValidationError):
            return msgspec.convert(table, schema)
        from build_rules.project.mismatch import find_mismatch, respelt

        table = respelt(table, schema)
        try:
            return msgspec.convert(table, schema)
        except msgspec.ValidationError as error:
            at, what, fix = find_mismatch(table, schema, keys) or (keys, str(error), "")
            raise self.error(at, what, fix) from None

    def choose(
        self, keys: Keys, kind: str, word: str, choices: Collection[str], fold: Callable[[str], str] = loosely
    ) -> str:
        """Return the choice that `word` means, in the choice's own spelling."""
        if (choice := look_alike(word, choices, fold)) is None:
            raise self.error(keys, unknown(kind, word, choices))
        return choice

    @functools.cached_property
    def _lines(self) -> dict[Keys, int]:
        lines: dict[Keys, int] = {}
        table: Keys = ()
        for number, line in enumerate(self._text.split("\n"), 1):
            if match := _HEADER_OR_KEY.match(line):
                parts = tuple(part.strip("\"'") for part in re.findall(_KEY, match[2]))
                table = parts if match[1] else table
                keys = parts if match[1] else table + parts
                for length in range(1, len(keys) + 1):
                    lines.setdefault(keys[:length], number)
        return lines

    def _syntax_error(self, message: str) -> EdgeError:
        lines = self._text.rstrip("\n").split("\n")
        match = re.search(r" \(at (?:line (\d+), column \d+|end of document)\)$", message)
        number = min(int(match[1]), len(lines)) if match and match[1] else len(lines)
        line = lines[number - 1].strip(" \t")
        fix = "" if "overwrite" in message or len(line) > _LONGEST_ADVISED else _syntax_advice(line)
        what = message[: match.start()] if match else message
        what = "this key is set twice" if "overwrite" in what else what[0].lower() + what[1:]
        return EdgeError(f"invalid TOML: {what}", where=f"{self.name}:{number}", details=[line[:120]], fix=fix)


@functools.lru_cache(maxsize=32)
def _parse(text: str, file: str) -> dict[str, Any]:
    """Cached, because every target reads its board's file. Callers must not change the result."""
    require_shallow(text, file)
    return tomllib.loads(text)


def _syntax_advice(line: str) -> str:
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return "use straight quotes"
    if line.startswith("```"):
        return "remove the lines of backticks, which are Markdown"
    if "\\" in line:
        return "write paths with forward slashes, or in single quotes"
    syntax = re.sub(r""""[^"]*"|'[^']*'|#.*""", "", line)
    # Look for full-width signs and unusual spaces. They come from Chinese or Japanese keyboards, and from web pages.
    for letter in syntax:
        if not letter.isascii() and (plain := unicodedata.normalize("NFKC", letter)).isascii():
            return f'type "{plain}" in place of U+{ord(letter):04X} ({unicodedata.name(letter).lower()})'
    if re.search(r"(?:^|\s)//|;", syntax):
        return "start a comment with #"
    if colon := re.fullmatch(r"([\w-]+)\s*:\s*(.+)", line):
        return f"write {colon[1]} = {colon[2]}"
    if advice := _number_advice(syntax):
        return advice
    if not (pair := re.fullmatch(r"""([\w-]+)\s*=\s*([^"'#]+?)\s*(#.*)?""", line)):
        return ""
    key, value = pair[1], pair[2]
    if value.lower() in ("true", "false"):
        return f"write it in lower case: {key} = {value.lower()}"
    bare = r"(?<=[\[,=])(\s*)([^\s\[\]{},=]+)(?=\s*[,\]}])" if value[0] in "[{" else "^()(.+)"
    quoted = re.sub(bare, lambda word: word[0] if _is_value(word[2]) else f'{word[1]}"{word[2]}"', value)
    return f"put text in quotes: {key} = {quoted}" if quoted != value else ""


def _number_advice(syntax: str) -> str:
    """Advise on numbers that are written as in Python or C. Quotes would only turn them into text."""
    if re.search(r"=\s*\([-+\d.]", syntax):
        return "write a list in square brackets"
    if re.search(rf"[=\[,]\s*{_NUMBER}\s*[*/]\s*{_NUMBER}\s*(?:[,\]}}]|$)", syntax):
        return "TOML has no arithmetic: write the result, or put a path in quotes"
    numbers = re.findall(rf"(?:^|[=\[,])\s*({_NUMBER})(?=\s*(?:[,\]}}]|$))", syntax)
    mended = {
        number: int(number) if number.lstrip("+-").isdigit() else float(number.rstrip("f"))
        for number in numbers
        if not _is_value(number)
    }
    return " and ".join(f"write {good} for {bad}" for bad, good in mended.items())


def _is_value(text: str) -> bool:
    try:
        tomllib.loads(f"key = {text}")
    except tomllib.TOMLDecodeError:
        return False
    return True
