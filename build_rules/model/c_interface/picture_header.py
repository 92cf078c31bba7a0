"""Writes the preprocessing of `[input]` as C, so that an app feeds its model as calibration and `verify` do."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from build_rules.base.signature import ModelCode, c_prefix
from build_rules.base.templates import environment
from build_rules.model.samples.feed import Feed


def pictures_in_c(code: ModelCode, feeds: Sequence[Feed]) -> str:
    """Return macros and a function for each input that is a picture."""
    pictures = []
    for index, feed in enumerate(feeds):
        spec = feed.spec
        declared = spec.layout or spec.color or spec.range or (spec.mean, spec.std, spec.resize) != (0, 1, "stretch")
        if (declared or feed.tensor.pixels) and (picture := feed.picture()):
            table = feed.pixel_table(picture)
            # A table costs no arithmetic, and cannot round differently on the board, as a formula could.
            rows = table[:1] if (table == table[0]).all() else table
            literals = [[_literal(value) for value in row] for row in ([] if feed.tensor.pixels else rows)]
            pictures.append({"index": index, "picture": picture, "resize": spec.resize, "rows": literals})
    template = environment(Path(__file__).with_name("templates")).get_template("pictures.h.j2")
    return template.render(prefix=c_prefix(code.name), pictures=pictures)


def _literal(value: np.generic) -> str:
    return f"{value!s}f" if isinstance(value, np.floating) else str(int(value.item()))
