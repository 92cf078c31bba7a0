import numpy as np
import onnx

from build_rules.model.convert import onnx_file
from build_rules.model.convert.canonical import renumber
from build_rules.model.convert.interpreters import onnx_reference

# The body uses a constant and a value of the graph around it.
LOOP = """
<ir_version: 8, opset_import: ["": 17]> m (float[2] x) => (float[2] y)
<int64 trips_N = {3}, float two_N = {2.0}> {
    step_N = Neg(x)
    y = Loop(trips_N, , x) <body = body_N (int64 i_N, bool go_N, float[2] sum_N) => (bool on_N, float[size_N] next_N) {
        on_N = Identity(go_N)
        twice_N = Mul(sum_N, two_N)
        next_N = Sub(twice_N, step_N)
    }>
}
"""


def test_a_loop_has_the_same_bytes_however_its_parts_were_numbered():
    models = [onnx.parser.parse_model(LOOP.replace("_N", number)) for number in ("_7", "_12")]
    for model in models:
        renumber(model.graph)
    onnx.checker.check_model(models[0])
    assert models[0].SerializeToString() == models[1].SerializeToString()
    assert onnx_reference(models[0].SerializeToString()).run([np.float32([1, 2])])[0].tolist() == [15, 30]


def test_weights_are_not_left_among_the_inputs(tmp_path):
    text = '<ir_version: 8, opset_import: ["": 17]> m (float[1] w = {2}, float[2] x) => (float[2] y) { y = Mul(x, w) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "in.onnx")
    onnx_file.prepare(tmp_path / "in.onnx", tmp_path / "out.onnx", {}, "m.toml")
    assert [value.name for value in onnx.load(tmp_path / "out.onnx").graph.input] == ["x"]


def test_a_ports_scale_is_found_behind_a_change_of_layout(tmp_path):
    text = """
    <ir_version: 8, opset_import: ["": 17]> m (int8[2, 3] x) => (int8[2, 3] y)
    <float a = {0.5}, float b = {0.25}, int8 zero = {-3}> {
        same = Identity(x)
        turned = Transpose(same)
        real = DequantizeLinear(turned, a, zero)
        rounded = QuantizeLinear(real, b, zero)
        y = Transpose(rounded)
    }
    """
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    signature = onnx_file.signature(tmp_path / "m.onnx")
    assert [(each.scale, each.zero_point) for each in (*signature.inputs, *signature.outputs)] == [
        (0.5, -3),
        (0.25, -3),
    ]
