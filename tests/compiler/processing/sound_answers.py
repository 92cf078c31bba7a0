"""Settings of [audio], each with the training code that it stands for. Their answers are in sound_answers.npz.

The libraries are too heavy for the suite. To record one's answers again, run this file with a Python that has it:
`python sound_answers.py tensorflow`, or `librosa`, `torchaudio` or `pymicro_features`.
"""

import importlib
import sys
from pathlib import Path

import numpy as np

FILE = Path(__file__).with_suffix(".npz")


def sound(count):
    """Silence, a faint hiss, and then a rising voice that grows until it clips."""
    time = np.arange(count) / count
    voice = sum(np.sin(count * harmonic * (0.05 * time + 0.03 * time**2)) / harmonic for harmonic in range(1, 12))
    hiss = np.random.RandomState(0).normal(size=count) * (3 + 300 * time**4)
    samples = (voice * 10 ** (1 + 3.4 * time) + hiss) * ((time < 0.05) | (time > 0.2))
    return np.clip(np.round(samples), -32768, 30000).astype(np.int16)


def tf_mel(tf, x, window, step, fft=None, rate=16000, power=1, window_fn="hann_window", **filters):
    spectrum = tf.abs(tf.signal.stft(x, window, step, fft, getattr(tf.signal, window_fn))) ** power
    weights = tf.signal.linear_to_mel_weight_matrix(num_spectrogram_bins=spectrum.shape[1], sample_rate=rate, **filters)
    return spectrum @ weights


def tf_mfcc(tf, mel, count, offset=1e-6):
    return tf.signal.mfccs_from_log_mel_spectrograms(tf.math.log(mel + offset))[:, :count]


_KWS = {"num_mel_bins": 40, "lower_edge_hertz": 20, "upper_edge_hertz": 4000}
_KWS_KEYS = {"window_ms": 30, "step_ms": 20, "bands": 40, "band_hz": (20, 4000)}
_USUAL = {"window_ms": 25, "step_ms": 10, "bands": 20}
_LONG = {"rate": 22050, "window_ms": 92.88, "step_ms": 23.22, "bands": 64}
_PADDED = {"window_ms": 25, "step_ms": 10, "fft_length": 512, "bands": 24, "band_hz": (60, 7600)}
_LIBROSA_PADDED = {"sr": 16000, "n_fft": 512, "win_length": 400, "hop_length": 160, "fmin": 60, "fmax": 7600}
_TORCH_PADDED = {"n_fft": 512, "win_length": 400, "hop_length": 160, "f_min": 60, "f_max": 7600, "n_mels": 24}

# By library: the keys, and a function of the library and of samples from -1 to 1.
CASES = {
    "tensorflow": [
        (_USUAL, lambda tf, x: tf.math.log(tf_mel(tf, x, 400, 160) + 1e-6)),
        (
            _KWS_KEYS | {"fft_length": 480, "power": 2, "log_offset": 0.001},
            lambda tf, x: tf.math.log(tf_mel(tf, x, 480, 320, 480, power=2, **_KWS) + 0.001),
        ),
        (
            _USUAL | {"rate": 22050, "step_ms": 20, "window_function": "hamming", "log": "none"},
            lambda tf, x: tf_mel(tf, x, 551, 441, rate=22050, window_fn="hamming_window"),
        ),
        (  # MLPerf Tiny's keyword spotting.
            _KWS_KEYS | {"coefficients": 10, "normalise": "max"},
            lambda tf, x: tf_mfcc(tf, tf_mel(tf, x / x.max(), 480, 320, **_KWS), 10),
        ),
        (_USUAL | {"coefficients": 13}, lambda tf, x: tf_mfcc(tf, tf_mel(tf, x, 400, 160), 13)),
        (
            _USUAL | {"rate": 8000, "fft_length": 1024, "power": 2, "coefficients": 20},
            lambda tf, x: tf_mfcc(tf, tf_mel(tf, x, 200, 80, 1024, 8000, 2), 20),
        ),
    ],
    "librosa": [
        (_LONG, lambda rosa, x: rosa.power_to_db(rosa.feature.melspectrogram(y=x, n_mels=64))),
        (
            _PADDED | {"pad_mode": "reflect", "window_function": "hamming", "db_reference": "max", "top_db": 60},
            lambda rosa, x: rosa.power_to_db(
                rosa.feature.melspectrogram(y=x, n_mels=24, pad_mode="reflect", window="hamming", **_LIBROSA_PADDED),
                ref=np.max,
                top_db=60,
            ),
        ),
        (
            _PADDED | {"center": False, "power": 1, "log": "amplitude_db", "top_db": "none", "mel_scale": "htk"},
            lambda rosa, x: rosa.amplitude_to_db(
                rosa.feature.melspectrogram(y=x, n_mels=24, center=False, power=1, htk=True, **_LIBROSA_PADDED),
                top_db=None,
            ),
        ),
        (_LONG | {"bands": 128, "coefficients": 20}, lambda rosa, x: rosa.feature.mfcc(y=x)),
        (
            _PADDED | {"coefficients": 13, "normalise": "peak"},
            lambda rosa, x: rosa.feature.mfcc(y=rosa.util.normalize(x), n_mfcc=13, n_mels=24, **_LIBROSA_PADDED),
        ),
        (
            _USUAL | {"rate": 44100, "window_ms": 10, "coefficients": 12, "mel_norm": "none"},
            lambda rosa, x: rosa.feature.mfcc(
                y=x, sr=44100, n_fft=441, hop_length=441, n_mels=20, n_mfcc=12, mel_norm=None
            ),
        ),
    ],
    "torchaudio": [
        (
            {"window_ms": 25, "step_ms": 12.5, "bands": 128},
            lambda t, x: t.AmplitudeToDB()(t.MelSpectrogram()(x)),
        ),
        (
            _PADDED | {"log": "natural", "log_offset": 1e-9, "mel_scale": "slaney", "mel_norm": "slaney"},
            lambda t, x: (t.MelSpectrogram(norm="slaney", mel_scale="slaney", **_TORCH_PADDED)(x) + 1e-9).log(),
        ),
        (
            _PADDED | {"pad_mode": "constant", "power": 1, "log": "amplitude_db", "top_db": 70},
            lambda t, x: t.AmplitudeToDB("magnitude", 70)(
                t.MelSpectrogram(pad_mode="constant", power=1, **_TORCH_PADDED)(x)
            ),
        ),
        ({"window_ms": 25, "step_ms": 12.5, "bands": 128, "coefficients": 40}, lambda t, x: t.MFCC()(x)),
        (
            _PADDED | {"coefficients": 13, "log": "natural"},
            lambda t, x: t.MFCC(n_mfcc=13, log_mels=True, melkwargs=_TORCH_PADDED)(x),
        ),
        (
            _PADDED | {"coefficients": 10, "center": False},
            lambda t, x: t.MFCC(n_mfcc=10, melkwargs=_TORCH_PADDED | {"center": False})(x),
        ),
    ],
}


def answers_of(name, stored):
    library = importlib.import_module(name)
    if name == "pymicro_features":
        front = library.MicroFrontend()
        frames = [front.process_samples(part.tobytes()).features for part in stored["long"].reshape(-1, 160)]
        return {"micro": np.round(np.array([frame for frame in frames if frame]) * 25.6).astype(np.int16)}
    x = stored["short"] / np.float32(32768)
    if name == "torchaudio":
        library, x = library.transforms, importlib.import_module("torch").from_numpy(x)
    return {f"{name}{index}": np.float32(run(library, x)) for index, (_, run) in enumerate(CASES[name])}


if __name__ == "__main__":
    extremes = np.random.RandomState(0).choice(np.int16([-32768, 32767]), 1600)
    sounds = {"short": sound(4800), "long": np.concatenate([sound(16000), extremes, sound(16000)[::-1] // 4])}
    stored = dict(np.load(FILE)) if FILE.exists() else sounds
    np.savez_compressed(FILE, **stored | answers_of(sys.argv[1], stored))
