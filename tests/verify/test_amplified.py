"""`verify` of a model that amplifies one other rounding. The firmware is onnxruntime, with chosen errors."""

import subprocess

import numpy as np
import pytest

from build_rules.base.outline import BufferOutline, LayerOutline, OutlinedCode
from build_rules.model.accuracy.expected import About, Expected
from build_rules.model.convert.onnx_errors import Disturbed
from build_rules.model.convert.reference import open_reference, read_signature
from build_rules.platforms.devices.device import Device
from build_rules.verify.amplified import judge
from tests.onnx_models import Qdq
from tests.projects import Project

SIZE = 20_000
SAMPLES = np.random.default_rng(0).normal(0, 0.03, (1, SIZE)).astype(np.float32)


def chain(folder, gain):
    """With a high gain, one step of the first tensor is about 40 of the last."""
    net = Qdq()
    x = net.pair(net("Mul", net.pair(net.input(SIZE), 0.03, 0), 1.3), 0.03, 0)
    return net.save(folder, net.quantize(net("Mul", x, gain), 0.03, 0))


class Firmware(Device):
    def __init__(self, path, errors):
        """`errors` has the size and the number of errors in each layer's output."""
        model = Disturbed(path.read_bytes(), SAMPLES[:1], watched=True)
        pairs = zip(errors, model.integers.values(), strict=True)
        added = [size * (np.arange(x.size) < count) for (size, count), x in pairs]
        output, *exact = model.run(SAMPLES[:1], dict(zip(model.integers, added, strict=True)))
        self.outputs = [output[np.newaxis]]
        self.tensors = [np.clip(x + error, -128, 127).astype(np.int8) for x, error in zip(exact, added, strict=True)]

    def trace(self, index, inputs, parts):
        return [self.tensors[layer].tobytes() for layer, _, _ in parts]


def verdict(path, *errors, traces=True):
    signature, reference, firmware = read_signature(path), open_reference(path), Firmware(path, errors)
    sizes = dict(zip(("one", "two", "three"), (x.size for x in firmware.tensors), strict=True))
    layers = tuple(LayerOutline(name, "lookup", "", (), (f"int8[{size}]",), 0, 0) for name, size in sizes.items())
    buffers = tuple(BufferOutline("", "tensor", 0, size, at, at + 1) for at, size in enumerate(sizes.values()))
    code = OutlinedCode("m", signature.inputs, signature.outputs, 0, 0, layers, buffers)
    about = About("onnxruntime", signature.outputs, reference.slack, False, ["a"], [None], may_amplify=True)
    expected = Expected(about, [SAMPLES], reference.run_all([SAMPLES]))
    return judge(firmware if traces else None, 0, code, path, firmware.outputs, expected)


NONE = 0, 0


def test_outliers_that_come_from_rounding_pass_with_a_remark(tmp_path):
    path = chain(tmp_path, 30.0)
    wrong, remark, _ = verdict(path, (1, 20), NONE, NONE)
    assert not wrong
    assert remark.startswith("the model amplifies rounding")
    assert remark.endswith("3 of its 3 layers were checked one by one")
    assert "its layers were not checked" in verdict(path, (1, 20), NONE, NONE, traces=False).remark
    assert verdict(path, NONE, NONE, NONE) == ([], "", ())


def test_a_fault_in_a_few_elements_is_found_and_its_layer_is_named(tmp_path):
    (line,), *_ = verdict(chain(tmp_path, 30.0), (1, 20), (3, 2), NONE)
    assert line == "a: layer 1 (lookup) is 3 steps from what its inputs give: two"


@pytest.mark.parametrize(("gain", "errors"), [(30.0, [(1, 190), NONE, NONE]), (1.1, [NONE, NONE, (30, 1)])])
def test_there_may_be_only_about_as_many_outliers_as_the_reference_has_itself(gain, errors, tmp_path):
    (line,), *_ = verdict(chain(tmp_path, gain), *errors)
    assert line.startswith("a: output 0[")


def classifier(folder, gain):
    """Each of ten scores sums all elements, so any other rounding moves it by `gain` steps."""
    net = Qdq()
    x = net.pair(net("Mul", net.pair(net.input(SIZE), 0.03, 0), 1.3), 0.03, 0)
    signs = np.float32(np.random.default_rng(1).choice([-1, 1], (SIZE, 10)))
    scores = net("MatMul", x, signs)
    centre = (np.rint(np.rint(SAMPLES[0] / 0.03) * 1.3) @ signs * 0.03).astype(np.float32)
    return net.save(folder, net.quantize(net("Sub", scores, centre), 0.03 / gain, 0))


@pytest.mark.parametrize("gain", [1.5, 4])  # The first breaks only the limit on the mean.
def test_a_few_scores_may_move_as_far_as_the_references_do_but_only_if_the_layers_can_be_checked(tmp_path, gain):
    path = classifier(tmp_path, gain)
    wrong, remark, drifts = verdict(path, NONE, (1, 40), NONE)
    assert (wrong, drifts, "3 of its 3 layers" in remark) == ([], (), True)
    for failed in (verdict(path, NONE, (1, 40), NONE, traces=False), verdict(path, NONE, (1, 4000), NONE)):
        assert failed.wrong or failed.drifts
    assert "layer 1 (lookup) is 3 steps" in verdict(path, NONE, (3, 5), NONE).wrong[0]


@pytest.mark.slow
def test_firmware_that_rounds_a_few_inputs_the_other_way_passes_verify_and_its_self_tests(tmp_path):
    """onnxruntime takes a half to the even step, and the firmware away from zero."""
    project, net, samples = Project(tmp_path / "project"), Qdq(), SAMPLES[:, :5000] / 0.03
    samples[:, :5] = 0.5
    x = net.pair(net("Mul", net.pair(net.input(5000), 1.0, 0), 40.0), 1.0, 0)
    project.write("models/m.onnx", net.save(tmp_path, net.quantize(x, 1.0, 0)).read_bytes())
    np.save(project / "models/x.npy", samples)
    project.write("models/m.toml", 'source = "m.onnx"\ndata.test = "x.npy"')
    project.write("targets/t.toml", 'board = "esp32c3"\nmodels = ["m"]')
    assert "m: the model amplifies rounding" in project.doit("verify:t", "export:t")
    files = [file for file in (project / "build/t/export").rglob("*") if file.suffix in (".c", ".S")]
    folders = {f"-I{file.parent}" for file in (project / "build/t/export").rglob("*.h")}
    subprocess.run(["cc", *folders, *files, "-lm", "-o", tmp_path / "test"], check=True)
    subprocess.run([tmp_path / "test"], check=True)
