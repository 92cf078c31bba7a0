"""Checks a comparison against the limits of `[compare]`. A limit that cannot be checked is a fault too."""

import json
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

from build_rules.base.duration import milliseconds
from build_rules.deliver.compare.changes import Change, Comparison, ModelChange
from build_rules.project.change_limits import allowance
from build_rules.project.schema import CompareTable, Size

_ROUNDING = 1e-9  # In floating point, 0.9 - 0.89 is above 0.01.


class _UncheckableError(Exception):
    pass


def broken_limits(comparison: Comparison, limits: CompareTable) -> Iterator[str]:
    for key, total, noun in (("max_ram_growth", "ram_bytes", "RAM"), ("max_flash_growth", "flash_bytes", "flash")):
        yield from _judge(limits, key, "", _growth, comparison.totals.get(total, Change()), noun)
    models = [each for each in comparison.models if not each.is_removed]
    for key, (check, marks) in _FOR_MODELS.items():
        # A limit on hits, say, is for those of the target's models that have hits. If none has, it cannot be checked.
        for model in [each for each in models if marks & each.figures.keys()] or models:
            yield from _judge(limits, key, model.name, check, model)


def _judge(limits: CompareTable, key: str, model: str, check: Callable[..., str], *subject: Any) -> Iterator[str]:
    if (limit := getattr(limits, key)) is None:
        return
    setting = f"{key} = {json.dumps(limit)}"
    try:
        if excess := check(*subject, limit):
            yield f"{model}{': ' * bool(model)}{excess}, which is above {setting}"
    except _UncheckableError as why:
        yield f"{setting} cannot be checked{f' for {model}' * bool(model)}: {why}"


def _known(change: Change, noun: str) -> tuple[float, float]:
    if change.after is None:
        raise _UncheckableError(f"this build has no figure for its {noun}")
    if change.before is None:
        raise _UncheckableError(f"the release has no figure for its {noun}")
    return change.before, change.after


def _figure(model: ModelChange, figure: str, noun: str) -> tuple[float, float]:
    _require_released(model)
    return _known(model.figures.get(figure, Change()), noun)


def _require_released(model: ModelChange) -> None:
    if model.released_as is None:
        raise _UncheckableError("the release does not have this model")


def _growth(change: Change, noun: str, limit: Size) -> str:
    before, after = _known(change, noun)
    if after - before <= allowance(limit, before):
        return ""
    return f"{noun} grew by {after - before:,} bytes, from {before:,} to {after:,}"


def _slowdown(model: ModelChange, limit: str) -> str:
    before, after = _figure(model, "estimated_microseconds", "estimated time")
    if model.time_leaves_out:
        raise _UncheckableError(f"the estimate leaves out {model.time_leaves_out}")
    if Fraction(str(after)) - Fraction(str(before)) <= allowance(limit, before):
        return ""
    share = f"{after / before - 1:.1%} " if before else ""
    return f"it is {share}slower (an estimated {milliseconds(after)}, from {milliseconds(before)})"


def _require_common_samples(model: ModelChange) -> None:
    _require_released(model)
    samples = model.samples
    if not samples.compared + len(samples.added):
        raise _UncheckableError("this build has not run, and so has no answers")
    if not samples.compared + len(samples.removed):
        raise _UncheckableError("the release holds no answers")
    if not samples.compared:
        raise _UncheckableError("no test sample of the release is among this build's")


def _accuracy_drop(model: ModelChange, limit: float) -> str:
    _require_common_samples(model)
    before, after = model.samples.accuracy_before, model.samples.accuracy_after
    if before is None or after is None:
        raise _UncheckableError("no test sample names its class both in the release and in this build")
    is_above = before - after > limit + _ROUNDING
    return f"its accuracy fell by {before - after:.4g}, from {before:.1%} to {after:.1%}" * is_above


def _changed_samples(model: ModelChange, limit: int) -> str:
    _require_common_samples(model)
    count = len(model.samples.changed)
    return f"the answer changed for {count:,} of {model.samples.compared:,} samples" * (count > limit)


def _count(model: ModelChange, figure: str, noun: str) -> tuple[float, float]:
    """A figure that means nothing beside that of other samples."""
    counts = _figure(model, figure, noun)
    if model.samples.added or model.samples.removed:
        raise _UncheckableError("the test samples are not those of the release")
    return counts


def _hits_lost(model: ModelChange, limit: int) -> str:
    before, after = _count(model, "hits", "hits")
    return f"its hits fell by {before - after}, from {before} to {after}" * (before - after > limit)


def _false_triggers_added(model: ModelChange, limit: int) -> str:
    before, after = _count(model, "false_triggers", "false triggers")
    return f"its false triggers rose by {after - before}, from {before} to {after}" * (after - before > limit)


def _boxes_kept_drop(model: ModelChange, limit: float) -> str:
    before, after = _count(model, "boxes_kept", "share of boxes kept")
    is_above = before - after > limit + _ROUNDING
    return f"its share of boxes kept fell by {before - after:.4g}, from {before:.1%} to {after:.1%}" * is_above


# For each key: its check, and the figures that mark the models that it is for. Without any, it is for all models.
_FOR_MODELS: dict[str, tuple[Callable[..., str], set[str]]] = {
    "max_slowdown": (_slowdown, set()),
    "max_accuracy_drop": (_accuracy_drop, {"accuracy", "hits"}),
    "max_changed_samples": (_changed_samples, set()),
    "max_hits_lost": (_hits_lost, {"hits"}),
    "max_false_triggers_added": (_false_triggers_added, {"false_triggers"}),
    "max_boxes_kept_drop": (_boxes_kept_drop, {"boxes_kept", "boxes_added"}),
}
