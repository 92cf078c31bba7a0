"""Reads the files that are analysed, each up to a limit."""

from pathlib import Path

from build_rules.base.errors import EdgeError

MEGABYTE = 1 << 20


def read_at_most(path: Path, megabytes: int, kind: str, fix: str = "") -> bytes:
    data = bytearray()
    with open(path, "rb") as stream:
        while block := stream.read(MEGABYTE):
            data += block
            if len(data) > megabytes * MEGABYTE:
                raise EdgeError(f"{kind} may have {megabytes} MB at most", where=str(path), fix=fix)
    return bytes(data)


def beginning(path: Path) -> bytes:
    """Enough of a file to tell its kind."""
    with open(path, "rb") as stream:
        return stream.read(4)
