"""[audio]: cuts sound into frames, and their features into the model's windows."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from build_rules.base import limits
from build_rules.base.dotted import load
from build_rules.base.errors import EdgeError
from build_rules.model.samples.audio import files
from build_rules.model.samples.audio.front_end import USUAL_RUN_MS, FrontEnd, RawSamples, table_of
from build_rules.model.samples.audio.mel import MelFeatures
from build_rules.model.samples.audio.micro import MicroFeatures
from build_rules.model.samples.audio.scaling import Scaling
from build_rules.model.samples.feed import Feed
from build_rules.model.samples.streams import Stream
from build_rules.model.samples.values import Array, joined
from build_rules.project.model import Preprocessing

_FRONT_ENDS: dict[str, Callable[[Preprocessing], FrontEnd]] = {
    "raw": lambda declared: RawSamples(),
    "micro": MicroFeatures,
    "mel": MelFeatures,
    "mfcc": MelFeatures,
}
# A front end that is a model file runs on a reference interpreter. model/convert/ has those, and imports this package,
# so importing it here would make a cycle.
MODEL_FILE = "build_rules.model.convert.front_end_features:ModelFeatures"
_BLOCK = 1 << 17  # About this many samples are transformed at once, so that hours of sound need little memory.


class AudioStream(Stream):
    kind = "sound files"
    suffixes = files.SUFFIXES

    def __init__(self, feed: Feed, declared: Preprocessing, keeps_state: bool) -> None:
        self.tensor, self._table, self._file = feed.tensor, table_of(declared), declared.file
        built_in = _FRONT_ENDS.get(self._table.features)
        front: FrontEnd = built_in(declared) if built_in else load(MODEL_FILE)(feed, declared, keeps_state)
        self.front = front
        self.is_bands_first = not front.gives_blocks and self._is_bands_first()
        self.frames = self.tensor.elements // front.width
        self.scaling = Scaling(feed, front, declared)
        self.rate = self._table.rate
        self.first = front.span - front.margin + (self.frames - 1) * front.step
        self.stride = self._stride(keeps_state)
        self.step = self.stride * front.step

    def read(self, file: Path) -> Array:
        return files.read_sound(file, self._table.rate)

    def clip(self, samples: Array) -> Array:
        length = self._centred_length(len(samples)) if self.front.margin and self.frames > 1 else self.first
        whole = np.pad(samples[:length], (0, max(length - len(samples), 0)))
        end = (0, max(self.first - length, 0))
        return (np.pad(whole, end, "reflect") if self.front.reflects else np.pad(whole, end))[: self.first]

    def windows(self, samples: Array) -> Array:
        front, shape, runs = self.front, self.tensor.shape, len(self.ends(len(samples)))
        if not runs:
            return np.empty((0, *shape), self.tensor.dtype)
        subject = f"the {runs:,} inputs for a sound of {len(samples) / self._table.rate:,.0f} s would have"
        limits.SAMPLE_BYTES.require(runs * self.tensor.bytes, subject, self._file)
        blocks = self._blocks(samples)
        rows = joined(blocks if front.needs_whole_window else map(self.scaling.apply, blocks))
        cut = sliding_window_view(rows, self.frames, axis=0)[:: self.stride]  # Overlapping windows share their memory.
        if front.needs_whole_window:
            each = np.dtype((self.tensor.dtype, (front.width, self.frames)))
            cut = np.fromiter((self.scaling.apply(front.finish(window.T)).T for window in cut), each, runs)
        return (cut if self.is_bands_first else cut.transpose(0, 2, 1)).reshape(runs, *shape)

    def tolerance(self, windows: Array) -> float:
        """The firmware's logarithm and sums of floats round differently."""
        gain = float(np.abs(self.scaling.gain).max()) / (1 << 32 * self.scaling.is_fixed_point)
        if self.front.error:
            return self.front.error * gain + (self.tensor.dtype != "float32")
        if self.front.unit:
            return 0
        largest = max(abs(float(end) - self.tensor.zero_point) for end in (windows.min(), windows.max()))
        return largest / 1000 if self.tensor.dtype == "float32" else max(math.ceil(largest / 1000), 1)

    def rows(self, samples: Array) -> Array:
        rows = joined(self._blocks(self.padded(samples)))
        return self.front.finish(rows) if self.front.needs_whole_window else rows

    def _blocks(self, samples: Array) -> Iterator[Array]:
        front = self.front
        margin = samples[front.margin : 0 : -1] if front.reflects else np.zeros(front.margin, np.int16)
        frames = sliding_window_view(np.concatenate([margin, samples]) if front.margin else samples, front.span)
        frames, count = frames[:: front.step], math.ceil(_BLOCK / front.span)
        return front.rows(frames[start : start + count] for start in range(0, len(frames), count))

    def _stride(self, keeps_state: bool) -> int:
        """The frames from one run to the next. A model with state must see each frame once."""
        asked, step_ms = self._table.run_every_ms, self.front.step * 1000 / self._table.rate
        if not asked:
            return self.frames if keeps_state else min(max(round(USUAL_RUN_MS / step_ms), 1), self.frames)
        if not 1 <= (stride := round(asked / step_ms)) <= self.frames:
            what = f"run_every_ms is {asked:g}, and the model takes {self.frames} frames, {step_ms:.5g} ms apart"
            fix = f"set it to between {step_ms:.5g} and {self.frames * step_ms:.5g}"
            raise EdgeError(what, where=self._file, fix=fix)
        return stride

    def _centred_length(self, length: int) -> int:
        """Where a clip ends, and its padding starts. Any length within one step gives the model's number of frames."""
        lengths = range((self.frames - 1) * self.front.step, self.frames * self.front.step)
        tenths = (each for each in lengths if each * 10 % self._table.rate == 0)
        return length if length in lengths else next(tenths, lengths[0])

    def _is_bands_first(self) -> bool:
        table, width = self._table, self.front.width
        sizes = [size for size in self.tensor.shape if size != 1]
        what = f'the input "{self.tensor.name}" is {list(self.tensor.shape)}'
        if len(sizes) == 2:
            axes = [axis for axis, size in zip(("bands", "time"), sizes, strict=True) if size == width]
        else:
            axes = ["bands", "time"] if len(sizes) < 2 and self.tensor.elements % width == 0 else []
        if not axes and table.features == "raw":
            fix = "give a model that takes one channel of samples, or correct `features` under [audio]"
            raise EdgeError(f"{what}, and raw sound has 1 axis", where=self._file, fix=fix)
        if not axes:
            key = "coefficients" if table.features == "mfcc" else "bands"
            fix = f"correct `{key}` or `features` under [audio]"
            raise EdgeError(f"{what}, and [audio] gives frames of {width} {key}", where=self._file, fix=fix)
        if table.first_axis and table.first_axis not in axes:
            what += f', so with frames of {width} its first axis is not "{table.first_axis}"'
            raise EdgeError(what, where=self._file, fix="remove `first_axis` under [audio]")
        if len(axes) == 1 or width in (1, self.tensor.elements):
            return axes == ["bands"]
        if not table.first_axis and table.like in ("librosa", "torchaudio"):
            fix = f'under [audio], set first_axis = "bands", as {table.like} gives them, or "time" if transposed'
            raise EdgeError(f"{what}, which could have time or the bands first", where=self._file, fix=fix)
        return table.first_axis == "bands"
