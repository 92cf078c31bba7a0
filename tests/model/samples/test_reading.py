"""From users' files to a model's input values. The expected values are worked out by hand."""

import numpy as np
import pytest
from PIL import Image

from build_rules.base.errors import EdgeError
from build_rules.base.signature import Tensor
from build_rules.model.samples.dataset import Reader, sample_files
from build_rules.model.samples.labels import class_numbers, is_classifier, read_labels
from build_rules.project.model import Preprocessing
from build_rules.project.schema import InputSpec

RGB = Tensor("x", "float32", (1, 2, 4, 3))
VECTOR = Tensor("x", "int8", (1, 3), scale=0.5, zero_point=10)
RAW = {"range": (0, 255)}


def read(file, tensor, **spec):
    reader = Reader([tensor], Preprocessing({"": InputSpec(**spec)}, "m.toml"))
    return np.stack([sample.inputs[0] for sample in reader.read(file, file.name)]), reader.warnings


@pytest.fixture
def picture(tmp_path):
    def save(pixels, name="p.png", **options):
        (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(tmp_path / name, **options)
        return tmp_path / name

    return save


@pytest.fixture
def array(tmp_path):
    def save(values):
        np.save(tmp_path / "a.npy", values)
        return tmp_path / "a.npy"

    return save


def test_a_picture_is_scaled_normalised_and_laid_out_as_declared(picture):
    file = picture(np.full((5, 9, 3), [255, 51, 0], np.uint8))
    tensor = Tensor("x", "float32", (1, 3, 2, 4))
    values, warnings = read(file, tensor, color="BGR", range=(0, 1), mean=(0.5, 0.1, 0), std=(0.25, 0.5, 2))
    np.testing.assert_allclose(values[0, 0, :, 1, 2], [-2, 0.2, 0.5], rtol=1e-6)
    assert not warnings


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "I;16"])
def test_every_kind_of_png_gives_the_same_pixels(picture, mode):
    grey = np.array([[0, 51, 102, 255], [204, 153, 51, 0]], np.uint8)
    image = Image.fromarray(grey.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(grey).convert(mode)
    np.testing.assert_array_equal(read(picture(image), RGB, **RAW)[0][0, 0], np.dstack([grey] * 3))


def test_a_picture_is_turned_as_its_exif_says(picture):
    upright = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    exif = Image.Exif()
    exif[0x0112] = 6  # To be turned clockwise for display.
    np.testing.assert_array_equal(read(picture(np.rot90(upright), exif=exif), RGB, **RAW)[0][0, 0], upright)


@pytest.mark.parametrize(
    ("resize", "stored", "expected"),
    [
        ("crop", [[9] * 4, [1] * 4, [2] * 4, [9] * 4], [[1] * 4, [2] * 4]),
        ("letterbox", [[7, 7]] * 2, [[0, 7, 7, 0]] * 2),
    ],
)
def test_crop_and_letterbox_keep_the_aspect(picture, resize, stored, expected):
    values, _ = read(picture(np.array(stored, np.uint8)), RGB, resize=resize, **RAW)
    assert values[0, 0, ..., 0].tolist() == expected


def test_pixels_span_a_quantised_input_unless_a_range_is_declared(picture):
    file = picture(np.array([[0, 100, 255]] * 2, np.uint8))
    tensor = Tensor("x", "int8", (1, 2, 3, 1), scale=2 / 255, zero_point=-1)
    values, warnings = read(file, tensor)
    assert (values[0, 0, 0, :, 0].tolist(), warnings) == ([-128, -28, 127], [])
    assert "far outside -0.9961..1.004" in read(file, tensor, **RAW)[1][0]


def test_an_undeclared_range_for_a_float_model_is_said(picture):
    values, warnings = read(picture(np.full((2, 4), 255, np.uint8)), RGB)
    assert values.max() == 1
    assert warnings == ["pixels are scaled to 0..1, as m.toml declares no `range` under [input]"]


@pytest.mark.parametrize("shape", [(2, 3), (2, 1, 3), (2, 3, 1)])
def test_arrays_in_the_models_dtype_pass_unchanged(array, shape):
    values, _ = read(array(np.arange(6, dtype=np.int8).reshape(shape)), VECTOR, range=(0, 1), mean=5)
    assert values.tolist() == [[[0, 1, 2]], [[3, 4, 5]]]


def test_a_mean_that_cannot_apply_to_float_samples_is_said(array):
    values, warnings = read(array(np.float32([[1, 2, 3]])), Tensor("x", "float32", (1, 3)), mean=2)
    assert values.ravel().tolist() == [1, 2, 3]
    assert warnings == ["`mean` and `std` in m.toml apply only to pixels; float samples are taken as they are"]


def test_floats_are_quantised_with_halves_away_from_zero(array):
    assert read(array([[-0.25, 1.25, 58.6]]), VECTOR)[0].ravel().tolist() == [9, 13, 127]


@pytest.mark.parametrize(
    ("stored", "expected"), [(np.int8([1, -2, 3]), [1, -2, 3]), (np.float32([1, -2, 3]), [12, 6, 16])]
)
def test_a_raw_files_size_tells_its_dtype(tmp_path, stored, expected):
    stored.tofile(tmp_path / "s.bin")
    assert read(tmp_path / "s.bin", VECTOR)[0].ravel().tolist() == expected


def test_an_archive_feeds_several_inputs_and_names_the_classes(tmp_path):
    np.savez(tmp_path / "s.npz", b=[[1.0], [2.0]], a=[[3.0], [4.0]], labels=[[0, 1], [1, 0]])
    reader = Reader([Tensor(name, "float32", (1, 1)) for name in "ab"], Preprocessing({}, "m.toml"))
    samples = reader.read(tmp_path / "s.npz", "s")
    assert [([x.item() for x in sample.inputs], sample.true_class) for sample in samples] == [([3, 1], 1), ([4, 2], 0)]


@pytest.mark.parametrize(
    ("values", "tensor", "message"),
    [
        (np.zeros((5, 3, 2, 4), np.float32), RGB, r"save N samples, at least one, as \[N, 2, 4, 3\]"),
        (np.zeros((0, 3), np.int8), VECTOR, "at least one"),
        (np.zeros((1, 3), np.int64), VECTOR, "the samples are int64, and the input is int8"),
        (np.full((1, 3), np.nan), VECTOR, "NaN"),
        (np.array([{}], object), VECTOR, "pickled"),
    ],
)
def test_unfit_arrays_are_refused(array, values, tensor, message):
    with pytest.raises(EdgeError, match=message):
        read(array(values), tensor)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("s.bin", b"12345", "the file has 5 bytes"),
        ("s.png", b"\x89PNG\r\n\x1a\n", "cannot read the picture"),
        ("s.heic", b"\0\0\0\x18ftypheic", "cannot read the picture"),
        ("s.npy", b"", "the file is empty"),
        ("s.npz", b"PK\x03\x04", "cannot read the samples"),
        ("s.jpg", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
)
def test_damaged_files_are_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(EdgeError, match=f"(?s){name}: .*{message}"):
        read(tmp_path / name, RGB)


def test_a_folder_is_read_in_counting_order_without_its_strays(tmp_path):
    with pytest.raises(EdgeError, match="holds no samples"):
        sample_files(tmp_path)
    for name in ("10.PNG", "2.jpg", "11.heic", ".DS_Store", "._2.jpg", "Thumbs.db", "notes.txt"):
        (tmp_path / name).touch()
    assert [file.name for file in sample_files(tmp_path)] == ["2.jpg", "10.PNG", "11.heic"]


@pytest.mark.parametrize(
    ("names", "labels", "numbers"),
    [
        (["cat", "Dog"], ["dog", "cat"], [1, 0]),
        (["10", "2"], [], [10, 2]),
        (list("kjihgfedcba"), [], range(10, -1, -1)),
    ],
)
def test_sub_folders_name_classes_by_label_number_or_alphabet(tmp_path, names, labels, numbers):
    found = class_numbers([tmp_path / name for name in names], labels, 11)
    assert [found[tmp_path / name] for name in names] == list(numbers)


def test_a_sub_folder_that_names_no_class_is_refused(tmp_path):
    with pytest.raises(EdgeError, match='unknown class "cats"; did you mean "cat"'):
        class_numbers([tmp_path / "cats", tmp_path / "dog"], ["cat", "dog"], 2)


def test_labels_must_be_as_many_as_the_classes(tmp_path):
    (tmp_path / "l.txt").write_bytes("\ufeffyes \r\nno\r\n猫\r\n\r\n".encode())
    assert read_labels(tmp_path / "l.txt", [VECTOR]) == ("yes", "no", "猫")
    with pytest.raises(EdgeError, match=r"there are 3 labels, and the model's output is \[1, 4\]"):
        read_labels(tmp_path / "l.txt", [Tensor("y", "int8", (1, 4))])


def test_an_autoencoder_and_a_regression_are_no_classifiers():
    assert is_classifier([RGB], [VECTOR], ())
    assert not is_classifier([VECTOR], [VECTOR], ())
    assert not is_classifier([RGB], [Tensor("y", "int8", (1, 1))], ())


@pytest.mark.parametrize(
    ("text", "labels"), [("0 cat\n1 big dog\n", ("cat", "big dog")), ("1 euro\n2 euro\n", ("1 euro", "2 euro"))]
)
def test_labels_may_be_numbered_from_zero(tmp_path, text, labels):
    (tmp_path / "labels.txt").write_text(text)
    assert read_labels(tmp_path / "labels.txt", [Tensor("y", "float32", (1, 2))]) == labels


def test_a_jpeg_as_browsers_name_it_is_a_sample(tmp_path, picture):
    file = picture(np.zeros((2, 4, 3), np.uint8), "saved.jfif")
    assert sample_files(tmp_path) == [file]


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_large_archive_is_read_in_blocks_that_give_the_same_samples(tmp_path, monkeypatch, order):
    monkeypatch.setattr("build_rules.model.samples.arrays._BLOCK_BYTES", 72)  # Three samples, so one is left over.
    values = np.arange(42, dtype=">f4").reshape(7, 2, 3).copy(order)
    np.savez_compressed(tmp_path / "s.npz", x=values, labels=np.arange(7))
    samples = list(
        Reader([Tensor("x", "float32", (1, 2, 3))], Preprocessing({}, "m.toml")).read(tmp_path / "s.npz", "s")
    )
    assert [(each.name, each.true_class) for each in samples] == [(f"s[{at}]", at) for at in range(7)]
    np.testing.assert_array_equal(np.vstack([each.inputs[0] for each in samples]), values)
