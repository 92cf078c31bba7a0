"""Converts an ONNX file to TFLite with onnx2tf."""

import shutil
import tempfile
from pathlib import Path

import onnx2tf


def to_tflite(source: str, inputs: list[str], model: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copyfile(source, Path(folder, "model.onnx"))  # onnx2tf overwrites what it reads.
        onnx2tf.convert(str(copy), output_folder_path=f"{folder}/out", keep_shape_absolutely_input_names=inputs)
        shutil.copyfile(Path(folder, "out", "model_float32.tflite"), model)
