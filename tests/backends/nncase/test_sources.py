"""What nncase gets wrong, hangs on or crashes on, is repaired or refused."""

import ast
import re

import numpy as np
import onnx
import pytest

from build_rules.backends.nncase import onnx_source
from tests.backends.nncase.bench import BY_CHANNEL, PICTURE, assert_close, normalised, onnx_answers, pixels, reals
from tests.compiler.onnx_models import node, normal, save_onnx
from tests.corpus import corpus
from tests.projects import REPOSITORY

pytestmark = pytest.mark.slow


def assert_compiles_right(bench, source, oracle=None):
    bench.declare(source, reals())
    bench.passes()
    assert_close(bench.simulate(reals()), onnx_answers(oracle or source, reals()))


def reduction(bench, operator="ReduceMean"):
    """Broadcasting hides the shape of the result, so nncase finds nothing amiss with reducing every axis."""
    nodes = [node(operator, "c axes", "r"), node("Sub", "c r", "y")]
    return bench.convolution(nodes, {"axes": np.array([-1])}, opset=18)


def test_external_data_is_inlined(bench):
    whole = bench.convolution()
    onnx.save(onnx.load(whole), bench / "apart.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    assert_compiles_right(bench, "apart.onnx", whole)


@pytest.mark.parametrize("operator", ["ReduceMean", "ReduceSum"])
def test_a_reduction_with_its_axes_as_an_input_keeps_them(bench, operator):
    assert_compiles_right(bench, reduction(bench, operator))


def test_axes_may_be_a_constant_node_with_plain_numbers(bench):
    axes = onnx.helper.make_node("Constant", [], ["axes"], value_ints=[-1])
    nodes = [axes, node("ReduceMean", "c axes", "r"), node("Sub", "c r", "y")]
    assert_compiles_right(bench, bench.convolution(nodes, opset=18))


def test_a_misreading_that_nothing_repairs_is_caught_in_float(bench, monkeypatch):
    monkeypatch.setattr(onnx_source, "_axes_to_attribute", lambda *_: None)
    bench.declare(reduction(bench), reals())
    assert "nncase misreads this model" in bench.refusal()


def test_computed_axes_are_refused(bench):
    nodes = [node("Abs", "minus", "axes"), node("ReduceMean", "c axes", "y", name="mean")]
    source = bench.convolution(nodes, {"minus": np.array([-2])}, opset=18)
    model = onnx.load(source)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1, 4, 1, 10]))
    onnx.save(model, source)
    bench.declare(source, reals())
    assert 'the axes of the ReduceMean "mean" are computed' in bench.refusal()


def test_mish_is_spelt_out(bench):
    assert_compiles_right(bench, bench.convolution([node("Mish", "c", "y")], opset=18))


def test_erf_is_refused_with_a_substitute(bench):
    bench.declare(bench.convolution([node("Erf", "c", "y")]), reals())
    assert bench.refusal().startswith("models/m.toml: nncase 1.9 cannot compile the operator erf\n  fix: in place of")


def test_a_symbolic_batch_and_missing_shapes_are_filled_in(bench):
    source = bench.convolution([node("Relu", "c", "r"), node("Neg", "r", "y")], shape=("batch", *PICTURE[1:]))
    model = onnx.load(source)
    del model.graph.value_info[:]
    onnx.save(model, source)
    assert_compiles_right(bench, source)


def test_a_symbolic_height_is_refused_until_it_is_declared(bench):
    source = bench.convolution(shape=(1, 3, "height", "width"))
    bench.declare(source, reals())
    assert "has a symbolic dimension: [1, 3, height, width]" in bench.refusal()
    bench.declare(source, reals(), f"shape = {list(PICTURE)}")
    bench.passes()
    assert_close(bench.simulate(reals()), onnx_answers(source, reals()))


def test_each_of_two_inputs_is_calibrated_on_its_own_samples(bench):
    nodes = [node("Conv", "a w", "p"), node("Conv", "b w", "q"), node("Concat", "p q", "y", axis=2)]
    source = save_onnx(bench.folder, nodes, {"a": PICTURE, "b": (1, 3, 5, 10)}, {"w": normal(4, 3, 1, 1)})
    columns = [reals(), 20 * reals((1, 3, 5, 10))]
    bench.declare(source, columns)
    bench.passes()
    ours, theirs = bench.simulate(*columns), onnx_answers(source, *columns)
    assert_close(ours, theirs)
    assert [each["name"] for each in bench.inputs] == ["a", "b"]


def test_real_values_calibrate_a_pixel_input_as_the_pixels_do(bench):
    kmodels = []
    for samples in (pixels(), normalised(pixels())):
        bench.declare(bench.convolution(), samples, BY_CHANNEL)
        bench.passes()
        kmodels.append((bench / "build/k/m.kmodel").read_bytes())
    assert kmodels[0] == kmodels[1]


def test_a_calibration_sample_that_is_too_short_is_refused(bench):
    bench.declare(bench.convolution(), reals((1, 3, 8, 9)))
    assert 'samples.npz: the samples are [6, 1, 3, 8, 9], and the input "x" is [1, 3, 8, 10]' in bench.refusal()


def test_there_is_no_calibration_method_to_misspell(bench):
    bench.declare(bench.convolution(), reals(), more='method = "kld"')
    assert 'unknown key "method"' in bench.refusal()


def test_a_model_without_calibration_data_is_refused(bench):
    bench.declare(bench.convolution())
    assert "would run every layer on the CPU\n  fix: set `calibration`" in bench.refusal()


def test_a_file_that_is_no_tflite_model_is_refused(bench):
    bench.declare(bench.write("m.tflite", bytes(range(16, 200))), reals())
    assert "this is not a .tflite model" in bench.refusal()


def test_an_int8_source_is_refused(bench):
    bench.declare(REPOSITORY / "models/digits.tflite", pixels((1, 8, 8, 1)))
    assert "quantised already (int8)" in bench.refusal()


def test_quantised_weights_in_a_float_file_are_refused(bench):
    bench.declare(corpus("mlperf-tiny/kws_ref_model_float32.tflite"), reals((1, 49, 10, 1)))
    assert "quantised already (dynamic)" in bench.refusal()


def test_only_the_code_for_its_own_environment_imports_nncase():
    """With onnxruntime after it in one process, nncase crashes."""
    imports = {
        file.name: {alias.name for each in ast.walk(ast.parse(file.read_bytes())) for alias in _aliases(each)}
        for file in (REPOSITORY / "build_rules").rglob("*.py")
        if re.search(rb"import [\w., ]*\bnncase\b", file.read_bytes())
    }
    assert [name for name, found in imports.items() if "nncase" in found] == ["nncase_calls.py"]
    assert "onnxruntime" not in imports["nncase_calls.py"]


def _aliases(statement):
    return statement.names if isinstance(statement, ast.Import) else []


def test_a_depthwise_layer_with_several_filters_a_channel_is_made_dense(bench):
    assert_compiles_right(bench, bench.convolution(weights=(6, 1, 3, 3), group=3))
    assert [each["device"] for each in bench.layers if each["operator"] == "Conv2D"] == ["KPU"]


def test_such_a_layer_is_refused_where_nothing_repairs_it(bench, monkeypatch):
    """As in Caffe. No gate need notice, if the layer matters little to the calibration data."""
    monkeypatch.setattr(onnx_source, "_make_dense", lambda *_: None)
    bench.declare(bench.convolution(weights=(6, 1, 1, 1), group=3), reals())
    assert 'the depthwise layer "layer", which has 2 filters for each channel' in bench.refusal()


def test_a_transposed_convolution_that_nncase_lacks_is_named_with_a_substitute(bench):
    nodes = [node("ConvTranspose", "x w", "y", name="up", strides=[2, 2])]
    bench.declare(bench.onnx(nodes, {"w": normal(3, 2, 2, 2)}), reals())
    assert 'cannot compile the operator Conv2DTranspose of the layer "up"\n  fix: use a resize' in bench.refusal()


def test_an_input_that_no_output_needs_is_refused(bench):
    source = save_onnx(bench.folder, [node("Relu", "x", "y")], {"mask": (1, 4), "x": PICTURE})
    bench.declare(source, [reals((1, 4)), reals()])
    assert "the model has 2 inputs, and its outputs depend on only 1" in bench.refusal()


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("MaxPool", {"kernel_shape": [3, 3], "ceil_mode": 1}),
        ("AveragePool", {"kernel_shape": [3, 3], "ceil_mode": 1, "pads": [1] * 4, "count_include_pad": 1}),
    ],
)
def test_pooling_keeps_its_edges(bench, operator, attributes):
    assert_compiles_right(bench, bench.convolution([node(operator, "c", "y", strides=[2, 2], **attributes)]))


def test_an_activation_saturates_below_what_calibration_saw(bench):
    """Such a gate, as in a squeeze-and-excite block, stays near a half. It must not drop to 0."""
    nodes = [node("Conv", "x w", "c"), node("Sigmoid", "c", "y")]
    source, stronger = bench.onnx(nodes, {"w": 0.05 * normal(4, 3, 1, 1)}), 2 * reals()
    bench.declare(source, reals())
    bench.passes()
    assert np.abs(bench.simulate(stronger) - onnx_answers(source, stronger)).max() < 0.15
