"""The files of a model after they have been repaired for nncase."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

NORMALISER = "normalise_input"  # The name of the layer that `pixels` puts in front of a model.

Names = Mapping[str, str | None]  # A model's layers, each with its PyTorch module if that is known.


@dataclass(frozen=True)
class Source:
    model: Path
    weights: Path | None = None  # Caffe's.
    names: Names = field(default_factory=dict)


@dataclass(frozen=True)
class Normaliser:
    """A depthwise 1x1 convolution on a model's one input: channel c becomes `gains[c] * value + offsets[c]`."""

    gains: tuple[float, ...]
    offsets: tuple[float, ...]
    layout: str
