"""The network that each framework's script writes: two convolutions, the second a residual one, and a dense layer."""

from blocks import Residual
from torch import nn


def build():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        Residual(8),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(8 * 6 * 5, 10),
        nn.Softmax(dim=1),
    )
