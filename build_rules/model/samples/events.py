"""[trigger]: the definition in NumPy of when scores make an event."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from build_rules.base.errors import EdgeError, unknown
from build_rules.base.signature import Tensor
from build_rules.model.samples.labels import folded
from build_rules.model.samples.values import Array, real_range
from build_rules.project.schema import Trigger

BACKGROUND = ("silence", "unknown", "noise", "background", "backgroundnoise", "other", "idle", "none", "negative")


@dataclass(frozen=True)
class Rule:
    output: int  # The output that holds the scores.
    tensor: Tensor
    positions: tuple[int, ...]  # Those of the watched scores in it.
    classes: tuple[int, ...]  # The class of each.
    window: int
    pause: int
    limit: float  # What the sum of a window's scores must exceed, in the output's own units.

    def events(self, scores: Array) -> list[tuple[int, int]]:
        """Return the run and the class of each event. `scores` has the output of each run since a restart."""
        rows = scores.reshape(len(scores), self.tensor.elements)[:, self.positions]
        runs = max(len(rows) - self.window + 1, 0)
        sums = np.zeros((runs, len(self.positions)), np.int64 if self.tensor.scale else np.float32)
        for age in range(self.window):  # The oldest comes first, since a sum of floats depends on its order.
            sums += rows[age : age + runs]
        found, wait = [], 0
        for run, row in enumerate(sums, self.window - 1):
            if not (above := row > self.limit).any():
                wait = max(wait - 1, 0)
            elif wait == 0:
                found.append((run, self.classes[int(np.argmax(np.where(above, row, -np.inf)))]))
                wait = self.pause
        return found


def rule_of(table: Trigger, outputs: Sequence[Tensor], labels: Sequence[str], has_label: bool, file: str) -> Rule:
    """With `has_label`, the outputs are a class and then the scores."""
    tensor = outputs[has_label]
    is_real = tensor.scale or tensor.dtype == "float32"
    if not is_real or (tensor.elements > 1 and tensor.elements not in tensor.shape):
        what = f'[trigger] needs one score for each class, and "{tensor.name}" is {tensor.dtype}{list(tensor.shape)}'
        raise EdgeError(what, where=file, fix="remove [trigger]")
    # A lone score with two labels is that of the second.
    known = [1] if tensor.elements == 1 and len(labels) == 2 else list(range(tensor.elements))
    classes = sorted({_number(each, known, labels, file) for each in table.classes})
    classes = classes or [each for each in known if not (labels and folded(labels[each]) in BACKGROUND)] or known
    limit: float = float(np.float32(table.threshold * table.window))
    if tensor.scale:
        low, high = real_range(tensor)
        if not low <= table.threshold < high:
            what = f"the threshold is {table.threshold:g}, and the model's scores go from {low:.4g} to {high:.4g}"
            raise EdgeError(what, where=file, fix="set `threshold` under [trigger] within that range")
        limit = math.floor((Fraction(table.threshold) / Fraction(tensor.scale) + tensor.zero_point) * table.window)
    pause = table.window if table.pause is None else table.pause
    return Rule(has_label, tensor, tuple(map(known.index, classes)), tuple(classes), table.window, pause, limit)


def _number(asked: str | int, known: Sequence[int], labels: Sequence[str], file: str) -> int:
    if isinstance(asked, str):
        if not labels:
            fix = "set `labels`, or give the class's number"
            raise EdgeError(f'[trigger] names the class "{asked}", and there are no labels', where=file, fix=fix)
        if asked not in (names := [labels[each] for each in known]):
            raise EdgeError(unknown("class", asked, names), where=file)
        return known[names.index(asked)]
    if asked not in known:
        what = f"[trigger] names class {asked}, and the model has scores for {known[0]} to {known[-1]}"
        raise EdgeError(what, where=file, fix="correct `classes`")
    return asked
