"""Writes the built-in program's table of models in C, and the files of the bundle's `data/`."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.base.outline import read_code
from build_rules.base.signature import SelfTest, Tensor, c_prefix, read_self_test
from build_rules.base.templates import environment
from build_rules.model.convert.reference import read_signature
from build_rules.model.samples.feed import Feed, Picture, make_feeds
from build_rules.platforms.toolchain.literal import whole_string
from build_rules.project.model import Preprocessing

_DATA = "data"


@dataclass(frozen=True)
class Entry:
    """An input or output of a model. Its file names are relative to the bundle's root."""

    tensor: Tensor
    sample: str | None
    tolerance: float = 0.0
    outliers: int = 0
    picture: Picture | None = None
    resize: str = ""
    fill: int = 0
    table: str | None = None
    advice: str = ""

    @property
    def title(self) -> str:
        return f'"{self.tensor.name}" {self.tensor.dtype}{list(self.tensor.shape)}'


@dataclass(frozen=True)
class TableModel:
    name: str
    prefix: str
    test: SelfTest
    inputs: list[Entry]
    outputs: list[Entry]
    labels: str | None


def describe(description: Path, selftest: Path, exported: Path, preprocessing: Preprocessing, data: Path) -> TableModel:
    """Return one model's part of the table, and write its files into `data`."""
    code = read_code(description)
    test = read_self_test(selftest)
    prefix = c_prefix(code.name)
    (data / prefix).mkdir()

    def keep(name: str, content: bytes) -> str:
        (data / prefix / name).write_bytes(content)
        return f"{_DATA}/{prefix}/{name}"

    def sample(name: str, tensor: Tensor) -> str:
        if len(content := (selftest / name).read_bytes()) != tensor.bytes:
            what = f"the self-test's {name} has {len(content):,} bytes, but the code has {tensor.bytes:,}"
            raise EdgeError(what, where=code.name)
        return keep(name, content)

    inputs, warnings = [], list[str]()
    feeds = make_feeds(code.inputs, read_signature(exported).inputs, preprocessing, warnings.append)
    for index, feed in enumerate(feeds):
        warnings.clear()
        entry, pixels = _with_picture(Entry(feed.tensor, sample(f"input_{index}.bin", feed.tensor)), feed)
        if pixels:
            entry = replace(entry, table=keep(f"pixels_{index}.bin", pixels), advice="; ".join(warnings))
        inputs.append(entry)
    outputs = [Entry(tensor, None) for tensor in code.outputs]
    for index, tolerance in enumerate(test.tolerances):
        tensor = code.outputs[index]
        file = sample(f"output_{index}.bin", tensor)
        outputs[index] = Entry(tensor, file, min(tolerance, sys.float_info.max), test.outliers_of(index))
    labels = keep("labels.txt", "".join(f"{label}\n" for label in test.labels).encode()) if test.labels else None
    return TableModel(code.name, prefix, test, inputs, outputs, labels)


def write(models: Sequence[TableModel], template: Path, made: Path) -> None:
    jinja = environment(literal=whole_string)
    made.parent.mkdir(exist_ok=True)
    made.write_bytes(jinja.from_string(template.read_text(encoding="utf-8")).render(models=models).encode())


def _with_picture(entry: Entry, feed: Feed) -> tuple[Entry, bytes]:
    """Add a lookup table from pixel values to input values.

    The host computes it, so the board cannot round differently.
    """
    try:
        if picture := feed.picture():
            resize = "top_left" if feed.spec.align == "top-left" else feed.spec.resize
            pixels = feed.pixel_table(picture).tobytes()
            return replace(entry, picture=picture, resize=resize, fill=feed.spec.fill), pixels
    except EdgeError as error:
        return replace(entry, advice=str(error)), b""  # This is an error only if the program is given a picture.
    return replace(entry, advice="if it should take a picture, check `layout` under [input] in the model's file"), b""
