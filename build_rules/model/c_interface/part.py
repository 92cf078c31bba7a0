"""The record in which C for a model's sensor or decision reaches the model's files."""

from typing import NamedTuple


class Part(NamedTuple):
    header: str = ""  # For P.h, where it has C linkage.
    code: str = ""  # For the end of P.c.


NO_PART = Part()
