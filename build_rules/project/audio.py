"""Checks the keys of `[audio]` against each other. model/samples/audio/ checks them against the model."""

import math

from msgspec.structs import asdict

from build_rules.base.errors import unknown
from build_rules.project.document import Document
from build_rules.project.schema import Audio

_SOUND_FORMATS = "aif aifc aiff au caf flac mp3 oga ogg opus rf64 w64 wav wave"
SOUND_SUFFIXES = frozenset(f".{name}" for name in _SOUND_FORMATS.split())
_KINDS = ("raw", "mel", "mfcc", "micro")
_MEL_KEYS = (
    *("fft_length", "window_function", "center", "pad_mode", "normalise", "power", "mel_scale", "mel_norm"),
    *("log", "log_offset", "log_floor", "top_db", "db_reference"),
)
_MEL_NEEDS = ("like", "window_ms", "step_ms", "bands")
_NEEDED = {"mel": _MEL_NEEDS, "mfcc": (*_MEL_NEEDS, "coefficients")}


def names_a_model(audio: Audio) -> bool:
    return audio.features.lower().endswith((".tflite", ".onnx"))


def check_audio(document: Document, audio: Audio) -> None:
    def refuse(key: str, what: str, fix: str) -> None:
        raise document.error(("audio", key), what, fix)

    kind = f'features = "{audio.features}"'
    given = {key: value for key, value in asdict(audio).items() if value is not None}
    if audio.features not in _KINDS and not names_a_model(audio):
        refuse("features", unknown("kind of features", audio.features, _KINDS), "or name a .tflite or .onnx file")
    for key, value in given.items():
        if any(isinstance(each, float) and not math.isfinite(each) for each in _numbers(value)):
            refuse(key, f"{key} must be finite", 'write "none" for no limit' if key == "top_db" else "")
    if missing := [key for key in _NEEDED.get(audio.features, ()) if key not in given]:
        refuse("features", f"{kind} needs {', '.join(missing)}", "set them under [audio], as training had them")
    for key in given:
        if (key in _MEL_KEYS and audio.features not in _NEEDED) or (key == "scaling" and audio.features != "micro"):
            refuse(key, f"`{key}` has no meaning with {kind}", "remove it")
    if audio.full_scale and not names_a_model(audio):
        refuse("full_scale", f"`full_scale` has no meaning with {kind}", "remove it")
    if audio.features == "micro" and audio.like not in (None, "tensorflow"):
        refuse("like", f"{audio.like} has no micro front end", 'remove `like`, or set features = "mel"')
    if audio.band_hz and audio.band_hz[0] >= audio.band_hz[1]:
        refuse("band_hz", "the bands end before they start", "write the lower frequency first")
    if audio.features == "mfcc" and (audio.coefficients or 0) > (audio.bands or 0):
        what = f"{audio.bands} bands cannot give {audio.coefficients} coefficients"
        refuse("coefficients", what, "correct `bands` or `coefficients`")
    is_tensorflow = audio.like == "tensorflow"
    if audio.pad_mode and not (not is_tensorflow if audio.center is None else audio.center):
        refuse("pad_mode", "frames that are not centred have no padding", "remove it, or set center = true")
    for key in ("top_db", "db_reference"):
        if key in given and (audio.log or ("natural" if is_tensorflow else "db")) in ("natural", "none"):
            refuse(key, f"`{key}` needs decibels", 'remove it, or set log = "db"')


def _numbers(value: object) -> tuple[object, ...]:
    return value if isinstance(value, tuple) else (value,)
