import numpy as np
import offline_model
import torch

from torch_mlu.core.mlu_quantize import Quantised

_ORDER = ["set_core_number", "set_core_version", "set_device", "save_as_cambricon", "set_input_format"]
_given = {}


def _setting(name):
    def call(value):
        assert list(_given) == _ORDER[: _ORDER.index(name)], f"mock: {name} after {list(_given)}"
        _given[name] = value

    return call


set_core_number, set_core_version, set_device, save_as_cambricon, set_input_format = map(_setting, _ORDER)


def mlu_device():
    return torch.device("cpu")


def _trace(network, example, check_trace=True):
    assert list(_given) == _ORDER, f"mock: trace after only {list(_given)}"
    assert (_given["set_device"], _given["set_input_format"]) == (-1, 0), "mock: there is no card"
    assert isinstance(network, Quantised), "mock: the network is not quantised"
    assert network.scale > 0, "mock: the calibrated state was not loaded"
    assert not torch.is_grad_enabled(), "mock: gradients are on"
    assert not check_trace, "mock: a trace cannot be checked without a card"
    assert all(len(each) == 1 for each in example), "mock: the trace takes a batch of one"
    return lambda *inputs: _compile(network, inputs)


def _channels_last(tensor):
    """The card has four axes for everything."""
    return tensor.movedim(1, -1) if tensor.ndim == 4 else tensor.reshape(len(tensor), 1, 1, -1)


def _compile(network, inputs):
    """The network must be affine. It is probed with each element of its inputs, in the card's order."""

    def answers(flat):
        parts = flat.split([each.numel() for each in inputs])
        fed = [
            part.reshape(_channels_last(each).shape).movedim(-1, 1).reshape(each.shape)
            for part, each in zip(parts, inputs, strict=True)
        ]
        outputs = network(*fed)
        return [_channels_last(each) for each in (outputs if isinstance(outputs, tuple) else [outputs])]

    size = sum(each.numel() for each in inputs)
    probes = [*torch.eye(size), torch.zeros(size)]
    matrix = np.stack([np.concatenate([each.numpy().ravel() for each in answers(probe)]) for probe in probes], axis=1)
    matrix[:, :-1] -= matrix[:, -1:]
    offline_model.write(
        _given["save_as_cambricon"],
        _given["set_core_version"],
        _given["set_core_number"],
        [("FLOAT32", _channels_last(each).shape) for each in inputs],
        [("FLOAT16", each.shape) for each in answers(probes[-1])],
        matrix,
    )


torch.jit.trace = _trace
