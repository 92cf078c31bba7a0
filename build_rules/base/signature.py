"""The records in which build steps describe a model's inputs and outputs to each other."""

import math
import re
from pathlib import Path

from msgspec import Struct, json

_ITEM_BYTES = {"bool": 1, "int8": 1, "uint8": 1, "int16": 2, "float16": 2, "int32": 4, "float32": 4, "int64": 8}


class Tensor(Struct, frozen=True):
    """An input or output. A quantised value q stands for `scale * (q - zero_point)`; scale 0 means not quantised."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    scale: float = 0.0
    zero_point: int = 0
    pixels: bool = False  # The input takes raw pixel bytes, and the model applies the declared normalisation.

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.elements * _ITEM_BYTES[self.dtype]


class Signature(Struct, frozen=True):
    """The inputs, outputs and operators of a model file."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    precision: str
    operators: tuple[str, ...]  # One for each node.
    # For each output, the real value of one quantisation step. It is 0 if the output was never quantised.
    # An int16 output of a TFLite model with int8 layers has their errors, so its step here is that of an int8.
    output_steps: tuple[float, ...]


class KmodelInterface(Struct, frozen=True):
    """`M.kmodel.json`: the kmodel's inputs and outputs, with the names and scales that the file does not keep."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


class ModelCode(Struct, frozen=True):
    """The description of one model's generated code: `PREFIX.json`, beside `PREFIX.h`."""

    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    arena_bytes: int
    weight_bytes: int


class SelfTest(Struct, frozen=True):
    """`selftest.json`: one sample, and the reference interpreter's outputs for it.

    The files `input_0.bin`, ... and `output_0.bin`, ... are in the same folder, in the model's own dtypes. An output
    passes if no element differs from the reference's by more than that output's tolerance, which is in the output's own
    units.
    """

    tolerances: tuple[float, ...]
    sample: str  # Where the sample comes from, in words.
    classifier: bool  # Whether the largest element of output 0 names a class.
    labels: tuple[str, ...] = ()
    true_class: int | None = None
    outliers: tuple[int, ...] = ()  # For each output, or empty: how many elements may be beyond the tolerance anyway.

    def outliers_of(self, output: int) -> int:
        return self.outliers[output] if self.outliers else 0


def read_self_test(folder: Path) -> SelfTest:
    return json.decode((folder / "selftest.json").read_bytes(), type=SelfTest)


def c_prefix(model_name: str) -> str:
    """Return the prefix of a model's C identifiers and file names."""
    prefix = re.sub(r"[^A-Za-z0-9_]", "_", model_name)
    return f"m_{prefix}" if prefix[0].isdigit() else prefix
