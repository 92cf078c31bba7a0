"""Applies the preprocessing of `[input]`, which turns a user's sample into the values of one model input."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from msgspec import Struct
from PIL import Image

from build_rules.base.errors import EdgeError
from build_rules.base.signature import Tensor
from build_rules.model.samples.images import read_image, resized
from build_rules.model.samples.values import Array, dequantise, quantise, real_range
from build_rules.model.shapes import by_input
from build_rules.project.model import Preprocessing
from build_rules.project.schema import InputSpec


class Picture(Struct, frozen=True):
    height: int
    width: int
    channels: int
    layout: str
    color: str


class Feed:
    def __init__(
        self, tensor: Tensor, original: Tensor, spec: InputSpec, file: str, warn: Callable[[str], None]
    ) -> None:
        """`original` is the same input before the build quantised it, and `file` is where `spec` is declared."""
        self.tensor = tensor
        self.original = original
        self.spec = spec
        self.was_given_pixels = False
        self._file = file
        self.warn = warn

    def picture(self) -> Picture | None:
        """Return the input's size, layout and colours as a picture, or None if it cannot hold a picture."""
        axes, shape = self._axes(), self.tensor.shape
        if axes is None or (len(shape) == 4 and shape[0] != 1):
            return None
        sizes = dict(zip(axes, shape[-len(axes) :], strict=True))
        channels = sizes.get("C", 1)
        color = self.spec.color or ("GRAY" if channels == 1 else "RGB")
        if channels == (1 if color == "GRAY" else 3):
            return Picture(sizes["H"], sizes["W"], channels, "NCHW" if axes == "CHW" else "NHWC", color)
        if self.spec.color:
            what = f'the input "{self.tensor.name}" has {channels} channels, which is not {color}'
            raise EdgeError(what, where=self._file, fix="correct `layout` or `color` under [input]")
        return None

    def pixel_table(self, picture: Picture) -> Array:
        """Return the input value of each pixel value from 0 to 255, with one row for each channel."""
        ramp = np.arange(256).reshape(1, 256, 1).repeat(picture.channels, axis=2)
        if picture.layout == "NCHW":
            return self._from_pixels(ramp.transpose(2, 0, 1))[:, 0]
        return self._from_pixels(ramp)[0, :, :].T

    def declared_range(self) -> tuple[float, float] | None:
        """Return the lowest and highest real values that a pixel can become, or None if `range` is not declared."""
        if not self.spec.range:
            return None
        ends = (np.reshape(self.spec.range, (2, 1)) - np.array(self.spec.mean)) / np.array(self.spec.std)
        return float(ends.min()), float(ends.max())

    def as_pixels(self, real: Array) -> Array:
        """Undo the preprocessing: return the pixels that give these real values, neither rounded nor clipped."""
        low, high = self._pixel_range()
        scaled = real.astype(np.float64) * self._per_channel("std", self.spec.std)
        pixels: Array = (scaled + self._per_channel("mean", self.spec.mean) - low) * (255 / (high - low))
        return pixels

    def as_image(self, values: Array, picture: Picture) -> Image.Image:
        """Return the picture that gives this input."""
        pixels = values if self.tensor.pixels else self.as_pixels(dequantise(values, self.tensor))
        rows = np.moveaxis(pixels, -3, -1) if picture.layout == "NCHW" else pixels
        rows = np.nan_to_num(rows).reshape(picture.height, picture.width, -1).round().clip(0, 255).astype(np.uint8)
        return Image.fromarray(
            rows[..., 0] if picture.channels == 1 else rows[..., :: -1 if picture.color == "BGR" else 1]
        )

    def from_image(self, path: Path) -> Array:
        if not (picture := self.picture()):
            what = f'a picture cannot feed the input "{self.tensor.name}", which is {list(self.tensor.shape)}'
            raise EdgeError(
                what, where=path.as_posix(), fix="check `layout` under [input], or give the samples as .npy"
            )
        return self.from_decoded(read_image(path), picture)

    def from_decoded(self, image: Image.Image, picture: Picture) -> Array:
        pixels = resized(image, (picture.width, picture.height), self.spec, grey=picture.channels == 1)
        if picture.color == "BGR":
            pixels = pixels[..., ::-1]
        pixels = pixels.transpose(2, 0, 1) if picture.layout == "NCHW" else pixels
        return self._from_pixels(pixels.reshape(self.tensor.shape))

    def from_array(self, array: Array, where: str) -> Array:
        """Convert an array of samples. The input's own dtype is kept, floats are real values, and uint8 is pixels."""
        samples = self._as_samples(array, where)
        quantised = bool(self.tensor.scale or self.tensor.pixels)
        if samples.dtype.kind == "f" and not np.isfinite(samples).all() and quantised:
            raise EdgeError("the samples hold NaN or infinity, which cannot be quantised", where=where)
        if samples.dtype.kind == "f" and (self.spec.mean, self.spec.std) != (0, 1) and not self._may_be_picture():
            self.warn(f"`mean` and `std` in {self._file} apply only to pixels; float samples are taken as they are")
        if samples.dtype.name == self.tensor.dtype:
            return samples.astype(self.tensor.dtype)  # In this machine's byte order.
        if samples.dtype == np.uint8:
            return self._from_pixels(samples)
        takes_integers = np.dtype(self.tensor.dtype).kind != "f"
        if samples.dtype.kind == "f" and (quantised or not takes_integers):
            return self.quantise(samples)
        if samples.dtype.kind in "iu" and self.original.dtype == "float32":
            return self.quantise(samples)
        if samples.dtype.kind in "iu" and not self.tensor.scale:
            converted = samples.astype(self.tensor.dtype)
            if np.array_equal(converted, samples):
                return converted
        fix = f"save them as {self.tensor.dtype}" + (", or as float32 to have them quantised" * quantised)
        raise EdgeError(f"the samples are {samples.dtype}, and the input is {self.tensor.dtype}", where=where, fix=fix)

    def from_bytes(self, data: bytes, where: str) -> Array:
        """Convert one raw sample. The number of bytes tells its dtype."""
        elements = self.tensor.elements
        dtypes = {elements: "uint8", 4 * elements: "float32", self.original.bytes: self.original.dtype}
        if self.original.dtype == "int8" and self.spec.range and len(data) == elements:
            self.warn(
                f"{self._file} declares `range`, so .bin files are read as uint8 pixels; give int8 values as .npy"
            )
            dtypes[elements] = "uint8"
        if len(data) not in dtypes:
            sizes = " or ".join(f"{size:,} as {dtype}" for size, dtype in dtypes.items())
            what = f"the file has {len(data):,} bytes, and a sample of {list(self.tensor.shape)} has {sizes}"
            raise EdgeError(what, where=where)
        return self.from_array(np.frombuffer(data, dtypes[len(data)]).reshape(1, *self.tensor.shape), where)

    def _may_be_picture(self) -> bool:
        return bool(self.spec.range or self.spec.layout or self.spec.color) or len(self.tensor.shape) == 4

    def _as_samples(self, array: Array, where: str) -> Array:
        shape = self.tensor.shape
        wanted = [size for size in shape if size != 1]
        for given in (array.shape[1:], array.shape):
            sizes = [size for size in given if size != 1]
            one_is_flat = min(len(sizes), len(wanted)) <= 1
            if array.size and (sizes == wanted or (one_is_flat and math.prod(sizes) == self.tensor.elements)):
                return array.reshape(-1, *shape)
        each = ", ".join(map(str, shape[1:] if shape[:1] == (1,) else shape))
        what = f'the samples are {list(array.shape)}, and the input "{self.tensor.name}" is {list(shape)}'
        raise EdgeError(what, where=where, fix=f"save N samples, at least one, as [N, {each}]")

    def _axes(self) -> str | None:
        """Return the meaning of the input's last axes, such as "HWC", or None if it is not a picture."""
        shape = self.tensor.shape
        if len(shape) == 3 and shape[0] == 1:
            return "HW"
        if len(shape) not in (3, 4):
            return None
        if self.spec.layout:
            return self.spec.layout[1:]
        layouts = [layout for layout, channels in (("HWC", shape[-1]), ("CHW", shape[-3])) if channels in (1, 3)]
        if len(layouts) > 1:
            what = f'the input "{self.tensor.name}" is {list(shape)}, which could be NCHW or NHWC'
            raise EdgeError(what, where=self._file, fix="set `layout` under [input]")
        return layouts[0] if layouts else None

    def _from_pixels(self, pixels: Array) -> Array:
        self.was_given_pixels = True
        if self.tensor.pixels:
            return pixels.astype(np.uint8)
        spec, (low, high) = self.spec, self._pixel_range()
        real = low + pixels.astype(np.float64) * ((high - low) / 255)
        return self.quantise((real - self._per_channel("mean", spec.mean)) / self._per_channel("std", spec.std))

    def _pixel_range(self) -> tuple[float, float]:
        """Return the real values of pixel 0 and pixel 255, before `mean` and `std` are applied."""
        spec = self.spec
        if spec.range:
            return spec.range
        if np.dtype(self.original.dtype).itemsize == 1 and (spec.mean, spec.std) == (0, 1):
            return real_range(self.original)  # The quantiser has recorded the range for us.
        self.warn(f"pixels are scaled to 0..1, as {self._file} declares no `range` under [input]")
        return 0, 1

    def _per_channel(self, key: str, value: float | tuple[float, ...]) -> Array:
        values = np.array(value, ndmin=1)
        if len(values) == 1:
            return values
        layout = self._axes()
        channels = 1 if layout == "HW" else self.tensor.shape[-3 if layout == "CHW" else -1]
        if len(values) != channels:
            raise EdgeError(f"{key} has {len(values)} values, and the input has {channels} channels", where=self._file)
        return values.reshape(-1, 1, 1) if layout == "CHW" else values

    def quantise(self, real: Array) -> Array:
        tensor = self.tensor
        if tensor.pixels:
            real, tensor = self.as_pixels(real), Tensor(tensor.name, tensor.dtype, tensor.shape, scale=1)
        if tensor.scale:
            self.warn_if_clipped(real, tensor)
        # Round to float32 first, because that is what the source model is given.
        return quantise(real.astype(np.float32), tensor)

    def warn_if_clipped(self, real: Array, tensor: Tensor | None = None) -> None:
        low, high = real_range(tensor or self.tensor)
        margin = (high - low) / 10
        if np.mean((real < low - margin) | (real > high + margin)) > 0.1:
            self.warn(
                f'samples lie far outside {low:.4g}..{high:.4g}, the range of the input "{self.tensor.name}", and'
                f" are clipped; check their scaling, and `range`, `mean` and `std` in {self._file}"
            )


def make_feeds(
    tensors: Sequence[Tensor], originals: Sequence[Tensor], preprocessing: Preprocessing, warn: Callable[[str], None]
) -> list[Feed]:
    declared = by_input(preprocessing.specs, [tensor.name for tensor in originals], preprocessing.file)
    return [
        Feed(tensor, original, spec or InputSpec(), preprocessing.file, warn)
        for tensor, original, spec in zip(tensors, originals, declared, strict=True)
    ]
