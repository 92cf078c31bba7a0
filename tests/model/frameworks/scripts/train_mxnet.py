"""Trains the network of net.py in MXNet, and exports it with its own answers."""

import mxnet as mx
import numpy as np
from mxnet.gluon import nn


class Residual(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2D(8, 3, padding=1)

    def hybrid_forward(self, functions, x):
        return functions.relu(x + self.conv(x))


mx.random.seed(1)
x, y = mx.nd.array(np.load("x.npy")), mx.nd.array(np.load("y.npy"))
net = nn.HybridSequential()
net.add(nn.Conv2D(8, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(), Residual())
net.add(nn.Flatten(), nn.Dropout(0.1), nn.Dense(10), nn.HybridLambda("softmax"))
net.initialize(mx.init.Xavier())
net.hybridize()
trainer = mx.gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.01})
for _ in range(80):
    with mx.autograd.record():
        loss = -mx.nd.log(mx.nd.pick(net(x), y) + 1e-9)
    loss.backward()
    trainer.step(len(x))
np.save("answers.npy", net(x).asnumpy())
net.export("net")
