"""Turns the bytes of a file into text, and makes text safe to print. No other module chooses an encoding."""

import os
from pathlib import Path

import webencodings

from build_rules.base import limits
from build_rules.base.errors import EdgeError


def decode(data: bytes, errors: str = "replace") -> str:
    """Decode UTF-8, or UTF-16 with a byte-order mark (as PowerShell writes it). Every line ends in a newline."""
    text: str = webencodings.decode(data, webencodings.UTF8, errors)[0]
    return text.replace("\r\n", "\n").replace("\r", "\n")


def path_to_text(path: str | Path) -> str:
    """Return a path as it must stand in a UTF-8 file. Python's own form of a path depends on the locale."""
    return os.fsencode(Path(path).as_posix()).decode(errors="replace")


def text_to_path(text: str) -> str:
    """Return the path that a UTF-8 file names, in Python's own form."""
    return os.fsdecode(text.encode())


def read_output(path: Path) -> str:
    """Read a file that a tool wrote, such as a log. Bytes that are not valid text become U+FFFD."""
    return decode(path.read_bytes())


def read_text(path: Path, limit: limits.Limit = limits.TEXT_BYTES) -> str:
    """Read a file that a user wrote. Bytes that are not valid text are an error that names their line."""
    limit.require(path.stat().st_size, "the file has", path.as_posix())
    with open(path, "rb") as stream:
        data = stream.read(limit.most + 1)
    if len(data) > limit.most:  # A pipe or a device has no size.
        raise limit.exceeded("the file has", path.as_posix())
    try:
        text = decode(data, "strict")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise EdgeError("this is not UTF-8 text", where=f"{path.as_posix()}:{line}", fix="save it as UTF-8") from None
    if "\0" in text:
        raise EdgeError("this is not UTF-8 text", where=path.as_posix(), fix="save it as UTF-8")
    return text


def printable(text: str) -> str:
    """Escape control characters, which a terminal would act on or which would break the line."""
    return text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
