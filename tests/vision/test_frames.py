"""set_frame gives the bytes that Pillow gives."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from build_rules.base.errors import EdgeError
from build_rules.base.signature import Tensor
from build_rules.model.c_interface.picture_header import PICTURE_CODE
from build_rules.model.samples import frames
from build_rules.model.samples.images import resized
from build_rules.project.schema import Camera, InputSpec
from tests.compiler.host import TRAPS, run_tool
from tests.vision.host import FORMATS, Hollow, picture

pytestmark = pytest.mark.slow
BILINEAR = Image.Resampling.BILINEAR
# Among them: weights that are exact halves, a crop that starts within a pixel's fraction, and windows of many taps.
SIZES = [(320, 240), (240, 320), (1, 1), (2, 900), (3001, 2), (2900, 2700), (33, 17), (4097, 2048), (7, 4)]


def noise(width, height, channels=3):
    return np.random.default_rng([width, height]).integers(0, 256, (height, width, channels), np.uint8)


def by_pillow(image, size, spec):
    if spec.resize == "letterbox":
        centring = (0.5, 0.5) if spec.align == "centre" else (0, 0)
        return ImageOps.pad(image, size, BILINEAR, (spec.fill,) * len(image.getbands()), centring)
    return ImageOps.fit(image, size, BILINEAR) if spec.resize == "crop" else image.resize(size, BILINEAR)


@pytest.mark.parametrize(
    ("size", "channels", "keys"),
    [
        ((96, 80), 3, {}),
        ((32, 16), 1, {"resize": "crop"}),
        ((128, 67), 3, {"resize": "crop"}),
        ((17, 30), 3, {"resize": "letterbox", "fill": 114}),
        ((64, 64), 1, {"resize": "letterbox", "fill": 9, "align": "top-left"}),
    ],
)
def test_a_frame_of_any_size_is_resized_as_pillow_does(tmp_path, size, channels, keys):
    spec = InputSpec(range=(0, 255), **keys)
    model = Hollow(tmp_path, picture(*size, channels), spec)
    generator = np.random.default_rng(0)
    for width, height in [
        *SIZES,
        size,
        (size[0] + 6, size[1]),
        (size[0], size[1] - 3),
        *generator.integers(1, 200, (150, 2)).tolist(),
    ]:
        image = Image.fromarray(noise(width, height))
        theirs = np.atleast_3d(by_pillow(image.convert("L" if channels == 1 else "RGB"), size, spec))
        assert np.array_equal(model.set_frame(image.tobytes(), width, height)[0], theirs), (width, height)
        assert np.array_equal(resized(image, size, spec, grey=channels == 1), theirs), (width, height)


@pytest.mark.parametrize(
    ("tensor", "spec"),
    [
        (Tensor("x", "float32", (1, 3, 12, 20)), InputSpec(color="BGR", range=(0, 1), mean=(0.4, 0.5, 0.6), std=0.2)),
        (Tensor("x", "int8", (1, 12, 20, 1), 2 / 255, -1), InputSpec(range=(-1, 1), resize="crop")),
        (Tensor("x", "int16", (1, 12, 20, 3), 2**-15), InputSpec(range=(0, 1), resize="letterbox", fill=114)),
    ],
)
def test_each_format_gives_the_input_that_infer_makes_of_that_picture(tmp_path, tensor, spec):
    model = Hollow(tmp_path, tensor, spec)
    for name in FORMATS:
        for width, height in ((50, 31), (22, 90), (8, 5), (20, 12), (1700, 30), (20, 1100)):
            camera = Camera(width, height, name)
            stride = frames.row_bytes(camera) + 5
            data = noise(stride, height, 1).tobytes()[:-5]
            frames.decode_frame(data, camera, stride).save(tmp_path / "p.bmp")
            theirs = model.feeds[0].from_image(tmp_path / "p.bmp")
            assert np.array_equal(model.set_frame(data, width, height, name, stride), theirs), camera


def test_colours_are_those_of_the_formats_own_definitions(tmp_path):
    model, every = Hollow(tmp_path, picture(256, 256)), np.arange(65536).reshape(256, 256)
    rgb = np.stack([(every >> 11) * 255 // 31, (every >> 5 & 63) * 255 // 63, (every & 31) * 255 // 31], axis=-1)
    for name, dtype in (("RGB565_BE", ">u2"), ("RGB565_LE", "<u2")):
        np.testing.assert_array_equal(model.set_frame(every.astype(dtype).tobytes(), 256, 256, name)[0], rgb)
    np.testing.assert_array_equal(
        model.set_frame(noise(256, 256).tobytes(), 256, 256, "BGR888")[0, ..., ::-1], noise(256, 256)
    )

    packed = noise(256, 256, 2).clip(16, 235)
    yuv = np.dstack([packed[..., 0], packed[:, ::2, 1].repeat(2, axis=1), packed[:, 1::2, 1].repeat(2, axis=1)])
    stretched = (yuv - [16.0, 128, 128]) * [255 / 219, 255 / 224, 255 / 224] + [0, 128, 128]
    for name, full, most in (("YUV422_FULL", yuv, 1), ("YUV422", stretched.round().astype(np.uint8), 3)):
        theirs = np.asarray(Image.frombytes("YCbCr", (256, 256), full.tobytes()).convert("RGB"), int)
        assert np.abs(model.set_frame(packed.tobytes(), 256, 256, name)[0] - theirs).max() <= most


def test_a_bad_argument_is_refused_and_the_test_frame_is_the_hosts(tmp_path):
    camera = Camera(30, 40, "YUV422")
    model = Hollow(tmp_path, picture(8, 8), camera=camera)
    data = bytes(1000)
    for arguments in (
        *((None, 4, 4, 0, 1), (data, 0, 4, 0, 1), (data, 4, -1, 0, 1), (data, 4, 4, 7, 1), (data, 4, 4, -8, 1)),
        *((data, 4, 4, 0, 0), (data, 4, 4, 0, 8), (data, 5, 4, 0, 3), (data, 2**31 - 1, 1, 2**31 - 1, 5)),
    ):
        assert model.library.m_set_frame(*arguments) == -1, arguments[1:]
    assert not model.input().any()
    assert model.library.m_set_test_frame() == 0
    image = frames.decode_frame(frames.noise_for(camera), camera, frames.TEST_STRIDE)
    np.testing.assert_array_equal(model.input()[0], image.resize((8, 8), BILINEAR))


def test_a_camera_needs_an_input_that_is_a_picture(tmp_path):
    with pytest.raises(EdgeError, match=r"\[camera\] needs an input .* takes \[1, 640\]"):
        Hollow(tmp_path, Tensor("x", "float32", (1, 640)), camera=Camera(320, 240, "GRAY"))


def test_weights_from_integers_are_those_from_doubles(tmp_path):
    """A weight that is off by one seldom changes a byte, so pictures cannot show this."""
    run_tool("cc", *TRAPS, "-I", PICTURE_CODE, Path(__file__).with_name("weights.c"), "-o", "weights", cwd=tmp_path)
    sizes = [6574, 450, 336, 23, 122, 183, 216, 326, *np.random.default_rng(0).integers(20, 500, 1200)]
    printed = subprocess.check_output(tmp_path / "weights", input=" ".join(map(str, sizes)), text=True)
    wrong, close = map(int, printed.split())
    assert wrong == 0 < close
