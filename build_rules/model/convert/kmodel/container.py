"""Reads the container of a kmodel of version 5 (include/nncase/runtime/model.h)."""

import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from build_rules.base.errors import EdgeError

_MAGIC, _VERSION = b"LDMK", 5
_OTHER_VERSIONS = {3: "nncase 0.1", 4: "nncase 0.2", 6: "nncase 2, for the K230", 7: "nncase 2, for the K230"}
RECOMPILE = "give the ONNX, TFLite or Caffe model that it was made from as the source"
CPU_MODULE, KPU_MODULE = "stackvm", "k210"
_MERGED_INTO_RDATA = 1
# include/nncase/runtime/datatypes.def
_DTYPES = (
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "bfloat16"),
)

Shape = tuple[int, ...]


class Location(IntEnum):
    """memory_location_t in include/nncase/runtime/datatypes.h, and mem_kpu of the KPU's module."""

    INPUT = 0
    OUTPUT = 1
    RDATA = 2
    DATA = 3
    KPU = 64


class UnsupportedError(Exception):
    """Something that a valid kmodel may hold, but for which we cannot generate C. The argument names it."""


def damaged(detail: str) -> EdgeError:
    return EdgeError(f"the kmodel is damaged, or not from nncase 1.9: {detail}", fix="compile it again from its source")


def require(condition: object, detail: str) -> None:
    if not condition:
        raise damaged(detail)


def dtype_name(number: int) -> str:
    require(0 <= number < len(_DTYPES), f"it names an element type {number}")
    return _DTYPES[number]


@dataclass(frozen=True)
class Range:
    location: int
    dtype: str
    start: int
    size: int


@dataclass(frozen=True)
class Parameter:
    range: Range
    shape: Shape


@dataclass(frozen=True)
class Function:
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    text: bytes


@dataclass(frozen=True)
class Module:
    kind: str
    data_bytes: int  # Its working memory.
    rdata: bytes
    functions: tuple[Function, ...]


@dataclass(frozen=True)
class Kmodel:
    modules: tuple[Module, ...]
    entry_module: int
    entry_function: int


class Cursor:
    """Reads little-endian fields one after another, and never past the end of its data."""

    def __init__(self, data: bytes, what: str) -> None:
        self._data = data
        self._what = what
        self.position = 0

    @property
    def at_end(self) -> bool:
        return self.position >= len(self._data)

    def take(self, size: int) -> bytes:
        require(0 <= size <= len(self._data) - self.position, f"{self._what} is cut short")
        self.position += size
        return self._data[self.position - size : self.position]

    def skip_to(self, position: int) -> None:
        self.take(position - self.position)

    def fields(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))

    def range(self) -> Range:
        location, dtype, start, size = self.fields("BB2xII")
        return Range(location, dtype_name(dtype), start, size)


def require_version(head: bytes, where: str = "") -> None:
    # Version 3 has no magic bytes, and begins with its number.
    version = int.from_bytes(head[4:8] if head.startswith(_MAGIC) else head[:4], "little")
    if not head.startswith(_MAGIC) and version != 3:
        raise EdgeError("this is not a kmodel", where=where, fix="copy or compile it again")
    if version != _VERSION:
        maker = f", from {_OTHER_VERSIONS[version]}" if version in _OTHER_VERSIONS else ""
        what = f"this kmodel is version {version}{maker}; the runtime is nncase 1.9's, which reads version {_VERSION}"
        raise EdgeError(what, where=where, fix=RECOMPILE)


def read_kmodel(data: bytes) -> Kmodel:
    require_version(data)
    file = Cursor(data, "the file")
    header_bytes, count, entry_module, entry_function = file.fields("8xI8x3I")
    file.skip_to(header_bytes)
    modules = tuple(_module(file) for _ in range(count))
    require(entry_module < count and entry_function < len(modules[entry_module].functions), "it has no entry point")
    return Kmodel(modules, entry_module, entry_function)


def _module(file: Cursor) -> Module:
    start = file.position
    kind, header_bytes, size, pool_count, shared_count, section_count, function_count = file.fields("16s4x6I4x")
    file.skip_to(start + header_bytes)
    pools = dict(file.fields("B3xI") for _ in range(pool_count))
    file.take(8 * shared_count)
    heads = [_function_head(file) for _ in range(function_count)]
    sections = _sections(file, section_count)
    file.skip_to(start + size)
    text = sections.get(".text", b"")
    functions = tuple(Function(inputs, outputs, _part(text, *span)) for inputs, outputs, span in heads)
    return Module(_name(kind), pools.get(Location.DATA, 0), sections.get(".rdata", b""), functions)


def _function_head(file: Cursor) -> tuple[tuple[Parameter, ...], tuple[Parameter, ...], tuple[int, int]]:
    start = file.position
    header_bytes, size, input_count, output_count, entry, text_bytes = file.fields("2I8x4I")
    file.skip_to(start + header_bytes)
    inputs, outputs = _parameters(file, input_count), _parameters(file, output_count)
    file.skip_to(start + size)
    return inputs, outputs, (entry, text_bytes)


def _parameters(file: Cursor, count: int) -> tuple[Parameter, ...]:
    ranges = [file.range() for _ in range(count)]
    return tuple(Parameter(each, file.fields(f"{file.fields('I')[0]}I")) for each in ranges)


def _sections(file: Cursor, count: int) -> dict[str, bytes]:
    sections, merged = {}, {}
    for _ in range(count):
        name, flags, start, size = file.fields("16s3I4x")
        if flags & _MERGED_INTO_RDATA:
            merged[_name(name)] = start, size
        else:
            file.take(start)
            sections[_name(name)] = file.take(size)
    return sections | {name: _part(sections.get(".rdata", b""), *span) for name, span in merged.items()}


def _part(section: bytes, start: int, size: int) -> bytes:
    require(start + size <= len(section), "a section is cut short")
    return section[start : start + size]


def _name(field: bytes) -> str:
    return field.partition(b"\0")[0].decode("latin-1").encode("unicode_escape").decode()
