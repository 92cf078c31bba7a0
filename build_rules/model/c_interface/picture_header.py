"""Writes the preprocessing of `[input]` as C, so that an app feeds its model as calibration and `verify` do."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from build_rules.base.signature import ModelCode, c_prefix
from build_rules.base.templates import environment
from build_rules.model.samples.feed import Feed, Picture
from build_rules.project.model import Preprocessing

# The C that resizes a frame. It is part of a model's code, and of the built-in program on Linux.
PICTURE_CODE = Path(__file__).with_name("picture_code")


def declared_pictures(feeds: Sequence[Feed], declared: Preprocessing) -> dict[int, Picture]:
    """Return the inputs that are pictures, by index. A shape does not tell, since a spectrogram has the same."""
    found: dict[int, Picture] = {}
    for index, feed in enumerate(feeds):
        spec = feed.spec
        has_keys = spec.layout or spec.color or spec.range or (spec.mean, spec.std, spec.resize) != (0, 1, "stretch")
        is_implied = (declared.camera or declared.detect) and not found
        if (has_keys or is_implied or feed.tensor.pixels) and (picture := feed.picture()):
            found[index] = picture
    return found


def pictures_in_c(code: ModelCode, feeds: Sequence[Feed], found: Mapping[int, Picture]) -> str:
    """Return macros and a function for each input that is a picture."""
    pictures = []
    for index, picture in found.items():
        feed = feeds[index]
        table = feed.pixel_table(picture)
        # A table costs no arithmetic, and cannot round differently on the board, as a formula could.
        rows = table[:1] if (table == table[0]).all() else table
        literals = [[_literal(value) for value in row] for row in ([] if feed.tensor.pixels else rows)]
        pictures.append({"index": index, "picture": picture, "resize": feed.spec.resize, "rows": literals})
    template = environment(Path(__file__).with_name("templates")).get_template("pictures.h.j2")
    return template.render(prefix=c_prefix(code.name), pictures=pictures)


def _literal(value: np.generic) -> str:
    return f"{value!s}f" if isinstance(value, np.floating) else str(int(value.item()))
