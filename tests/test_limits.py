"""Beyond a limit, an input is refused by name and in little memory. Just within it, it is read."""

import io
import json
import re
import struct
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from build_rules.backends.nncase.caffe_format import field, read_prototxt
from build_rules.backends.tvm.codegen import generate
from build_rules.base import limits
from build_rules.base.errors import EdgeError
from build_rules.base.signature import Tensor
from build_rules.base.text import read_text
from build_rules.compiler.frontends.onnx import folding as onnx_folding
from build_rules.model.convert import onnx_file, tflite_file
from build_rules.model.samples.arrays import read_arrays
from build_rules.model.samples.dataset import Reader
from build_rules.model.samples.detector import open_detector
from build_rules.model.samples.images import read_image
from build_rules.model.sniff import require_format
from build_rules.project.document import Document
from build_rules.project.model import Preprocessing
from build_rules.project.models import bare_model, load_models
from build_rules.project.schema import Detect, Sensor
from tests.compiler.ml_models import ensemble, ml_model
from tests.compiler.onnx_models import node, save_onnx
from tests.projects import REPOSITORY
from tests.tflite_models import Net

DEEPEST = limits.NESTING.most


def with_peak(function, *arguments, **keywords):
    """Return the function's result, and the most bytes that it had allocated at once."""
    tracemalloc.start()
    try:
        return function(*arguments, **keywords), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def refusal(function, *arguments, **keywords):
    caught, peak = with_peak(pytest.raises, EdgeError, function, *arguments, **keywords)
    assert peak < 20e6
    assert caught.value.fix
    return str(caught.value)


def hollow(path, size, head=b"x"):
    """A file that takes no room on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as stream:
        stream.write(head)
        stream.truncate(size)
    return path


def claiming(path, member, size):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(member, "{}")
        archive.getinfo(member).file_size = size
    return path


def test_the_manual_states_every_limit():
    stated = re.findall(r"^\| [^|]+ \| (\d[\d,]* [A-Za-z]+) \|", (REPOSITORY / "docs/limits.md").read_text(), re.M)
    assert sorted(stated) == sorted(str(each) for each in vars(limits).values() if isinstance(each, limits.Limit))


@pytest.mark.parametrize("large", ["m.tflite", "m.caffemodel", "m/variables/variables.data-00000-of-00001"])
def test_every_part_of_a_model_counts(tmp_path, monkeypatch, large):
    monkeypatch.chdir(tmp_path)
    source = {"m.tflite": large, "m.caffemodel": "m.prototxt"}.get(large, "m")
    hollow(Path("models", "m/saved_model.pb" if source == "m" else source), 1)
    hollow(Path("models", large), limits.MODEL_BYTES.most - 1)
    assert load_models(())["m"].name == "m"
    hollow(Path("models", large), limits.MODEL_BYTES.most + 1)
    assert "the limit is 2 GB" in str(load_models(())["m"])
    assert "the limit is 2 GB" in refusal(bare_model, Path("models", source))


def test_a_step_may_replace_the_oversized_model_that_it_wrote(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = hollow(Path("models/m.onnx"), 3 << 30)
    assert load_models([path])["m"].name == "m"
    assert "the limit is 2 GB" in refusal(onnx_file.external_data, path)


def test_the_data_files_of_onnx_count_before_they_are_inputs(tmp_path):
    path = save_onnx(tmp_path, [node("Add", "x w", "y")], {"x": (4,)}, {"w": np.ones(4, np.float32)})
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="w.data", size_threshold=0)
    hollow(tmp_path / "w.data", 3 << 30)
    assert "with its data files, the model has" in refusal(onnx_file.external_data, path)


def test_archives_are_refused_by_what_they_unpack_to(tmp_path):
    keras, samples = claiming(tmp_path / "m.keras", "config.json", 3 << 30), tmp_path / "s.npz"
    assert "m.keras: the model unpacks to 3,221,225,472 bytes" in refusal(require_format, keras)
    assert "s.npz: the archive unpacks to 5,368,709,120" in refusal(
        next, read_arrays(claiming(samples, "x.npy", 5 << 30), 1)
    )


def test_an_array_is_not_allocated_on_its_headers_word(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (1 << 28,)})
    (tmp_path / "s.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "s.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    for name in ("s.npy", "s.npz"):
        assert "declared as float32[268435456], but has only 128 bytes" in refusal(
            next, read_arrays(tmp_path / name, 1)
        )


def test_a_tiny_model_that_declares_a_huge_tensor_is_refused(tmp_path):
    words, copy = "is [1, 65536, 65536], or 4,294,967,296 elements", tmp_path / "copy"
    net, huge = Net(), (1, 65536, 65536)
    net.softmax(net.input(huge))
    assert words in refusal(tflite_file.prepare, net.save(tmp_path), copy, {}, "m.toml")
    path = save_onnx(tmp_path, [node("Relu", "x", "y")], {"x": huge})
    assert words in refusal(onnx_file.prepare, path, copy, {}, "m.toml")
    path = save_onnx(tmp_path, [node("Relu", "x", "y")], {"x": (1, "h", "w")})
    assert f'm.toml: the tensor "x" {words}' in refusal(onnx_file.prepare, path, copy, {"": huge}, "m.toml")


def test_a_huge_constant_is_refused_before_it_is_computed(tmp_path):
    nodes = [node("Abs", "s", "t"), node("ConstantOfShape", "t", "c"), node("ReduceSum", "c", "r", keepdims=0)]
    path = save_onnx(tmp_path, [*nodes, node("Add", "x r", "y")], {"x": (1,)}, {"s": np.int64([1 << 15, 1 << 14])})
    assert 'the tensor "c" is [32768, 16384]' in refusal(onnx_folding.fold, onnx.load(path))


def test_nodes_are_counted(tmp_path, monkeypatch):
    net = Net()
    net.softmax(net.softmax(net.input((1, 4))))
    paths = net.save(tmp_path), save_onnx(tmp_path, [node("Relu", "x", "a"), node("Relu", "a", "y")], {"x": (1,)})
    for reader, path in zip((tflite_file, onnx_file), paths, strict=True):
        monkeypatch.setattr(limits, "NODES", limits.NODES._replace(most=2))
        assert len(reader.signature(path).operators) == 2
        monkeypatch.setattr(limits, "NODES", limits.NODES._replace(most=1))
        assert f"{path.name}: the model has 2 nodes" in refusal(reader.signature, path)


def test_the_nodes_of_all_forests_are_counted(tmp_path, monkeypatch):
    tables = ensemble(np.random.default_rng(0), "target", [[0]] * 3)
    model = ml_model("TreeEnsembleRegressor", np.zeros((1, 4), np.float32), n_targets=1, **tables)
    model.graph.node.append(model.graph.node[0])
    onnx.save(model, path := tmp_path / "m.onnx")
    count = 2 * len(tables["nodes_nodeids"])
    monkeypatch.setattr(limits, "TREE_NODES", limits.TREE_NODES._replace(most=count))
    assert onnx_file.external_data(path) == []
    monkeypatch.setattr(limits, "TREE_NODES", limits.TREE_NODES._replace(most=count - 1))
    assert f"m.onnx: the model's decision trees have {count} nodes" in refusal(onnx_file.external_data, path)


def test_a_front_end_file_and_a_manifest_are_limited(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hollow(Path("models/front.tflite"), 3 << 30)
    Path("models/m.toml").write_text('source = "m.onnx"\naudio.features = "front.tflite"')
    assert "models/front.tflite: the model has 3,221,225,472 bytes" in str(load_models(())["m"])
    assert "the limit is 1 MB" in refusal(bare_model, hollow(Path("hey.json"), 1 << 40))


@pytest.mark.parametrize(
    ("table", "most"),
    [
        ('camera = {format = "GRAY", width = 8, height = %d}', 8192),
        ('detect = {decoder = "ssd", max_boxes = %d}', 1000),
    ],
)
def test_a_frame_and_the_boxes_of_a_picture_are_limited(tmp_path, monkeypatch, table, most):
    monkeypatch.chdir(tmp_path)
    file = hollow(Path("models/m.toml"), 1)
    file.write_text(f'source = "m.onnx"\n{table % most}')
    assert load_models(())["m"].name == "m"
    file.write_text(f'source = "m.onnx"\n{table % (most + 1)}')
    with pytest.raises(EdgeError, match=f"m.toml:2.* must be a whole number from 1 to {most}, not"):
        load_models(())
    assert f" {most:,} " in (REPOSITORY / "docs/limits.md").read_text()


def test_the_candidates_of_a_detector_are_counted():
    def detector(rows):
        feeds = Reader([Tensor("x", "float32", (1, 64, 64, 3))], Preprocessing({}, "m.toml")).feeds
        return open_detector(Detect("yolov8"), feeds, [Tensor("y", "float32", (1, 6, rows))], "m.toml")

    assert detector(1_000_000).classes == 2
    assert "m.toml: the model's output has 1,000,001 boxes" in refusal(detector, 1_000_001)


def test_the_windows_of_a_csv_file_are_limited():
    declared = Preprocessing({}, "m.toml", sensor=Sensor(("ax",), step=1))
    stream = Reader([Tensor("x", "float32", (1, 1000))], declared).stream
    words = "with a step of 1, the 1,999,001 inputs for a file of 2,000,000 rows would have"
    assert words in refusal(stream.windows, np.broadcast_to(np.float32(0), (2_000_000, 1)))


@pytest.mark.slow
def test_a_long_chain_of_elementwise_nodes_compiles(tmp_path):
    nodes = [node("Sigmoid", f"x{at}", f"x{at + 1}") for at in range(130)]
    path = save_onnx(tmp_path, nodes, {"x0": (1, 8)}, outputs="x130")
    generate(models={"net": path}, folder=tmp_path, isa="xtensa")
    assert len(json.loads((tmp_path / "net.json").read_text())["layers"]) == 3


def nested_onnx(path, levels):
    output = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1])
    graph = innermost = onnx.GraphProto(output=[output]).SerializeToString()
    for _ in range(levels):
        graph = field(1, field(5, field(6, graph))) + innermost  # A node, its attribute, and that one's graph.
    path.write_bytes(
        onnx.ModelProto(ir_version=8, opset_import=[{"version": 17}]).SerializeToString() + field(7, graph)
    )
    return onnx_file.read(path)


def nested_text(read, write):
    def run(path, levels):
        path.write_text(write(levels))
        return read(path)

    return run


NESTED = {
    "m.onnx": nested_onnx,
    "m.prototxt": nested_text(read_prototxt, lambda levels: "a {" * levels + "}" * levels),
    "arrays.toml": nested_text(Document, lambda levels: "a = " + "[" * levels + "]" * levels),
    "tables.toml": nested_text(Document, lambda levels: "a = " + "{a = " * levels + "1" + "}" * levels),
    "dots.toml": nested_text(Document, lambda levels: ".".join(['"a"'] * levels) + " = 1.5"),
}


@pytest.mark.parametrize("name", NESTED)
def test_nesting_is_limited(tmp_path, name):
    assert NESTED[name](tmp_path / name, DEEPEST)
    for levels in (DEEPEST + 1, 2000):
        assert re.search(rf"{name}.* more than {DEEPEST} levels", refusal(NESTED[name], tmp_path / name, levels))


def test_texts_comments_and_lists_of_toml_are_no_nesting(tmp_path):
    signs = "[{." * 50
    lines = [f'a = "\\"{signs}"', f"b = '{signs}' # {signs}", f'c = """\n"{signs}""""', f"d = '''\n{signs}'''"]
    (tmp_path / "m.toml").write_text("\n".join([*lines, f"e = {[[0.5]] * 50}", f"f = {[0.5] * 50}"]))
    assert len(Document(tmp_path / "m.toml").data) == 6


def test_text_is_limited(tmp_path):
    assert "the limit is 1 MB" in refusal(Document, hollow(tmp_path / "m.toml", (1 << 20) + 1))
    assert "the limit is 16 MB" in refusal(read_text, hollow(tmp_path / "labels.txt", 1 << 40))


@pytest.mark.parametrize(("side", "words"), [(16384, "cannot read"), (16385, "268,435,456 pixels"), (10**5, "pixels")])
def test_a_picture_is_refused_by_its_header(tmp_path, side, words):
    header = b"IHDR" + struct.pack(">II5B", side, side, 1, 0, 0, 0, 0)
    content = b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\x09IDAT"
    (tmp_path / "s.png").write_bytes(content)
    assert words in refusal(read_image, tmp_path / "s.png")
