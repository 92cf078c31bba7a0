"""Log-mel and MFCC, as tf.signal, librosa and torchaudio compute them."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from msgspec.structs import asdict, replace

from build_rules.base.errors import EdgeError
from build_rules.model.samples.audio.fft import LARGEST_RADIX, RealFft, settled
from build_rules.model.samples.audio.front_end import FrontEnd, bands_do_not_fit, frame_of, table_of
from build_rules.model.samples.values import Array
from build_rules.project.model import Preprocessing
from build_rules.project.schema import Audio

# What each library does unless it is told otherwise. tf.signal has no logarithm: this one is from its manual.
_USUAL = {
    "tensorflow": Audio(band_hz=(125, 3800), power=1, log="natural"),
    "librosa": Audio(center=True, power=2, mel_scale="slaney", mel_norm="slaney", log="db", top_db=80),
    "torchaudio": Audio(center=True, pad_mode="reflect", power=2, log="db"),
}
_DECIBELS = {"db": 10 / math.log(10), "amplitude_db": 20 / math.log(10)}


class MelFeatures(FrontEnd):
    template = "mel"

    def __init__(self, declared: Preprocessing) -> None:
        self.table = table = _completed(table_of(declared))
        assert table.bands
        length, self.step = frame_of(declared)
        is_tensorflow = table.like == "tensorflow"
        self.fft = RealFft(table.fft_length or (1 << (length - 1).bit_length() if is_tensorflow else length))
        if self.fft.length < length or not self.fft.inner.is_supported:
            why = f"is shorter than the window's {length}" if self.fft.length < length else "has a large prime factor"
            fix = f"set `fft_length` under [audio]: {length} or more, with no factor above {LARGEST_RADIX}"
            raise EdgeError(f"an FFT of {self.fft.length} samples {why}", where=declared.file, fix=fix)
        self.window = _window(table, length)

        # librosa and torchaudio put the window in the middle of the FFT's frame, and TensorFlow at its start. That
        # decides only which samples it covers, since moving them within the FFT changes no magnitude.
        self.span = length if is_tensorflow else self.fft.length
        self.offset = (self.span - length) // 2
        if table.center:
            self.margin, self.offset, self.reflects = self.span // 2 - self.offset, 0, table.pad_mode == "reflect"
            self.span = max(length, 2 * self.margin + 1) if self.reflects else length

        low, high = band_hz = table.band_hz or (0, table.rate // 2)
        self.filters = _filters(table, self.fft, low, high, table.bands)
        if high > table.rate / 2 or not self.filters.any():
            raise bands_do_not_fit(declared, band_hz)
        starts = (self.filters > 0).argmax(axis=1)
        self.bins = np.column_stack([starts, starts + (self.filters > 0).sum(axis=1)])  # The range of each band.
        self.dct = _dct(table, table.bands) if table.features == "mfcc" else None
        self.width = table.bands if self.dct is None else len(self.dct)

        # A level becomes log_factor * ln(max(level + log_offset, log_floor)).
        self.log_factor = _DECIBELS.get(table.log or "", 1.0)
        self.log_offset = (1e-6 if table.log == "natural" else 0.0) if table.log_offset is None else table.log_offset
        usual_floor = 1e-5 if (table.like, table.log) == ("librosa", "amplitude_db") else 1e-10
        self.log_floor = table.log_floor or (usual_floor if table.log in _DECIBELS else 1e-37)
        self.top_db = None if table.top_db == "none" or table.log not in _DECIBELS else table.top_db
        self.needs_whole_window = bool(table.normalise or table.db_reference or self.top_db)

    def rows(self, blocks: Iterable[Array]) -> Iterator[Array]:
        for frames in blocks:
            windowed = frames[:, self.offset : self.offset + len(self.window)] * self.window
            real, imaginary = self.fft.of_float32(np.pad(windowed, [(0, 0), (0, self.fft.length - len(self.window))]))
            power = (real * real + imaginary * imaginary).astype(np.float64)
            levels = (power if self.table.power == 2 else np.sqrt(power)) @ self.filters.T
            if self.table.normalise:  # The frame's peak goes in a last column.
                peaks = np.abs(frames.astype(int)) if self.table.normalise == "peak" else frames
                yield np.column_stack([levels, peaks.max(axis=1)]).astype(np.float32)
            elif self.needs_whole_window:
                yield self._compressed(levels).astype(np.float32)
            else:
                yield self._transformed(self._compressed(levels))

    def finish(self, rows: Array) -> Array:
        levels = rows.astype(np.float64)
        if self.table.normalise:
            peak = levels[:, -1].max()
            levels = self._compressed(levels[:, :-1] * (32768 / peak if peak > 0 else 1) ** (self.table.power or 1))
        top = levels.max()
        if self.top_db:
            levels = np.maximum(levels, top - self.top_db)
        return self._transformed(levels - top if self.table.db_reference else levels)

    def _compressed(self, levels: Array) -> Array:
        if self.table.log == "none":
            return levels
        logarithms: Array = self.log_factor * np.log(np.maximum(levels + self.log_offset, self.log_floor))
        return logarithms

    def _transformed(self, levels: Array) -> Array:
        return levels if self.dct is None else levels @ self.dct.T


def _completed(table: Audio) -> Audio:
    usual = _USUAL[table.like or ""]
    if (table.like, table.features) == ("torchaudio", "mfcc"):
        usual = replace(usual, top_db=80)
    return replace(usual, **{key: value for key, value in asdict(table).items() if value is not None})


def _window(table: Audio, length: int) -> Array:
    """A periodic window, which also scales the samples to between -1 and 1. TensorFlow's is symmetric if it is odd."""
    period = length - (length % 2 if table.like == "tensorflow" else 0)
    level = 0.54 if table.window_function == "hamming" else 0.5
    return (settled(level - (1 - level) * np.cos(2 * np.pi * np.arange(length) / period)) / 32768).astype(np.float32)


def _filters(table: Audio, fft: RealFft, low: float, high: float, bands: int) -> Array:
    """The weight of each bin in each band. TensorFlow's triangles are straight in mels, and the others' in hertz."""
    bin_hz = table.rate / fft.length if table.like == "librosa" else table.rate / 2 / (fft.bins - 1)
    is_slaney = table.mel_scale == "slaney"
    bins = np.arange(fft.bins) * bin_hz
    start, end = _to_mel(np.array([low, high]), is_slaney)
    mels = np.linspace(start, end, bands + 2)[:, None]
    hertz = _to_hertz(mels, is_slaney)
    at, corners = (_to_mel(bins, is_slaney), mels) if table.like == "tensorflow" else (bins, hertz)
    rising = (at - corners[:-2]) / (corners[1:-1] - corners[:-2])
    falling = (corners[2:] - at) / (corners[2:] - corners[1:-1])
    weights = np.maximum(np.minimum(rising, falling), 0)
    return settled(weights * 2 / (hertz[2:] - hertz[:-2]) if table.mel_norm == "slaney" else weights)


# Slaney's scale is linear up to 1,000 Hz, which is 15 mels, and then has 27 mels for each factor of 6.4.
def _to_mel(hertz: Array, is_slaney: bool) -> Array:
    slaney = np.minimum(hertz, 1000) * 0.015 + np.log(np.maximum(hertz, 1000) / 1000) * 27 / math.log(6.4)
    mels: Array = slaney if is_slaney else 1127 * np.log1p(hertz / 700)
    return mels


def _to_hertz(mels: Array, is_slaney: bool) -> Array:
    if is_slaney:
        return np.where(mels < 15, mels / 0.015, 1000 * 6.4 ** ((mels - 15) / 27))
    hertz: Array = 700 * np.expm1(mels / 1127)
    return hertz


def _dct(table: Audio, bands: int) -> Array:
    """The first rows of an orthonormal DCT-II. TensorFlow leaves the first row larger by the root of 2, as HTK does."""
    rows = np.cos(np.pi / bands * np.outer(np.arange(table.coefficients or 0), np.arange(bands) + 0.5))
    rows[0] *= 1 if table.like == "tensorflow" else math.sqrt(0.5)
    return settled(rows * math.sqrt(2 / bands))
