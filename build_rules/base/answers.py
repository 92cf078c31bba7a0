"""What verify.json says of the firmware's answer to each test sample."""

from typing import Literal

from msgspec import Struct


class Answer(Struct, frozen=True, omit_defaults=True):
    sample: str
    # What `classes` holds: the sample's class, that of each event or of each box, or nothing.
    kind: Literal["class", "events", "boxes", "values"]
    classes: tuple[int, ...] = ()
    right: bool | None = None  # None if the sample does not name its class.
    corners: tuple[tuple[int, ...], ...] = ()  # Of each box: x0, y0, x1 and y1, in the pixels of the model's input.
    values: str = ""  # A few real values, or the hash of many.


class Answers(Struct, frozen=True):
    labels: tuple[str, ...] = ()
    samples: tuple[Answer, ...] = ()
