"""Finds the test samples whose answer has changed."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from build_rules.base.answers import Answer
from build_rules.deliver.compare.pairs import pair
from build_rules.deliver.release.figures import ModelFigures
from build_rules.model.accuracy.boxes import count_boxes
from build_rules.model.samples.labels import label_of
from build_rules.model.samples.values import Array

_GONE = -1  # Stands for a class that the build no longer has.


class ChangedSample(Struct, frozen=True):
    name: str
    before: str
    after: str
    was_right: bool | None
    is_right: bool | None


class Samples(Struct, frozen=True):
    """`compared` samples are in both, under any name. An edited one counts as removed and as added."""

    compared: int
    added: list[str]
    removed: list[str]
    changed: list[ChangedSample]
    labelled: int  # Those of the compared that name their class in both. The next two are shares of these.
    accuracy_before: float | None
    accuracy_after: float | None


def compare_samples(before: ModelFigures, after: ModelFigures) -> Samples:
    pairs = pair(
        before.samples,
        after.samples,
        lambda each: (each.digest, each.answer.kind, each.answer.sample),
        lambda each: (each.digest, each.answer.kind),
    )
    both, renumbered = [(old.answer, new.answer) for old, new in pairs.both], renumbering(before.labels, after.labels)
    changed = [
        ChangedSample(new.sample, _in_words(old, before.labels), _in_words(new, after.labels), old.right, new.right)
        for old, new in both
        if not _is_same(old, [renumbered.get(each, each) for each in old.classes], new)
    ]
    changed.sort(key=lambda each: (bool(each.is_right), not each.was_right))  # Those that became wrong come first.
    verdicts = [(old.right, new.right) for old, new in both if old.right is not None and new.right is not None]
    old_share, new_share = (sum(each[at] for each in verdicts) / len(verdicts) if verdicts else None for at in (0, 1))
    added, removed = ([each.answer.sample for each in side] for side in (pairs.added, pairs.removed))
    return Samples(len(both), added, removed, changed, len(verdicts), old_share, new_share)


def renumbering(before: Sequence[str], after: Sequence[str]) -> dict[int, int]:
    """Follow each label to its new number. A label that a new one has replaced in its line has been renamed."""
    pairs = pair(list(enumerate(before)), list(enumerate(after)), lambda x: x, lambda x: x[1], lambda x: x[0])
    gone = {number: _GONE for number, _ in pairs.removed} if after else {}
    return gone | {old[0]: new[0] for old, new in pairs.both}


def _is_same(old: Answer, classes: Sequence[int], new: Answer) -> bool:
    """`classes` are those of `old`, by their new numbers."""
    if new.kind != "boxes":
        return (tuple(classes), old.values) == (new.classes, new.values)
    if sorted(classes) != sorted(new.classes):
        return False
    if not (old.corners and new.corners):
        return True
    counts = count_boxes([_rows(new.corners, new.classes)], [_rows(old.corners, classes)])
    return counts.kept == counts.source and not counts.added


def _rows(corners: Sequence[Sequence[int]], classes: Sequence[int]) -> Array:
    return np.array([[*place, 1, number] for place, number in zip(corners, classes, strict=True)], np.float32)


def _in_words(answer: Answer, labels: Sequence[str]) -> str:
    names = [label_of(each, labels) for each in answer.classes]
    if answer.kind == "boxes" and answer.corners:
        places = (f"({x0}, {y0}) to ({x1}, {y1})" for x0, y0, x1, y1 in answer.corners)
        return "; ".join(f"{name} {place}" for name, place in zip(names, places, strict=True))
    if answer.kind in ("boxes", "events"):
        return (
            ", ".join(name + f" ({count} times)" * (count > 1) for name, count in Counter(names).items())
            or f"no {answer.kind}"
        )
    return names[0] if names else answer.values
