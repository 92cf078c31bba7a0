"""What each kind of features tells the stream: how to cut the sound into frames, and what a frame becomes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

from build_rules.base.errors import EdgeError
from build_rules.model.samples.values import Array
from build_rules.project.model import Preprocessing
from build_rules.project.schema import Audio

LONGEST_FRAME = 16384
USUAL_RUN_MS = 100


class FrontEnd(ABC):
    template: str  # The name of the template in compiler/processing/audio/ that computes the same in C.
    span: int  # The samples of a frame.
    step: int  # The samples from one frame to the next.
    width: int  # The features of a frame.
    unit: float = 0  # If the features are integers, the real value of 1.
    margin = 0  # If frames are centred, how much of the first lies before the sound's start.
    reflects = False  # Whether that margin mirrors the sound. If not, it is silent.
    has_state = False  # Whether a frame's features depend on all the frames before it.
    needs_whole_window = False  # Whether a frame's features depend on the other frames of the model's input.
    gives_blocks = False  # Whether a frame's features are already laid out as a part of the model's input.
    error: float = 0  # How far correct firmware may be from these features, beyond the rounding of floats.

    @abstractmethod
    def rows(self, blocks: Iterable[Array]) -> Iterator[Array]:
        """Turn each block of consecutive frames, [count, span], into its features, [count, width]."""

    def finish(self, rows: Array) -> Array:
        """With `needs_whole_window`, turn what `rows` gave for one input of the model into its features."""
        return rows


class RawSamples(FrontEnd):
    template = "raw"
    span = step = width = 1
    unit = 1 / 32768

    def rows(self, blocks: Iterable[Array]) -> Iterator[Array]:
        return iter(blocks)


def table_of(declared: Preprocessing) -> Audio:
    assert declared.audio
    return declared.audio


def samples_in(declared: Preprocessing, key: str, default: float = 0, least: int = 1) -> int:
    table = table_of(declared)
    return whole_samples(table, key, getattr(table, key) or default, declared.file, least, LONGEST_FRAME)


def whole_samples(table: Audio, key: str, milliseconds: float, file: str, least: int = 1, most: int = 1 << 22) -> int:
    """Convert the milliseconds of a key to samples. Training code truncates or rounds, so the two must agree."""
    exact = milliseconds * table.rate / 1000
    what = f"{key} = {milliseconds:g} is {exact:.6g} samples at {table.rate} Hz"
    if not least <= exact + 0.1 < most + 1:
        fix = f"set it to between {least * 1000 / table.rate:.5g} and {most * 1000 / table.rate:.5g}"
        raise EdgeError(what, where=file, fix=fix)
    if (count := math.floor(exact + 0.1)) != round(exact):
        choices = (f"{each * 1000 / table.rate:.7g} for {each}" for each in (count, count + 1))
        raise EdgeError(what, where=file, fix=f"write {' or '.join(choices)}, as training had it")
    return count


def frame_of(declared: Preprocessing, window_ms: float = 0, step_ms: float = 0) -> tuple[int, int]:
    """Return the samples of the window and of the step. The arguments are their defaults."""
    window, step = samples_in(declared, "window_ms", window_ms, 16), samples_in(declared, "step_ms", step_ms)
    if step > window:
        what = f"the step is {step} samples, which is more than the window's {window}"
        raise EdgeError(what, where=declared.file, fix="correct `step_ms` or `window_ms` under [audio]")
    return window, step


def bands_do_not_fit(declared: Preprocessing, band_hz: tuple[float, float]) -> EdgeError:
    rate = table_of(declared).rate
    what = f"the bands go from {band_hz[0]:g} to {band_hz[1]:g} Hz, which does not fit the FFT of sound at {rate} Hz"
    fix = f"under [audio], set `band_hz` to a range that ends below {rate / 2:g}, or correct `rate`"
    return EdgeError(what, where=declared.file, fix=fix)
