"""What verify.json says of a recording that was streamed through the firmware."""

from msgspec import Struct


class Event(Struct, frozen=True):
    run: int
    seconds: float | None  # From the start of the recording, if its rate is known.
    class_index: int


class Sketch(Struct, frozen=True):
    """A recording in few bytes, for the report."""

    features: bytes  # A grey picture, row by row. Time runs to the right.
    width: int
    scores: tuple[float, ...]  # The highest watched score in each equal part of the runs.
    start: float  # The share of the recording that lies before the first of those parts.
    threshold: float | None
    is_sound: bool


class Recording(Struct, frozen=True, omit_defaults=True):
    name: str
    runs: int
    seconds: float | None
    verdict: str  # "hit", "miss", "false trigger", "quiet", or "" if its folder names no class.
    events: tuple[Event, ...]
    sketch: Sketch | None = None
