# /// script
# requires-python = ">=3.11,<3.14"
# dependencies = ["tensorflow-cpu==2.21.0"]
# ///
"""Writes `digits_saved/`, a float SavedModel with the layers and weights of `digits.tflite`.

Run it with `uv run models/save_digits.py`; the build does not need it.
"""

from pathlib import Path

import numpy as np
import tensorflow as tf

HERE = Path(__file__).parent


def read_layers() -> list[tuple[np.ndarray, np.ndarray]]:
    """The real values of each layer's weights and biases."""
    interpreter = tf.lite.Interpreter(str(HERE / "digits.tflite"))
    tensors = interpreter.get_tensor_details()

    def real(index: int) -> np.ndarray:
        grid = tensors[index]["quantization_parameters"]
        integers = np.moveaxis(interpreter.get_tensor(index), grid["quantized_dimension"], -1)
        return np.moveaxis(integers * grid["scales"], -1, grid["quantized_dimension"]).astype(np.float32)

    nodes = [node for node in interpreter._get_ops_details() if len(node["inputs"]) == 3]
    return [(real(node["inputs"][1]), real(node["inputs"][2])) for node in nodes]


class Digits(tf.Module):
    def __init__(self) -> None:
        (conv, depthwise, pointwise, dense), biases = zip(*read_layers(), strict=True)
        # TFLite keeps the output channel first, and TensorFlow last.
        filters = [np.moveaxis(conv, 0, -1), depthwise.reshape(3, 3, 8, 2), np.moveaxis(pointwise, 0, -1), dense.T]
        self.filters, self.biases = list(map(tf.Variable, filters)), list(map(tf.Variable, biases))

    @tf.function(input_signature=[tf.TensorSpec([None, 8, 8, 1], name="image")])
    def __call__(self, image: tf.Tensor) -> dict[str, tf.Tensor]:
        x = tf.nn.relu(tf.nn.conv2d(image, self.filters[0], 1, "SAME") + self.biases[0])
        x = tf.nn.relu(tf.nn.depthwise_conv2d(x, self.filters[1], [1, 1, 1, 1], "SAME") + self.biases[1])
        x = tf.nn.relu(tf.nn.conv2d(x, self.filters[2], 1, "SAME") + self.biases[2])
        x = tf.reshape(tf.nn.max_pool2d(x, 2, 2, "VALID"), [-1, 256])
        return {"classes": tf.nn.softmax(x @ self.filters[3] + self.biases[3])}


if __name__ == "__main__":
    digits = Digits()
    tf.saved_model.save(digits, str(HERE / "digits_saved"), signatures=digits.__call__)
