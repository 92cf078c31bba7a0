"""A validated model, as the rules see it. Paths inside the project are relative to its folder."""

import functools
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from build_rules.base.signature import c_prefix
from build_rules.project.backends import BACKENDS
from build_rules.project.formats import KMODEL, Format
from build_rules.project.schema import Audio, Camera, Detect, Gates, InputSpec, Quantise, Sensor, Trigger

BUILD = Path("build")
cached_path = functools.cache(Path)  # Rules ask for each output many times, and a Path is slow to make.


class Named(Struct, frozen=True):
    """A path that the user wrote, and the file and line where they wrote it."""

    path: Path
    origin: str


class Preprocessing(Struct, frozen=True):
    """How samples become a model's inputs, and how its outputs become events or boxes.

    A step that has one among its options can read the files that it names: see rules/processing.py.
    """

    specs: dict[str, InputSpec]  # By input name; a lone [input] table is under "".
    file: str  # Where that is declared.
    audio: Audio | None = None
    sensor: Sensor | None = None
    front_end: str = ""  # The path of the model file that `features` names, once it has been checked.
    # Only `Model.processing` has the rest, so that a new threshold does not quantise the model again.
    camera: Camera | None = None
    trigger: Trigger | None = None
    detect: Detect | None = None
    labels: str = ""  # The path of the labels, if `trigger` or `detect` needs them.


class Recipe(Struct, frozen=True):
    """The settings that a framework, such as PyTorch, needs to open a model's source files."""

    format: Format
    function: str
    shapes: dict[str, tuple[int, ...]]
    file: str


class Model(Struct, frozen=True, kw_only=True):
    name: str
    file: str  # Its TOML file, or the model file itself where it has none.
    source: Named
    format: Format
    function: str = ""  # The `build` of "net.py:build".
    manifest: Path | None = None  # The microWakeWord manifest that named the source.
    weights: Named | None = None
    python: Named | None = None
    labels: Named | None = None
    box_labels: Named | None = None  # A detector's, in place of `labels`: they do not name the elements of an output.
    inputs: Mapping[str, InputSpec] = {}  # By input name; a lone [input] table is under "".
    audio: Audio | None = None
    sensor: Sensor | None = None
    front_end: Named | None = None  # The model file that `features` names.
    camera: Camera | None = None
    trigger: Trigger | None = None
    detect: Detect | None = None
    calibration: Named | None = None
    test: Named | None = None
    quantise: Quantise = Quantise()
    gates: Gates = Gates()
    precision: str | None = None  # What the target asks for. None keeps the source's precision.
    # For an accelerator, the model is compiled for one target. The result and its answers lie in that target's folder.
    compiled_for: str = ""
    compiled_format: str = ""
    runtime: str = ""  # The backend that interprets the model on the board. Empty if the model is compiled.
    flex: bool = False  # Whether the deployed file may use Flex operators, which are TensorFlow's own kernels.

    @property
    def prefix(self) -> str:
        return c_prefix(self.name)

    def output(self, name: str) -> Path:
        return cached_path(f"{BUILD}/models/{self.name}/{name}")

    @property
    def preprocessing(self) -> Preprocessing:
        front_end = self.front_end and self.output(f"front_end{self.front_end.path.suffix.lower()}").as_posix()
        sensor = self.sensor and replace(self.sensor, rate=None)  # The rate changes no sample.
        return Preprocessing(dict(self.inputs), self.file, self.audio, sensor, front_end or "")

    @property
    def processing(self) -> Preprocessing:
        """All that the firmware does before and after the model."""
        labels = self.output("labels.txt").as_posix() if (self.labels and self.trigger) or self.box_labels else ""
        tables = {"sensor": self.sensor, "camera": self.camera, "trigger": self.trigger, "detect": self.detect}
        return replace(self.preprocessing, **tables, labels=labels)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: spec.shape for name, spec in self.inputs.items() if spec.shape}

    @property
    def recipe(self) -> Recipe | None:
        """None for a source that needs no framework."""
        return Recipe(self.format, self.function, self.shapes, self.file) if self.format.loader else None

    @property
    def exported(self) -> Path:
        """The source as one ONNX, TFLite or kmodel file, at its own precision."""
        return self.output(f"{self.name}.{self.format.exports}")

    @property
    def unrolled(self) -> Path:
        """`exported` with its recurrent layers written out step by step, for the tools that take no loops."""
        can_unroll = self.format.exports == "onnx" or self.format.framework == "tensorflow"
        return self.output(f"{self.name}.unrolled.{self.format.exports}") if can_unroll else self.exported

    @property
    def export_task(self) -> str:
        return f"{'_import' if self.format.backend else self.format.exports}:{self.name}"

    @property
    def probes(self) -> Path | None:
        """TensorFlow's outputs for a few inputs, saved at export. They check a model with Flex operators later."""
        return self.output("probes.npz") if self.format.framework == "tensorflow" else None

    @property
    def converted(self) -> Path:
        """The source, at its own precision, in the format that the backend takes."""
        return self.output(f"{self.name}.{BACKENDS[self.runtime].interprets if self.runtime else self.format.exports}")

    @property
    def deployed(self) -> Path:
        """The file that the backend compiles or bundles, at the target's precision."""
        if self.compiled_for:
            return BUILD / self.compiled_for / f"{self.name}.{self.compiled_format}"
        if self.precision in (None, "float32"):
            return self.converted
        stem = ".firmware" if self.precision == "int8" and self.converted == self.exported else self.tag
        return self.output(f"{self.name}{stem}{self.converted.suffix}")

    @property
    def int8_findings(self) -> Path:
        """What quantisation did to the model, for a target that asks for int8: see model/int8/findings.py."""
        return self.output(f"{self.name}{'.int8' if self.converted == self.exported else self.tag}.json")

    @property
    def has_own_source_answers(self) -> bool:
        """Whether this variant cannot share source.npz: `exported` may use operators that its interpreter lacks."""
        return self.flex or (self.converted != self.exported and self.probes is not None)

    @property
    def source_answers(self) -> Path:
        """The source's outputs for the test samples. If the source is deployed unchanged, these are `expected`."""
        is_deployed = self.format is KMODEL or (self.deployed == self.exported and not self.recipe)
        return self.expected if is_deployed else self.output(f"source{self.tag * self.has_own_source_answers}.npz")

    @property
    def source_task(self) -> str:
        """The step that writes `source_answers`, unless those are `expected`."""
        return f"_source:{self.name}{self.variant * self.has_own_source_answers}"

    @property
    def selftest(self) -> Path:
        """The folder with the sample for the firmware's self-test: see SelfTest in base/signature.py."""
        return self._answers("selftest")

    @property
    def expected(self) -> Path:
        """The test samples with the reference interpreter's outputs: see model/accuracy/expected.py."""
        return self._answers("expected", ".npz")

    @property
    def variant(self) -> str:
        """Follows the model's name in a task's name. It starts with a sign that no name can hold, so none collide."""
        if self.compiled_for:
            return f":{self.compiled_for}"
        return self.tag.replace(".", "/", 1)

    @property
    def tag(self) -> str:
        """Tells the files of one runtime and precision from the others in the model's folder, as in ".litert.int8"."""
        return "".join(f".{part}" for part in ("flex" if self.flex else self.runtime, self.precision) if part)

    def _answers(self, stem: str, suffix: str = "") -> Path:
        if self.compiled_for:
            return BUILD / self.compiled_for / stem / f"{self.name}{suffix}"
        return self.output(f"{stem}{self.tag}{suffix}")
