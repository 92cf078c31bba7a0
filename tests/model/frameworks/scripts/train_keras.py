"""Trains the network of net.py in Keras 3, and saves it with its own answers; and some other models beside it."""

import keras
import numpy as np
import tf_keras
from keras import layers

keras.utils.set_random_seed(1)
x, y = np.load("x.npy").transpose(0, 2, 3, 1), np.load("y.npy")
image = keras.Input((12, 10, 3), name="image")
first = layers.MaxPooling2D()(
    layers.ReLU()(layers.BatchNormalization(momentum=0.8)(layers.Conv2D(8, 3, padding="same")(image)))
)
second = layers.ReLU()(layers.Add()([first, layers.Conv2D(8, 3, padding="same")(first)]))
net = keras.Model(image, layers.Dense(10, activation="softmax")(layers.Dropout(0.1)(layers.Flatten()(second))))
net.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
net.fit(x, y, epochs=40, batch_size=50, verbose=0)
np.save("answers.npy", net(x))
net.save("net.keras")
net.save_weights("only.weights.h5")
net.export("saved")

# Names that are not in alphabetical order, a symbolic length, and a recurrent layer.
series, extra = keras.Input((None, 2), name="series"), keras.Input((3,), name="extra")
memory = layers.LSTM(4)(series)
forked = keras.Model([series, extra], [layers.Dense(5, name="z")(memory), layers.Dense(2, name="a")(extra)])
inputs = {"series": x[:4, :6, :2, 0], "extra": x[:4, 5, 3:6, 0]}
np.savez("forked_inputs.npz", **inputs)
np.savez("forked_answers.npz", *forked(list(inputs.values())))
forked.save("forked.keras")
keras.Sequential([keras.Input((3,)), layers.Lambda(lambda values: values * 2)]).save("lambda.h5")

# Loops of each kind, one with state, and Keras's answers to a stream of samples.
frames = keras.Input((6, 3), batch_size=1)
pair = layers.Bidirectional(layers.GRU(4, return_sequences=True, dropout=0.1))
both_ways = pair(frames)
pair.backward_layer.set_weights([each / 3 for each in pair.backward_layer.get_weights()])  # Another range for each.
memory = layers.LSTM(4, return_sequences=True, stateful=True)(both_ways)
loops = keras.Model(frames, [both_ways, layers.SimpleRNN(3, go_backwards=True)(memory)])
loops.save("loops.keras")
stream = np.random.default_rng(0).normal(size=(8, 1, 6, 3)).astype(np.float32)
np.save("stream.npy", stream)
np.savez("stream_answers.npz", *map(np.stack, zip(*map(loops, stream), strict=True)))

sizes = np.float32([1, 1, 300])
readings = keras.Input((6, 3), batch_size=1, name="readings")
keras.Model(readings, layers.GRU(4)(layers.Normalization(mean=sizes, variance=sizes**2)(readings))).save(
    "sensors.keras"
)
np.save("readings.npy", (stream + 1) * sizes)

old = tf_keras.layers
first = old.LSTM(2, return_sequences=True, input_shape=(2, 3))
tf_keras.Sequential([first, old.Bidirectional(old.GRU(2))]).save("recurrent.h5")
tf_keras.Sequential([first]).save("recurrent")
