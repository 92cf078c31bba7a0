"""SavedModels that need Flex operators, each with samples and TensorFlow's answers; and one as its author's TFLite."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)
dice = np.random.default_rng(1)


def weights(*shape):
    return tf.Variable(dice.normal(0, np.prod(shape[:-1]) ** -0.5, shape).astype(np.float32))


class Erf(tf.Module):
    def __init__(self):
        self.dense = weights(6, 4)

    @tf.function(input_signature=[tf.TensorSpec([None, 6], name="x")])
    def __call__(self, x):
        return tf.math.erf(x @ self.dense)


class Detector(tf.Module):
    """Pictures of any size. A loop treats each by itself, and how many candidates one has is known only as it runs."""

    def __init__(self):
        self.stem, self.body, self.head = weights(3, 3, 3, 16), weights(3, 3, 16, 32), weights(32, 40)

    @tf.function(input_signature=[tf.TensorSpec([None, None, None, 3], tf.uint8, name="image")])
    def __call__(self, image):
        features = tf.nn.relu(tf.nn.conv2d(tf.cast(image, tf.float32) / 255, self.stem, 2, "SAME"))
        features = tf.nn.relu(tf.nn.conv2d(features, self.body, 2, "SAME"))
        cells = tf.reshape(features, [tf.shape(image)[0], -1, 32]) @ self.head
        brightness = tf.reshape(image[:, ::4, ::4, 0], [tf.shape(image)[0], -1])

        def one_picture(pair):
            kept = tf.boolean_mask(pair[0], pair[1] > 127)
            count = tf.shape(kept)[0]
            return tf.pad(kept, [[0, tf.maximum(5 - count, 0)], [0, 0]])[:5], count

        found, counts = tf.map_fn(
            one_picture, (cells, tf.cast(brightness, tf.int32)), fn_output_signature=(tf.float32, tf.int32)
        )
        return {"boxes": found[..., :4], "count": counts, "scores": tf.sigmoid(found[..., 4:])}


def record(name, function, samples):
    np.save(f"{name}_samples.npy", samples)
    rows = [tf.nest.flatten(function(sample)) for sample in samples]
    np.savez(f"{name}_answers.npz", *(np.concatenate(column) for column in zip(*rows, strict=True)))


lstm = keras.Sequential([keras.Input((5, 6)), keras.layers.LSTM(8), keras.layers.Dense(3)])
lstm.export("lstm", verbose=False)
record("lstm", lstm, dice.normal(0, 1, (4, 1, 5, 6)).astype(np.float32))

for name, module, samples in (
    ("erf", Erf(), dice.normal(0, 1, (4, 1, 6)).astype(np.float32)),
    ("detector", Detector(), dice.integers(0, 256, (4, 1, 16, 24, 3), np.uint8)),
):
    tf.saved_model.save(module, name, signatures=module.__call__)
    record(name, module, samples)

converter = tf.lite.TFLiteConverter.from_saved_model("detector")
converter.optimizations = [tf.lite.Optimize.DEFAULT]
converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
Path("ready.tflite").write_bytes(converter.convert())
