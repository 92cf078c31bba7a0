"""Reads a camera's frame as `P_set_frame` does, so that `verify` can compare the two."""

import hashlib

import numpy as np
from PIL import Image

from build_rules.model.samples.values import Array
from build_rules.project.schema import Camera

# The test frame's rows overlap, so that it needs no more memory than a few rows do.
TEST_STRIDE = 4
_BYTES = {"GRAY": 1, "RGB888": 3, "BGR888": 3}
# BT.601 with 20 fraction bits: the Y of black, the gain of Y, and what U and V add to red, green and blue.
_YUV = {
    "YUV422": (16, 1220542, ((0, 1673527), (-409993, -852492), (2116026, 0))),
    "YUV422_FULL": (0, 1048576, ((0, 1470104), (-360853, -748826), (1858077, 0))),
}


def row_bytes(camera: Camera) -> int:
    return camera.width * _BYTES.get(camera.format, 2)


def noise_for(camera: Camera) -> bytes:
    """Return the bytes of the test frame."""
    return hashlib.shake_128().digest(row_bytes(camera) + TEST_STRIDE * (camera.height - 1))


def decode_frame(data: bytes, camera: Camera, stride: int) -> Image.Image:
    rows = np.lib.stride_tricks.sliding_window_view(np.frombuffer(data, np.uint8), row_bytes(camera))[::stride]
    pixels = rows.reshape(camera.height, camera.width, -1)
    if camera.format in _YUV:
        return Image.fromarray(_from_yuv(pixels.astype(np.int32), camera.format))
    raw_mode = {"GRAY": "L", "RGB888": "RGB", "BGR888": "BGR"}.get(camera.format, "BGR;16")
    packed = (pixels[..., ::-1] if camera.format == "RGB565_BE" else pixels).tobytes()
    return Image.frombytes("L" if raw_mode == "L" else "RGB", (camera.width, camera.height), packed, "raw", raw_mode)


def _from_yuv(pixels: Array, name: str) -> Array:
    black, gain, colours = _YUV[name]
    chroma = (pixels[..., 1] - 128).reshape(len(pixels), -1, 2).repeat(2, axis=1)
    rgb: Array = (pixels[..., :1] - black).clip(0) * gain + chroma @ np.transpose(colours) + (1 << 19) >> 20
    return rgb.clip(0, 255).astype(np.uint8)
