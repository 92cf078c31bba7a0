"""Pack a model's constants into its binary file of weights."""

from build_rules.compiler.graph import Array
from build_rules.compiler.lifetimes import ALIGNMENT, align


class Weights:
    """Constants are stored little-endian, in the order of their first use. Equal ones are stored once."""

    def __init__(self, alignment: int = ALIGNMENT) -> None:
        self.packed = bytearray()
        self._alignment = alignment
        self._offsets: dict[bytes, int] = {}

    def offset_of(self, array: Array) -> int:
        data = array.astype(array.dtype.newbyteorder("<")).tobytes()
        if data not in self._offsets:
            self._offsets[data] = len(self.packed)
            self.packed += data.ljust(align(max(len(data), 1), self._alignment), b"\0")
        return self._offsets[data]
