"""The formats that a model's source can have. They are recognised by file names, never by contents."""

from pathlib import Path
from typing import Literal

from msgspec import Struct


class Format(Struct, frozen=True):
    framework: str  # Also the name of the tool that has it.
    exports: Literal["onnx", "tflite", "kmodel", "unquantised.kmodel", "cambricon"]  # The first file made from it.
    loader: str = ""  # The class in model/convert/frameworks/ that opens it. Empty if it needs no framework.
    takes_weights: bool = False
    backend: str = ""  # If it cannot become ONNX or TFLite: the backend whose rule opens it.
    companion: str = ""  # The suffix of a file that must lie beside it.


_TORCH, _KERAS = "pytorch:TorchNetwork", "keras_network:KerasNetwork"
TORCH_CODE = Format("torch", "onnx", _TORCH, takes_weights=True)
MXNET = Format("mxnet", "onnx", "mxnet_network:MxnetNetwork", takes_weights=True)
MXNET_END = "-symbol.json"
CAFFE = Format("caffe", "unquantised.kmodel", takes_weights=True, backend="nncase")
KMODEL = Format("kmodel", "kmodel", backend="nncase")
CAMBRICON = Format("cambricon", "cambricon", backend="cambricon", companion=".cambricon_twins")
_SAVED_MODEL = Format("tensorflow", "tflite", _KERAS)
_BY_SUFFIX = {
    ".onnx": Format("onnx", "onnx"),
    ".tflite": Format("tflite", "tflite"),
    ".keras": Format("tensorflow", "tflite", _KERAS, takes_weights=True),
    ".h5": Format("tensorflow", "tflite", _KERAS, takes_weights=True),
    ".pt": Format("torch", "onnx", _TORCH),
    ".pt2": Format("torch", "onnx", _TORCH),
    ".prototxt": CAFFE,
    ".kmodel": KMODEL,
    ".cambricon": CAMBRICON,
}
# The formats that can become ONNX or TFLite.
CONVERTIBLE = frozenset(each for each in (TORCH_CODE, MXNET, _SAVED_MODEL, *_BY_SUFFIX.values()) if not each.backend)
KNOWN = (
    f"{', '.join(_BY_SUFFIX)}, a SavedModel folder, a microWakeWord manifest, NAME{MXNET_END},"
    ' or "net.py:build" with `weights` for PyTorch'
)


def format_of(path: Path, *, may_be_missing: bool = False) -> Format | None:
    """With `may_be_missing`, a missing path without a suffix counts as a SavedModel that a step will write."""
    if (path / "saved_model.pb").is_file() or (may_be_missing and not path.suffix and not path.exists()):
        return _SAVED_MODEL
    return MXNET if path.name.endswith(MXNET_END) else _BY_SUFFIX.get(path.suffix.lower())


def model_name(path: Path) -> str:
    return (
        path.name if path.is_dir() else path.name.removesuffix(MXNET_END if format_of(path) is MXNET else path.suffix)
    )
