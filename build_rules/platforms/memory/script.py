"""Reads linker scripts: their memory regions, and the region of each output section."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.base.text import read_text
from build_rules.platforms.memory.expressions import NAME, REGION_NAME, Reader, combined, read_expression, skip_brackets
from build_rules.platforms.memory.files import MEGABYTE, read_at_most
from build_rules.platforms.memory.layout import Bounds
from build_rules.platforms.memory.script_values import Definitions

_MOST_FILES, _MOST_MEGABYTES = 1000, 16
_WORD = re.compile(r'"[^"\n]*+"|(?:(?![-+*/&|]=|<<=|>>=|/\*)[^\s:{}();=,"#])++')
_FILE = re.compile(r'"[^"\n]*+"|[^\s;]++')
_ASSIGN = re.compile(r"(?:[-+*/&|]|<<|>>)?=")
_ATTRIBUTES = re.compile(r"\([^()]*+\)")
_ORIGIN, _LENGTH = re.compile(r"(?:ORIGIN|org|o)\b"), re.compile(r"(?:LENGTH|len|l)\b")
_TYPE = re.compile(r"\(\s*+(?:NOLOAD|DSECT|COPY|INFO|OVERLAY|READONLY|TYPE)\b")
_LOAD_REGION = re.compile(r"AT\s*+>")
_NO_TYPE = re.compile(r"\(\s*+\)")
# In `.bss _end (NOLOAD)`, no function is called.
_SYMBOL_BEFORE_TYPE = re.compile(rf"(?:{NAME.pattern})(?=\s*+{_TYPE.pattern})")

_Statement = Callable[[Reader, str], None]


class Destination(Struct, frozen=True):
    """What a script says about an output section. A region is None if the linker counts the section in none."""

    region: str | None  # Empty where the linker chooses.
    load_region: str | None
    no_load: bool  # NOLOAD.
    not_allocated: bool  # COPY, INFO and the like, which take up no memory.
    aligned_with_input: bool  # With ALIGN_WITH_INPUT, even a section without contents takes space at its load address.


class Script(Struct, frozen=True):
    regions: tuple[Bounds, ...] = ()
    destinations: dict[str, Destination] = {}


def read_scripts(paths: Sequence[Path], values: Mapping[str, int]) -> Script:
    """Parse the scripts. `values` has the linked firmware's symbols, for those defined elsewhere, as by --defsym."""
    parser = _Parser(Definitions(values), [path.parent for path in paths])
    try:
        for path in paths:
            parser.read(path, parser.command)
        regions = parser.definitions.bounds()
    except RecursionError:
        raise EdgeError("the script nests too deeply, or includes itself", where=str(paths[0])) from None
    real = parser.definitions.region_named
    destinations = {}
    previous: Destination | None = None
    for name, each, inherits in parser.sections:
        each = replace(each, region=each.region and real(each.region), load_region=real(each.load_region or "") or None)
        # A section with no load address inherits the load region of the one before it in its region (ld/ldlang.c).
        if inherits and previous and previous.region == each.region:
            each = replace(each, load_region=previous.load_region)
        destinations[name] = previous = each
    return Script(regions, destinations)


@dataclass
class _Parser:
    definitions: Definitions
    folders: list[Path]
    sections: list[tuple[str, Destination, bool]] = field(default_factory=list)
    files_read: int = 0
    bytes_read: int = 0

    def read(self, path: Path, statement: _Statement) -> None:
        self.files_read += 1
        self.bytes_read += len(read_at_most(path, _MOST_MEGABYTES, "a linker script"))
        if self.files_read > _MOST_FILES or self.bytes_read > _MOST_MEGABYTES * MEGABYTE:
            what = f"the scripts include more than {_MOST_FILES:,} files or {_MOST_MEGABYTES} MB"
            raise EdgeError(what, where=str(path), fix="check whether a script includes itself")
        reader = Reader(read_text(path), str(path))
        while not reader.done():
            self.statement(reader, statement)

    def block(self, reader: Reader, statement: _Statement) -> None:
        reader.expect("{")
        while not reader.take("}"):
            self.statement(reader, statement)

    def statement(self, reader: Reader, statement: _Statement) -> None:
        if reader.take(";") or reader.take(","):
            return
        word = reader.expect(_WORD, "a command or a name").strip('"')
        if word != "INCLUDE":
            statement(reader, word)
            return
        name = reader.expect(_FILE, "a file's name").strip('"')
        for folder in (Path(), Path(reader.file).parent, *self.folders):
            if os.path.isfile(folder / name):
                self.read(folder / name, statement)
                return
        raise reader.error(
            f"cannot find {name[:200]!a}", "copy it beside this script, or run in the folder that has it"
        )

    def command(self, reader: Reader, word: str) -> None:
        if self.assignment(reader, word):
            return
        if word in ("MEMORY", "SECTIONS"):
            self.block(reader, self.region if word == "MEMORY" else self.section)
        elif word == "REGION_ALIAS":
            reader.expect("(")
            alias = reader.expect(REGION_NAME, "the alias").strip('"')
            reader.expect(",")
            region = reader.expect(REGION_NAME, "a region").strip('"')
            self.definitions.aliases[alias] = self.definitions.region_named(region)
            reader.expect(")")
        elif word == "INSERT":
            reader.take(_WORD)
            reader.take(_WORD)
        elif reader.take("(") or reader.take("{"):
            skip_brackets(reader)
        elif not word.endswith("_ALLOCATION"):
            raise reader.error(f"{word[:40]!a} is not a command of a GNU linker script")

    def assignment(self, reader: Reader, word: str) -> bool:
        wrapped = word in ("PROVIDE", "PROVIDE_HIDDEN", "HIDDEN") and reader.take("(")
        name = reader.expect(NAME, "a symbol").strip('"') if wrapped else word
        if not (sign := reader.expect(_ASSIGN, "'='") if wrapped else reader.take(_ASSIGN)):
            return False
        start, value = reader.at, read_expression(reader)
        if sign != "=":
            value = combined(sign[:-1], lambda scope: scope.look_up("", name), value)
        if wrapped:
            reader.expect(")")
        if name != ".":
            self.definitions.define("", name, value, reader, start, weak=bool(wrapped) and word != "HIDDEN")
        return True

    def region(self, reader: Reader, name: str) -> None:
        self.definitions.attributes[name] = reader.take(_ATTRIBUTES).strip("()").lower()
        reader.expect(":")
        for function, word in (("ORIGIN", _ORIGIN), ("LENGTH", _LENGTH)):
            reader.expect(word, function)
            reader.expect("=")
            start = reader.at
            self.definitions.define(function, name, read_expression(reader), reader, start)
            reader.take(",")

    def section(self, reader: Reader, name: str) -> None:
        if self.assignment(reader, name):
            return
        if name in ("ENTRY", "ASSERT") and reader.take("("):
            skip_brackets(reader)
            return
        kind, addressed = reader.take(_TYPE), False
        if not kind and not reader.take(_NO_TYPE) and not reader.take(":"):
            addressed = bool(reader.take(_SYMBOL_BEFORE_TYPE) or read_expression(reader))
            kind = reader.take(_TYPE)
        if kind:
            skip_brackets(reader)
        reader.take(":")
        options = []
        while not reader.take("{"):
            options.append(reader.expect(NAME, "'{'"))
            if reader.take("("):
                skip_brackets(reader)
        skip_brackets(reader)
        region = reader.expect(REGION_NAME, "a region").strip('"') if reader.take(">") else ""
        load_region = reader.expect(REGION_NAME, "a region").strip('"') if reader.take(_LOAD_REGION) else None
        while reader.take(":"):
            reader.expect(NAME, "a segment")
        if reader.take("="):
            read_expression(reader)
        destination = Destination(
            region or (None if addressed else load_region or ""),
            load_region,
            no_load=kind.endswith("NOLOAD"),
            not_allocated=kind.endswith(("DSECT", "COPY", "INFO", "OVERLAY")),
            aligned_with_input="ALIGN_WITH_INPUT" in options,
        )
        self.sections.append((name, destination, not (addressed or load_region or "AT" in options)))
