"""Reads a partition table, as CSV or in its binary form. What ESP-IDF cannot read is refused here too."""

import hashlib
import os
import re
import struct
from pathlib import Path

from build_rules.base.errors import EdgeError, unknown
from build_rules.base.text import printable, read_text
from build_rules.platforms.memory import partitions as rules
from build_rules.platforms.memory.files import read_at_most
from build_rules.platforms.memory.partitions import FLAGS, SECTOR, SUBTYPES, TYPES, Partition, PartitionTable, keyword
from build_rules.project.sizes import UNITS

MAGIC = b"\xaa\x50"
USUAL_OFFSET = 0x8000  # CONFIG_PARTITION_TABLE_OFFSET
_ENTRY = struct.Struct("<2sBBLL16sL")
_CHECKSUM_MAGIC = b"\xeb\xeb"
_NAME_BYTES = 16
_COLUMNS = "Name, Type, SubType, Offset, Size, Flags"


def read_partitions(path: Path, table_offset: int = USUAL_OFFSET) -> PartitionTable:
    data = read_at_most(path, 1, "a partition table")
    if data.startswith(MAGIC):
        return rules.checked_table(str(path), _from_binary(data, str(path)))
    partitions, warnings = [], []
    previous, end = "the table itself", table_offset + SECTOR
    for number, written in enumerate(read_text(path).split("\n"), 1):
        line, where = os.path.expandvars(written.replace("\t", " ")).strip(), f"{path}:{number}"
        if not line or line.startswith("#"):
            continue
        try:
            partition = _from_row([printable(cell.strip()) for cell in line.split(",")], end, table_offset, where)
        except EdgeError as error:
            raise _format_error(written, where) or EdgeError(error.what, where=where, fix=error.fix) from None
        if partition is None:
            continue
        if partition.offset < end:
            raise rules.overlap(partition, previous, end)
        if len(partition.name.encode()) > _NAME_BYTES:
            warnings.append(f"{where}: ESP-IDF keeps only the first {_NAME_BYTES} bytes of the name {partition.name}")
        if not partition.name or re.search(r"[\"'\\]", partition.name):
            warnings.append(f"{where}: ESP-IDF uses the name exactly as written: [{partition.name}]")
        partitions.append(partition)
        previous, end = partition.name, partition.end
    return rules.checked_table(str(path), partitions, warnings)


def _from_row(cells: list[str], free: int, table_offset: int, where: str) -> Partition | None:
    """Parse one row. Return None for a partition whose offset is set by sdkconfig and not by the table."""
    name, kind, subkind, start, length, flags = (*cells, "", "", "", "", "")[:6]
    kind = _named("type", kind, TYPES)
    subkind = _named("subtype", subkind or ("" if kind == "app" else "6"), SUBTYPES.get(kind, {}))
    if kind in ("bootloader", "partition_table") and subkind in ("primary", "recovery"):
        return None
    offset = _number("offset", start) if start else free + -free % (rules.APP_ALIGNMENT if kind == "app" else SECTOR)
    if kind == "partition_table":
        size = SECTOR
    elif kind == "bootloader":
        size = table_offset - 2 * SECTOR  # The smallest bootloader size of any chip.
    elif (size := _number("size", length)) < 0:
        size = -size - offset  # A negative size says where the partition ends.
    if size < 0:
        raise EdgeError(f"{name} would end at {offset + size:#x}, before it begins at {offset:#x}")
    chosen = tuple(filter(None, flags.split(":")))
    if unknown_flag := next((flag for flag in chosen if flag not in FLAGS), None):
        raise EdgeError(unknown("flag", unknown_flag[:40], FLAGS))
    return Partition(name, kind, subkind, offset, size, chosen, where)


def _named(column: str, text: str, keywords: dict[str, int]) -> str:
    if text.lower() in keywords:
        return text.lower()
    if text and not text[0].isdigit():
        fix = f"the columns are {_COLUMNS}; for a {column} of your own, write its number"
        raise EdgeError(unknown(column, text[:40], keywords), fix=fix)
    if not 0 <= (number := _number(column, text)) <= 0xFF:
        raise EdgeError(f"the {column} {text} is not between 0 and 255")
    return keyword(number, keywords)


def _number(column: str, text: str) -> int:
    if not text:
        raise EdgeError(f"the {column} is empty", fix=f"the columns are {_COLUMNS}")
    unit = UNITS[text[-1].lower()] if text[-1] in "kKmM" else 1  # ESP-IDF has no other units.
    try:
        if abs(number := int(text[:-1] if unit > 1 else text, 0) * unit) <= 1 << 32:
            return number
    except ValueError:
        pass
    raise EdgeError(f'"{text[:40]}" is not a valid {column}', fix="write a whole number, as in 4096, 0x1000, 4K or 1M")


def _format_error(line: str, where: str) -> EdgeError | None:
    """Explain a row that fails because of how the file was saved.

    ESP-IDF only splits at commas; it is no CSV parser.
    """
    causes = (
        ('"' in line, "ESP-IDF does not read quotes", "remove them"),
        (not line.strip(", \t"), "this row has only commas, which ESP-IDF refuses", "remove it"),
        (re.match(r"\W*name\W+type", line, re.IGNORECASE), "this heading is read as a partition", "put # before it"),
        (
            line.count(",") < 4 and re.search("[;\t|\uff0c]", line),
            "the columns are not separated by commas",
            "save the table with plain commas",
        ),
        (
            sum(bool(cell.strip()) for cell in line.split(",")) < 2,
            f"this is not a row of {_COLUMNS}",
            "put # before a comment",
        ),
        ("$" in os.path.expandvars(line), "this row names a variable that is not set", "set it in the environment"),
    )
    return next((EdgeError(what, where=where, fix=fix) for found, what, fix in causes if found), None)


def _from_binary(data: bytes, file: str) -> list[Partition]:
    partitions: list[Partition] = []
    for at in range(0, min(len(data), SECTOR) - _ENTRY.size + 1, _ENTRY.size):
        entry, where = data[at : at + _ENTRY.size], f"{file}, entry {at // _ENTRY.size + 1}"
        magic, number, subnumber, offset, size, label, bits = _ENTRY.unpack(entry)
        if not entry.strip(b"\xff"):
            return partitions
        if magic == MAGIC:
            name, kind = printable(label.partition(b"\0")[0].decode(errors="replace")), keyword(number, TYPES)
            flags = tuple(flag for bit, flag in enumerate(FLAGS) if bits >> bit & 1)
            partitions.append(
                Partition(name, kind, keyword(subnumber, SUBTYPES.get(kind, {})), offset, size, flags, where)
            )
        elif magic != _CHECKSUM_MAGIC or not entry.endswith(hashlib.md5(data[:at], usedforsecurity=False).digest()):
            what = "the table's MD5 checksum is wrong" if magic == _CHECKSUM_MAGIC else "this is not a partition entry"
            raise EdgeError(what, where=where, fix="build or read the table again")
    raise EdgeError("this table is cut short: it has no end marker", where=file, fix="build or read it again")
