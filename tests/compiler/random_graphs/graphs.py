"""The graph of each seed."""

import functools
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from build_rules.compiler.frontends.load import load_graph
from tests.compiler.random_graphs import onnx_makers, tflite_makers
from tests.compiler.random_graphs.onnx_draft import OnnxDraft
from tests.compiler.random_graphs.tflite_draft import TfliteDraft

# Seeds take these in turn. A family that is listed twice gets twice the graphs. `prefer` rotates with the seed too, so
# the two counts must have no common factor.
FAMILIES = (
    (TfliteDraft, tflite_makers, "int8"),
    (OnnxDraft, onnx_makers, "float32"),
    (OnnxDraft, onnx_makers, "QDQ"),
    (TfliteDraft, tflite_makers, "float32"),
    (TfliteDraft, tflite_makers, "int8"),
    (OnnxDraft, onnx_makers, "QOperator"),
    (TfliteDraft, tflite_makers, "uint8"),
    (OnnxDraft, onnx_makers, "mixed QDQ"),
    (TfliteDraft, tflite_makers, "int16"),
    (TfliteDraft, tflite_makers, "mixed"),
)


@dataclass(frozen=True)
class RandomGraph:
    seed: int
    form: str
    suffix: str
    content: bytes
    samples: list  # For each input, its value in each run.
    expect: Callable  # From our outputs to a list of Expectation.

    def __str__(self):
        return f"seed {self.seed} ({self.suffix[1:]}, {self.form})"

    def save(self, folder):
        path = folder / f"graph{self.seed}{self.suffix}"
        path.write_bytes(self.content)
        return path

    @functools.cached_property
    def imported(self):
        """What the front end makes of the file. All the instruction sets share it."""
        with tempfile.TemporaryDirectory() as folder:
            return load_graph(self.save(Path(folder)))

    def difference(self, outputs):
        """How these outputs, each with its value in each run, differ from the reference's. Empty if they do not."""
        for expected in self.expect(outputs):
            ours, theirs = outputs[expected.output], expected.values
            if ours.shape != theirs.shape:
                return f"output {expected.output} has the shape {ours.shape[1:]}, not {theirs.shape[1:]}"
            wrong = ~(np.abs(ours.astype(float) - theirs) <= expected.tolerance)  # A NaN is wrong too.
            if wrong.any():
                at = tuple(np.argwhere(wrong)[0].tolist())
                return (
                    f"output {expected.output} differs in {wrong.sum()} of {wrong.size} elements; "
                    f"in run {at[0]}, element {list(at[1:])} is {ours[at]}, not {theirs[at]}"
                )
        return ""


@functools.lru_cache(maxsize=256)
def graph_of(seed):
    rounds, position = divmod(seed, len(FAMILIES))
    family = kind, makers, form = FAMILIES[position]
    draft = kind(seed, makers.MAKERS[form], form)
    draft.grow(draft.plan(rounds * FAMILIES.count(family) + FAMILIES[:position].count(family)))
    return RandomGraph(seed, form, draft.suffix, *draft.finish())
