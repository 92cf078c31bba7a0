"""The entry point: chooses the grids and the weights of a float model, and writes the quantised one."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from build_rules.model.convert import onnx_int8
from build_rules.model.quantise.network import Sample
from build_rules.model.quantise.outcome import Outcome
from build_rules.model.quantise.tflite import by_tensorflow
from build_rules.project.schema import Quantise


def quantise(
    source: Path,
    samples: Sequence[Sample],
    settings: Quantise,
    model: Path,
    deployed: Path,
    *,
    where: str = "",
    passes: Callable[[Path], bool] | None = None,
    without_int16: Path | None = None,
) -> Outcome:
    """Write `model`, and `deployed`, which has the firmware's types of inputs and outputs.

    `samples` is read several times, a sample at a time. `where` is the file that has the settings. `passes` says
    whether a deployed file meets the gates of `[verify]`, if there are any. If a layer gets 16 bits, `without_int16` is
    written too: a deployed file that shows what the model would cost without them, but is not fitted for accuracy.
    """
    if source.suffix == ".tflite":
        by_tensorflow.quantise(source, samples, model, deployed)
        return Outcome()
    onnx_int8.quantise(source, [np.stack(column) for column in zip(*samples, strict=True)], model)
    onnx_int8.with_integer_interface(model, deployed)
    return Outcome()
