"""Moves a picture's normalisation into the model, so that the kmodel takes a camera's bytes unchanged.

nncase's own `mean` and `std` cost four passes on the CPU, so they are not used. A normalisation that differs by channel
cannot go into the first convolution's weights either. Each channel would need its own padding value, and the KPU pads
all channels with the same byte.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from build_rules.backends.nncase import kpu
from build_rules.backends.nncase.source import NORMALISER, Normaliser
from build_rules.model.samples.feed import Feed
from build_rules.model.samples.values import Array


@dataclass(frozen=True)
class Folding:
    """nncase is told that a pixel p means `scale * (p - zero_point)`. The layer `normaliser`, if any, does the rest."""

    scale: float
    zero_point: int
    normaliser: Normaliser | None = None

    @property
    def real_range(self) -> list[float]:
        return [self.scale * (pixel - self.zero_point) for pixel in (0, 255)]

    def __str__(self) -> str:
        how = f"by the KPU layer {NORMALISER}" if self.normaliser else "by the input's scale and zero point"
        return f"uint8 pixels, normalised {how}, with no pass on the CPU"


def plan(feeds: Sequence[Feed], columns: Sequence[Array]) -> Folding | str:
    """Return how to fold the normalisation, or the reason why it cannot be folded.

    Return "" if no float input is a picture. `columns` are the calibration data.
    """
    floats = [feed for feed in feeds if feed.tensor.dtype == "float32"]
    pictures = [feed.picture() for feed in floats if feed.spec.range or feed.was_given_pixels]
    if not any(pictures):
        return ""
    if len(feeds) > 1:
        return "nncase can take pixels only for a model with one input"
    (feed,), (picture,) = feeds, filter(None, pictures)
    if len(feed.tensor.shape) != 4:
        return "nncase can take pixels only for an input with four axes"
    pixels = feed.as_pixels(columns[0])
    if pixels.min() < -1 or pixels.max() > 256:
        return "the calibration data holds values that no pixel can become"

    table = feed.pixel_table(picture).astype(np.float64)
    black, spans = table[:, 0], table[:, 255] - table[:, 0]
    zero_point = round(-255 * black[0] / spans[0])
    if (table == table[0]).all() and spans[0] > 0 and 0 <= zero_point <= 255:
        return Folding(float(spans[0] / 255), zero_point)
    if not kpu.takes_size(picture.height, picture.width):
        return (
            f"that needs a layer on the KPU, which cannot hold a picture {picture.height} high and {picture.width} wide"
        )
    return Folding(1 / 255, 0, Normaliser(tuple(spans.tolist()), tuple(black.tolist()), picture.layout))
