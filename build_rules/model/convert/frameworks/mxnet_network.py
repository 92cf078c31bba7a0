"""Loads an MXNet symbol file with its parameters, runs it, and exports it as ONNX."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import mxnet as mx

from build_rules.base.errors import EdgeError
from build_rules.model.convert.frameworks.mxnet_onnx import write_onnx
from build_rules.model.convert.frameworks.mxnet_symbol import exportable, needed_inputs
from build_rules.model.convert.frameworks.network import Array, Port
from build_rules.model.shapes import by_input, missing_shape


class MxnetNetwork:
    def __init__(self, path: str, function: str, weights: str, shapes: dict[str, list[int]], file: str) -> None:
        # With oneDNN, SoftmaxOutput works on an image's last axis, unlike MXNet's own kernel and its manual.
        os.environ.update(MXNET_MKLDNN_ENABLED="0", MXNET_SUBGRAPH_BACKEND="NONE")
        self.warnings: list[str] = []
        self._symbol = _load(mx.sym.load, path)
        stored = _load(mx.nd.load, weights)
        self._parameters = {re.sub(r"^(arg|aux):", "", name): array for name, array in stored.items()}
        known = self._symbol.list_inputs()
        if not self._parameters.keys() & set(known):
            fix = "write both files with net.export(), not with save_parameters()"
            raise EdgeError(f"none of its names is in {Path(path).name}", where=weights, fix=fix)
        names = [name for name in needed_inputs(self._symbol) if name not in self._parameters]
        self.inputs = []
        for name, shape in zip(names, by_input(shapes, names, file), strict=True):
            if shape is None:
                raise missing_shape(f'MXNet does not record the shape of the input "{name}"', file)
            self.inputs.append(Port(name, tuple(shape)))
        self._executor = self._symbol.simple_bind(mx.cpu(), grad_req="null", **{p.name: p.shape for p in self.inputs})
        self._executor.copy_params_from(self._parameters, self._parameters, allow_extra_params=True)

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        feed = {port.name: mx.nd.array(array) for port, array in zip(self.inputs, arrays, strict=True)}
        return [output.asnumpy() for output in self._executor.forward(is_train=False, **feed)]

    def export(self, path: str) -> None:
        shapes = {port.name: port.shape for port in self.inputs}
        write_onnx(*exportable(self._symbol, self._parameters, shapes), shapes, path)


def _load(load: Callable[[str], Any], path: str) -> Any:
    try:
        return load(path)
    except mx.MXNetError as error:
        raise EdgeError("the file is cut short, or is not MXNet's", where=path, fix="export it again") from error
