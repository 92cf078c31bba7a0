"""The kmodel is judged, repeatable, and the source of the answers that firmware must give."""

import os

import numpy as np
import pytest

from build_rules.model.accuracy import compare
from build_rules.model.accuracy.expected import Expected
from build_rules.model.convert import kmodel_file
from tests.backends.nncase.bench import BY_CHANNEL, PICTURE, assert_close, onnx_answers, pixels, reals
from tests.compiler.onnx_models import node, normal
from tests.corpus import corpus

pytestmark = pytest.mark.slow


def test_a_gate_judges_the_simulators_real_error(bench):
    source = bench.convolution()
    bench.declare(source, reals(), more="[verify]\nmax_abs_error = 0.001")
    fault = bench.compile().fault
    error = np.abs(bench.simulate(reals()) - onnx_answers(source, reals())).max()
    assert f"max_abs_error is 0.001, and the kmodel's is {error:.4g}"[:-1] in fault


def test_an_outlier_that_ruins_the_quantisation_fails_without_any_gate(bench):
    spoilt = reals()
    spoilt[0, 0, 0, 0, 0] = 1e4
    np.save(bench / "test.npy", reals(seed=1))
    bench.declare(bench.convolution(), spoilt, more='test = "../test.npy"')
    assert "quantised, this is another model" in bench.compile().fault


def test_a_slow_nncase_is_stopped(bench, monkeypatch):
    shape = (1, 64, 200, 200)
    bench.declare(bench.convolution(shape=shape, weights=(256, 64, 7, 7)), reals(shape, 1))
    monkeypatch.setenv("DOIT_EDGE_TIME_LIMIT", "1")
    assert "nncase did not finish within 1 s, and was stopped" in bench.refusal()


def test_builds_give_one_kmodel_though_nncase_does_not(bench, monkeypatch):
    """glibc's MALLOC_PERTURB_ fills fresh memory, and so sets the bits that nncase leaves as it finds them."""
    bench.declare(bench.convolution([node("Conv", "c v", "y")], {"v": normal(40, 4, 1, 1)}), pixels(), BY_CHANNEL)
    canonical, raw, kmodels = kmodel_file.canonical, set(), set()
    monkeypatch.setattr(kmodel_file, "canonical", lambda content: raw.add(content) or canonical(content))
    for fill in ("1", "90"):
        monkeypatch.setitem(os.environ, "MALLOC_PERTURB_", fill)
        bench.passes()
        kmodels.add((bench / "build/k/m.kmodel").read_bytes())
    assert len(kmodels) == 1
    answers = bench.simulate(pixels())
    untouched = [content for content in raw - kmodels if canonical(content) in kmodels]
    assert untouched
    bench.write("build/k/m.kmodel", untouched[0])
    np.testing.assert_array_equal(bench.simulate(pixels()), answers)


def test_the_firmwares_answers_are_the_simulators_within_1e_5(bench):
    bench.declare(bench.convolution(), pixels(), BY_CHANNEL)
    bench.doit("_selftest:m:k", "_expected:m:k")
    answers, expected = bench.simulate(pixels()), Expected.load(bench / "build/k/expected/m.npz")
    assert expected.about.reference == "nncase-simulator"
    np.testing.assert_array_equal(expected.inputs[0], pixels(), strict=True)
    assert not list(compare.mismatches([answers], expected))
    assert len(list(compare.mismatches([answers + np.float32(3e-5)], expected))) == len(answers)
    assert (bench / "build/k/selftest/m/input_0.bin").read_bytes() == pixels()[0].tobytes()
    assert (bench / "build/k/selftest/m/output_0.bin").read_bytes() == answers[0].tobytes()
    assert bench.json("build/k/selftest/m/selftest.json")["tolerances"] == [1e-5]


def test_a_kmodel_from_elsewhere_is_taken_if_its_opcodes_are_right(bench):
    bench.declare(corpus("nncase/cpu_mnist.kmodel"))
    bench.passes()
    assert [(each["dtype"], each["shape"]) for each in bench.inputs] == [("float32", [1, 1, 28, 28])]


def test_a_ready_kmodel_is_a_source(bench):
    source = bench.convolution()
    bench.declare(source, reals())
    bench.passes()
    bench.declare(bench.write("ready.kmodel", (bench / "build/k/m.kmodel").read_bytes()))
    assert "a ready kmodel" in bench.passes().summary
    assert [(each["name"], each["shape"]) for each in bench.inputs] == [("input_0", list(PICTURE))]
    assert_close(bench.simulate(reals()), onnx_answers(source, reals()))
    bench.target("cpu_convolutions = false")
    assert "cannot be checked" in bench.compile().fault

    whole = (bench / "ready.kmodel").read_bytes()
    bench.write("ready.kmodel", whole[: len(whole) // 2])
    assert "ready.kmodel: the model is cut short" in bench.refusal()
