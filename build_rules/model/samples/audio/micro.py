"""TFLite Micro's integer front end: tensorflow/lite/experimental/microfrontend/lib/, with micro_speech's settings.

It computes its tables in float32, so each step here rounds to float32 too.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from build_rules.model.samples.audio.fft import RealFft
from build_rules.model.samples.audio.front_end import FrontEnd, bands_do_not_fit, frame_of, table_of
from build_rules.model.samples.values import Array
from build_rules.project.model import Preprocessing

_FRACTIONS = np.arange(129) / 128
LOG_CORRECTIONS = np.round(65536 * (np.log2(1 + _FRACTIONS) - _FRACTIONS)).astype(np.int64)  # Equal to kLogLut.
_F = np.float32


class MicroFeatures(FrontEnd):
    template = "micro"
    has_state = True
    unit = 1 / 25.6  # As speech_commands and microWakeWord train with it.
    smoothing = (409, 983)  # Of the noise's estimate in even and odd bands: 0.025 and 0.06 in Q14.
    least_kept = 819  # What noise reduction leaves of the signal: 0.05 in Q14.

    def __init__(self, declared: Preprocessing) -> None:
        table = table_of(declared)
        window, self.step = frame_of(declared, 30, 10)
        rate, bands, band_hz = table.rate, table.bands or 40, table.band_hz or (125, 7500)
        self.span, self.width = window, bands
        self.fft = RealFft(1 << (window - 1).bit_length())
        self.correction = self.fft.length.bit_length() - 7  # In bits: the FFT divides, and the filters multiply.
        angles = _F(np.pi) * _F(2) / _F(window) * (np.arange(window, dtype=_F) + _F(0.5))
        self.window = _as_q12(_F(0.5) - _F(0.5) * np.cos(angles, dtype=np.float64).astype(_F))
        self.gains = _gain_table(10 - self.correction)

        # Each bin lies on the falling side of one band and on the rising side of the next.
        bin_hz = _F(0.5) * _F(rate) / _F(self.fft.bins - 1)
        low, high = _mel(np.array(band_hz, _F))
        peaks = low + (high - low) / _F(bands + 1) * np.arange(bands + 2, dtype=_F)
        mels = _mel(np.arange(self.fft.bins, dtype=_F) * bin_hz)
        first = int(_F(1.5) + _F(band_hz[0]) / bin_hz)
        self.edges = np.array([first, *np.maximum(np.searchsorted(mels, peaks[1:], "right"), first)])
        if not first < self.edges[-1] < self.fft.bins:
            raise bands_do_not_fit(declared, band_hz)
        above = np.repeat(np.arange(1, bands + 2), np.diff(self.edges))
        falling = (peaks[above] - mels[first : self.edges[-1]]) / (peaks[above] - peaks[above - 1])
        self.weights = np.stack([_as_q12(falling), _as_q12(_F(1) - falling)], axis=1)

    def rows(self, blocks: Iterable[Array]) -> Iterator[Array]:
        noise = np.zeros(self.width, np.int64)
        return (self._features(self._levels(frames), noise) for frames in blocks)

    def _levels(self, frames: Array) -> Array:
        """Return the magnitude in each band of each frame."""
        windowed = (frames * self.window.astype(np.int32)) >> 12
        # The largest magnitude is taken in int16, where that of -32768 is lost.
        shifts = 15 - _bit_length((np.abs(windowed) & 0x7FFF).max(axis=1, keepdims=True))
        scaled = np.pad((windowed << shifts).astype(np.int16), [(0, 0), (0, self.fft.length - len(self.window))])
        real, imaginary = self.fft.of_int16(scaled)[..., self.edges[0] : self.edges[-1]].astype(np.int64)
        energy = np.pad(real * real + imaginary * imaginary, [(0, 0), (1, 0)])
        falling, rising = (
            np.diff(np.cumsum(energy * np.pad(side, (1, 0)), axis=1)[:, self.edges - self.edges[0]])
            for side in self.weights.T
        )
        sums = rising[:, :-1] + falling[:, 1:]
        roots = np.round(np.sqrt(sums)).astype(np.int64)  # Exact, as a sum has under 48 bits.
        levels: Array = np.where(sums >> 32, roots, np.minimum(roots, 0xFFFF)) >> shifts
        return levels

    def _features(self, levels: Array, noise: Array) -> Array:
        """Subtract the noise, level the gain and take the logarithm. `noise` is the state, and is updated."""
        smoothing = np.resize(self.smoothing, self.width)
        raised, estimates = _uint32(levels << 10), np.empty_like(levels)
        for index, row in enumerate(raised * smoothing):
            estimates[index] = noise[:] = (row + noise * (16384 - smoothing)) >> 14
        clean = np.maximum(np.maximum(raised - estimates, 0) >> 10, levels * self.least_kept >> 14)
        ratio = _uint32(clean * self._gain(estimates) >> (9 - self.correction))
        shrunk = np.where(ratio < 8192, ratio * ratio >> 20, (ratio >> 6) - 64)
        values = _uint32(shrunk << self.correction) if self.correction >= 0 else shrunk >> -self.correction
        return _logarithm(np.maximum(values, 1))

    def _gain(self, noise: Array) -> Array:
        bits = _bit_length(np.maximum(noise, 3))
        constant, linear, square = (self.gains[4 * bits - 6 + term] for term in range(3))
        fraction = (noise << 11 >> bits) & 0x3FF
        curve = constant + ((((square * fraction >> 5) + linear * 32) * fraction + 0x4000) >> 15)
        return np.where(noise <= 2, self.gains[np.minimum(noise, 2)], curve)


def _mel(hertz: Array) -> Array:
    """1127 ln(1 + hertz / 700), rounded as with fdlibm's log1pf, which newlib has, and glibc until 2.40.

    A more exact logarithm changes two of the usual weights, and with them about one feature in 20,000.
    """
    x = hertz / _F(700)
    whole = _F(1) + x
    power = np.frexp(whole * 0.5**0.5)[1]
    lost = np.where(whole >= 2, _F(1) - (whole - x), x - (whole - _F(1))) / whole * (power > 0)
    f, k = np.where(power > 0, np.ldexp(whole, -power) - _F(1), x), power.astype(_F)
    s, half_square = f / (_F(2) + f), _F(0.5) * f * f
    series = np.polyval(np.array([0.14798199, 0.15313838, 0.18183573, 0.22222199, 2 / 7, 2 / 5, 2 / 3, 0], _F), s * s)
    small = s * (half_square + series) + (k * _F(9.0580006e-6) + lost)
    mels: Array = _F(1127) * (k * _F(0.69313812) - ((half_square - small) - f))  # The two constants add up to ln(2).
    return mels


def _as_q12(values: Array) -> Array:
    rounded: Array = np.floor(values * _F(4096) + _F(0.5)).astype(np.int64)
    return rounded


def _gain_table(noise_bits: int) -> Array:
    """2^21 / (noise + 80)^0.95 at 0 and 1, and then as a parabola through three points of each octave."""

    def gain(noise: int) -> int:
        level = _F(noise) / _F(1 << noise_bits) + _F(80)
        return min(int(_F(1 << 21) * _F(float(level) ** -float(_F(0.95))) + _F(0.5)), 32767)

    table = [gain(0), gain(1)]
    for start in (1 << bits for bits in range(1, 32)):
        first, middle, last = gain(start), gain(start * 3 // 2), gain(2 * start)
        linear = 4 * (middle - first) - (last - first)
        table += [first, linear, last - first - linear, 0]
    return np.array(table[:-1])


def _logarithm(values: Array) -> Array:
    bits = _bit_length(values)
    fraction = (values << 17 >> bits) & 0xFFFF
    near, far = LOG_CORRECTIONS[fraction >> 9], LOG_CORRECTIONS[(fraction >> 9) + 1]
    base2 = ((bits - 1) << 16) + fraction + near + ((far - near) * (fraction & 511) >> 16)
    scaled: Array = (((base2 * 45426 + 0x8000) >> 16) * 64 + 0x8000) >> 16
    return scaled


def _bit_length(values: Array) -> Array:
    bits: Array = np.frexp(values)[1].astype(np.int64)
    return bits


def _uint32(values: Array) -> Array:
    return values & 0xFFFFFFFF
