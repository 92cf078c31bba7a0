"""The keys of `models/*.toml` and `targets/*.toml`, as users write them.

`./doit docs` makes docs/reference.md of this file, so each docstring is for users, in Markdown.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Size = int | str  # Bytes, or a text such as "50K".
Preference = Literal["speed", "ram", "size"]
Share = Annotated[float, Meta(ge=0, le=1)]


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class InputSpec(Table, frozen=True):
    """`[input]`, or `[input.NAME]` for each of several. See [preprocessing](verifying.md#preprocessing)."""

    shape: tuple[Annotated[int, Meta(gt=0)], ...] | None = None
    """Pins symbolic dimensions. A symbolic batch becomes 1 unasked."""
    layout: Literal["NCHW", "NHWC"] | None = None
    """By default, the channels are the axis of 1 or 3."""
    color: Literal["RGB", "BGR", "GRAY"] | None = None
    """By default RGB, or GRAY for one channel."""
    resize: Literal["stretch", "crop", "letterbox"] = "stretch"
    """`crop` takes the middle; `letterbox` centres the picture on black. All are bilinear."""
    range: tuple[float, float] | None = None
    """What pixels 0 and 255 become. By default an 8-bit source's whole range; else `[0, 1]`, with a warning."""
    mean: tuple[float, ...] | float = 0.0
    """Subtracted after `range`. A list has one for each channel."""
    std: tuple[float, ...] | float = 1.0
    """Divides after `mean`."""


class Data(Table, frozen=True):
    """`[data]`: files or folders of [samples](verifying.md#samples)."""

    calibration: str | None = None
    """To [quantise](converting.md#int8) on."""
    test: str | None = None
    """For `verify` and the self-test."""


class Gates(Table, frozen=True):
    """`[verify]`: what [`verify`](verifying.md#verify) requires of the firmware, against the source."""

    min_top1_agreement: Share | None = None
    """The share of samples that get the source's top class."""
    min_accuracy: Share | None = None
    """The share of labelled samples that get their own class."""
    min_cosine: Annotated[float, Meta(ge=-1, le=1)] | None = None
    """The cosine similarity of the worst sample."""
    max_abs_error: Annotated[float, Meta(ge=0)] | None = None
    """The largest difference in any output, in real values."""


class ModelFile(Table, frozen=True):
    """The top of the file."""

    source: str
    """The model, in [one of these formats](converting.md), or those of [nncase](nncase.md#sources) or
    [Cambricon](cambricon.md#sources). An ONNX model's external data must lie within its folder."""
    weights: str | None = None
    """Where the format keeps them apart."""
    python: str | None = None
    """The interpreter that has torch and the model's own imports."""
    labels: str | None = None
    """A text file with one class a line. The lines may be numbered: `0 cat`, `1 dog`."""
    input: dict[str, Any] = {}  # One InputSpec, or one for each input's name.
    data: Data = Data()
    verify: Gates = Gates()


class MemoryTable(Table, frozen=True):
    """`[memory]`, for microcontrollers. Each board's page names its regions."""

    arena: str | None = None
    """The region for the models' working memory. By default the board's choice."""
    arena_section: str | None = None
    """In the [export](export.md#where-the-arena-goes) and with an SDK: `"psram"`, or a section."""
    heap: Size = 0
    """For the app's `malloc`."""
    stack: Size = "8K"
    """At least `"1K"`. `verify` [measures its use](verifying.md#stack-and-arena)."""
    budget: dict[str, Size] = {}
    """A limit for each region, as a size or a share: `{ dram0_1_seg = "95%" }`."""


class CommonTargetFile(Table, frozen=True):
    """For every board."""

    board: str
    """One of [the boards](../README.md#boards), or [a folder](boards.md) in `firmware/boards/`."""
    models: tuple[str, ...]
    """The models that share this firmware."""
    precision: Literal["int8", "float32", "float16", "dynamic"] | None = None
    """By default the source's; nncase and Cambricon always quantise. `float16` and `dynamic` are
    [for `litert`](phytium-pi.md#precision)."""
    backend: str | None = None
    """One of the board's. By default its first."""
    app: str | None = None
    """A folder of C or C++ with `int main(void)`, or an SDK's project. By default the built-in app."""
    include: tuple[str, ...] = ()
    """Further folders that the app needs."""
    default: bool = True
    """Whether a bare `doit` builds it, and a bare `release` releases it."""


class LinuxTargetFile(CommonTargetFile, frozen=True):
    """For [Linux boards](linux.md). The defaults are in the `[linux]` table of the board's `board.toml`."""

    cpu: str | None = None
    """The CPU, as LLVM names it. Where the cores differ, the one whose instructions they all have."""
    cores: Annotated[int, Meta(ge=1, le=256)] | None = None
    """How many threads a model uses. On the board, `EDGE_THREADS` overrides it."""
    glibc: str | None = None
    """The board's version, such as `"2.31"`, from 2.17 on. `ldd --version` tells."""
    glibcxx: str | None = None
    """The newest version that its libstdc++ defines, such as `"3.4.28"`."""
    sysroot: str | None = None
    """A [copy of the board's root folder](linux.md#your-own-app), in place of `glibc` and `glibcxx`."""
    libraries: tuple[str, ...] = ()
    """Those of the sysroot that the app is linked with, as `-l` names them."""
    flex: bool = False
    """With `litert`, bundle TensorFlow for [Flex operators](phytium-pi.md#flex-operators)."""
    mlu_cores: Annotated[int, Meta(ge=1)] | None = None
    """How many cores of a [Cambricon card](cambricon.md) a model is compiled for. By default all."""


class TargetFile(CommonTargetFile, frozen=True):
    """For microcontrollers. The values and defaults of the first four are the board's: see
    [ESP32](esp32.md#settings), [ESP32-C3](esp32c3.md#settings) and [K210](k210.md#settings)."""

    cpu_mhz: int | None = None
    """The clock."""
    baud: Annotated[int, Meta(ge=1200, le=2_000_000)] | None = None
    """The console's rate."""
    flash_size: Size | None = None
    """That of the flash chip."""
    preset: str | None = None
    """The flasher's name for the development board."""
    cpu_convolutions: bool = True
    """With `false`, a convolution that [misses the KPU](nncase.md#placement) fails the build."""
    prefer: Preference = "speed"
    """What the [generated code](generated-code.md) spares first."""
    partitions: str | None = None
    """With ESP-IDF or Zephyr, a partition table that the image must fit."""
    sdk: str | None = None
    """[`esp-idf` or `zephyr`](sdks.md); for the K210, [`kendryte`](nncase.md#the-kendryte-sdk)."""
    sdk_board: str | None = None
    """Zephyr's name for the board. By default the chip's development board."""
    memory: MemoryTable = MemoryTable()
