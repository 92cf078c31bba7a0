"""Saves a PyTorch module's state as plain arrays, which any version of PyTorch can load."""

import numpy as np
import torch

from build_rules.model.convert.frameworks.pytorch import build_module


def save_as_arrays(path: str, builder: str, weights: str | None, arrays: str) -> None:
    torch.manual_seed(0)  # The seed of the export, which matters if no weights are given.
    state = build_module(path, builder, weights, []).state_dict()
    np.savez(arrays, **{name: tensor.cpu().numpy() for name, tensor in state.items()})
