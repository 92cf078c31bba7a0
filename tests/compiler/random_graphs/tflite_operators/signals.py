"""Makers of FFTs and of TFLite Micro's Signal operators. None leaves a part of its result unwritten."""

import math

import numpy as np
import tflite

from tests.compiler.random_graphs.draft import require


def _type(x):
    return getattr(tflite.TensorType, x.dtype.upper())


def _flat(d, x):
    return d.reshaped(x, (math.prod(x.shape),))


def _table(d, values):
    return d.net.constant(np.asarray(values, np.int16))


def window(d, x):
    weights = _table(d, d.rng.integers(-4096, 4096, x.shape[-1]))
    return d.net.node("SignalWindow", [x, weights], d.net.like(x), shift=d.number(11, 13))


def rfft(d, x):
    lengths = (4, 6, 10, 16, 24, 30, 50, 64, 90) if d.is_float else [2**bits for bits in range(2, 12)]
    length = d.choice([each for each in lengths if each >= x.shape[-1]][:2])
    return d.net.node("SignalRfft", [x], d.net.like(x, (*x.shape[:-1], length + 2)), T=_type(x), fft_length=length)


def features(d, x):
    """The operators of micro_speech's front end, with other sizes and settings."""
    net, x, channels = d.net, _flat(d, x), d.number(5, 12)
    scaled, shift = net.node("SignalFftAutoScale", [x], [net.like(x), net.tensor((), "int32")])
    spectrum = rfft(d, scaled)
    bins = spectrum.shape[0] // 2
    energy = net.node("SignalEnergy", [spectrum], net.tensor((bins,), "uint32"), start_index=0, end_index=bins)
    widths = d.rng.integers(1, min(bins, 6), channels + 1)
    layout = d.rng.integers(0, bins - widths, endpoint=True), np.cumsum(widths) - widths, widths
    tables = [_table(d, each) for each in (*d.rng.integers(0, 4096, (2, widths.sum())), *layout)]
    sums = net.node("SignalFilterBank", [energy, *tables], net.tensor((channels,), "uint64"), num_channels=channels)
    levels = net.node("SignalFilterBankSquareRoot", [sums, shift], net.tensor((channels,), "uint32"))
    even, odd = d.rng.integers(100, 8000, 2).tolist()
    settings = {"smoothing": even, "one_minus_smoothing": 16384 - even, "smoothing_bits": d.number(0, 10)}
    settings |= {"alternate_smoothing": odd, "alternate_one_minus_smoothing": 16384 - odd, "clamping": d.chance(0.5)}
    settings |= {"min_signal_remaining": d.number(0, 4000), "num_channels": channels, "spectral_subtraction_bits": 14}
    cleaned = net.node(
        "SignalFilterBankSpectralSubtraction", [levels], [net.like(levels), net.like(levels)], **settings
    )
    gains = _table(d, d.rng.integers(-200, 3000, 125))
    evened = net.node("SignalPCAN", [*cleaned, gains], net.like(levels), snr_shift=d.number(0, 12))
    settings = {"input_correction_bits": d.number(0, 4), "output_scale": d.number(64, 1700)}
    return net.node("SignalFilterBankLog", [evened], net.like(x, (channels,)), **settings)


def delay(d, x):
    return d.net.node("SignalDelay", [x], d.net.like(x), delay_length=d.number(0, x.shape[-1] + 2))


def framer(d, x):
    x = d.of_rank(x, 1, 2, 3)
    step = d.factors(x.shape[-1], 2)[0]
    size = step + d.number(0, 2 * step)
    outputs = [d.net.like(x, (*x.shape[:-1], x.shape[-1] // step, size)), d.net.tensor((), "bool")]
    return d.net.node("SignalFramer", [x], outputs, frame_size=size, frame_step=step, prefill=True)


def stacker(d, x):
    x, left = _flat(d, x), d.number(0, 3)
    outputs = [d.net.like(x, (x.shape[0] * (left + 1),)), d.net.tensor((), "bool")]
    settings = {"stacker_left_context": left, "stacker_right_context": 0, "stacker_step": 1}
    return d.net.node("SignalStacker", [x], outputs, num_channels=x.shape[0], **settings)


def overlap_add(d, x):
    x = d.of_rank(x, 2, 3, 4)
    step = d.number(1, x.shape[-1])
    y = d.net.like(x, (*x.shape[:-2], x.shape[-2] * step))
    return d.net.node("SignalOverlapAdd", [x], y, T=_type(x), frame_step=step)


def spectrogram(d, x):
    """What tf.signal.stft becomes, with or without each of its steps."""
    net, x, size = d.net, d.reshaped(x, (1, math.prod(x.shape))), d.number(2, 20)
    require(x.shape[1] > size)
    d.needs_litert = True
    if d.chance(0.6):
        margins = [d.number(0, size // 2), d.number(0, size // 2)]
        inputs, padded = [x, net.integers([[0, 0], margins])], net.like(x, (1, x.shape[1] + sum(margins)))
        mirror = {"options": "MirrorPadOptions", "Mode": d.number(0, 1)}
        x = net.node("MIRROR_PAD", inputs, padded, **mirror) if d.chance(0.6) else net.node("PAD", inputs, padded)
    indices = np.arange(0, x.shape[1] - size + 1, d.number(size // 2, size + 1))[:, None] + np.arange(size)
    x = net.node("GATHER", [x, net.integers(indices)], net.like(x, (1, *indices.shape)), "GatherOptions", Axis=1)
    if d.chance(0.7):
        x = net.node("MUL", [x, d.constant(d.broadcasting(x.shape))], net.like(x), "MulOptions")
    length = 2 ** d.number(1, 5)
    bins = (len(indices), length // 2 + 1)
    inputs = [net.reshape(x, (len(indices), 1, size)), net.integers([1, length])]
    spectra = net.node("RFFT2D", inputs, net.tensor((bins[0], 1, bins[1]), "complex64"))
    spectra = net.node("RESHAPE", [spectra, net.integers(bins)], net.tensor(bins, "complex64"))
    parts = d.rng.permutation(["COMPLEX_ABS", "IMAG", "REAL"])[: d.number(1, 3)]
    return [net.node(str(part), [spectra], net.like(x, bins)) for part in parts]
