"""Writes MXNet's ResNet-18 to the current folder, with an input and its own answer. It runs in the MXNet environment.

The weights are random. The batch norms are fitted to them, so that the logits are about 1 and an error in them shows.
"""

import mxnet as mx
import numpy as np
from mxnet.gluon.model_zoo import vision

mx.random.seed(0)
network = vision.resnet18_v1()
network.initialize(mx.init.Xavier())
for _ in range(50):
    with mx.autograd.train_mode():
        network(mx.nd.random.normal(shape=(2, 3, 64, 64))).wait_to_read()
network.hybridize()
x = mx.nd.random.normal(shape=(1, 3, 224, 224))
np.save("x.npy", x.asnumpy()[None])
np.save("y.npy", network(x).asnumpy())
network.export("resnet18")
