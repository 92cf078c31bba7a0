"""What verify.json says of a detector's boxes."""

from msgspec import Struct


class Box(Struct, frozen=True):
    corners: tuple[float, ...]  # x0, y0, x1 and y1, in the pixels of the model's input.
    score: float
    label: str


class Scene(Struct, frozen=True):
    """A test sample as the model sees it, for the report."""

    name: str
    jpeg: bytes
    width: int
    height: int
    source: tuple[Box, ...]
    firmware: tuple[Box, ...]


class BoxCounts(Struct, frozen=True):
    source: int = 0
    kept: int = 0  # Those of the source's that the firmware finds too.
    added: int = 0  # Those of the firmware's that the source does not find.

    @property
    def share_kept(self) -> float | None:
        return self.kept / self.source if self.source else None
