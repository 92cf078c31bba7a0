"""The largest inputs that are accepted. docs/limits.md states each figure, and a test checks that they agree.

The frameworks' own interpreters import this too, so it may use only the standard library of Python 3.10.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from build_rules.base.errors import EdgeError

_MEGABYTE, _GIGABYTE = 1 << 20, 1 << 30


class Limit(NamedTuple):
    most: int
    unit: str
    fix: str

    def __str__(self) -> str:
        for name, size in (("GB", _GIGABYTE), ("MB", _MEGABYTE)):
            if self.unit == "bytes" and self.most % size == 0:
                return f"{self.most // size} {name}"
        return f"{self.most:,} {self.unit}"

    def require(self, amount: int, subject: str, where: str = "") -> None:
        """Raise an error if `amount` is over the limit. `subject` starts the message, as in "the model has"."""
        if amount > self.most:
            raise EdgeError(f"{subject} {amount:,} {self.unit}, and the limit is {self}", where=where, fix=self.fix)

    def exceeded(self, subject: str, where: str = "") -> EdgeError:
        """Return the error for a reader that stops at the limit, and so does not know the full amount."""
        return EdgeError(f"{subject} more than {self}, which is the limit", where=where, fix=self.fix)


_SMALLER = "export a smaller model, or split it in several"

# Protocol Buffers and FlatBuffers both keep sizes in 31 bits.
MODEL_BYTES = Limit(2 * _GIGABYTE, "bytes", f"{_SMALLER}; leave the optimiser's state out of a checkpoint")
NODES = Limit(100_000, "nodes", _SMALLER)
TENSORS = Limit(500_000, "tensors", _SMALLER)
# ONNX keeps a forest in lists, which are copied often: a build takes about 1 KB for each node.
TREE_NODES = Limit(5_000_000, "nodes", "train fewer trees, or limit their depth")
# Kernels index with int32, and an element has up to 8 bytes.
ELEMENTS = Limit(1 << 28, "elements", "check the model's input shape, and export it with a batch of 1")
AXES = Limit(32, "axes", "the file may be damaged; export it again")
# Protocol Buffers reads 100 levels of nesting. Each ONNX subgraph takes three, and its tensors' types a few more.
NESTING = Limit(24, "levels", "flatten it")
PIXELS = Limit(1 << 28, "pixels", "scale it down")
CANDIDATE_BOXES = Limit(1_000_000, "boxes", "export the detector with a smaller input")
SOUND = Limit(1 << 28, "samples", "split it into several files in a folder")
SAMPLE_BYTES = Limit(4 * _GIGABYTE, "bytes", "keep fewer samples, or split them into several files in a folder")
CSV_BYTES = Limit(128 * _MEGABYTE, "bytes", "split the recording into several files in a folder")
TOML_BYTES = Limit(_MEGABYTE, "bytes", "keep only settings in it, and name data by its path")
TEXT_BYTES = Limit(16 * _MEGABYTE, "bytes", "check that this is the file that you meant")


def require_shape(shape: Sequence[int], name: str, where: str = "") -> None:
    """Refuse a tensor before anything allocates it. A dimension that is 0 or negative counts as 1."""
    if len(shape) > AXES.most or math.prod(size for size in shape if size > 0) > ELEMENTS.most:
        tensor = f"the tensor {name[:60]!r}".replace("'", '"')
        AXES.require(len(shape), f"{tensor} has", where)
        ELEMENTS.require(math.prod(size for size in shape if size > 0), f"{tensor} is {list(shape)}, or", where)
