"""Identifies test samples by their contents, so that two versions of a model are compared on the same ones."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from build_rules.base.signature import ModelCode
from build_rules.base.text import text_to_path
from build_rules.engine.files import sha256
from build_rules.model.samples.arrays import read_arrays
from build_rules.project.model import Model

_NAME = re.compile(r"(.*?)(?:\[(\d+)\])?\Z", re.DOTALL)  # A file, and a position in it: see `Reader.read`.
_CLASSES = ("labels", "y")


def sample_digests(model: Model, code: ModelCode, names: Sequence[str]) -> list[str]:
    # These decide which part of a file, or of the seeded noise, a position stands for.
    cuts = [each.shape for each in code.inputs], model.sensor and model.sensor.step, model.audio and model.audio.step_ms
    data, wanted, digests = model.test or model.calibration, defaultdict[str, list[str]](list), {}
    for name in names:
        file, position = _NAME.findall(name)[0]
        wanted[file].append(position)
    for file, positions in wanted.items():
        path = data.path.parent / text_to_path(file) if data else None
        if not (path and path.is_file()):
            digests[file] = _short(file, cuts, [each.dtype for each in code.inputs])
            continue
        whole, rows = sha256(path), _rows(path, code) if positions != [""] else []
        for at in positions:
            if at:
                digests[f"{file}[{at}]"] = rows[int(at)] if int(at) < len(rows) else _short(whole, at, cuts)
            else:
                digests[file] = _short(whole)
    return [digests[name] for name in names]


def _rows(file: Path, code: ModelCode) -> list[str]:
    """Hash each row of a file of arrays, so that a sample keeps its digest when others are added around it."""
    if file.suffix.lower() not in (".npy", ".npz"):
        return []
    sizes, digests = {each.elements for each in code.inputs}, []
    for arrays in read_arrays(file, max(sizes)):
        columns = [array for key, array in sorted(arrays.items()) if key not in _CLASSES or len(arrays) == 1]
        if not all(each.ndim and each[0].size in sizes and len(each) == len(columns[0]) for each in columns):
            return []  # A row is not a sample.
        for row in zip(*columns, strict=True):
            digests.append(_short(*(hashlib.sha256(each.tobytes()).hexdigest() for each in row)))
    return digests


def _short(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
