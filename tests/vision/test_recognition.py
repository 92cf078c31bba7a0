"""`init` tells a detector by its shapes, and asks a YOLO how it was exported."""

import numpy as np
import pytest
from msgspec import convert
from PIL import Image

from build_rules.base.signature import Signature, Tensor
from build_rules.cli.detectors import recognise_detector
from build_rules.model.convert.reference import open_reference, read_signature
from build_rules.model.samples import boxes
from build_rules.model.samples.detector import open_detector
from build_rules.project.schema import Detect, InputSpec
from tests.corpus import corpus
from tests.vision import publishers
from tests.vision.host import feeds_of

FLOAT, BYTES = Tensor("x", "float32", (1, 64, 96, 3)), Tensor("x", "uint8", (1, 64, 96, 3), 1 / 128, 128)


def recognised(tensor, shape, value=0.0, last="CONCATENATION"):
    signature = Signature((tensor,), (Tensor("y", "float32", shape),), "float32", ("CONV_2D", last), ())
    return recognise_detector(signature, lambda inputs: [np.full(shape, value, np.float32)])


def test_each_family_is_told_by_its_outputs():
    assert recognised(FLOAT, (1, 84, 126), 0.5).detect == {"decoder": "yolov8", "coordinates": "normalised"}
    assert recognised(FLOAT, (1, 378, 6), 90).detect == {
        "decoder": "yolov5",
        "coordinates": "pixels",
        "full_score": 100,
    }
    assert recognised(FLOAT, (1, 126, 85)).input["range"] == [0, 255]
    assert recognised(FLOAT, (1, 8, 12, 3), last="SOFTMAX") == (
        {"range": [0, 1], "resize": "crop"},
        {"decoder": "fomo"},
    )
    assert recognised(BYTES, (), last="TFLite_Detection_PostProcess") == ({}, {"decoder": "ssd"})


@pytest.mark.parametrize("shape", [(1, 1000), (1, 1, 1, 10), (1, 8, 12, 32), (1, 32, 48, 2), (1, 24, 37), (1, 96, 80)])
def test_other_models_are_no_detectors(shape):
    assert recognised(FLOAT, shape, last="SOFTMAX" if shape != (1, 8, 12, 32) else "CONV_2D") is None
    assert recognised(Tensor("x", "float32", (1, 640)), shape) is None


@pytest.mark.slow
@pytest.mark.parametrize(("name", "class_index"), [("cat", 15), ("grace_hopper", 0)])
def test_with_the_keys_that_it_gives_yolox_finds_the_cat_and_the_person(name, class_index):
    model, file = corpus("nncase/yolox_nano_224.onnx"), corpus(f"coral/{name}.bmp")
    signature, run = read_signature(model), open_reference(model).run
    tables = recognise_detector(signature, run)
    feeds = feeds_of(signature.inputs[0], convert(tables.input, InputSpec))
    detector = open_detector(convert(tables.detect, Detect), feeds, signature.outputs, "m.toml")
    outputs, size = run([feeds[0].from_image(file)]), Image.open(file).size
    ours = boxes.in_picture(detector, boxes.decode(detector, outputs, signature.outputs), size)
    theirs = np.array(publishers.yolox(outputs[0], 224, 224)) * [*[max(size) / 224] * 4, 1, 1]
    np.testing.assert_allclose(ours, theirs.clip(0, [*size, *size, 1, 80]), atol=1)
    assert ours[0, 5] == class_index
    assert ours[0, 4] > 0.7
