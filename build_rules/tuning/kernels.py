"""The tunable kernels of a target's models, and which entries of a tuning log are still valid for them."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct

from build_rules.base.text import counted
from build_rules.tuning.log import Log, Schedule

_KEYS_SHOWN = 2


class Kernel(Struct, frozen=True):
    key: str  # The layer's kind and shapes.
    models: tuple[str, ...]  # The model of each layer that uses it.
    macs: int
    candidates: tuple[Schedule, ...]  # The default schedule first, then the others, most promising first.
    logged_holds: bool = False  # Whether the log's schedule stays valid, even if the default has changed since.
    former_key: str = ""  # Its key in the log, if that differs because other layers are now fused into it.


@dataclass(frozen=True)
class Review:
    schedules: dict[str, Schedule]  # The log's schedules that are still valid and are not the default.
    complaints: list[str]


def review(log: Log, kernels: Sequence[Kernel], board: str) -> Review:
    if log.board != board:
        return Review({}, [f'it was measured on "{log.board}", and the board is "{board}", so it is not used'])
    schedules, outdated = {}, []
    keys = [kernel.former_key or kernel.key for kernel in kernels]
    for kernel, key in zip(kernels, keys, strict=True):
        if (entry := log.kernels.get(key)) is None:
            continue
        if entry.schedule in (kernel.candidates[0], entry.default_schedule):
            continue  # Tuning found nothing better than the default.
        if (
            kernel.logged_holds or entry.default_schedule == kernel.candidates[0]
        ) and entry.schedule in kernel.candidates:
            schedules[kernel.key] = entry.schedule
        else:
            outdated.append(kernel.key)
    findings = {
        "`prefer`, the backend or doit-edge has changed the choices for {}, so the default is used": outdated,
        "it has no entry for {}, so the default is used": [key for key in keys if key not in log.kernels],
        "it has entries for {} that no model has any more": [key for key in log.kernels if key not in keys],
    }
    complaints = ["it was edited by hand, so its schedules may be slower than the defaults"] * log.is_edited
    complaints += [
        f"{words.format(counted(len(found), 'kernel'))}: {_some(found)}" for words, found in findings.items() if found
    ]
    return Review(schedules, complaints)


def schedules_in(log: Log | None) -> dict[str, Schedule]:
    return {key: entry.schedule for key, entry in log.kernels.items()} if log else {}


def _some(keys: Sequence[str]) -> str:
    shown = ["".join(filter(str.isprintable, key))[:150] for key in keys[:_KEYS_SHOWN]]
    return "; ".join(shown + ["..."] * (len(keys) > _KEYS_SHOWN))
