"""The keys of `models/*.toml` and `targets/*.toml`, as users write them."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Size = int | str  # Bytes, or a text such as "50K".
Preference = Literal["speed", "ram", "size"]
Share = Annotated[float, Meta(ge=0, le=1)]


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class InputSpec(Table, frozen=True):
    shape: tuple[Annotated[int, Meta(gt=0)], ...] | None = None
    layout: Literal["NCHW", "NHWC"] | None = None
    color: Literal["RGB", "BGR", "GRAY"] | None = None
    resize: Literal["stretch", "crop", "letterbox"] = "stretch"
    range: tuple[float, float] | None = None
    mean: tuple[float, ...] | float = 0.0
    std: tuple[float, ...] | float = 1.0


class Data(Table, frozen=True):
    calibration: str | None = None
    test: str | None = None


class Gates(Table, frozen=True):
    min_top1_agreement: Share | None = None
    min_accuracy: Share | None = None
    min_cosine: Annotated[float, Meta(ge=-1, le=1)] | None = None
    max_abs_error: Annotated[float, Meta(ge=0)] | None = None


class ModelFile(Table, frozen=True):
    source: str
    weights: str | None = None
    python: str | None = None
    labels: str | None = None
    input: dict[str, Any] = {}  # One InputSpec, or one for each input's name.
    data: Data = Data()
    verify: Gates = Gates()


class MemoryTable(Table, frozen=True):
    arena: str | None = None
    arena_section: str | None = None
    heap: Size = 0
    stack: Size = "8K"
    budget: dict[str, Size] = {}


class CommonTargetFile(Table, frozen=True):
    board: str
    models: tuple[str, ...]
    precision: Literal["int8", "float32", "float16", "dynamic"] | None = None
    backend: str | None = None
    app: str | None = None
    include: tuple[str, ...] = ()
    default: bool = True


class LinuxTargetFile(CommonTargetFile, frozen=True):
    cpu: str | None = None
    cores: Annotated[int, Meta(ge=1, le=256)] | None = None
    glibc: str | None = None
    glibcxx: str | None = None
    sysroot: str | None = None
    libraries: tuple[str, ...] = ()
    flex: bool = False
    mlu_cores: Annotated[int, Meta(ge=1)] | None = None


class TargetFile(CommonTargetFile, frozen=True):
    cpu_mhz: int | None = None
    baud: Annotated[int, Meta(ge=1200, le=2_000_000)] | None = None
    flash_size: Size | None = None
    preset: str | None = None
    cpu_convolutions: bool = True
    prefer: Preference = "speed"
    partitions: str | None = None
    sdk: str | None = None
    sdk_board: str | None = None
    memory: MemoryTable = MemoryTable()
