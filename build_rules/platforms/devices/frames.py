"""The frames of the serial protocol: see firmware/apps/PROTOCOL.md."""

import zlib

BODY_BYTES = 120
_LONGEST = BODY_BYTES + 5  # The body, four bytes of CRC-32, and the one byte that COBS encoding adds.
_DELIMITER = b"\0"


def encode(body: bytes) -> bytes:
    runs = (body + zlib.crc32(body).to_bytes(4, "little")).split(_DELIMITER)
    return _DELIMITER + b"".join(bytes([len(run) + 1]) + run for run in runs) + _DELIMITER


def _decode(stuffed: bytes) -> bytes | None:
    if len(stuffed) > _LONGEST:
        return None
    runs, start = [], 0
    while start < len(stuffed):
        runs.append(stuffed[start + 1 : start + stuffed[start]])
        start += stuffed[start]
    data = _DELIMITER.join(runs)
    body, checksum = data[:-4], data[-4:]
    return body if start == len(stuffed) and checksum == zlib.crc32(body).to_bytes(4, "little") else None


class Splitter:
    """Separates a board's output into frames and the text between them. Noise and broken frames count as text."""

    _KEPT_TEXT = 4096

    def __init__(self) -> None:
        self._text = b""
        self._unfinished = b""
        self.broken_frames = 0  # The count since the last valid frame.

    @property
    def text(self) -> str:
        """The most recent text that was not part of a valid frame."""
        return (self._text + self._unfinished).decode(errors="replace")

    def feed(self, data: bytes) -> list[bytes]:
        """Take more bytes, and return the bodies of the frames that they complete."""
        *pieces, rest = (self._unfinished + data).split(_DELIMITER)
        self._unfinished = rest[-self._KEPT_TEXT :]
        bodies = []
        for piece in filter(None, pieces):
            if (body := _decode(piece)) is None:
                self._text = (self._text + piece)[-self._KEPT_TEXT :]
                self.broken_frames += not piece.isascii()  # Every reply has a byte above 0x7F.
            else:
                self.broken_frames = 0
                bodies.append(body)
        return bodies
