"""The readers of models, settings and samples give a result or our own error, with no hang and no huge allocation."""

import io
import zipfile

import numpy as np
import pytest

from build_rules.backends.nncase import caffe_source
from build_rules.backends.nncase.emit.program import build_program
from build_rules.backends.nncase.source import Normaliser
from build_rules.compiler.frontends.tflite.file import read_tflite
from build_rules.compiler.frontends.tflite.translate import tflite_graph
from build_rules.model.convert import kmodel_file, onnx_file, tflite_file
from build_rules.model.convert.kmodel.container import read_kmodel
from build_rules.model.samples.arrays import read_arrays
from build_rules.model.sniff import require_format
from build_rules.project.document import Document
from build_rules.project.model import Preprocessing
from build_rules.project.models import declared_model
from tests.backends.nncase.emit import handmade
from tests.backends.nncase.test_caffe import NETWORK, WEIGHTS, caffemodel
from tests.fuzzing import damage_text, fuzz
from tests.onnx_models import Qdq
from tests.tflite_layers import KINDS, side_by_side

pytestmark = pytest.mark.slow

TOML = b"""source = "m.onnx"  # A [comment
labels = 'labels.txt'
[input]
shape = [1, 3, 8, 8]
mean = [0.5, 0.5, 0.5]
[data]
test = \"\"\"data\"\"\"
"""


@pytest.fixture(scope="module")
def tflite_models():
    return [side_by_side(kind, 1) for kind in KINDS]


def test_the_reader_of_tflite_interfaces(tmp_path, tflite_models):
    def read(path):
        tflite_file.prepare(path, tmp_path / "copy.tflite", {}, "m.toml")
        return tflite_file.flex_operators(path), tflite_file.has_state(path)

    fuzz(tmp_path / "interface.tflite", tflite_models, read)


def test_the_reader_of_tflite_graphs(tmp_path, tflite_models):
    def read(path):
        return tflite_graph(read_tflite(path.read_bytes()))

    fuzz(tmp_path / "graph.tflite", tflite_models, read)


def test_the_reader_of_onnx_interfaces(tmp_path):
    def read(path):
        onnx_file.prepare(path, tmp_path / "copy.onnx", {}, "m.toml")
        return onnx_file.signature(tmp_path / "copy.onnx")

    qdq = Qdq()
    source = qdq.save(tmp_path, qdq.pair(qdq("Relu", qdq.dequantize(qdq.input(1, 4, dtype="int8")))))
    fuzz(tmp_path / "interface.onnx", [source.read_bytes()], read)


def test_the_reader_of_archives(tmp_path):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo("config.json"), "{}")
    fuzz(tmp_path / "model.keras", [stream.getvalue()], require_format)


def test_the_reader_of_kmodel_interfaces(tmp_path):
    def read(path):
        return kmodel_file.signature(path), kmodel_file.saturating(kmodel_file.canonical(path.read_bytes()))

    fuzz(tmp_path / "interface.kmodel", [handmade.kmodel()], read)


def test_the_reader_of_kmodel_programs(tmp_path):
    fuzz(tmp_path / "program.kmodel", [handmade.kmodel()], lambda path: build_program(read_kmodel(path.read_bytes())))


@pytest.mark.parametrize("damaged", ["prototxt", "caffemodel"])
def test_the_readers_of_caffe(tmp_path, damaged):
    network, weights, declared = tmp_path / "net.prototxt", tmp_path / "net.caffemodel", Preprocessing({}, "m.toml")
    network.write_text(NETWORK)
    weights.write_bytes(caffemodel({name: [array.ravel()[:2] for array in each] for name, each in WEIGHTS.items()}))
    as_layer = 'layer { type: "Input" top: "data" input_param { shape { dim: 1 dim: 3 dim: 8 dim: 10 } } }'
    newer = as_layer + NETWORK[NETWORK.index("layer {") :]

    def read(_):
        caffe_source.input_shapes(network, declared)
        caffe_source.prepare(network, weights, declared, tmp_path, Normaliser((1.0,) * 3, (0.0,) * 3, "NCHW"))

    if damaged == "prototxt":
        fuzz(network, [NETWORK.encode(), newer.encode()], read, damage_text)
    else:
        fuzz(weights, [weights.read_bytes()], read)


def test_the_reader_of_toml(tmp_path):
    fuzz(tmp_path / "model.toml", [TOML], lambda path: declared_model(Document(path)), damage_text)


def test_the_reader_of_arrays(tmp_path):
    streams = {save: io.BytesIO() for save in (np.save, np.savez, np.savez_compressed)}
    for save, stream in streams.items():
        save(stream, np.arange(24, dtype=np.float32).reshape(2, 12))
    fuzz(
        tmp_path / "samples.npz",
        [stream.getvalue() for stream in streams.values()],
        lambda file: list(read_arrays(file, 1)),
    )
