"""Turns features into the values of the model's input: `(feature - mean) / std`, and then its quantisation."""

import numpy as np
from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.model.samples.audio.front_end import FrontEnd, table_of
from build_rules.model.samples.feed import Feed
from build_rules.model.samples.values import Array, quantise
from build_rules.project.model import Preprocessing

# micro_speech and ESPHome compute (feature * 256 + 333) / 666 - 128, whatever scale the model states.
_MICRO_SPEECH_STEP = 666 / 256


class Scaling:
    """A feature becomes `feature * gain + offset`, rounded, plus the zero point.

    From integers to integers, `gain` and `offset` have 32 fractional bits, so that the firmware needs no floats.
    """

    def __init__(self, feed: Feed, front: FrontEnd, declared: Preprocessing) -> None:
        self._feed, self._file, self._unit = feed, declared.file, front.unit or 1
        self._mean, self._std = self._per_band("mean", front.width), self._per_band("std", front.width)
        self.tensor = tensor = feed.tensor
        what = f'the input "{tensor.name}" is {tensor.dtype}'
        if tensor.pixels or tensor.dtype not in ("float32", "int8", "uint8", "int16"):
            fix = "give a model that takes float32, int8, uint8 or int16"
            raise EdgeError(f"{what}{' pixels' * tensor.pixels}, which [audio] cannot fill", where=self._file, fix=fix)
        if table_of(declared).scaling == "micro_speech":
            if feed.original.dtype != "int8":
                what = f'micro_speech\'s scaling gives int8, and the input "{tensor.name}" is {feed.original.dtype}'
                raise EdgeError(what, where=self._file, fix='under [audio], set scaling = "model"')
            self.tensor = replace(tensor, scale=self._unit * _MICRO_SPEECH_STEP, zero_point=-128)
        elif tensor.dtype != "float32" and not tensor.scale and (feed.spec.mean, feed.spec.std) == (0, 1):
            if not (front.unit and (tensor.dtype == "int16" or declared.front_end)):
                fix = "set `mean` and `std` under [input], so that they give the integers that the model takes"
                raise EdgeError(f"{what}, and does not say what its values stand for", where=self._file, fix=fix)
            self.tensor = replace(tensor, scale=front.unit)

        divisor = self._std * (self.tensor.scale or 1)
        gain, offset = self._unit / divisor, -self._mean / divisor
        self.is_fixed_point = bool(front.unit) and tensor.dtype != "float32"
        if self.is_fixed_point and not 2**-14 < np.abs(gain).max() < 2**14:
            what = f"{what} with a step of {self.tensor.scale or 1:.3g}, and a feature's is {self._unit:.3g}"
            fix = f"set `std` under [input]: a model that takes the integers themselves needs {self._unit:.10g}"
            raise EdgeError(what, where=self._file, fix=fix)
        self.gain, self.offset = (
            np.round(each.clip(-(2**29), 2**29) * 2**32).astype(np.int64) if self.is_fixed_point else np.float32(each)
            for each in (gain, offset)
        )

    def apply(self, rows: Array) -> Array:
        if self.tensor.scale:
            self._feed.warn_if_clipped((rows * self._unit - self._mean) / self._std, self.tensor)
        steps = rows.astype(self.gain.dtype) * self.gain + self.offset
        return quantise(steps / 2**32 if self.is_fixed_point else steps, replace(self.tensor, scale=1))

    def _per_band(self, key: str, width: int) -> Array:
        values = np.array(getattr(self._feed.spec, key), float, ndmin=1)
        if len(values) not in (1, width):
            what = f"{key} has {len(values)} values, and a frame has {width}"
            raise EdgeError(what, where=self._file, fix="give one value, or one for each of a frame's")
        return values
