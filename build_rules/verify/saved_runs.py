"""Collects the arrays of `infer --output`, one run after another."""

from collections.abc import Iterable, Iterator

import numpy as np

from build_rules.base.recording import Event
from build_rules.base.signature import ModelCode, Tensor
from build_rules.model.samples.values import Array, dequantise
from build_rules.platforms.devices.device import Inference
from build_rules.verify.playing import Run


class SavedRuns:
    """It holds only the bytes that will be saved, since hours of sound make many runs."""

    def __init__(self, code: ModelCode, *, is_saved: bool) -> None:
        self.last_cost = Inference([])
        self._code, self._is_saved, self._count = code, is_saved, 0
        self._outputs, self._features = [bytearray() for _ in code.outputs], bytearray()
        self._events: list[Event] = []

    def noting(self, runs: Iterable[Run]) -> Iterator[Run]:
        for run in runs:
            if self._is_saved:
                for column, output in zip(self._outputs, run.outputs, strict=True):
                    column += output.tobytes()
                self._features += dequantise(run.inputs[0], self._code.inputs[0]).astype(np.float32).tobytes()
                if run.event is not None:
                    self._events.append(Event(self._count, run.seconds, run.event))
            self.last_cost, self._count = run.cost, self._count + 1
            yield run

    def arrays(self, has_label: bool, has_trigger: bool) -> dict[str, Array]:
        pairs = enumerate(zip(self._outputs, self._code.outputs, strict=True))
        arrays = {f"output_{index}": self._stacked(data, tensor, tensor.dtype) for index, (data, tensor) in pairs}
        if has_label:
            arrays["output_0"] = arrays["output_0"].reshape(-1)  # Its only axis is the batch.
        arrays["features"] = self._stacked(self._features, self._code.inputs[0], "float32")
        if has_trigger:
            arrays["triggers"] = np.array([each.seconds or np.nan for each in self._events], np.float64)
            arrays["trigger_rows"] = np.array([each.run for each in self._events], np.int64)
            arrays["trigger_classes"] = np.array([each.class_index for each in self._events], np.int64)
        return arrays

    def _stacked(self, data: bytearray, tensor: Tensor, dtype: str) -> Array:
        """The runs lie along the first axis. If the tensor has a batch axis of size 1, that axis is used."""
        has_batch = len(tensor.shape) > 1 and tensor.shape[0] == 1
        return np.frombuffer(data, dtype).reshape(self._count, *tensor.shape[has_batch:])
