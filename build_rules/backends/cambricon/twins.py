"""Reads the `.cambricon_twins` file, in which the vendor's compiler describes an offline model."""

import math
import re
from pathlib import Path

from msgspec import Struct

from build_rules.backends.refusals import naming_users_file
from build_rules.base.errors import EdgeError
from build_rules.base.text import read_text

# The names are cnrt.h's. Its other types need a fixed-point position and a scale, which are often garbage in the file.
DTYPES = {"CNRT_FLOAT16": "float16", "CNRT_FLOAT32": "float32", "CNRT_UINT8": "uint8", "CNRT_INT32": "int32"}
_MOST_ELEMENTS = 2**31 - 1  # cnrtCastDataType counts in an int.
_HEADING = re.compile(r"^[ \t]*(Input|Output|Kernel header) #\d+[.:]", re.MULTILINE)


class CardTensor(Struct, frozen=True):
    """An input or output on the card, where the channels are the last axis."""

    dtype: str
    shape: tuple[int, ...]


class Twins(Struct, frozen=True):
    function: str
    inputs: tuple[CardTensor, ...]
    outputs: tuple[CardTensor, ...]
    cores: int
    core_version: str  # The compiler may leave it blank.


def read_twins(path: Path) -> Twins:
    with naming_users_file(path):
        return _parse(read_text(path))


def _parse(text: str) -> Twins:
    if (functions := _number(text, "Function number")) != 1:
        fix = "remove the layers that the MLU lacks, at which the compiler split it, and do their work in your app"
        raise EdgeError(f"the offline model has {functions} functions, and only one can be run", fix=fix)
    head, *rest = _HEADING.split(text)
    parts = list(zip(rest[::2], rest[1::2], strict=True))
    inputs, outputs, kernels = (
        [body for heading, body in parts if heading == kind] for kind in ("Input", "Output", "Kernel header")
    )
    for kind, found in (("Input", inputs), ("Output", outputs)):
        if not found or len(found) != _number(text, f"{kind} number"):
            raise _damaged(f'"{kind} number" is not the number of {kind.lower()}s that it lists')
    if not kernels:
        raise _damaged("it has no kernel header")
    if not (function := _value(head, "Name")):
        raise _damaged("its function has no name")
    return Twins(
        function=function,
        inputs=tuple(_tensor(f"input {index}", body) for index, body in enumerate(inputs)),
        outputs=tuple(_tensor(f"output {index}", body) for index, body in enumerate(outputs)),
        cores=max(_number(body, "Model Parallelism") for body in kernels),
        core_version=_value(kernels[0], "Core version"),
    )


def _tensor(name: str, text: str) -> CardTensor:
    sizes = _value(text, "Shape(dim)").split()
    if not sizes or not all(map(_is_number, sizes)) or not 0 < math.prod(map(int, sizes)) <= _MOST_ELEMENTS:
        raise _damaged(f"{name} has no usable shape")
    dtype, order = (_value(text, key).partition(" ")[0] for key in ("Data type", "Dim Order"))
    if dtype not in DTYPES:
        fix = "compile the model with float32, float16 or uint8 inputs and outputs"
        raise EdgeError(f'{name} has the type "{dtype}", which cannot be cast', fix=fix)
    if order not in ("CNRT_NHWC", "CNRT_NDHWC"):
        fix = "compile the model in the default order"
        raise EdgeError(f'{name} has the order "{order}", and not its channels last', fix=fix)
    return CardTensor(DTYPES[dtype], tuple(map(int, sizes)))


def _value(text: str, key: str) -> str:
    """Return the rest of the line after a key. A key need not start its line: "Dim Order" follows "Data type"."""
    found = re.search(rf"(?<!\w){re.escape(key)}:(.*)", text)
    if found is None:
        raise _damaged(f'"{key}" is missing')
    return " ".join(found[1].split())


def _number(text: str, key: str) -> int:
    if not _is_number(value := _value(text, key)):
        raise _damaged(f'"{key}" is not a number')
    return int(value)


def _is_number(text: str) -> bool:
    return re.fullmatch(r"[0-9]{1,10}", text) is not None


def _damaged(cause: str) -> EdgeError:
    return EdgeError(f"this is not a whole twins file: {cause}", fix="give the one that was written with the model")
