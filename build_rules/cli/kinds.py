"""Recognises for `doit-edge init` what feeds a model, and gives the tables that suit its shape."""

import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec

from build_rules.base.errors import EdgeError
from build_rules.base.signature import Signature
from build_rules.cli.detectors import Keys, recognise_detector
from build_rules.model.convert import onnx_file, tflite_file
from build_rules.model.convert.reference import open_reference, read_signature
from build_rules.model.samples.dataset import Reader
from build_rules.model.samples.detector import first_picture
from build_rules.project.model import Preprocessing
from build_rules.project.schema import Audio, InputSpec, Sensor

_MICRO_BANDS, _MICRO_SPEECH = 40, 49 * 40
_MLPERF_FRAMES = (49, 10)
_USUAL_BANDS = (32, 40, 64, 80)
_LEAST_RAW_SAMPLES = 8000
_SENSOR_COLUMNS, _LEAST_ROWS = (3, 6, 9), 16
_LEAST_SIDE = 16

_AS_TRAINED = "The file does not record how its features were made. Set each key as training had it."
_MEL: Keys = {"features": "mel", "like": "tensorflow", "rate": 16000, "window_ms": 30, "step_ms": 10, "bands": 40}
_MICRO: Keys = {"features": "micro", "scaling": "micro_speech"}


class Kind(NamedTuple):
    name: str  # One of KINDS.
    tables: dict[str, Keys]
    to_check: str = ""  # What the user must confirm.


def _sizes(signature: Signature | None) -> list[int]:
    return [size for size in signature.inputs[0].shape if size > 1] if signature else []


def _sound(signature: Signature | None, is_asked: bool) -> Kind | None:
    sizes = _sizes(signature)
    if signature and signature.inputs[0].dtype == "int8":
        if "VAR_HANDLE" in signature.operators and sizes[-1:] == [_MICRO_BANDS]:
            tables = {"audio": _MICRO | {"step_ms": 10}, "trigger": Keys(threshold=0.97, window=5)}
            return Kind("sound", tables, "These are a microWakeWord model's usual settings. Its manifest has its own.")
        if sizes == [_MICRO_SPEECH]:
            return Kind("sound", {"audio": _MICRO | {"step_ms": 20}}, "These are the settings of micro_speech.")
    if sizes in ([*_MLPERF_FRAMES], [_MLPERF_FRAMES[0] * _MLPERF_FRAMES[1]]):
        keys = _MEL | {"features": "mfcc", "step_ms": 20, "band_hz": [20, 4000], "coefficients": _MLPERF_FRAMES[1]}
        return Kind("sound", {"audio": keys | {"normalise": "max"}}, f"{_AS_TRAINED} These are MLPerf Tiny's.")
    if len(sizes) == 1 and sizes[0] >= _LEAST_RAW_SAMPLES:
        return Kind("sound", {"audio": {"features": "raw", "rate": 16000}}, "Set `rate` as training had it.")
    is_spectrogram = len(sizes) == 2 and sizes[1] in _USUAL_BANDS[1::2] and sizes[0] % 10 and sizes[0] % 16
    if is_spectrogram or is_asked:
        usual = [size for size in reversed(sizes) if size in _USUAL_BANDS]
        bands = (usual or sorted(sizes))[0] if len(sizes) == 2 else _MICRO_BANDS
        return Kind("sound", {"audio": _MEL | {"bands": bands}}, _AS_TRAINED)
    return None


def _sensor(signature: Signature | None, is_asked: bool) -> Kind | None:
    sizes = _sizes(signature)
    if not (is_asked or (len(sizes) == 2 and min(sizes) in _SENSOR_COLUMNS and max(sizes) >= _LEAST_ROWS)):
        return None
    columns = min(sizes) if len(sizes) == 2 else 3 if not sizes or sizes[0] % 3 == 0 else 1
    to_check = "Name the columns of your CSV files, in the model's order. Numbers count from 1."
    return Kind("sensor", {"sensor": {"columns": list(range(1, columns + 1))}}, to_check)


def _camera(signature: Signature | None, is_asked: bool) -> Kind | None:
    sizes = _sizes(signature)
    is_colour = len(sizes) == 3 and (sizes[0] == 3) != (sizes[2] == 3) and sorted(sizes)[1] >= _LEAST_SIDE
    has_channel_axis = signature is not None and len(signature.inputs[0].shape) == 4
    is_grey = has_channel_axis and len(sizes) == 2 and sizes[1] >= _LEAST_SIDE and sizes[0] / sizes[1] in (1, 3 / 4)
    if not (is_colour or is_grey or is_asked):
        return None
    keys: Keys = {"color": "GRAY" if len(sizes) == 2 else "RGB", "resize": "stretch"}
    return Kind("camera", {"input": keys}, "Set `color`, `resize`, `range`, `mean` and `std` as training had them.")


KINDS: dict[str, Callable[[Signature | None, bool], Kind | None]] = {
    "camera": _camera,
    "sound": _sound,
    "sensor": _sensor,
}


def recognise(file: Path | None, asked: str | None) -> Kind | None:
    """`file` is None for a model that only its framework can open. `asked` is what the user says feeds it."""
    signature = None
    # The build names a file's fault, or asks for the shape that it leaves open.
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(EdgeError):
        if file:
            model = Path(folder, f"model{file.suffix.lower()}")
            (onnx_file if model.suffix == ".onnx" else tflite_file).prepare(file, model, {}, str(file))
            signature = read_signature(model)
            may_detect = asked in (None, "camera")
            if may_detect and (found := recognise_detector(signature, lambda x: open_reference(model).run(x))):
                return Kind("camera", found._asdict(), "These are the settings of its publisher's own code.")
    if asked:
        kind = KINDS[asked](signature, True) if asked in KINDS else None
        # The build names a table that does not fit. But with no picture, the app would lack the call that it makes.
        if kind and signature and asked == "camera" and not _fits(kind, signature):
            shapes = " and ".join(str(list(tensor.shape)) for tensor in signature.inputs)
            what = f"a camera fills one input of [1, height, width, channels], and the model takes {shapes}"
            raise EdgeError(what, where="--kind", fix="give --kind other")
        return kind
    if not signature or len(signature.inputs) != 1:
        return None
    (tensor,) = signature.inputs
    if not (tensor.scale or tensor.dtype == "float32") or (len(tensor.shape) > 1 and tensor.shape[0] > 1):
        return None
    guesses = (guess(signature, False) for guess in KINDS.values())
    return next((kind for kind in guesses if kind and _fits(kind, signature)), None)


def _fits(kind: Kind, signature: Signature) -> bool:
    """Whether the build takes these tables for this model."""
    specs = {"": msgspec.convert(kind.tables.get("input", {}), InputSpec)}
    audio = msgspec.convert(kind.tables.get("audio"), Audio | None)
    sensor = msgspec.convert(kind.tables.get("sensor"), Sensor | None)
    try:
        reader = Reader(signature.inputs, Preprocessing(specs, "", audio, sensor), operators=signature.operators)
        return bool(reader.stream or first_picture(reader.feeds, "", ""))
    except EdgeError:
        return False
