"""The backends that a board can name. A backend turns a target's models into code.

Shared code reads these records, and never tests a backend's name.
"""

from typing import Literal

from msgspec import Struct

from build_rules.base.dotted import Dotted
from build_rules.base.errors import EdgeError, unknown
from build_rules.project.formats import CAFFE, CAMBRICON, CONVERTIBLE, KMODEL, TORCH_CODE, Format

BoardKind = Literal["microcontroller", "linux"]


class Accelerator(Struct, frozen=True):
    """A unit that computes in 8 bits. Its vendor's compiler takes a float model, and quantises it for one target."""

    name: str
    compiler: str  # As messages name it.
    format: Format  # What the compiler writes.
    is_card: bool = False  # Whether the board's [mlu] table describes it.
    cpu_fallback: bool = False  # Whether the layers that it cannot take run on the CPU. placement.json lists them.
    sources: str = ""  # For advice, if the compiler reads only a few formats: how to name those in a model's file.
    setup: str = ""  # What `doit-edge init` tells the user to set up.


class Backend(Struct, frozen=True):
    rule: Dotted  # Its `Rule`, in rules/backends/.
    runs_on: tuple[BoardKind, ...] = ("linux",)
    reads: frozenset[Format] = CONVERTIBLE
    precisions: tuple[str, ...] = ("int8", "float32")  # The values that a target's `precision` may have.
    int16: bool = True  # Whether it runs the 16-bit layers that a model's [quantise] may ask for.
    interprets: str = ""  # "tflite" or "onnx", if the board interprets such a file instead of running compiled code.
    flex: bool = False  # Whether it can run TensorFlow's own operators.
    accelerator: Accelerator | None = None
    on_gpu: bool = False
    tunable: bool = False
    fits_arenas: bool = False  # Whether it can trade speed for RAM on a microcontroller, and so takes `max_arena`.
    timed_with: str = ""  # If its code cannot time each layer: a backend with the same kernels that can.
    exportable: bool = False  # Whether its code for a microcontroller is a portable library.
    default_sdks: tuple[str, ...] = ()  # For a board.toml that lists no `sdks`.

    @property
    def uses_card(self) -> bool:
        return self.accelerator is not None and self.accelerator.is_card

    @property
    def has_cpu_fallback(self) -> bool:
        return self.accelerator is not None and self.accelerator.cpu_fallback


_RULES = "build_rules.rules.backends"
BACKENDS = {
    "tvm": Backend(
        f"{_RULES}.tvm:COMPILED", ("microcontroller", "linux"), tunable=True, fits_arenas=True, exportable=True
    ),
    "tvm-vm": Backend(f"{_RULES}.tvm:VIRTUAL_MACHINE", int16=False, tunable=True, timed_with="tvm"),
    "tvm-opencl": Backend(f"{_RULES}.tvm:OPENCL", int16=False, tunable=True, on_gpu=True),
    "litert": Backend(
        f"{_RULES}.interpreted:ON_LITERT",
        precisions=("int8", "float32", "float16", "dynamic"),
        interprets="tflite",
        flex=True,
    ),
    "onnxruntime": Backend(f"{_RULES}.interpreted:ON_ONNXRUNTIME", interprets="onnx"),
    "nncase": Backend(
        f"{_RULES}.nncase:RULE",
        ("microcontroller",),
        reads=CONVERTIBLE | {CAFFE, KMODEL},
        precisions=("int8",),
        int16=False,
        accelerator=Accelerator("KPU", "nncase", KMODEL, cpu_fallback=True),
        default_sdks=("kendryte",),
    ),
    "cambricon": Backend(
        f"{_RULES}.cambricon:RULE",
        reads=frozenset({TORCH_CODE, CAFFE, CAMBRICON}),
        precisions=("int8",),
        int16=False,
        accelerator=Accelerator(
            "MLU",
            "Cambricon's compiler",
            CAMBRICON,
            is_card=True,
            sources='source = "net.py:build" with `weights`, a Caffe .prototxt, or a .cambricon with its twins file',
            setup="Set NEUWARE_HOME, and to compile a model DOIT_EDGE_CAMBRICON: docs/cambricon.md says how.",
        ),
    ),
}


def backend_named(name: str, kind: BoardKind) -> Backend:
    """Return the backend that a board of this kind names in its board.toml."""
    choices = [each for each, backend in BACKENDS.items() if kind in backend.runs_on]
    if name not in choices:
        raise EdgeError(unknown("backend", name, choices), where="board.toml")
    return BACKENDS[name]
