"""Checks that a conversion still computes what its source does."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from build_rules.base.errors import EdgeError
from build_rules.model.convert.interpreters import Reference, float_tolerance
from build_rules.model.samples.values import Array

_LEAST_COSINE = 0.9  # Good quantisation gives about 0.99, so this catches only a broken model.


def save_probes(archive: Path, samples: Sequence[Array], answers: Sequence[Array]) -> None:
    np.savez(archive, *samples, *answers, input_count=len(samples))


def load_probes(archive: Path) -> tuple[list[Array], list[Array]]:
    """Return seeded samples, and a framework's answers to them."""
    with np.load(archive) as arrays:
        count, columns = int(arrays["input_count"]), [arrays[f"arr_{at}"] for at in range(len(arrays) - 1)]
    return columns[:count], columns[count:]


def require_parity(
    converted: Reference, samples: Sequence[Array], answers: Sequence[Array], source: str, slack: Sequence[float] = ()
) -> str:
    """Fail unless the converted model gives the source's answers, and return a line on how close it is.

    Each array has the samples along its first axis. `slack` is the tolerance of each output that is quantised.
    """
    fix = "look for randomness or data-dependent branches in the model, or export it yourself and give that file"
    ours = converted.run_all(samples)
    if [array.shape for array in ours] != [array.shape for array in answers]:
        shapes = [[list(array.shape[1:]) for array in arrays] for arrays in (ours, answers)]
        raise EdgeError(f"the converted model's outputs are {shapes[0]}, and {source}'s are {shapes[1]}", fix=fix)
    worst = 0.0
    for index, (got, wanted) in enumerate(zip(ours, answers, strict=True)):
        for sample in range(len(got)):
            error = float(distance(got[sample], wanted[sample]).max(initial=0))
            allowed = slack[index] if slack and slack[index] else float_tolerance(wanted[sample])
            if error > allowed:
                detail = f"output {index} is off by {error:.3g}, where {allowed:.3g} is allowed"
                raise EdgeError(f"the converted model differs from {source}", details=[detail], fix=fix)
            worst = max(worst, error)
    return f"within {worst:.2g} of {source} on {len(ours[0])} seeded samples"


def cosine(ours: Array, theirs: Array) -> float:
    lengths = np.linalg.norm(ours) * np.linalg.norm(theirs)
    return float(np.vdot(ours, theirs) / lengths) if lengths else float(np.array_equal(ours, theirs))


def cosine_fault(how: str, similarity: float, min_cosine: float | None) -> str:
    """Return the complaint about a model that quantisation has ruined, or "". `min_cosine` can only lower the limit."""
    least = _LEAST_COSINE if min_cosine is None else min(min_cosine, _LEAST_COSINE)
    if similarity >= least:
        return ""
    return f"{how} this is another model: its cosine with the float model is {similarity:.3f}, below {least:g}"


def distance(ours: Array, theirs: Array) -> Array:
    """Return absolute differences. For a NaN or an infinity, that is 0 from the same value and otherwise infinite."""
    ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
    same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    with np.errstate(invalid="ignore"):
        return np.where(same, 0, np.nan_to_num(np.abs(ours - theirs), nan=np.inf, posinf=np.inf))
