"""The names of a classifier's classes."""

import math
from collections.abc import Sequence
from pathlib import Path

from build_rules.base.errors import EdgeError, unknown
from build_rules.base.signature import Signature, Tensor
from build_rules.base.text import read_text
from build_rules.project.spelling import composed

# The operators of TFLite and ONNX that change only a value's type or shape.
_PASSING = {
    *("CAST", "CONSTANT", "FLATTEN", "IDENTITY", "RESHAPE", "SQUEEZE", "UNSQUEEZE"),
    *("DEQUANTIZE", "DEQUANTIZELINEAR", "QUANTIZE", "QUANTIZELINEAR"),
}
# skl2onnx ends an MLP, a naive Bayes model and some others with an ArrayFeatureExtractor, which looks up the class.
_CLASSIC_CLASSIFIERS = {"LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier", "ArrayFeatureExtractor"}


def read_labels(path: Path | None, outputs: Sequence[Tensor]) -> tuple[str, ...]:
    """Read a file with one label on each line, in the order of the first output's elements.

    If a class comes first and then its scores, the labels may follow the scores.
    """
    if path is None:
        return ()
    labels = label_lines(path)
    has_class = len(outputs) == 2 and outputs[0].dtype == "int64"
    shapes = [output.shape for output in outputs[: 1 + has_class]]
    if all(len(labels) not in (math.prod(shape), max(math.prod(shape), 2), *shape[1:]) for shape in shapes):
        what = f"there are {len(labels)} labels, and the model's output is {list(shapes[-1])}"
        raise EdgeError(what, where=path.as_posix(), fix="give one label a line, and nothing else")
    return labels


def label_lines(path: Path) -> tuple[str, ...]:
    labels = tuple(line.strip() for line in read_text(path).rstrip().split("\n"))
    if labels == ("",):
        raise EdgeError("the file is empty", where=path.as_posix(), fix="give one label a line")
    if "" in labels:
        raise EdgeError("the line is empty", where=f"{path.as_posix()}:{labels.index('') + 1}", fix="name the class")
    if all(label.startswith(f"{number} ") for number, label in enumerate(labels)):
        labels = tuple(label.partition(" ")[2].strip() for label in labels)  # As Teachable Machine writes them.
    return labels


def label_of(class_index: int, labels: Sequence[str]) -> str:
    return labels[class_index] if 0 <= class_index < len(labels) else f"class {class_index}"


def is_classifier(inputs: Sequence[Tensor], outputs: Sequence[Tensor], labels: Sequence[str]) -> bool:
    """Say whether the first output holds class scores. Without labels, one as large as an input is an autoencoder's."""
    scores = outputs[0]
    if scores.elements < 2 or scores.elements not in scores.shape:
        return False
    return bool(labels) or (len(outputs) == 1 and all(scores.elements != tensor.elements for tensor in inputs))


def gives_label(signature: Signature) -> bool:
    """Say whether the outputs are a class and then the scores, as those of scikit-learn's classifiers are."""
    is_label = len(signature.outputs) == 2 and signature.outputs[0].dtype == "int64"
    return is_label and not _CLASSIC_CLASSIFIERS.isdisjoint(signature.operators)


def threshold(outputs: Sequence[Tensor], labels: Sequence[str], operators: Sequence[str]) -> float | None:
    """For a model with one score and two labels, return the score above which the second label applies."""
    if [output.elements for output in outputs] != [1] or len(labels) != 2:
        return None
    last = next((name for name in map(str.upper, reversed(operators)) if name not in _PASSING), "")
    return 0.5 if last.endswith(("SIGMOID", "LOGISTIC")) else 0


def folded(name: str) -> str:
    """Keep only a name's letters and digits, so that the folder okay_nabu matches the label "Okay Nabu"."""
    return "".join(filter(str.isalnum, composed(name.casefold())))


def class_numbers(folders: Sequence[Path], labels: Sequence[str], classes: int) -> dict[Path, int]:
    """Return the class of each sub-folder of a data set: by label, by number, or else by alphabetical order."""
    names = [folder.name for folder in folders]
    for fold in (str, composed, lambda text: composed(text.casefold()), folded):
        known = [fold(label) for label in labels]
        if all(fold(name) and fold(name) in known for name in names):
            return {folder: known.index(fold(folder.name)) for folder in folders}
    if all(name.isdecimal() and int(name) < classes for name in names):
        return {folder: int(folder.name) for folder in folders}
    if labels:
        stray = next(folder for folder in folders if folder.name not in labels)
        raise EdgeError(unknown("class", stray.name, labels), where=stray.as_posix())
    if len(folders) == classes:
        # The order of Keras's and torchvision's own folder readers.
        return {folder: number for number, folder in enumerate(sorted(folders, key=lambda folder: folder.name))}
    what = f"{len(folders)} sub-folders cannot name the model's {classes} classes"
    raise EdgeError(what, where=folders[0].parent.as_posix(), fix="set `labels`, or name each folder by its number")
