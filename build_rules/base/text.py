"""Reads text files as editors save them."""

import codecs
from pathlib import Path

from build_rules.base import limits
from build_rules.base.errors import EdgeError


def read_text(path: Path, limit: limits.Limit = limits.TEXT_BYTES) -> str:
    """Decode UTF-8, or UTF-16 with a byte-order mark (as PowerShell writes it), with any kind of line ending."""
    limit.require(path.stat().st_size, "the file has", path.as_posix())
    with open(path, "rb") as stream:
        data = stream.read(limit.most + 1)
    if len(data) > limit.most:  # A pipe or a device has no size.
        raise limit.exceeded("the file has", path.as_posix())
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise EdgeError("this is not UTF-8 text", where=f"{path.as_posix()}:{line}", fix="save it as UTF-8") from None
    if "\0" in text:
        raise EdgeError("this is not UTF-8 text", where=path.as_posix(), fix="save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")
