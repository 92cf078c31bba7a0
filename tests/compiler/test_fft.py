"""The FFTs and the integer arithmetic that kernels and the features of sound share."""

import ctypes
import math
from pathlib import Path

import numpy as np
import pytest

from build_rules.base.templates import environment
from build_rules.compiler import c
from build_rules.model.samples.audio.fft import RealFft
from tests.compiler.host import STRICT, TRAPS, run_tool

pytestmark = pytest.mark.slow


def compiled(template, folder, **values):
    source = environment(Path(c.__file__).with_name("templates")).from_string(template).render(values)
    (folder / "test.c").write_text(f"#include <stdint.h>\n{source}\n")
    run_tool("cc", *STRICT, *TRAPS, "-shared", "-fPIC", "test.c", "-o", "test.so", cwd=folder)
    return ctypes.CDLL(str(folder / "test.so"))


def transforms(macro, c_type, lengths, folder):
    template = """{% from "signal/fft.c.j2" import real_fft %}{% from "signal/fft_int16.c.j2" import real_fft_int16 %}
    {% for fft in ffts %}
    {% call(i) MACRO("fft" ~ fft.length, fft, "const TYPE *x") %}x[{{ i }}]{% endcall +%}
    void run{{ fft.length }}(const TYPE *x, TYPE *y) { fft{{ fft.length }}(x, y); }
    {% endfor %}"""
    ffts = [RealFft(length) for length in lengths]
    library = compiled(template.replace("MACRO", macro).replace("TYPE", c_type), folder, ffts=ffts)

    def transform(samples):
        fft = RealFft(len(samples))
        spectrum = np.empty(fft.room, samples.dtype)
        library[f"run{fft.length}"](samples.ctypes, spectrum.ctypes)
        return spectrum[: 2 * fft.bins].reshape(-1, 2).T

    return transform


def test_the_float_fft_equals_numpys(tmp_path):
    lengths = (1, 2, 3, 4, 6, 8, 10, 16, 122, 400, 441, 480, 512, 1024)
    transform = transforms("real_fft", "float", lengths, tmp_path)
    for length in lengths:
        samples = np.random.default_rng(length).normal(size=length).astype(np.float32)
        expected = np.fft.rfft(samples.astype(float))
        np.testing.assert_allclose(transform(samples), [expected.real, expected.imag], atol=2e-6 * math.sqrt(length))
        np.testing.assert_array_equal(RealFft(length).of_float32(samples[None])[:, 0], transform(samples), strict=True)


def test_the_int16_fft_is_the_same_in_c_and_numpy_and_near_the_true_one(tmp_path):
    lengths = (4, 8, 16, 256, 512, 1024)
    transform = transforms("real_fft_int16", "int16_t", lengths, tmp_path)
    for length in lengths:
        rng = np.random.default_rng(length)
        usual, extreme = rng.integers(-20000, 20000, (1, length)), rng.choice([-32768, 32767], (30, length))
        rows = np.concatenate([usual, extreme]).astype(np.int16)
        spectra = RealFft(length).of_int16(rows)
        np.testing.assert_array_equal(np.stack([transform(row) for row in rows], axis=1), spectra)
        expected = np.fft.rfft(usual[0]) / length
        np.testing.assert_allclose(spectra[:, 0], [expected.real, expected.imag], atol=4)


def test_the_square_root_is_the_nearest_over_64_bits(tmp_path):
    template = """{% from "signal/integer.c.j2" import square_root %}{{ square_root("root") }}
    uint32_t run(uint64_t value) { return root(value); }"""
    run = compiled(template, tmp_path).run
    run.argtypes, run.restype = [ctypes.c_uint64], ctypes.c_uint32
    rng = np.random.default_rng(0)
    roots = [root for bits in range(1, 33) for root in (2**bits - 1, *rng.integers(2 ** (bits - 1), 2**bits, 200))]
    for root in map(int, roots):
        for value in (root * root + extra for extra in (-1, 0, root, root + 1, 2 * root)):
            floor = math.isqrt(value)
            assert run(value) == min(floor + (value - floor * floor > floor), 2 ** (32 if value >> 32 else 16) - 1)
