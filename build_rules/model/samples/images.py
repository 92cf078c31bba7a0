"""Decodes a picture, and resizes it for a model."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from build_rules.base import limits
from build_rules.base.errors import EdgeError
from build_rules.model.samples.values import Array
from build_rules.project.schema import InputSpec

# Pillow cannot read a phone's HEIC. It is listed so that such a file gets an error, and is not silently skipped.
SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
# Pillow checks each picture against this before decoding it. Its default is below a phone's 108 megapixels.
Image.MAX_IMAGE_PIXELS = limits.PIXELS.most


class Span(NamedTuple):
    """Along one axis, the picture from `start` to `end` becomes `pixels` of the model's, from `at` on."""

    start: float
    end: float
    at: int
    pixels: int


def read_image(path: Path) -> Image.Image:
    """Return the picture upright, with 8 bits a channel."""
    with _opened(path) as file:
        ImageOps.exif_transpose(file, in_place=True)
        if file.mode == "F":
            raise _unreadable(path, "its pixels are floats of no known range; save them as .npy")
        image = _eight_bit(file)
        return image.convert("L" if image.mode == "L" else "RGB")


def resized(image: Image.Image, size: tuple[int, int], spec: InputSpec, *, grey: bool) -> Array:
    """Return uint8 pixels, of the shape (height, width, channels). The channels are grey, or red, green and blue."""
    x, y = place(image.size, size, spec)
    pixels = np.full((size[1], size[0], 1 if grey else 3), spec.fill, np.uint8)
    if x.pixels and y.pixels:
        box = x.start, y.start, x.end, y.end
        inner = image.convert("L" if grey else "RGB").resize((x.pixels, y.pixels), Image.Resampling.BILINEAR, box)
        pixels[y.at : y.at + y.pixels, x.at : x.at + x.pixels] = np.atleast_3d(np.asarray(inner))
    return pixels


def place(given: tuple[int, int], wanted: tuple[int, int], spec: InputSpec) -> list[Span]:
    """Return the spans across and down, between two sizes. They are those of Pillow's ImageOps.fit and pad."""
    spans = [Span(0, end, 0, pixels) for end, pixels in zip(given, wanted, strict=True)]
    shape, wanted_shape = given[0] / given[1], wanted[0] / wanted[1]
    longer, shorter = (0, 1) if shape > wanted_shape else (1, 0)
    if shape != wanted_shape and spec.resize == "crop":
        kept = given[0] / wanted_shape if longer else wanted_shape * given[1]
        start = (given[longer] - kept) / 2
        spans[longer] = Span(start, start + kept, 0, wanted[longer])
    elif shape != wanted_shape and spec.resize == "letterbox":
        pixels = round(given[shorter] / given[longer] * wanted[longer])
        at = round((wanted[shorter] - pixels) / 2) if spec.align == "centre" else 0
        spans[shorter] = Span(0, given[shorter], at, pixels)
    return spans


def size_of(path: Path) -> tuple[int, int]:
    """Return the width and height of a picture, once it has been turned upright."""
    with _opened(path) as file:
        is_turned = file.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (file.height, file.width) if is_turned else file.size


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning), Image.open(path) as file:
            yield file
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise limits.PIXELS.exceeded("the picture has", path.as_posix()) from None
    except UnidentifiedImageError:
        raise _unreadable(path, "it is damaged, or in a format that cannot be decoded, such as HEIC") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise _unreadable(path, getattr(error, "strerror", None) or "the file is cut short or damaged") from None


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale 16-bit grey to 8 bits. Pillow would clip it at 255."""
    if not image.mode.startswith("I"):
        return image.convert("RGBA") if image.mode == "P" else image
    return Image.fromarray(np.round(np.asarray(image).clip(0, 65535) / 257).astype(np.uint8))


def _unreadable(path: Path, cause: str) -> EdgeError:
    return EdgeError(f"cannot read the picture: {cause}", where=path.as_posix(), fix="replace or remove it")
