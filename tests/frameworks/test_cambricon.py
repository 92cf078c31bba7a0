"""From a PyTorch module to a running bundle, with mocks for torch_mlu and libcnrt. The oracle is PyTorch."""


import pytest

pytestmark = pytest.mark.slow

# Affine, as the mock needs.
NETWORK = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.dense = torch.nn.Conv2d(3, 2, 2), torch.nn.Linear(24, 5)

    def forward(self, picture, offsets):
        features = self.conv(picture)
        return features, self.dense(features.flatten(1)) + offsets

def build():
    return Net()
"""
TRAIN = """
import numpy, torch
from net import build

torch.set_grad_enabled(False)
net, inputs = build(), {"picture": torch.randn(4, 3, 4, 5), "offsets": torch.randn(4, 5)}
torch.save(net.state_dict(), "weights.pth")
numpy.savez("samples.npz", **inputs)
numpy.savez("answers.npz", *net(**inputs))
"""
MODEL = """
source = "../net/net.py:build"
weights = "../net/weights.pth"
[input.picture]
shape = [1, 3, 4, 5]
[input.offsets]
shape = [1, 5]
[data]
calibration = "../net/samples.npz"
"""
