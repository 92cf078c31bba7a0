"""The backends litert and onnxruntime, with their real aarch64 libraries under QEMU."""

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter

from build_rules.backends.litert.codegen import generate
from build_rules.base.errors import EdgeError
from build_rules.model.convert.interpreters import invoke_litert
from build_rules.model.convert.reference import open_reference
from build_rules.project.model import Preprocessing
from tests.compiler.test_mixed_tflite import mixed_network
from tests.compiler.test_more_operators import detector as ssd
from tests.compiler.test_onnx_int16 import detector, wide
from tests.corpus import corpus
from tests.interpreted import add_target, running
from tests.onnx_models import Qdq
from tests.projects import Project
from tests.tflite_models import Net

STREAMING = {"wake": "micro-wake-word/okay_nabu.tflite", "fused": "tflite-micro/mnist_lstm/trained_lstm.tflite"}
MODELS = [*STREAMING, "ports", "where", "mixed", "ssd"]
ONNX = """
<ir_version: 8, opset_import: ["": 17]> m (float[2, 3] x, int64[3] k) => (float[2, 3] y, float top, bool[2, 3] big) {
    factor = Cast<to = 1>(k)
    y = Mul(x, factor)
    top = ReduceMax<keepdims = 0>(y)
    big = Greater(y, x)
}
"""


def many_ports():
    """An input that is an output too, an output that is listed twice, and a scalar."""
    net = Net()
    a, b = net.input((2, 3), "float32", name='a"??/\n图'), net.input((3,), "float32")
    total = net.add(a, b)
    return net.build(total, b, net.node("SUM", [total, net.integers([0, 1])], net.like(a, ()), "ReducerOptions"), total)


def sized_as_it_runs():
    """The places of the values that are not 0, of which a random input has four."""
    net = Net()
    net.node("WHERE", [net.input((4,), "float32")], net.tensor((1, 1), "int64"))
    return net.build()


def rounding_cases():
    """A QDQ model of each pair of 8-bit values, with scales at which Arm's fused kernels round in their own way."""
    qdq, dice, outputs = Qdq(), np.random.default_rng(0), []
    for dtype in ("int8", "uint8"):
        a, b, middle = qdq.input(256, 1, dtype=dtype), qdq.input(1, 256, dtype=dtype), np.iinfo(dtype).max - 120
        for operator, scales in (("Add", (0.05, 0.025, 0.1)), ("Mul", (0.1, 0.1, 0.2))):
            real = qdq(operator, qdq.dequantize(a, scales[0], middle, dtype), qdq.dequantize(b, scales[1], 9, dtype))
            outputs.append(qdq.quantize(real, scales[2], middle, dtype))
    image = qdq.dequantize(qdq.input(1, 16, 32, 32, dtype="int8"), 0.1)
    filters = qdq.dequantize(dice.integers(-3, 4, (16, 16, 1, 1), np.int8), 0.1, 0)
    return qdq, [*outputs, qdq.quantize(qdq("Conv", image, filters), 0.1)]


def generated(folder, content):
    (folder / "codegen").mkdir(parents=True)
    (folder / "m.tflite").write_bytes(content)
    files, preprocessing = {"m": folder / "m.tflite"}, {"m": Preprocessing({}, "m.toml")}
    options = {"preprocessing": preprocessing, "allow_flex": False, "target_file": "t.toml"}
    generate(models=files, sources=files, folder=folder / "codegen", **options)
    return {path.name: path.read_bytes() for path in (folder / "codegen").rglob("*.*")}


def test_the_generated_files_are_the_same_in_any_folder(tmp_path):
    assert generated(tmp_path / "a", many_ports()) == generated(tmp_path / "另 b", many_ports())


def test_a_type_that_c_lacks_is_refused(tmp_path):
    net = Net()
    net.node("CAST", [net.input((2,), "float32")], net.tensor((2,), "float64", name="y"))
    with pytest.raises(EdgeError, match='"y" is float64, which the C interface lacks'):
        generated(tmp_path, net.build())


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("interpreted") / "project")
    for name, file in STREAMING.items():
        project.write(f"models/{name}.tflite", corpus(file).read_bytes())
    project.write("models/ports.tflite", many_ports())
    project.write("models/where.tflite", sized_as_it_runs())
    model = onnx.parser.parse_model(ONNX)
    model.graph.input[0].name = model.graph.node[1].input[0] = model.graph.node[3].input[1] = 'x"??/\n图' * 30
    project.write("models/m.onnx", model.SerializeToString())
    project.write("models/mixed.tflite", mixed_network()[0].build())
    project.write("models/ssd.tflite", ssd(tmp_path_factory.mktemp("ssd"), most=30).read_bytes())
    add_target(project, "litert", MODELS)
    qdq, outputs = rounding_cases()
    project.write("models/fused8.onnx", qdq.save(tmp_path_factory.mktemp("qdq"), *outputs).read_bytes())
    project.write("models/wide.onnx", detector(tmp_path_factory.mktemp("wide"), wide(10)).read_bytes())
    add_target(project, "ort", ["m", "fused8", "wide"], 'backend = "onnxruntime"')
    project.doit("image:litert", "verify:ort")
    return project


@pytest.mark.slow
@pytest.mark.parametrize("name", STREAMING)
def test_state_lasts_from_run_to_run_until_it_is_reset(project, name):
    host = Interpreter(str(corpus(STREAMING[name])))
    host.allocate_tensors()
    (port,), dice = host.get_input_details(), np.random.default_rng(0)
    shape = (40, *port["shape"])
    samples = dice.integers(-128, 128, shape, np.int8) if name == "wake" else dice.random(shape, np.float32) / 4
    wanted = np.stack([invoke_litert(host, [sample])[0] for sample in samples])
    with running(project, "litert", MODELS) as run:
        for _ in range(2):
            got = np.stack([run(name, sample, reset=at == 0)[0] for at, sample in enumerate(samples)])
            np.testing.assert_allclose(got, wanted, atol=1e-5)
        if name == "fused":
            assert np.abs(run(name, samples[1])[0] - wanted[1]).max() > 1e-3


@pytest.mark.slow
def test_litert_runs_layers_of_both_widths(project):
    dice, reference = np.random.default_rng(0), open_reference(project / "models/mixed.tflite", interpreted=True)
    inputs = [dice.integers(-128, 128, (1, 7, 6, 6), dtype) for dtype in (np.int8, np.int16)]
    with running(project, "litert", MODELS) as run:
        np.testing.assert_allclose(run("mixed", *inputs)[0], reference.run(inputs)[0], atol=reference.slack[0])


@pytest.mark.slow
def test_the_rows_that_an_ssd_leaves_unwritten_are_zero(project):
    offsets, reference = np.zeros((1, 40, 4), np.int8), open_reference(project / "models/ssd.tflite", interpreted=True)
    with running(project, "litert", MODELS) as run:
        for score in (127, -128):
            inputs = [offsets, np.full((1, 40, 4), score, np.int8)]
            for outputs in (run("ssd", *inputs), reference.run(inputs)):
                assert outputs[0].any() == outputs[2].any() == (score > 0)


@pytest.mark.slow
def test_every_output_reaches_its_own_place(project):
    a, b = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([10, 20, 30])
    with running(project, "litert", MODELS) as run:
        got = run("ports", a, b)
    assert [each.tolist() for each in got] == [(a + b).tolist(), b.tolist(), 141, (a + b).tolist()]


@pytest.mark.slow
def test_an_output_that_is_sized_as_it_runs_arrives_or_fails_the_run(project):
    with running(project, "litert", MODELS) as run:
        for _ in range(2):
            assert run("where", np.float32([1, 1, 1, 1]))[0].tolist() == [[0], [1], [2], [3]]
        with pytest.raises(EdgeError, match=r"(?s)returned 1.*models/where.tflite: LiteRtRunCompiledModel failed"):
            run("where", np.float32([1, 0, 1, 1]))


@pytest.mark.slow
def test_onnxruntime_takes_several_inputs_of_any_name_and_is_its_own_reference(project):
    x, k = np.float32([[1, 2, 3], [4, 5, 6]]), np.int64([2, -1, 3])
    with running(project, "ort", ["m"]) as run:
        got = run("m", x, k)
    assert [each.tolist() for each in got] == [(x * k).tolist(), 18, (x * k > x).tolist()]
    assert project.json("build/ort/verify.json")["models"]["m"]["reference"] == "onnxruntime"


@pytest.mark.slow
def test_the_reference_rounds_a_quantised_model_exactly_as_onnx_runtime_does_on_arm(project):
    assert project.json("build/ort/verify.json")["models"]["fused8"]["deployed"]["max_abs_error"] == 0


@pytest.mark.slow
def test_a_damaged_model_in_the_bundle_fails_the_run_with_the_reason(project):
    file = project / "build/ort/bundle/models/m.onnx"
    content, inputs = file.read_bytes(), [np.zeros((2, 3), np.float32), np.zeros(3, np.int64)]
    try:
        for damaged, message in ((bytes(len(content)), "CreateSession failed: "), (b"?", "built for another file")):
            file.unlink()
            file.write_bytes(damaged)
            with pytest.raises(EdgeError, match=message), running(project, "ort", ["m"]) as run:
                run("m", *inputs)
    finally:
        file.write_bytes(content)
