"""A model on its reference interpreter, with its preprocessing, its labels and its samples."""

from collections.abc import Iterator
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.base.signature import Tensor
from build_rules.model.convert.reference import open_reference, read_signature
from build_rules.model.samples.dataset import Reader, Sample, class_folder, sample_files
from build_rules.model.samples.labels import class_numbers, gives_label, is_classifier, read_labels, threshold
from build_rules.model.samples.values import spread
from build_rules.project.model import Preprocessing

_RANDOM_SAMPLES = 8
_WINDOWS_WITHOUT_STATE = 8
_CLASSES_SHOWN = 8
_MOST_STAND_INS = 100  # How many calibration samples may stand in for missing test data.


class ReferenceModel:
    def __init__(
        self, model: Path, source: Path, preprocessing: Preprocessing, labels: Path | None, *, interpreted: bool = False
    ) -> None:
        """`source` is the file that the build quantised, or else `model`. For `interpreted`, see `open_reference`."""
        self.signature = signature = read_signature(model)
        self.reference = open_reference(model, interpreted=interpreted)
        original = read_signature(source)
        self.reader = Reader(signature.inputs, preprocessing, original.inputs, original.operators)
        # A file need not record the shapes of its outputs.
        probe = self.reference.run(next(self.reader.random(1)).inputs)
        self.outputs = [
            Tensor(tensor.name, array.dtype.name, array.shape, tensor.scale, tensor.zero_point)
            for tensor, array in zip(signature.outputs, probe, strict=True)
        ]
        self.gives_label = gives_label(original)
        scores = self.outputs[1:] if self.gives_label else self.outputs
        self.labels = read_labels(labels, scores)
        if self.gives_label and self.labels:
            _require_classes_from_zero(source, len(self.labels), preprocessing.file)
        self.classifier = is_classifier(signature.inputs, self.outputs, self.labels)
        self.threshold = threshold(self.outputs, self.labels, original.operators)
        has_scores = self.classifier or self.gives_label
        self._class_count = scores[0].elements if has_scores else 0 if self.threshold is None else 2

    def test_samples(
        self, test: Path | None, calibration: Path | None, *, from_the_middle: bool = False
    ) -> Iterator[Sample]:
        """Return the test data. Without it, return some of the calibration data, or else seeded random samples."""
        if (data := test or calibration) is None:
            return self.reader.random(_RANDOM_SAMPLES)
        files = sample_files(data, self.reader.stream)
        if self.reader.stream and self.reader.keeps_state:
            # One window says nothing of its recording's class. verify/recordings.py streams the whole files.
            return self._some_of(data, files, _WINDOWS_WITHOUT_STATE)
        classes = self._classes(data, files) if test else {}
        if test or from_the_middle:
            return self._read(data, files[len(files) // 2 :] if from_the_middle else files, classes)
        return self._some_of(data, files, _MOST_STAND_INS)

    def _some_of(self, data: Path, files: list[Path], most: int) -> Iterator[Sample]:
        """One file may hold a whole training set, so the samples are thinned out as well as the files.

        They are read twice, first to count them, since they need not fit in memory.
        """
        files = [files[index] for index in spread(len(files), most)]
        picked = set(spread(sum(1 for _ in self._read(data, files, {})), most))
        return (sample for index, sample in enumerate(self._read(data, files, {})) if index in picked)

    def calibration_samples(self, data: Path) -> Iterator[Sample]:
        """Read the calibration data. Its folders need not name classes, but classes help to check the preprocessing."""
        files = sample_files(data, self.reader.stream)
        try:
            classes = self._classes(data, files)
        except EdgeError:
            classes = {}
        return self._read(data, files, classes)

    def _classes(self, data: Path, files: list[Path]) -> dict[Path, int]:
        folders = sorted({folder for file in files if (folder := class_folder(data, file))})
        if self.gives_label and not self.labels and all(folder.name.isdecimal() for folder in folders):
            return {folder: int(folder.name) for folder in folders}  # Such a model's classes may be any numbers.
        return class_numbers(folders, self.labels, self._class_count) if self._class_count and folders else {}

    def _read(self, data: Path, files: list[Path], classes: dict[Path, int]) -> Iterator[Sample]:
        count = self._class_count
        for file in files:
            name = file.relative_to(data.parent).as_posix()
            for sample in self.reader.read(file, name, classes.get(class_folder(data, file) or data)):
                if count and not self.gives_label and not 0 <= (sample.true_class or 0) < count:
                    raise EdgeError(f"class {sample.true_class} is not one of the model's {count}", where=sample.name)
                yield sample


def _require_classes_from_zero(model: Path, labels: int, file: str) -> None:
    """A class's number picks its line of the labels. With other numbers, the names and the accuracy would be wrong."""
    from build_rules.model.convert import onnx_file
    from build_rules.model.convert.onnx_ml.interface import listed_classes

    classes = listed_classes(onnx_file.read(model).graph)
    if not set(classes) <= set(range(labels)):
        shown = ", ".join(map(str, classes[:_CLASSES_SHOWN])) + ", ..." * (len(classes) > _CLASSES_SHOWN)
        what = f"the model's classes are {shown}, and `labels` names the classes 0 to {labels - 1}"
        fix = "train it on the classes' names, or on numbers from 0; or remove `labels`, and name folders by number"
        raise EdgeError(what, where=file, fix=fix)
