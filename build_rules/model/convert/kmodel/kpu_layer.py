"""The twelve words that describe a layer to the K210's KPU, for the code generator and for the emulator.

The fields are those of kpu_layer_argument_t in nncase 1.9.0, modules/k210/include/nncase/runtime/k210/runtime_types.h.
The layout of a feature map, and the kinds of pooling, are in runtime_op_utility.h beside it.
"""

from dataclasses import dataclass
from typing import NamedTuple

WORDS = 12
LINE_BYTES = 64
ACTIVATION_BYTES = 144
ACTIVATION_ALIGNMENT = 256
_BATCH_NORM, _WEIGHTS, _ACTIVATION = 4, 5, 7  # The words whose high halves hold the tables' addresses.


class Pool(NamedTuple):
    kind: str
    size: int
    stride: int


# By pool_type.
POOLS = (
    *(Pool("top left", 1, 1), Pool("max", 2, 2), Pool("mean", 2, 2), Pool("max", 4, 4), Pool("mean", 4, 4)),
    *(Pool("top left", 2, 2), Pool("top right", 2, 2), Pool("top left", 4, 4), Pool("mean", 2, 1), Pool("max", 2, 1)),
)


class Layout(NamedTuple):
    """The layout of a feature map in the KPU's RAM. `sharing` is how many channels share each 64-byte line."""

    start: int
    channel_lines: int
    row_lines: int
    sharing: int


def layout(start: int, height: int, width: int) -> Layout:
    row_lines = -(-width // LINE_BYTES)
    return Layout(start, height * row_lines, row_lines, 4 if width <= 16 else 2 if width <= 32 else 1)


def map_bytes(channels: int, height: int, width: int) -> int:
    lines = layout(0, height, width)
    return -(-channels // lines.sharing) * lines.channel_lines * LINE_BYTES


@dataclass(frozen=True)
class KpuLayer:
    words: tuple[int, ...]

    def field(self, word: int, low: int, bits: int, *, signed: bool = False) -> int:
        value = self.words[word] >> low & (1 << bits) - 1
        return value - (1 << bits) if signed and value >> bits - 1 else value

    @property
    def depthwise(self) -> bool:
        return bool(self.field(0, 3, 1))

    @property
    def source_shape(self) -> tuple[int, int, int]:
        return self.field(2, 0, 10) + 1, self.field(3, 10, 9) + 1, self.field(3, 0, 10) + 1

    @property
    def result_shape(self) -> tuple[int, int, int]:
        return self.field(2, 32, 10) + 1, self.field(3, 42, 9) + 1, self.field(3, 32, 10) + 1

    @property
    def kernel(self) -> int:
        return 2 * self.field(4, 0, 3) + 1

    @property
    def pool_type(self) -> int:
        return self.field(4, 4, 4)

    @property
    def weight_shape(self) -> tuple[int, int, int, int]:
        return self.result_shape[0], 1 if self.depthwise else self.source_shape[0], self.kernel, self.kernel

    @property
    def source(self) -> Layout:
        start = self.field(1, 0, 15) * LINE_BYTES
        return Layout(start, self.field(7, 0, 15), self.field(7, 16, 4), self.field(7, 28, 3))

    @property
    def result(self) -> Layout:
        start = self.field(1, 32, 15) * LINE_BYTES
        return Layout(start, self.field(8, 0, 15), self.field(8, 16, 4), self.field(8, 20, 3))

    @property
    def tables(self) -> tuple[int, int, int]:
        """The addresses of the weights, the batch norm and the activation."""
        return self.words[_WEIGHTS] >> 32, self.words[_BATCH_NORM] >> 32, self.words[_ACTIVATION] >> 32

    def without_tables(self) -> "KpuLayer":
        tables = (_BATCH_NORM, _WEIGHTS, _ACTIVATION)
        return KpuLayer(tuple(word & 0xFFFFFFFF if at in tables else word for at, word in enumerate(self.words)))

    def fault(self) -> str:
        """Return how the layer's fields contradict each other, or "" if they agree."""
        (channels, *sizes), (filters, *pooled) = self.source_shape, self.result_shape
        if self.kernel > 3 or self.pool_type >= len(POOLS):
            return "has an unknown kind of kernel or pooling"
        if [size // POOLS[self.pool_type].stride for size in sizes] != pooled or (
            self.depthwise and channels != filters
        ):
            return "has a result whose shape does not follow from its source's"
        if (self.source, self.result) != (layout(self.source.start, *sizes), layout(self.result.start, *pooled)):
            return "has a feature map whose layout does not suit its width"
        return ""
