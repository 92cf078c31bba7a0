"""Quantises a TFLite file with TensorFlow, or converts it to ONNX with tf2onnx."""

from pathlib import Path

from build_rules.model.convert.frameworks.network import load_columns


def quantise(source: str, samples: str, model: str) -> None:
    """Call the converter's calibrator and quantiser directly. Its public interface cannot start from a TFLite file."""
    import tensorflow as tf
    from tensorflow.lite.python import convert, util
    from tensorflow.lite.python.optimize import calibrator

    columns = load_columns(samples)
    floats = calibrator.add_intermediate_tensors(Path(source).read_bytes())
    calibrated = calibrator.Calibrator(floats).calibrate(lambda: (list(row) for row in zip(*columns, strict=True)))
    quantised = convert.mlir_quantize(calibrated, fully_quantize=True, enable_variable_quantization=True)
    Path(model).write_bytes(util.modify_model_io_type(quantised, tf.int8, tf.int8))


def to_onnx(source: str, model: str) -> None:
    import tf2onnx

    tf2onnx.convert.from_tflite(source, opset=18, output_path=model)
