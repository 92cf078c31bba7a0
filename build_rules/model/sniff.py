"""Recognises a file's format from its first bytes, to explain a wrong file better than a parser would."""

import re
import zipfile
from pathlib import Path

from build_rules.base import limits
from build_rules.base.errors import EdgeError

# The first bytes of each format. ONNX has no magic bytes, but every writer starts with field 1, the IR version.
_MAGIC = {
    "a TFLite model": rb"....TFL3",
    "an HDF5 file, such as a Keras .h5 model": rb"\x89HDF",
    "a zip archive, such as a .keras or PyTorch file": rb"PK\x03\x04",
    "a Python pickle, such as an old PyTorch checkpoint": rb"\x80[\x02-\x05]",
    "a gzip archive": rb"\x1f\x8b",
    "a web page, not the file that it offers for download": rb"(?i)\s*<(!doctype )?html",
    "an ONNX model": rb"\x08",
}
_TFLITE, _HDF5, _ZIP, _PICKLE, *_, _ONNX = _MAGIC
_BY_SUFFIX = {".tflite": _TFLITE, ".onnx": _ONNX, ".h5": _HDF5, ".keras": _ZIP, ".pt": _ZIP, ".pt2": _ZIP}
_OLD_PT2_MARK = "serialized_exported_program.json"


def refuse_placeholder(path: Path) -> bytes:
    """Refuse an empty file or a Git LFS pointer, and return the first bytes of any other."""
    if path.is_dir():
        raise EdgeError("this is a folder, not a file", where=path.as_posix())
    with open(path, "rb") as stream:
        head = stream.read(64)
    if not head:
        raise EdgeError("the file is empty", where=path.as_posix(), fix="copy or export it again")
    if head.startswith(b"version https://git-lfs"):
        raise EdgeError(
            "this is a Git LFS pointer, not the file itself", where=path.as_posix(), fix="run `git lfs pull`"
        )
    return head


def require_format(path: Path) -> None:
    """Refuse a model file that is not what its suffix says."""
    head, suffix = refuse_placeholder(path), path.suffix.lower()
    limits.MODEL_BYTES.require(path.stat().st_size, "the model has", path.as_posix())
    found = next((name for name, magic in _MAGIC.items() if re.match(magic, head, re.DOTALL)), None)
    expected = _BY_SUFFIX.get(suffix, found)
    if found is None and expected == _ONNX:
        return  # The ONNX parser decides.
    if found == _PICKLE and suffix == ".pt":
        raise _not_a_network(path)
    if found != expected and not (suffix == ".keras" and found == _HDF5):
        looks = f"; it looks like {found}" if found else ""
        fix = "give it the suffix of its real format" if found in _BY_SUFFIX.values() else "copy or export it again"
        raise EdgeError(f"this is not a {suffix} model{looks}", where=path.as_posix(), fix=fix)
    if found == _ZIP and suffix in _BY_SUFFIX:
        _require_archive(path, suffix)


def _require_archive(path: Path, suffix: str) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
            unpacked = sum(member.file_size for member in archive.infolist())
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise damaged(path, "the zip archive's table of contents cannot be read") from None
    limits.MODEL_BYTES.require(unpacked, "the model unpacks to", path.as_posix())
    marks = {"config.json": ".keras", "constants.pkl": ".pt", "archive_format": ".pt2", _OLD_PT2_MARK: ".pt2"}
    real = next((kind for mark, kind in marks.items() if mark in names), None)
    if real is None and "data.pkl" in names:
        raise _not_a_network(path)
    if real != suffix:
        fix = f"give it the suffix {real}" if real else "export it again"
        raise EdgeError(f"this archive is not a {suffix} model", where=path.as_posix(), fix=fix)


def _not_a_network(path: Path) -> EdgeError:
    return EdgeError(
        "this is a state_dict or a pickled module, which is nothing without its class",
        where=path.as_posix(),
        fix=f'in a TOML file, set weights = "{path.name}" and source = "net.py:build", which returns the module',
    )


def damaged(path: Path, cause: str) -> EdgeError:
    """`cause` is in our own words: the message of a parsing library means nothing to the user."""
    what = "the model is cut short or damaged"
    return EdgeError(what, where=path.as_posix(), details=[cause[:200]], fix="copy or export it again")
