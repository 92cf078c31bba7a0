"""Records the firmware's answer to each test sample, so that `compare:T` can tell which answers a new build changes."""

import hashlib
from collections.abc import Iterator, Sequence

from build_rules.base.answers import Answer, Answers
from build_rules.base.recording import Recording
from build_rules.model.accuracy import compare
from build_rules.model.samples.values import Array, real_rows
from build_rules.verify.findings import ModelUnderTest

_MOST_VALUES = 4


def answers_of(tested: ModelUnderTest, outputs: Sequence[Array], recordings: Sequence[Recording]) -> Answers:
    """A model with a trigger answers with its events. A detector's answers are in boxes.py."""
    found = _events(recordings) if tested.declared.trigger else _outputs(tested, outputs)
    return Answers(tested.labels, tuple(found))


def _events(recordings: Sequence[Recording]) -> Iterator[Answer]:
    for each in recordings:
        right = each.verdict in ("hit", "quiet") if each.verdict else None
        yield Answer(each.name, "events", tuple(event.class_index for event in each.events), right)


def _outputs(tested: ModelUnderTest, outputs: Sequence[Array]) -> Iterator[Answer]:
    about, rows = tested.source.about, real_rows(outputs, tested.code.outputs)
    if compare.classifies(tested.source):
        classes = map(int, compare.classes_of(rows, tested.code.outputs, tested.source))
        for name, found, truth in zip(about.names, classes, about.true_classes, strict=True):
            yield Answer(name, "class", (found,), None if truth is None else found == truth)
    else:
        for name, row in zip(about.names, rows, strict=True):
            yield Answer(name, "values", values=_in_short(row))


def _in_short(row: Array) -> str:
    if len(row) <= _MOST_VALUES:
        return ", ".join(f"{value:.6g}" for value in row)
    return f"{len(row):,} values with the hash {hashlib.sha256(row.tobytes()).hexdigest()[:12]}"
