"""Reads the files to analyse, with a limit on their size."""

from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.project.sizes import UNITS

MEGABYTE = UNITS["m"]


def read_at_most(path: Path, megabytes: int, kind: str, fix: str = "") -> bytes:
    data = bytearray()
    with open(path, "rb") as stream:
        while block := stream.read(MEGABYTE):
            data += block
            if len(data) > megabytes * MEGABYTE:
                raise EdgeError(f"{kind} may have {megabytes} MB at most", where=str(path), fix=fix)
    return bytes(data)


def beginning(path: Path) -> bytes:
    """Return the first bytes of a file, which are enough to recognise its format."""
    with open(path, "rb") as stream:
        return stream.read(4)
