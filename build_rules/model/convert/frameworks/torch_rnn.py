"""Exports nn.RNN as ONNX's RNN. PyTorch's exporter does that for nn.LSTM and nn.GRU, but unrolls this one."""

from collections.abc import Callable, Sequence
from typing import Any

import torch


def rnn_translations() -> dict[Any, Callable[..., Any]]:
    """Return a `custom_translation_table` for torch.onnx.export."""
    return {torch.ops.aten.rnn_tanh.input: _translation("Tanh"), torch.ops.aten.rnn_relu.input: _translation("Relu")}


def _translation(activation: str) -> Callable[..., Any]:
    from onnxscript import FLOAT  # type: ignore[import-not-found]
    from onnxscript import opset18 as op

    # The exporter reads these annotations, to tell tensors from attributes.
    def rnn(
        x: FLOAT,
        initial: FLOAT,
        weights: Sequence[FLOAT],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> tuple[FLOAT, FLOAT]:
        ways, count = 1 + bidirectional, 4 if has_biases else 2
        options = {"direction": "bidirectional" if bidirectional else "forward", "activations": [activation] * ways}
        x, finals = op.Transpose(x, perm=[1, 0, 2]) if batch_first else x, []
        for first in range(0, ways * num_layers, ways):
            # Each direction has its input weights, its recurrent weights, and then a bias for each.
            own = weights[first * count : (first + ways) * count]
            w, r, *biases = (op.Concat(*(op.Unsqueeze(y, [0]) for y in own[at::count]), axis=0) for at in range(count))
            state = op.Slice(initial, [first], [first + ways], [0])
            bias = op.Concat(*biases, axis=1) if biases else None
            y, final = op.RNN(x, w, r, bias, None, state, hidden_size=own[1].shape[1], **options)
            x = op.Reshape(op.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, -1])
            finals.append(final)
        return op.Transpose(x, perm=[1, 0, 2]) if batch_first else x, op.Concat(*finals, axis=0)

    return rnn
