"""Decodes a picture, and resizes it for a model."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from build_rules.base import limits
from build_rules.base.errors import EdgeError
from build_rules.model.samples.values import Array

# Pillow cannot read a phone's HEIC. It is listed so that such a file gets an error, and is not silently skipped.
SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
# Pillow checks each picture against this before decoding it. Its default is below a phone's 108 megapixels.
Image.MAX_IMAGE_PIXELS = limits.PIXELS.most


def read_image(path: Path, *, height: int, width: int, grey: bool, resize: str) -> Array:
    """Return uint8 pixels, of the shape (height, width, channels). The channels are grey, or red, green and blue."""
    with _opened(path) as file:
        ImageOps.exif_transpose(file, in_place=True)
        if file.mode == "F":
            raise _unreadable(path, "its pixels are floats of no known range; save them as .npy")
        image = _eight_bit(file).convert("L" if grey else "RGB")
    size, bilinear = (width, height), Image.Resampling.BILINEAR
    if resize == "crop":
        image = ImageOps.fit(image, size, bilinear)
    elif resize == "letterbox":
        image = ImageOps.pad(image, size, bilinear, color="black")
    else:
        image = image.resize(size, bilinear)
    return np.asarray(image).reshape(height, width, -1)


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
