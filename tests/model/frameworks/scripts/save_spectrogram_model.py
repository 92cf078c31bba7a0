"""Saves a classifier with tf.signal's MFCC in it, as Keras converts it for any batch size, and its answers."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf


class Mfcc(keras.layers.Layer):
    def call(self, samples):
        magnitudes = tf.abs(tf.signal.stft(samples, 480, 320, 512, pad_end=True))
        mel = tf.tensordot(magnitudes, tf.signal.linear_to_mel_weight_matrix(40, 257, 16000, 20, 4000), 1)
        return tf.signal.mfccs_from_log_mel_spectrograms(tf.math.log(mel + 1e-6))[..., :10, None]


keras.utils.set_random_seed(0)
layers = [Mfcc(), keras.layers.Conv2D(4, 3, strides=2, activation="relu"), keras.layers.Flatten()]
model = keras.Sequential([keras.Input((16000,)), *layers, keras.layers.Dense(4)])
np.save("answers.npy", model(np.load("x.npy")))
converter = tf.lite.TFLiteConverter.from_keras_model(model)
converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
Path("exported.tflite").write_bytes(converter.convert())
