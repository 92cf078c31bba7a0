"""Reads .npy and .npz files, after checking that each array is complete and within the size limit."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from build_rules.base import limits
from build_rules.base.errors import EdgeError
from build_rules.model.samples.values import Array

# NumPy tokenizes a header that it cannot parse. zipfile raises RuntimeError for a password or an unknown method, and
# OSError for an offset before the start of the file.
_DAMAGE = (ValueError, EOFError, OSError, RuntimeError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error)
_BLOCK_BYTES = 4 << 20


@dataclass(frozen=True)
class _Member:
    """An array whose header has been read, and whose data follows in `stream`."""

    stream: IO[bytes]
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]

    def whole(self) -> Array:
        self.stream.seek(0)
        return np.lib.format.read_array(self.stream, allow_pickle=False)

    def next_rows(self, count: int) -> Array:
        data = self.stream.read(count * math.prod(self.shape[1:]) * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype).reshape(count, *self.shape[1:])


def read_arrays(file: Path, sample_elements: int) -> Iterator[dict[str, Array]]:
    """Yield the arrays of a .npz by name. The one array of a .npy has the name "".

    A large file of samples comes in several blocks. `sample_elements` is the size of the model's largest input.
    """
    try:
        with open(file, "rb") as stream:
            if stream.read(2) != b"PK":
                yield from _blocks({"": _member(file, stream, file.stat().st_size)}, sample_elements)
                return
            with zipfile.ZipFile(stream) as archive:
                members = archive.infolist()
                unpacked = sum(member.file_size for member in members)
                limits.SAMPLE_BYTES.require(unpacked, "the archive unpacks to", file.as_posix())
                arrays = {each.filename: _member(file, archive.open(each), each.file_size) for each in members}
                yield from _blocks({name.removesuffix(".npy"): each for name, each in arrays.items()}, sample_elements)
    except _DAMAGE as error:
        is_foreign = "pickle" in str(error) or "magic string" in str(error)
        cause = "it holds pickled objects, or is not a NumPy file" if is_foreign else "the file is cut short or damaged"
        raise _unreadable(file, cause) from None


def _unreadable(file: Path, cause: str) -> EdgeError:
    fix = "save plain numeric arrays with numpy.save or numpy.savez"
    return EdgeError(f"cannot read the samples: {cause}", where=file.as_posix(), fix=fix)


def _blocks(members: dict[str, _Member], sample_elements: int) -> Iterator[dict[str, Array]]:
    arrays = members.values()
    counts = {each.shape[0] if each.shape else 0 for each in arrays}
    rows = max(2, _BLOCK_BYTES // max(4 * sample_elements, 1))
    has_a_sample_a_row = len(counts) == 1 and max(math.prod(each.shape[1:]) for each in arrays) == sample_elements
    if not has_a_sample_a_row or max(counts) <= rows or any(each.is_fortran or each.dtype.hasobject for each in arrays):
        yield {name: each.whole() for name, each in members.items()}
        return
    for start in range(0, count := counts.pop(), rows):
        yield {name: each.next_rows(min(rows, count - start)) for name, each in members.items()}


def _member(file: Path, stream: IO[bytes], size: int) -> _Member:
    """Check the header first, because NumPy allocates what the header declares before it reads any data."""
    stream.seek(0)
    is_first_version = np.lib.format.read_magic(stream) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = read_header(stream)
    if not dtype.hasobject and math.prod(shape) * max(dtype.itemsize, 1) > size:
        raise _unreadable(file, f"an array is declared as {dtype}{list(shape)}, but has only {size:,} bytes")
    return _Member(stream, shape, is_fortran, dtype)
