"""`onnx:M` and `tflite:M` on files that are already in those formats."""

import io
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest

from build_rules.base.errors import EdgeError
from build_rules.model.convert import onnx_file
from build_rules.model.convert.reference import read_signature
from build_rules.model.sniff import require_format
from tests.corpus import corpus
from tests.model.in_process import refusal
from tests.projects import REPOSITORY, Project

DIGITS = (REPOSITORY / "models/digits.tflite").read_bytes()


def scaler(shape, factor=2.0):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> scaler (float[{shape}] x) => (float[{shape}] y) {{ y = Mul(x, w) }}'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(4, factor, np.float32), "w"))
    return model


def archive(member):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as file:
        file.writestr(member, "{}")
    return content.getvalue()


def save_with_external_data(model, path):
    path.parent.mkdir(exist_ok=True)
    path.with_name("weights.data").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="weights.data", size_threshold=0)


@pytest.mark.parametrize(
    ("shape", "declared", "pinned"), [("batch, 4", {}, [1, 4]), ("batch, time, 4", {"": (2, 5, 4)}, [2, 5, 4])]
)
def test_symbolic_dimensions_are_pinned(tmp_path, shape, declared, pinned):
    onnx.save(scaler(shape), tmp_path / "in.onnx")
    onnx_file.prepare(tmp_path / "in.onnx", tmp_path / "out.onnx", declared, "m.toml")
    session = onnxruntime.InferenceSession(tmp_path / "out.onnx")
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == pinned


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({}, r"symbolic dimension: \[batch, time, 4\]\n  fix: give every dimension as `shape"),
        ({"": (1, 5, 3)}, r"shape = \[1, 5, 3\] does not fit"),
        ({"X": (1, 5, 4)}, 'unknown input "X"; did you mean "x"'),
    ],
)
def test_a_shape_that_cannot_be_pinned_is_refused(tmp_path, declared, message):
    onnx.save(scaler("batch, time, 4"), tmp_path / "in.onnx")
    with pytest.raises(EdgeError, match=message):
        onnx_file.prepare(tmp_path / "in.onnx", tmp_path / "out.onnx", declared, "m.toml")


@pytest.mark.slow
def test_external_data_is_an_input_of_the_step(tmp_path):
    project = Project(tmp_path / "project", empty_store=True)
    for factor in (2, 3):
        save_with_external_data(scaler("1, 4", factor), project / "models/m.onnx")
        output = project.doit("onnx:m")
        session = onnxruntime.InferenceSession(project / "build/models/m/m.onnx")
        assert session.run(None, {"x": np.ones((1, 4), np.float32)})[0].tolist() == [[factor] * 4]
    assert "models/weights.data changed" in output
    (project / "models/weights.data").unlink()
    assert "models/m.onnx: models/weights.data does not exist" in refusal(project, "onnx:m")


def test_external_data_must_lie_within_the_models_folder(tmp_path):
    project = Project(tmp_path / "project")
    save_with_external_data(scaler("1, 4"), project / "models/m.onnx")
    model = onnx.load(project / "models/m.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../dodo.py"
    project.write("models/m.onnx", model.SerializeToString())
    assert "refers to ../dodo.py, outside its own folder" in refusal(project, "onnx:m")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.tflite", b"", "the file is empty"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\noid", "Git LFS pointer"),
        ("m.tflite", DIGITS[:4000], "damaged\n  it refers to data that is not within its 4,000 bytes\n  fix"),
        ("m.onnx", scaler("1, 4").SerializeToString()[:40], "damaged\n  its 40 bytes cannot be decoded as ONNX\n"),
        ("m.onnx", DIGITS, "it looks like a TFLite model"),
        ("m.tflite", scaler("1, 4").SerializeToString(), "it looks like an ONNX model"),
        ("m.h5", DIGITS, "this is not a .h5 model; it looks like a TFLite model"),
        ("m.keras", archive("config.json")[:-9], "cut short or damaged"),
        ("m.pt", archive("m/archive_format"), "give it the suffix .pt2"),
        ("m.pt", b"\x80\x02}", "nothing without its class"),
        ("m.tflite", b"\n<!DOCTYPE html>", "it looks like a web page"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(EdgeError, match=message):
        (read_signature if name.endswith(("onnx", "tflite")) else require_format)(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "precision"),
    [("kws_ref_model", "int8"), ("kws_ref_model_float32", "dynamic"), ("ad01_fp32", "float32")],
)
def test_precision_is_read_from_the_contents_not_the_name(name, precision):
    assert read_signature(corpus(f"mlperf-tiny/{name}.tflite")).precision == precision


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"version https://git-lfs.github.com/spec/v1\n", "weights.data: this is a Git LFS"), (b"cut", "cut short")],
)
def test_external_data_that_is_not_all_there_is_explained(tmp_path, content, message):
    save_with_external_data(scaler("1, 4"), tmp_path / "in.onnx")
    (tmp_path / "weights.data").write_bytes(content)
    with pytest.raises(EdgeError, match=message):
        onnx_file.prepare(tmp_path / "in.onnx", tmp_path / "out.onnx", {}, "m.toml")


def test_an_input_of_unknown_rank_takes_the_declared_shape(tmp_path):
    onnx.save(scaler(""), tmp_path / "in.onnx")
    with pytest.raises(EdgeError, match='the input "x" has no shape'):
        onnx_file.prepare(tmp_path / "in.onnx", tmp_path / "out.onnx", {}, "m.toml")
    onnx_file.prepare(tmp_path / "in.onnx", tmp_path / "out.onnx", {"": (2, 4)}, "m.toml")
    assert read_signature(tmp_path / "out.onnx").outputs[0].shape == (2, 4)


def test_a_model_in_half_precision_is_not_called_float32(tmp_path):
    text = '<ir_version: 8, opset_import: ["": 17]> half (float16[1, 4] x) => (float16[1, 4] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    assert read_signature(tmp_path / "m.onnx").precision == "float16"


def test_a_scale_may_be_a_constant_node_with_a_plain_number(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17]> scaled (int8[4] x) => (float[4] y) {
        scale = Constant<value_float = 0.25>()
        y = DequantizeLinear(x, scale)
    }"""
    onnx.checker.check_model(model := onnx.parser.parse_model(text), full_check=True)
    onnx.save(model, tmp_path / "m.onnx")
    assert read_signature(tmp_path / "m.onnx").inputs[0].scale == 0.25
