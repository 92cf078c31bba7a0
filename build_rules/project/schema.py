"""The keys of `models/*.toml` and `targets/*.toml`, as users write them.

`./doit docs` makes docs/reference.md of this file, so each docstring is for users, in Markdown.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Size = int | str  # Bytes, or a text such as "50K".
Preference = Literal["speed", "ram", "size"]
InterfaceType = Literal["auto", "int8", "int16", "float32"]
Count = Annotated[int, Meta(gt=0)]
Positive = Annotated[float, Meta(gt=0)]
Share = Annotated[float, Meta(ge=0, le=1)]


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class InputSpec(Table, frozen=True):
    """`[input]`, or `[input.NAME]` for each of several. See [preprocessing](verifying.md#preprocessing)."""

    shape: tuple[Annotated[int, Meta(gt=0)], ...] | None = None
    """Fixes symbolic dimensions. Without it, a symbolic batch size becomes 1."""
    layout: Literal["NCHW", "NHWC"] | None = None
    """By default, the channel axis is the one of size 1 or 3."""
    color: Literal["RGB", "BGR", "GRAY"] | None = None
    """By default RGB, or GRAY for one channel."""
    resize: Literal["stretch", "crop", "letterbox"] = "stretch"
    """`crop` takes the middle; `letterbox` keeps the whole picture, and fills the rest. All are bilinear."""
    fill: Annotated[int, Meta(ge=0, le=255)] = 0
    """The grey of a letterbox's bars."""
    align: Literal["centre", "top-left"] = "centre"
    """Where a letterbox puts the picture."""
    range: tuple[float, float] | None = None
    """The values that pixels 0 and 255 become. By default the whole range of an 8-bit model's input. For other
    models the default is `[0, 1]`, with a warning."""
    mean: tuple[float, ...] | float = 0.0
    """Subtracted after `range`. A list has one value for each channel."""
    std: tuple[float, ...] | float = 1.0
    """The divisor, applied after `mean`."""


class Stream(Table, frozen=True, kw_only=True):
    """Keys of both `[audio]` and `[sensor]`."""

    keep_state: bool | None = None
    """Whether the model keeps its state from one run to the next. By default one with variables does, and a fused
    LSTM or RNN starts each window afresh."""


class Audio(Stream, frozen=True):
    """`[audio]`: the samples are [sound files](sound.md), and the firmware takes 16-bit PCM."""

    features: str = "mel"
    """`raw`, `mel`, `mfcc`, `micro`, or [a model file](sound.md#a-model-file-as-the-front-end)."""
    full_scale: Annotated[float, Meta(ge=1e-6, le=2**31)] | None = None
    """For a model file that takes floats, the value of the loudest sample. By default 1."""
    like: Literal["tensorflow", "librosa", "torchaudio"] | None = None
    """The library that training used for `mel` or `mfcc`. It gives [the defaults](sound.md#mel-and-mfcc) of the keys
    from `fft_length` on, which only those features have."""
    rate: Annotated[int, Meta(ge=1000, le=384_000)] = 16000
    """Samples a second. Files are resampled to it."""
    window_ms: Positive | None = None
    """The length of a frame's window. For `micro`, 30 by default."""
    step_ms: Positive | None = None
    """The time from one frame to the next. For `micro`, 10 by default."""
    bands: Annotated[int, Meta(ge=1, le=512)] | None = None
    """The number of mel bands. For `micro`, 40 by default."""
    band_hz: tuple[Annotated[float, Meta(ge=0)], Positive] | None = None
    """Where the first band starts and the last ends. For `micro`, `[125, 7500]` by default."""
    coefficients: Count | None = None
    """How many of them `mfcc` keeps."""
    run_every_ms: Positive | None = None
    """How often the model runs, to the nearest frame. By default 100, or the length of its input if that is shorter
    or the model keeps state."""
    first_axis: Literal["time", "bands"] | None = None
    """The order of a square or flat input. By default time, but librosa and torchaudio have no default."""
    scaling: Literal["model", "micro_speech"] | None = None
    """How `micro` features are quantised: by the model's scale (the default), or by the fixed formula of micro_speech
    and ESPHome."""
    fft_length: Annotated[int, Meta(ge=16, le=16384)] | None = None
    """`n_fft`, in samples."""
    window_function: Literal["hann", "hamming"] | None = None
    """By default `hann`. Both are periodic."""
    center: bool | None = None
    """Whether frames are centred on their times, so that a clip is padded at both ends."""
    pad_mode: Literal["constant", "reflect"] | None = None
    """Whether that padding is silence, or mirrors the sound."""
    normalise: Literal["peak", "max"] | None = None
    """Divides the sound of each input by its largest magnitude, or by its largest sample."""
    power: Literal[1, 2] | None = None
    """Whether bands add up the FFT's magnitudes, or their squares."""
    mel_scale: Literal["htk", "slaney"] | None = None
    """The formula for mels."""
    mel_norm: Literal["none", "slaney"] | None = None
    """With `slaney`, each band has the same area."""
    log: Literal["natural", "db", "amplitude_db", "none"] | None = None
    """`ln(x)`, `10 log10(x)`, `20 log10(x)`, or no logarithm."""
    log_offset: Annotated[float, Meta(ge=0, le=1e6)] | None = None
    """Added before the logarithm. By default 1e-6 for `natural`, and 0 for decibels."""
    log_floor: Annotated[float, Meta(ge=1e-37, le=1e6)] | None = None
    """`amin`, the least value that the logarithm takes. For decibels, by default the library's."""
    top_db: Annotated[float, Meta(gt=0, le=1000)] | Literal["none"] | None = None
    """No value lies further than this below the largest of the model's input."""
    db_reference: Literal["max"] | None = None
    """Makes that largest value 0 dB, as librosa's `ref=np.max` does."""


class Sensor(Stream, frozen=True):
    """`[sensor]`: the samples are [CSV files](sensors.md), and the firmware takes their rows."""

    columns: Annotated[tuple[str | Count, ...], Meta(min_length=1)]
    """The columns that the model takes, in its order: by name, or by number from 1."""
    step: Count | None = None
    """The rows from one window to the next. By default the window's length, which is the model's."""
    rate: Annotated[float, Meta(gt=0)] | None = None
    """Rows a second. With it, events have a time, and `verify` says how busy the processor is."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. It is needed only for a file whose numbers, such as `1,250`, can be read both ways."""


class Trigger(Table, frozen=True):
    """`[trigger]`: when scores make [an event](sensors.md#events)."""

    threshold: float
    """An event needs the mean of a class's last `window` scores to be above this."""
    window: Annotated[int, Meta(ge=1, le=1000)] = 1
    """How many scores make the mean."""
    pause: Annotated[int, Meta(ge=0, le=1_000_000)] | None = None
    """After an event, how many runs must find no mean above the threshold before the next. By default `window`."""
    classes: tuple[str | Annotated[int, Meta(ge=0)], ...] = ()
    """The classes that make events, by label or number. By default all but [the background](sensors.md#events)."""


class Detect(Table, frozen=True):
    """`[detect]`: how a detector's outputs become [boxes](camera.md)."""

    decoder: Literal["yolox", "yolov5", "yolov8", "ssd", "fomo"]
    """The [family](camera.md#decoders) of the model."""
    min_score: Annotated[float, Meta(gt=0, le=1)] = 0.3
    """Boxes with a lower score are dropped."""
    max_overlap: Share | None = None
    """A box is dropped if its intersection over union with a better box is above this. By default 0.45, or 1 for
    `ssd`, which has suppressed its boxes already."""
    suppress: Literal["same class", "any class"] | None = None
    """Which better boxes count. By default those of any class for `yolox`, and else those of the same class."""
    max_boxes: Annotated[int, Meta(ge=1, le=1000)] = 20
    """The most boxes in one picture."""
    coordinates: Literal["pixels", "normalised"] | None = None
    """For `yolov5` and `yolov8`: the unit of the model's boxes. By default their values tell, with a warning."""
    full_score: Annotated[float, Meta(ge=1, le=65535)] = 1.0
    """The model's score for a certain box, such as 100 for percentages."""
    transposed: bool = False
    """Whether the export has the classes on the other axis than its publisher's has."""


class Camera(Table, frozen=True):
    """`[camera]`: the frame that the app gives to [`M_set_frame`](camera.md), for `verify` to check and to time."""

    width: Annotated[int, Meta(ge=1, le=8192)]
    """In pixels."""
    height: Annotated[int, Meta(ge=1, le=8192)]
    """In pixels."""
    format: Literal["RGB565_BE", "RGB565_LE", "YUV422", "YUV422_FULL", "RGB888", "BGR888", "GRAY"]
    """The [format of its pixels](camera.md#frames)."""


class Data(Table, frozen=True):
    """`[data]`: files or folders of [samples](verifying.md#samples)."""

    calibration: str | None = None
    """The samples to [quantise](quantising.md) on."""
    test: str | None = None
    """The samples for `verify` and the self-test."""


class Quantise(Table, frozen=True):
    """`[quantise]`: how a float model [becomes int8](quantising.md)."""

    int16: Literal["none", "auto", "all"] | tuple[str, ...] = "none"
    """Where activations have 16 bits. `"auto"` picks the layers that gain most, and a list names them."""
    max_int16_macs: Share = 0.25
    """The share of the multiply-accumulates that `"auto"` may make read or write int16. It goes further only to meet
    a gate of `[verify]`."""
    inputs: InterfaceType | None = None
    """The type of the firmware's inputs. By default int8, or float32 for an input that a float layer reads. `"auto"`
    takes the narrowest type that keeps the accuracy."""
    outputs: InterfaceType | None = None
    """Likewise for the outputs. Unless `int16` is `"none"`, an output that joins values of very different sizes is
    int16 by default."""


class Gates(Table, frozen=True):
    """`[verify]`: what [`verify`](verifying.md#verify) requires when it compares the firmware with the source."""

    min_top1_agreement: Share | None = None
    """The share of samples that get the source's top class."""
    min_accuracy: Share | None = None
    """The share of labelled samples that are classified correctly."""
    min_boxes_kept: Share | None = None
    """The share of the source's boxes that the firmware [finds too](camera.md#checking)."""
    max_boxes_added: Annotated[int, Meta(ge=0)] | None = None
    """The firmware's boxes, over all samples, that the source does not find."""
    min_cosine: Annotated[float, Meta(ge=-1, le=1)] | None = None
    """The cosine similarity of the worst sample."""
    max_abs_error: Annotated[float, Meta(ge=0)] | None = None
    """The largest difference in any output, in real values."""
    min_hits: Share | None = None
    """With `[trigger]`, the share of a class's recordings in which it makes an event."""
    max_false_triggers: Annotated[int, Meta(ge=0)] | None = None
    """With `[trigger]`, the events of another class than their recording's."""


class ModelFile(Table, frozen=True):
    """The top of the file."""

    source: str
    """The model, in [one of these formats](converting.md), a [microWakeWord manifest](sound.md#wake-words), or those of
    [nncase](nncase.md#sources) or
    [Cambricon](cambricon.md#sources). An ONNX model's external data must lie within its folder."""
    weights: str | None = None
    """The file of weights, if the format keeps them in a file of their own."""
    python: str | None = None
    """The Python that has torch and the packages that the model imports."""
    labels: str | None = None
    """A text file with one class a line. The lines may be numbered: `0 cat`, `1 dog`."""
    input: dict[str, Any] = {}  # One InputSpec, or one for each input's name.
    audio: Audio | None = None
    sensor: Sensor | None = None
    camera: Camera | None = None
    trigger: Trigger | None = None
    detect: Detect | None = None
    data: Data = Data()
    quantise: Quantise = Quantise()
    verify: Gates = Gates()


class MemoryTable(Table, frozen=True):
    """`[memory]`, for microcontrollers. Each board's page names its regions."""

    arena: str | None = None
    """The one region for the models' working memory. By default the board's choice, which may be two regions."""
    max_arena: Size | None = None
    """The most RAM for each model, which gets [the fastest plan that fits](memory.md#fitting-the-chip) both this
    and what the region has left."""
    arena_section: str | None = None
    """In the [export](export.md#where-the-arena-goes) and with an SDK: `"psram"`, or a section."""
    psram_mode: Literal["quad", "octal"] = "quad"
    """An [ESP32-S3](esp32s3.md#esp-idf-arduino-and-psram) module's kind of PSRAM, for `arena_section = "psram"`."""
    heap: Size = 0
    """For the app's `malloc`."""
    stack: Size = "8K"
    """At least `"1K"`. `verify` [measures its use](verifying.md#stack-and-arena)."""
    budget: dict[str, Size] = {}
    """A limit for each region, as a size or a share: `{ dram0_1_seg = "95%" }`."""


class CompareTable(Table, frozen=True):
    """`[compare]`: how far a build may fall behind the release before [`compare`](comparing.md) fails."""

    max_ram_growth: Size | None = None
    """A size, or a share of the release's RAM such as `"5%"`."""
    max_flash_growth: Size | None = None
    """Likewise for the image, or for a Linux bundle."""
    max_slowdown: str | None = None
    """For each model, a share of the release's estimated time, such as `"10%"`."""
    max_accuracy_drop: Share | None = None
    """On the labelled samples that both have. 0.01 is one percentage point."""
    max_changed_samples: Annotated[int, Meta(ge=0)] | None = None
    """For each model, the test samples whose answer changed, for better or worse."""
    max_hits_lost: Annotated[int, Meta(ge=0)] | None = None
    """With `[trigger]`, how many fewer hits there may be."""
    max_false_triggers_added: Annotated[int, Meta(ge=0)] | None = None
    """With `[trigger]`, how many more false triggers there may be."""
    max_boxes_kept_drop: Share | None = None
    """With `[detect]`, the drop in the share of the source's boxes that the firmware finds."""


class CommonTargetFile(Table, frozen=True):
    """For every board."""

    board: str
    """One of [the boards](../README.md#boards), or [a folder](boards.md) in `firmware/boards/`."""
    models: tuple[str, ...]
    """The models that share this firmware."""
    precision: Literal["int8", "float32", "float16", "dynamic"] | None = None
    """By default the source's; nncase and Cambricon always quantise. `float16` and `dynamic` are
    [for `litert`](phytium-pi.md#precision)."""
    without_int16: bool = False
    """For nncase and Cambricon: compile a model wholly in 8 bits, though its `[quantise]` asks for int16."""
    backend: str | None = None
    """One of the board's backends. By default its first."""
    app: str | None = None
    """A folder of C or C++ with `int main(void)`, or an SDK's project. By default the built-in app."""
    include: tuple[str, ...] = ()
    """Further folders that the app needs."""
    default: bool = True
    """Whether a bare `doit` builds it, and a bare `release` releases it."""
    max_ms: Annotated[float, Meta(gt=0)] | None = None
    """`verify` fails if an inference [takes longer](timing.md#max_ms): as measured on a board, or else as estimated."""
    compare: CompareTable = CompareTable()


class LinuxTargetFile(CommonTargetFile, frozen=True):
    """For [Linux boards](linux.md). The defaults are in the `[linux]` table of the board's `board.toml`."""

    cpu: str | None = None
    """The CPU, as LLVM names it. If the cores differ, a CPU whose instructions they all support."""
    cores: Annotated[int, Meta(ge=1, le=256)] | None = None
    """How many threads a model uses. On the board, `EDGE_THREADS` overrides it."""
    glibc: str | None = None
    """The board's version, such as `"2.31"`, from 2.17 on. `ldd --version` prints it."""
    glibcxx: str | None = None
    """The newest version that its libstdc++ defines, such as `"3.4.28"`."""
    sysroot: str | None = None
    """A [copy of the board's root folder](linux.md#your-own-app), in place of `glibc` and `glibcxx`."""
    libraries: tuple[str, ...] = ()
    """The sysroot's libraries that the app is linked with, named as for `-l`."""
    flex: bool = False
    """With `litert`, bundle TensorFlow for [Flex operators](phytium-pi.md#flex-operators)."""
    mlu_cores: Annotated[int, Meta(ge=1)] | None = None
    """How many cores of a [Cambricon card](cambricon.md) a model is compiled for. By default all."""


class TargetFile(CommonTargetFile, frozen=True):
    """For microcontrollers. The values and defaults of the first six are the board's: see
    [ESP32](esp32.md#settings), [ESP32-C3](esp32c3.md#settings), [ESP32-S3](esp32s3.md#settings),
    [Nucleo](cortex-m.md#settings), [Pico](pico.md#settings) and
    [K210](k210.md#settings)."""

    cpu_mhz: int | None = None
    """The CPU clock, in MHz."""
    flash_mode: str | None = None
    """How an ESP chip [reads its flash](timing.md#faster-flash): `dio`, `dout`, `qio` or `qout`."""
    flash_mhz: int | None = None
    """The clock of that flash, in MHz."""
    baud: Annotated[int, Meta(ge=1200, le=2_000_000)] | None = None
    """The console's baud rate."""
    flash_size: Size | None = None
    """The size of the flash chip."""
    preset: str | None = None
    """The flasher's name for the development board."""
    cpu_convolutions: bool = True
    """With `false`, the build fails if a convolution [cannot run on the KPU](nncase.md#placement)."""
    prefer: Preference = "speed"
    """What the [generated code](generated-code.md) is optimised for: speed, RAM or code size."""
    partitions: str | None = None
    """With ESP-IDF or Zephyr, a partition table that the image must fit."""
    sdk: str | None = None
    """[`esp-idf` or `zephyr`](sdks.md); for the K210, [`kendryte`](nncase.md#the-kendryte-sdk)."""
    sdk_board: str | None = None
    """Zephyr's name for the board. By default the chip's development board."""
    memory: MemoryTable = MemoryTable()
