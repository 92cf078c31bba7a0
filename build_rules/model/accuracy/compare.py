"""Compares a firmware's outputs with the reference's, and checks the gates of `[verify]`."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from build_rules.base.signature import Tensor
from build_rules.model.accuracy.expected import Expected, tolerance
from build_rules.model.convert.parity import distance
from build_rules.model.samples.values import Array, real_rows
from build_rules.project.schema import Gates

_MEAN_SHARE_OF_SLACK = 1 / 8  # The mean error may be this fraction of the largest error that rounding may cause.


class Figures(Struct, frozen=True):
    """How close the outputs are to the reference's. Errors are in real values, whatever the precision."""

    max_abs_error: float
    min_cosine: float
    top1_agreement: float | None
    accuracy: float | None


def measure(outputs: Sequence[Array], tensors: Sequence[Tensor], expected: Expected) -> Figures:
    ours, theirs = real_rows(outputs, tensors), real_rows(expected.outputs, expected.about.tensors)
    agreement = accuracy = None
    if classifies(expected):
        answers, reference = (classes_of(rows, tensors, expected) for rows in (ours, theirs))
        agreement = float(np.mean(answers == reference))
        pairs = zip(answers, expected.about.true_classes, strict=True)
        hits = [answer == truth for answer, truth in pairs if truth is not None]
        accuracy = float(np.mean(hits)) if hits else None
    errors = distance(ours, theirs)
    with np.errstate(invalid="ignore"):
        cosines = (ours * theirs).sum(axis=1) / (np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1))
    cosines = np.where(errors.max(axis=1) == 0, 1, np.nan_to_num(cosines).clip(-1, 1))
    return Figures(float(errors.max()), float(cosines.min()), agreement, accuracy)


def confusion(
    outputs: Sequence[Array], tensors: Sequence[Tensor], expected: Expected, labels: Sequence[str]
) -> dict[str, object] | None:
    """Return the non-zero cells of the confusion matrix, or None if no sample has a known class."""
    if not classifies(expected):
        return None
    pairs = zip(expected.about.true_classes, classes_of(real_rows(outputs, tensors), tensors, expected), strict=True)
    counts = Counter((actual, int(predicted)) for actual, predicted in pairs if actual is not None)
    cells = [{"actual": cell[0], "predicted": cell[1], "samples": count} for cell, count in sorted(counts.items())]
    return {"labels": labels, "cells": cells} if cells else None


def classifies(expected: Expected) -> bool:
    return expected.about.classifier or expected.about.gives_label or expected.about.threshold is not None


def classes_of(rows: Array, tensors: Sequence[Tensor], expected: Expected) -> Array:
    if expected.about.gives_label:
        return rows[:, 0].astype(int)
    threshold = expected.about.threshold
    classes: Array = rows[:, : tensors[0].elements].argmax(axis=1) if threshold is None else rows[:, 0] > threshold
    return classes


def mismatches(outputs: Sequence[Array], expected: Expected, outliers: Sequence[int] = ()) -> Iterator[str]:
    """Describe each sample on which the firmware is further from the reference than correct code can be.

    `outliers` says for each output how many of its elements may be.
    """
    for sample, name in enumerate(expected.about.names):
        for index, (ours, theirs) in enumerate(zip(outputs, expected.outputs, strict=True)):
            errors = distance(ours[sample].ravel(), theirs[sample].ravel())
            most = tolerance(theirs[sample], expected.about.slack[index], expected.about.float_bound)
            if (errors > most).sum() > (outliers[index] if outliers else 0):
                at = errors.argmax()
                yield f"{name}: output {index}[{at}] is {ours[sample].flat[at]!s}, not {theirs[sample].flat[at]!s}"
                break


def drifts(outputs: Sequence[Array], expected: Expected, allowed: Sequence[float] = ()) -> Iterator[str]:
    """Describe each output whose mean error is too large. Rounding may move single values far, but not the mean.

    `allowed` has a mean for each output that is not too large, whatever its slack.
    """
    for index, (ours, theirs, slack) in enumerate(zip(outputs, expected.outputs, expected.about.slack, strict=True)):
        mean = distance(ours.ravel(), theirs.ravel()).mean()
        if slack and mean > max(slack * _MEAN_SHARE_OF_SLACK, allowed[index] if allowed else 0):
            yield f"output {index} is off by {mean:.3g} on average"


def worst_sample(outputs: Sequence[Array], tensors: Sequence[Tensor], expected: Expected) -> int:
    errors = distance(real_rows(outputs, tensors), real_rows(expected.outputs, expected.about.tensors))
    return int(errors.max(axis=1).argmax())


def missed_gates(figures: Figures, gates: Gates, subject: str = "firmware") -> Iterator[str]:
    floors = (
        ("min_top1_agreement", figures.top1_agreement, "the model is no classifier"),
        ("min_accuracy", figures.accuracy, "no test sample names its class"),
        ("min_cosine", figures.min_cosine, ""),
    )
    for key, figure, why_not in floors:
        if (floor := getattr(gates, key)) is None:
            continue
        if figure is None:
            yield f"{key} cannot be checked: {why_not}"
        elif figure < floor:
            yield f"{key} is {floor:g}, and the {subject} reaches {figure:.6g}"
    if gates.max_abs_error is not None and figures.max_abs_error > gates.max_abs_error:
        yield f"max_abs_error is {gates.max_abs_error:g}, and the {subject}'s is {figures.max_abs_error:.6g}"
