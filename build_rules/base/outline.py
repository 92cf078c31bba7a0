"""The layers of a model's generated code and its use of the arena, as `P.json` lists them. This needs no TVM."""

from msgspec import Struct

from build_rules.base.signature import ModelCode


class LayerOutline(Struct, frozen=True):
    """One call of a kernel. Its position in the list is the number that the layer hook is given."""

    name: str  # As the model's author would know it. It may hold any text.
    kind: str  # Such as "conv", "depthwise" or "softmax".
    function: str  # In the C file. Layers may share one.
    inputs: tuple[str, ...]  # Such as "int8[1, 25, 5, 64]".
    outputs: tuple[str, ...]
    macs: int  # Multiply-accumulates of a convolution or dense layer, else 0.
    weight_bytes: int
    turns: int = 1  # How often one run calls it.
    key: str = ""  # Of its kernel in a tuning log, if it can be tuned.


class BufferOutline(Struct, frozen=True):
    """Bytes of the arena, and the first and last layer that need them.

    A layer may write its output over an input that it has finished with, so two buffers can overlap in that layer.
    """

    name: str
    kind: str  # "tensor", "scratch" or "state".
    offset: int
    bytes: int
    first: int
    last: int


class OutlinedCode(ModelCode, frozen=True):
    """Any `P.json` decodes as this. Both lists are empty where the backend has no such plan."""

    layers: tuple[LayerOutline, ...] = ()
    buffers: tuple[BufferOutline, ...] = ()
