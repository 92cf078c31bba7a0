"""The layers of a model's generated code and its use of the arena, as `P.json` lists them. This needs no TVM."""

from pathlib import Path

from msgspec import Struct, json

from build_rules.base.signature import ModelCode


class LayerOutline(Struct, frozen=True):
    """One call of a kernel. The layer hook is called with its position in the list of layers."""

    name: str  # As the model's author would know it. It may hold any text.
    kind: str  # Such as "conv", "depthwise" or "softmax".
    function: str  # The name of its C function. Several layers may share one.
    inputs: tuple[str, ...]  # Such as "int8[1, 25, 5, 64]".
    outputs: tuple[str, ...]
    macs: int  # Multiply-accumulates of a convolution or dense layer, else 0.
    weight_bytes: int
    turns: int = 1  # How often one run calls it.
    key: str = ""  # The name of its kernel in a tuning log. Empty if it cannot be tuned.
    # Where dead filters were removed: for each output, the positions along the model's last axis that it lacks;
    # and the model's multiply-accumulates that are not in `macs`.
    removed_channels: tuple[tuple[int, ...], ...] = ()
    removed_macs: int = 0


class BufferOutline(Struct, frozen=True):
    """A range of the arena, and the first and last layers that use it.

    A layer may write its output over an input that it has finished with, so two buffers can overlap in that layer.
    """

    name: str
    kind: str  # "tensor", "scratch" or "state".
    offset: int
    bytes: int
    first: int
    last: int


class OutlinedCode(ModelCode, frozen=True):
    """The contents of any `P.json`. Both lists are empty if the backend does not plan layers and buffers itself."""

    layers: tuple[LayerOutline, ...] = ()
    buffers: tuple[BufferOutline, ...] = ()
    second_arena_bytes: int = 0  # The offsets of its buffers count on from the end of the first arena.

    def live_bytes(self) -> list[int]:
        """The arena bytes in use during each layer. Where an output overwrites an input, the bytes count once."""
        live, ends = [0] * len(self.layers), [0] * len(self.layers)
        for buffer in sorted(self.buffers, key=lambda each: each.offset):
            end = buffer.offset + buffer.bytes
            for number in range(max(buffer.first, 0), min(buffer.last + 1, len(live))):
                live[number] += max(0, end - max(buffer.offset, ends[number]))
                ends[number] = max(ends[number], end)
        return live


def read_code(description: Path) -> OutlinedCode:
    return json.decode(description.read_bytes(), type=OutlinedCode)
