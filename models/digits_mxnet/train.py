# /// script
# requires-python = "==3.11.*"
# dependencies = ["mxnet==1.9.1", "numpy==1.23.5", "pillow", "scikit-learn"]
# ///
"""Trains a small residual network. Run it with `uv run models/digits_mxnet/train.py`; the build does not need it.

It writes, beside itself, `net-symbol.json` and `net-0000.params`. It sees none of the pictures in `../digits-test/`.
"""

from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet.gluon import nn
from mxnet.gluon.model_zoo.vision import BasicBlockV1
from PIL import Image
from sklearn.datasets import load_digits

HERE = Path(__file__).parent
SEED = 7
SIZE = (16, 16)  # As [input] declares in ../digits_mxnet.toml.


def train(images: np.ndarray, classes: np.ndarray) -> nn.HybridSequential:
    network = nn.HybridSequential()
    network.add(nn.Conv2D(8, 3, padding=1, use_bias=False), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D())
    network.add(BasicBlockV1(16, stride=2, downsample=True), nn.Flatten(), nn.Dense(10))
    network.initialize(mx.init.Xavier())
    trainer = mx.gluon.Trainer(network.collect_params(), "adam", {"learning_rate": 3e-3})
    entropy = mx.gluon.loss.SoftmaxCrossEntropyLoss()
    for _ in range(15):
        for batch in np.array_split(np.random.permutation(len(images)), len(images) // 32):
            with mx.autograd.record():
                loss = entropy(network(mx.nd.array(images[batch])), mx.nd.array(classes[batch]))
            loss.backward()
            trainer.step(len(batch))
    return network


def main() -> None:
    mx.random.seed(SEED)
    np.random.seed(SEED)
    digits = load_digits()
    pictures = [Image.fromarray(np.round(each * 255 / 16).astype(np.uint8)) for each in digits.images]
    unseen = {int(file.stem) for file in (HERE.parent / "digits-test").glob("*/*.png")}
    seen = [index for index in range(len(pictures)) if index not in unseen]

    images = np.stack([pictures[index].resize(SIZE, Image.Resampling.BILINEAR) for index in seen])[:, None] / 255
    network = train(images, digits.target[seen])
    network.add(nn.HybridLambda("softmax"))
    network.hybridize()
    network(mx.nd.array(images[:1]))
    network.export(str(HERE / "net"))


if __name__ == "__main__":
    main()
