import torch

_KEYS = {"iteration", "use_avg", "data_scale", "mean", "std", "firstconv", "per_channel"}


class Quantised(torch.nn.Module):
    """Computes in float, but has a scale in its state, as the vendor's layers do."""

    def __init__(self, network, iterations):
        super().__init__()
        self.network, self.iterations = network, iterations
        self.register_buffer("scale", torch.zeros(()))

    def forward(self, *inputs):
        assert not self.network.training, "mock: the network is not in eval mode"
        if self.iterations:
            self.iterations -= 1
            self.scale += max(each.abs().max() for each in inputs)
        return self.network(*inputs)

    def state_dict(self):
        assert not self.iterations, "mock: the calibration has not had all its iterations"
        return super().state_dict()


def quantize_dynamic_mlu(model, qconfig_spec=None, dtype=None, gen_quant=False):
    assert not isinstance(model, Quantised), "mock: each quantisation takes a fresh network"
    if not gen_quant:
        return Quantised(model, 0)
    assert dtype in ("int8", "int16")
    assert qconfig_spec.keys() <= _KEYS, "mock: an unknown setting"
    assert qconfig_spec.get("firstconv") is False, "mock: firstconv is on unless it is turned off"
    return Quantised(model, qconfig_spec["iteration"])
