"""Loads .npy and .npz files, after checking that each array is complete and within the size limit."""

import math
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from build_rules.base import limits
from build_rules.base.errors import EdgeError
from build_rules.model.samples.values import Array

# NumPy tokenizes a header that it cannot parse. zipfile raises RuntimeError for a password or an unknown method, and
# OSError for an offset before the start of the file.
_DAMAGE = (ValueError, EOFError, OSError, RuntimeError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error)


def load_arrays(file: Path) -> dict[str, Array]:
    """Return the arrays of a .npz by name. The one array of a .npy has the name ""."""
    try:
        with open(file, "rb") as stream:
            if stream.read(2) != b"PK":
                return {"": _array(file, stream, file.stat().st_size)}
            with zipfile.ZipFile(stream) as archive:
                members = archive.infolist()
                unpacked = sum(member.file_size for member in members)
                limits.SAMPLE_BYTES.require(unpacked, "the archive unpacks to", file.as_posix())
                arrays = {each.filename: _array(file, archive.open(each), each.file_size) for each in members}
                return {name.removesuffix(".npy"): array for name, array in arrays.items()}
    except _DAMAGE as error:
        is_foreign = "pickle" in str(error) or "magic string" in str(error)
        cause = "it holds pickled objects, or is not a NumPy file" if is_foreign else "the file is cut short or damaged"
        raise _unreadable(file, cause) from None


def _unreadable(file: Path, cause: str) -> EdgeError:
    fix = "save plain numeric arrays with numpy.save or numpy.savez"
    return EdgeError(f"cannot read the samples: {cause}", where=file.as_posix(), fix=fix)


def _array(file: Path, stream: IO[bytes], size: int) -> Array:
    """Check the header first, because NumPy allocates what the header declares before it reads any data."""
    stream.seek(0)
    is_first_version = np.lib.format.read_magic(stream) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if not dtype.hasobject and math.prod(shape) * max(dtype.itemsize, 1) > size:
        raise _unreadable(file, f"an array is declared as {dtype}{list(shape)}, but has only {size:,} bytes")
    stream.seek(0)
    return np.lib.format.read_array(stream, allow_pickle=False)
