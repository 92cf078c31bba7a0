"""The action that checks the model file which `features` names under [audio]."""

from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.model.convert import onnx_file, tflite_file
from build_rules.model.samples.audio.front_end import whole_samples
from build_rules.project.schema import Audio


def prepare(source: Path, model: Path, table: Audio, file: str) -> None:
    """If the file leaves the number of its samples open, `window_ms` gives it."""
    kind = onnx_file if model.suffix == ".onnx" else tflite_file
    if len(shapes := kind.input_shapes(source)) != 1:
        fix = "give a front end that takes only samples, and keeps any state in variables"
        raise EdgeError(f"{table.features} has {len(shapes)} inputs", where=file, fix=fix)
    sizes = [1 if isinstance(size, str) else size for size in shapes[0]]
    open_axes = [axis for axis, size in enumerate(shapes[0]) if isinstance(size, str)]
    if open_axes and set(sizes) == {1}:
        if not table.window_ms:
            fix = "under [audio], set `window_ms` to the length of the sound that it takes at a time"
            raise EdgeError(f"{table.features} takes any number of samples", where=file, fix=fix)
        sizes[open_axes[-1]] = whole_samples(table, "window_ms", table.window_ms, file)
    kind.prepare(source, model, {"": tuple(sizes)}, file)
