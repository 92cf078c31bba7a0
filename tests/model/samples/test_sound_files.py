"""Sound files in every usual form give the same samples, and a damaged one is named."""

import struct
import tracemalloc
import wave

import numpy as np
import pytest
import soundfile

from build_rules.base.errors import EdgeError
from build_rules.model.samples.audio.files import read_sound
from build_rules.model.samples.dataset import sample_files
from tests.compiler.processing.test_sound import stream_of


def chord(rate, seconds=1):
    time = np.arange(rate * seconds) / rate
    return (0.3 * np.sin(2 * np.pi * 440 * time) + 0.2 * np.sin(2 * np.pi * 1330 * time)) * np.sin(np.pi * time) ** 2


def write_wav(path, samples, rate=16000):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(np.int16(samples).tobytes())
    return path


def refusal(path):
    with pytest.raises(EdgeError) as caught:
        read_sound(path, 16000)
    assert caught.value.where == path.as_posix()
    assert caught.value.fix
    return caught.value.what


def test_16_bit_samples_at_the_models_rate_are_unchanged(tmp_path):
    samples = np.arange(-32768, 32768).repeat(2)
    np.testing.assert_array_equal(read_sound(write_wav(tmp_path / "a.wav", samples), 16000), samples)


@pytest.mark.parametrize(
    ("name", "subtype", "rate", "error"),
    [
        ("a.wav", "PCM_24", 44100, 2),
        ("a.WAV", "FLOAT", 48000, 2),
        ("a.wav", "PCM_U8", 16000, 300),
        ("a.wav", "ULAW", 8000, 700),
        ("a.aiff", "PCM_32", 22050, 2),
        ("a.flac", "PCM_16", 96000, 2),
        ("a.ogg", "VORBIS", 32000, 1000),
        ("a.ogg", "OPUS", 48000, 1000),
        ("a.mp3", "MPEG_LAYER_III", 44100, 500),
    ],
)
def test_any_format_rate_and_depth_gives_the_mean_of_the_channels(tmp_path, name, subtype, rate, error):
    soundfile.write(tmp_path / name, np.outer(chord(rate, 2), [1.5, 0.5]), rate, subtype)
    np.testing.assert_allclose(read_sound(tmp_path / name, 16000), chord(16000, 2) * 32768, atol=error, strict=False)


@pytest.mark.parametrize("suffix", ["wav", "rf64", "w64", "aiff", "au", "flac", "ogg", "mp3"])
def test_a_file_that_is_cut_short_is_named(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    soundfile.write(path, np.random.default_rng(0).uniform(-0.3, 0.3, 48000), 16000)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert "cut short" in refusal(path)


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFF000, 0x80000000])
def test_a_wav_that_went_through_a_pipe_has_no_length(tmp_path, size):
    data = bytearray(write_wav(tmp_path / "a.wav", np.arange(1000)).read_bytes())
    data[4:8] = data[40:44] = struct.pack("<I", size)
    (tmp_path / "a.wav").write_bytes(data)
    np.testing.assert_array_equal(read_sound(tmp_path / "a.wav", 16000), np.arange(1000))


def test_a_flac_or_an_mp3_need_not_state_its_length(tmp_path):
    soundfile.write(tmp_path / "a.flac", chord(16000), 16000)
    data = bytearray((tmp_path / "a.flac").read_bytes())
    data[22:26] = bytes(4)  # The end of STREAMINFO's count of samples.
    (tmp_path / "a.flac").write_bytes(data)
    assert len(read_sound(tmp_path / "a.flac", 16000)) == 16000
    soundfile.write(tmp_path / "a.mp3", chord(16000), 16000)
    tag = b"ID3\3\0\0\0\4\0\0" + bytes(1 << 16)
    (tmp_path / "a.mp3").write_bytes(tag + (tmp_path / "a.mp3").read_bytes().replace(b"Xing", bytes(4)))
    assert len(read_sound(tmp_path / "a.mp3", 16000)) >= 16000


def test_an_mp3_is_not_cut_at_a_length_that_is_a_guess(tmp_path):
    """The noise makes the first frame the largest."""
    soundfile.write(
        path := tmp_path / "a.mp3", [*np.random.default_rng(0).normal(0, 0.2, 4000), *chord(16000, 4)], 16000
    )
    data = path.read_bytes()
    path.write_bytes(data[data.index(b"\xff\xf3", 4) :])  # The frame with the Xing tag goes.
    assert "only its start can be decoded" in refusal(path)
    path.write_bytes(data[:20])
    assert "holds no whole frame" in refusal(path)


def test_other_faults_are_named(tmp_path):
    for name, content, cause in [("a.wav", b"", "empty"), ("b.wav", b"<html>" * 20, "format not recognised")]:
        (tmp_path / name).write_bytes(content)
        assert cause in refusal(tmp_path / name)
    assert "states no samples" in refusal(write_wav(tmp_path / "c.wav", []))
    for value, cause in [(np.nan, "reach nan"), (-2e4, "reach 20000")]:
        soundfile.write(tmp_path / "d.wav", [0, value], 16000, "FLOAT")
        assert cause in refusal(tmp_path / "d.wav")


def test_a_format_that_cannot_be_decoded_is_not_skipped(tmp_path):
    (tmp_path / "memo.m4a").write_bytes(b"\0\0\0\x1cftypM4A ")
    (found,) = sample_files(tmp_path, stream_of((1, 100), features="raw"))
    assert ".m4a files cannot be decoded" in refusal(found)


def test_too_long_a_sound_is_refused_by_its_header(tmp_path):
    assert "the limit is 268,435,456 samples" in refusal(write_wav(tmp_path / "a.wav", np.zeros(20000), rate=1))


def test_a_sound_whose_inputs_would_fill_the_memory_is_refused():
    with pytest.raises(EdgeError, match=r"inputs for a sound of 7,200 s .* the limit is 4 GB"):
        stream_of((1, 16000), features="raw").windows(np.broadcast_to(np.int16(0), 16000 * 7200))


@pytest.mark.slow
def test_long_sound_needs_little_more_memory_than_its_samples():
    samples = np.resize(np.int16(chord(16000) * 9000), 16000 * 300)
    stream = stream_of((1, 49, 40), "int8", 0.1, features="micro", step_ms=20, run_every_ms=20)
    tracemalloc.start()
    windows = stream.windows(samples)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < samples.nbytes * 1.5 < windows.nbytes
