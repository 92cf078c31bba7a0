"""Quantises a TFLite file with TensorFlow, or converts it to ONNX with tf2onnx."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from build_rules.model.convert.frameworks.network import Array


def quantise(source: str, samples: str, inputs: int, kept: list[str], model: str) -> None:
    """Call the converter's calibrator and quantiser directly. Its public interface cannot start from a TFLite file."""
    from tensorflow.lite.python.optimize import calibrator

    floats = calibrator.add_intermediate_tensors(Path(source).read_bytes())
    calibrated = calibrator.Calibrator(floats).calibrate(lambda: _read(samples, inputs))
    _quantise(calibrated, model, denylisted_nodes=kept, enable_variable_quantization=True)


def _read(samples: str, inputs: int) -> Iterator[list[Array]]:
    """The file holds one array after another, so that only one sample need be in memory."""
    with open(samples, "rb") as file:
        while file.peek(1):
            yield [np.load(file) for _ in range(inputs)]


def quantise_calibrated(source: str, kept: list[str], model: str) -> None:
    """Quantise a file whose tensors have ranges. Its variables, and the nodes whose results are `kept`, stay float."""
    _quantise(Path(source).read_bytes(), model, denylisted_nodes=kept)


def _quantise(calibrated: bytes, model: str, **options: object) -> None:
    import tensorflow as tf
    from tensorflow.lite.python import convert, util

    quantised = convert.mlir_quantize(calibrated, fully_quantize=True, **options)
    Path(model).write_bytes(util.modify_model_io_type(quantised, tf.int8, tf.int8))


def to_onnx(source: str, model: str) -> None:
    import tf2onnx

    tf2onnx.convert.from_tflite(source, opset=18, output_path=model)
