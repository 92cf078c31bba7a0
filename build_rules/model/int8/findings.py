"""`M.int8.json`: what quantisation did to a model."""

from typing import Literal

from msgspec import Struct

from build_rules.model.accuracy.channels import OutputError

Data = Literal["test", "held-out calibration", "calibration"]


class Comparison(Struct, frozen=True):
    """The quantised model beside the float one, each on its reference interpreter."""

    data: Data
    samples: int
    float_accuracy: float | None  # These two need samples that name their class.
    accuracy: float | None
    top1_agreement: float | None
    outputs: list[OutputError]


class LayerError(Struct, frozen=True):
    name: str  # As the `int16` list takes it.
    operator: str
    bits: int
    # The error of its result as a share of its signal, with all that earlier layers passed on to it.
    error: float | None
    # Its part of the outputs' rounding noise, if every result had 8 bits. None if the quantiser does not rank layers.
    noise_share: float | None


class Cost(Struct, frozen=True):
    """Estimates for a plain 32-bit CPU, with every tensor stored whole."""

    instructions: int
    ram_bytes: int


class Widening(Struct, frozen=True):
    macs_share: float  # Of the multiply-accumulates, those that read or write int16.
    estimate: Cost
    estimate_in_int8: Cost


class Findings(Struct, frozen=True, kw_only=True):
    schema: int = 1
    calibration_samples: int = 0
    steps: tuple[str, ...] = ()
    comparison: Comparison | None = None  # None if the build did not quantise the model.
    layers: tuple[LayerError, ...] = ()
    int16: Widening | None = None
