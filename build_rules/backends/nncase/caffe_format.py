"""Reads and writes enough of Protocol Buffers to edit a Caffe model, in both the text format and the wire format."""

import re
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from build_rules.base import limits
from build_rules.base.errors import EdgeError
from build_rules.base.text import read_text

_TOKEN = re.compile(r"""\#.*|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|[{}\[\]]|[^\s{}\[\]:,;#"']+""")
_VALUE = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[^{}\[\]"']+""")  # Its quotes are closed.
_LENGTH_DELIMITED = 2  # The wire type of strings, packed arrays and messages.


class Message(list[tuple[str, "str | Message"]]):
    """The fields of a text message, in order. A value stays as it was written, with its quotes."""

    def values(self, key: str) -> list[str]:
        return [value for name, value in self if name == key and isinstance(value, str)]

    def word(self, key: str) -> str:
        return "".join(self.values(key)[:1]).strip("\"'")

    def parts(self, key: str) -> list["Message"]:
        return [value for name, value in self if name == key and isinstance(value, Message)]

    def part(self, key: str) -> "Message":
        return next(iter(self.parts(key)), Message())

    def drop(self, *keys: str) -> None:
        self[:] = [field for field in self if field[0] not in keys]

    def __str__(self) -> str:
        return "\n".join(
            f"{key} {{\n{value}\n}}" if isinstance(value, Message) else f"{key}: {value}" for key, value in self
        )


def read_prototxt(path: Path) -> Message:
    try:
        return parse(read_text(path))
    except RecursionError:
        raise limits.NESTING.exceeded("its messages nest", path.as_posix()) from None
    except ValueError as error:
        fix = "give the network's deploy .prototxt, whole and as text"
        raise EdgeError(f"this is not a .prototxt file: {error}", where=path.as_posix(), fix=fix) from None


def parse(text: str) -> Message:
    return _message(iter([*(token for token in _TOKEN.findall(text) if not token.startswith("#")), ""]), end="")


def _message(tokens: Iterator[str], end: str, level: int = 0) -> Message:
    if level > limits.NESTING.most:
        raise RecursionError
    message = Message()
    while (key := next(tokens, "")) != end:
        value = next(tokens, "")
        if not key.isidentifier() or value in ("", "}", "]"):
            raise ValueError(f"cannot read the field {key[:40]}" if key else "a brace is not closed")
        if value == "{":
            message.append((key, _message(tokens, "}", level + 1)))
            continue
        for each in iter(lambda: next(tokens, "]"), "]") if value == "[" else [value]:
            if not _VALUE.fullmatch(each):
                raise ValueError(f"cannot read the field {key[:40]}")
            message.append((key, each))
    return message


def field(number: int, content: bytes) -> bytes:
    """Encode a string, a packed array or a message in the wire format."""
    return varint(number << 3 | _LENGTH_DELIMITED) + varint(len(content)) + content


def varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def fields(content: bytes, number: int) -> list[bytes]:
    """Return the contents of each field with this number. Raise DecodeError if `content` is not a message."""
    found = UnknownFieldSet(Empty.FromString(content))  # Without Caffe's schema, every field is an unknown one.
    return [each.data for each in found if (each.field_number, each.wire_type) == (number, _LENGTH_DELIMITED)]
