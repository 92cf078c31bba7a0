"""`figures.json`: a release's memory, time and answers, with which `compare:T` compares a later build."""

from pathlib import Path

import msgspec
from msgspec import Struct

from build_rules.base.answers import Answer
from build_rules.base.errors import EdgeError

FILE = "figures.json"
_SCHEMA = 1

Number = int | float


class Layer(Struct, frozen=True):
    name: str
    kind: str
    shapes: str
    # Its `estimated_microseconds`, `instructions`, `macs`, `weight_bytes` and `arena_bytes`, as far as they are known.
    figures: dict[str, Number]


class Sample(Struct, frozen=True):
    digest: str  # Of its contents. It survives a change of name, and of the model's preprocessing.
    answer: Answer


class ModelFigures(Struct, frozen=True):
    figures: dict[str, Number]  # Named as in verify.json. One that is not known is left out.
    source: str = ""  # The hash of the model's source, by which a renamed model is recognised.
    time_leaves_out: str = ""
    layers: tuple[Layer, ...] = ()
    labels: tuple[str, ...] = ()
    samples: tuple[Sample, ...] = ()


class Figures(Struct, frozen=True, kw_only=True):
    schema: int = _SCHEMA
    totals: dict[str, int] = {}  # `ram_bytes` and `flash_bytes`.
    regions: dict[str, int] = {}  # The bytes that each uses. For Linux, the bytes of each file of the bundle.
    models: dict[str, ModelFigures] = {}


def read(file: Path) -> Figures:
    try:
        figures = msgspec.json.decode(file.read_bytes(), type=Figures)
    except msgspec.DecodeError:
        figures = None
    if not figures or figures.schema > _SCHEMA:
        raise EdgeError("this doit-edge cannot read these figures", where=str(file), fix="upgrade doit-edge")
    return figures
