"""Caffe cannot be installed, so the oracle is the same network in ONNX, run by onnxruntime."""

import pytest

from tests.backends.nncase.bench import BY_CHANNEL, PICTURE, assert_close, normalised, onnx_answers, pixels
from tests.compiler.onnx_models import node, normal

pytestmark = pytest.mark.slow

# With what nncase alone cannot take: the older input, a convolution with no bias, `stride_h`, and Dropout.
NETWORK = """
name: "small"  # A comment { with a brace.
input: "data"
input_dim: [10, 3, 8, 10]
layer {
  name: "conv1" type: "Convolution" bottom: "data" top: "conv1"
  convolution_param: { num_output: 4 kernel_size: 3 pad: 1 bias_term: false }
}
layer { name: "relu1" type: "ReLU" bottom: "conv1" top: "conv1" }
layer { name: "drop1" type: "Dropout" bottom: "conv1" top: "conv1" }
layer {
  name: "conv2" type: "Convolution" bottom: "conv1" top: "conv2"
  convolution_param { num_output: 2 kernel_size: 5 stride_h: 1 stride_w: 2 }
}
"""
WEIGHTS = {"conv1": [normal(4, 3, 3, 3)], "conv2": [normal(2, 4, 5, 5), normal(2)]}


def caffemodel(weights):
    """Written by Google's protobuf library, from as much of caffe.proto as it takes."""
    from google.protobuf import descriptor_pb2, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    messages = {
        "Shape": [("dim", 1, kinds.TYPE_INT64)],
        "Blob": [("shape", 7, "Shape"), ("data", 5, kinds.TYPE_FLOAT)],
        "Layer": [("name", 1, kinds.TYPE_STRING), ("phase", 10, kinds.TYPE_INT32), ("blobs", 7, "Blob")],
        "Net": [("layer", 100, "Layer")],
    }
    file = descriptor_pb2.FileDescriptorProto(name="caffe.proto", syntax="proto3")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for key, number, kind in fields:
            label = kinds.LABEL_OPTIONAL if key in ("name", "shape", "phase") else kinds.LABEL_REPEATED
            message.field.add(
                name=key, number=number, label=label, **{"type_name" if kind in messages else "type": kind}
            )
    net = message_factory.GetMessages([file])["Net"]()
    for name, arrays in weights.items():
        blobs = [{"shape": {"dim": array.shape}, "data": array.ravel().tolist()} for array in arrays]
        net.layer.add(name=name, phase=1, blobs=blobs)
    return net.SerializeToString()


def declare(bench, network=NETWORK, weights=WEIGHTS):
    bench.write("net.caffemodel", weights if isinstance(weights, bytes) else caffemodel(weights))
    bench.declare(bench.write("net.prototxt", network), pixels(), f"shape = {list(PICTURE)}\n{BY_CHANNEL}")


def test_a_caffe_model_is_repaired_folded_and_placed(bench):
    declare(bench)
    assert "nncase-simulator against nncase-unquantised" in bench.passes().summary
    nodes = [node("Conv", "x a", "c", pads=[1] * 4), node("Relu", "c", "r"), node("Conv", "r b d", "y", strides=[1, 2])]
    twin = bench.onnx(nodes, dict(zip("abd", [*WEIGHTS["conv1"], *WEIGHTS["conv2"]], strict=True)))
    assert_close(bench.simulate(pixels()), onnx_answers(twin, normalised(pixels())))
    placed = [(layer["name"], layer["device"]) for layer in bench.layers if layer["operator"] == "Conv2D"]
    assert placed == [("normalise_input", "KPU"), ("conv1", "KPU"), ("conv2", "CPU")]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": {"conv1": WEIGHTS["conv1"]}}, 'net.caffemodel: there are no weights for the layer "conv2"'),
        ({"weights": caffemodel(WEIGHTS)[:-9]}, "net.caffemodel: the model is cut short"),
        ({"network": NETWORK[:-3]}, "net.prototxt: this is not a .prototxt file: a brace is not closed"),
        ({"network": NETWORK.replace("layer ", "layers ")}, "Caffe's first format"),
        ({"network": NETWORK.replace('input: "data"', "")}, "the network has no input"),
        ({"network": NETWORK.replace('"ReLU"', '"LRN"')}, "net.prototxt: nncase 1.9 cannot compile the operator LRN"),
    ],
)
def test_a_bad_caffe_model_is_refused(bench, change, message):
    declare(bench, **change)
    assert message in bench.refusal()
