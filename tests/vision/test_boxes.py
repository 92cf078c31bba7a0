"""The firmware's decoders and the host's give the boxes of the models' publishers."""

import ctypes

import numpy as np
import pytest
from PIL import Image

from build_rules.base.errors import EdgeError
from build_rules.base.signature import Tensor
from build_rules.model.samples import boxes
from build_rules.model.samples.detector import class_labels, open_detector
from build_rules.model.samples.values import dequantise, quantise
from build_rules.project.schema import Detect, InputSpec
from tests.vision import publishers
from tests.vision.host import PIXELS, Hollow, feeds_of, picture

SIZE = WIDTH, HEIGHT = 96, 64
CELLS = 12 * 8 + 6 * 4 + 3 * 2
INPUT = picture(*SIZE)
slow = pytest.mark.slow


def floats(*shapes):
    return [Tensor(f"y{at}", "float32", shape) for at, shape in enumerate(shapes)]


def detector_of(table, tensors, spec=PIXELS):
    return open_detector(table, feeds_of(INPUT, spec), tensors, "m.toml")


def both(model, detector, arrays, size=SIZE):
    """Return the firmware's boxes, which must be the host's."""
    ours = model.boxes(arrays, size)
    hosts = boxes.in_picture(detector, boxes.decode(detector, arrays, model.code.outputs), size)
    np.testing.assert_allclose(ours, hosts, rtol=1e-5, atol=1e-4)
    return ours


def yolo_output(generator, decoder, unit):
    rows = CELLS * (3 if decoder == "yolov5" else 1)
    places = generator.uniform([0, 0, 0.1, 0.1], [1, 1, 0.6, 0.6], (rows, 4)) * np.resize(unit, 4)
    scores = generator.random((rows, 3 + (decoder != "yolov8"))) ** generator.choice([0.3, 2, 30])
    table = np.hstack([generator.uniform(-1, 1.5, (rows, 4)) if decoder == "yolox" else places, scores])
    return (table.T if decoder == "yolov8" else table)[None]


@slow
@pytest.mark.parametrize(
    ("keys", "unit", "dtype", "scale", "zero_point"),
    [
        ({"decoder": "yolox"}, 1, "float32", 0, 0),
        ({"decoder": "yolox", "transposed": True}, 1, "int8", 1 / 64, -20),
        ({"decoder": "yolov5"}, SIZE, "int16", 1 / 256, 0),
        ({"decoder": "yolov5", "coordinates": "normalised"}, (1, 1), "uint8", 1 / 128, 3),
        ({"decoder": "yolov5", "coordinates": "pixels", "full_score": 64}, SIZE, "int8", 0.5, -128),
        ({"decoder": "yolov8"}, (1, 1), "int8", 1 / 128, -128),
        ({"decoder": "yolov8", "transposed": True}, SIZE, "float32", 0, 0),
    ],
)
def test_a_yolo_gives_its_publishers_boxes(tmp_path, keys, unit, dtype, scale, zero_point):
    table, generator = Detect(max_boxes=1000, **keys), np.random.default_rng(0)
    axes = (0, 2, 1) if table.transposed else (0, 1, 2)
    tensor = Tensor("y", dtype, yolo_output(generator, table.decoder, unit).transpose(axes).shape, scale, zero_point)
    model, detector = Hollow(tmp_path, INPUT, outputs=[tensor], detect=table), detector_of(table, [tensor])
    full = np.array([1] * 4 + [table.full_score] * 4) if table.full_score != 1 else 1
    counts = []
    for _ in range(8):
        stored = quantise((yolo_output(generator, table.decoder, unit) * full).transpose(axes), tensor)
        real = dequantise(stored, tensor).transpose(axes) / full
        theirs = getattr(publishers, table.decoder)(real, *((1, 1) if unit == SIZE else SIZE))
        theirs = np.reshape(theirs, (-1, 6)).clip(0, [*SIZE, *SIZE, 1, 9])
        ours = both(model, detector, [stored])
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
        np.testing.assert_array_equal(model.boxes([stored], SIZE, room=2), ours[:2])
        assert (boxes.check_values(detector, [stored], [tensor]) is None) == (unit == 1 or "coordinates" in keys)
        counts.append(len(ours))
    assert max(counts) > 48  # More than one batch of candidates.
    if dtype == "float32":
        stored.flat[::7], stored.flat[::11] = np.nan, np.inf
        both(model, detector, [stored])


@slow
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1)])
def test_an_ssds_outputs_may_be_in_either_order(tmp_path, order):
    corners = [[[0.25, 0.5, 0.75, 1.5], [0.25, 0.5, 0.75, 1], [0, 0, 0.5, 0.25], [0, 0, 1, 1]]]
    arrays = [np.float32(each) for each in (corners, [[2, 2, 0, 1]], [[0.9, 0.5, 0.2, 0.8]], [3])]
    arrays = [arrays[at] for at in order]
    tensors = floats(*(each.shape for each in arrays))
    (tmp_path / "labels.txt").write_text('???\nperson\n"bi\\cycle"\ncar\n')
    model = Hollow(tmp_path, INPUT, outputs=tensors, detect=Detect("ssd"), labels=str(tmp_path / "labels.txt"))
    found = both(model, detector_of(Detect("ssd"), tensors), arrays, (200, 100))
    np.testing.assert_allclose(found, [[100, 25, 200, 75, 0.9, 2], [100, 25, 200, 75, 0.5, 2]], rtol=1e-6)
    model.library.m_label.restype = ctypes.c_char_p
    assert [model.library.m_label(at) for at in (-1, 0, 1, 3)] == [b"", b"person", b'"bi\\cycle"', b""]
    for arguments in ((None, 1, 9, 9), (bytes(24), -1, 9, 9), (bytes(24), 1, 0, 9)):
        assert model.library.m_boxes(*arguments) == -1


@slow
@pytest.mark.parametrize("transposed", [False, True])
def test_fomo_joins_the_cells_of_a_class_that_touch(tmp_path, transposed):
    table, axes = Detect("fomo", min_score=0.5, transposed=transposed), (0, 3, 1, 2) if transposed else (0, 1, 2, 3)
    cells = np.zeros((1, 8, 12, 3))
    for y, x, channel, score in ((0, 0, 1, 0.75), (1, 1, 1, 0.5), (1, 2, 2, 0.875), (7, 11, 1, 0.625), (4, 4, 1, 0.25)):
        cells[0, y, x, channel] = score
    cells[..., 0] = 1 - cells.sum(axis=3)
    tensor = Tensor("y", "int8", cells.transpose(axes).shape, 1 / 256, -128)
    model, detector = Hollow(tmp_path, INPUT, outputs=[tensor], detect=table), detector_of(table, [tensor])
    found = both(model, detector, [quantise(cells.transpose(axes), tensor)])
    assert found.tolist() == [[16, 8, 24, 16, 0.875, 1], [0, 0, 16, 16, 0.75, 0], [88, 56, 96, 64, 0.625, 0]]
    generator = np.random.default_rng(0)
    for power in (1, 4, 8, 16):
        both(model, detector, [quantise(generator.random(tensor.shape) ** power, tensor)])


@slow
@pytest.mark.parametrize(
    "keys", [{}, {"resize": "crop"}, {"resize": "letterbox"}, {"resize": "letterbox", "align": "top-left"}]
)
def test_a_box_lands_on_what_the_model_saw(tmp_path, keys):
    spec, table = InputSpec(range=(0, 255), **keys), Detect("yolov8", coordinates="pixels")
    tensors = floats((1, 5, CELLS))
    model, detector = Hollow(tmp_path, INPUT, spec, tensors, detect=table), detector_of(table, tensors, spec)
    for size, square in (((400, 120), (150, 30, 230, 90)), ((200, 300), (60, 110, 160, 190))):
        image = Image.new("L", size)
        image.paste(255, square)
        seen = model.set_frame(image.tobytes(), *size, "GRAY")[0, ..., 0]
        x0, y0, x1, y1 = Image.fromarray(seen > 127).getbbox()
        output = np.zeros((1, 5, CELLS), np.float32)
        output[0, :, 0] = (x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0, 1
        np.testing.assert_allclose(both(model, detector, [output], size)[0, :4], square, atol=2.5)


@pytest.mark.parametrize(
    ("decoder", "shapes", "words"),
    [
        ("yolox", [(1, 100, 85)], ["[1, 126, 5 + classes] for 96x64", "gives [1, 100, 85]"]),
        ("yolox", [(1, 1000)], ["[1, 126, 5 + classes]", "gives [1, 1000]"]),
        ("yolov5", [(1, 84, CELLS)], ["[1, 378, 5 + classes]", "gives [1, 84, 126]", 'set decoder = "yolov8"']),
        ("yolov8", [(1, CELLS, 85)], ["[1, 4 + classes, 126]", 'decoder = "yolox"; or', "transposed = true"]),
        ("yolov8", [(1, 378, 85)], ["gives [1, 378, 85]", 'set decoder = "yolov5"']),
        ("yolov8", [(1, 116, CELLS), (1, 32, 16, 24)], ["one output of", "[1, 116, 126] and [1, 32, 16, 24]"]),
        ("ssd", [(1, 50, 4), (1, 50, 2)], ["boxes [1, N, 4]", "[1, 50, 4] and [1, 50, 2]"]),
        ("fomo", [(1, 2, 8, 12)], ["[1, 8, 12, 1 + classes]", "gives [1, 2, 8, 12]", "transposed = true"]),
    ],
)
def test_a_shape_that_does_not_suit_the_decoder_is_named_with_both_sizes(decoder, shapes, words):
    with pytest.raises(EdgeError) as caught:
        detector_of(Detect(decoder), floats(*shapes))
    assert all(each in str(caught.value) for each in words), caught.value


@pytest.mark.parametrize(
    ("keys", "row", "words"),
    [
        ({"decoder": "yolov5", "coordinates": "pixels"}, (0.9, 0.5, 0.1, 0.1, 1, 1), 'coordinates = "normalised"'),
        ({"decoder": "yolov5", "coordinates": "normalised"}, (90, 5, 9, 9, 1, 1), 'coordinates = "pixels"'),
        ({"decoder": "yolov5"}, (90, 5, 9, 9, 85, 99), "full_score = 100"),
        ({"decoder": "yolov5"}, (0.5, 0.5, -1, 1, 1, 1), 'decoder = "yolox"'),
        ({"decoder": "yolox"}, (0.5, 0.5, 1, 1, -7, 3), "sigmoid"),
        ({"decoder": "yolox"}, (50, 30, 9, 9, 1, 1), 'decoder = "yolov5"'),
    ],
)
def test_values_that_contradict_the_table_are_refused(keys, row, words):
    tensors = floats((1, CELLS, 6))
    with pytest.raises(EdgeError) as caught:
        boxes.check_values(detector_of(Detect(**keys), tensors), [np.tile(np.float32(row), (1, CELLS, 1))], tensors)
    assert words in caught.value.fix


def test_labels_must_be_as_many_as_the_classes():
    labels = ("background", "face")
    assert class_labels(labels, detector_of(Detect("fomo"), floats((1, 8, 12, 2)))) == ("face",)
    with pytest.raises(EdgeError, match=r"2 labels, .* 80 classes"):
        class_labels(labels, detector_of(Detect("yolox"), floats((1, CELLS, 85))))
