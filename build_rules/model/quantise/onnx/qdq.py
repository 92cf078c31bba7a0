"""Writes the QDQ form of one graph: integer constants, and a QuantizeLinear and a DequantizeLinear after each result.

The rounded tensor has the name that the float one had, so that the two models can be compared layer by layer.
"""

from collections.abc import Mapping, Set
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from onnx import helper

from build_rules.model.convert.onnx_limits import graphs
from build_rules.model.convert.onnx_walk import subgraphs
from build_rules.model.quantise.network import Grid, Weights
from build_rules.model.quantise.onnx.nodes import channels_first
from build_rules.model.quantise.onnx.storage import Storage
from build_rules.model.quantise.onnx.view import View, attribute, drop_unused_constants, result_of
from build_rules.model.quantise.ranges import grid_for, widened
from build_rules.model.quantise.weights import nearest
from build_rules.model.samples.values import Array

_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_WITH_CONSTANT_DATA = (*_LAYERS, "Add", "Concat", "Gather", "GatherElements", "Max", "Min", "Mul", "PRelu", "Sub")


def write_qdq(
    view: View, storage: Storage, grids: Mapping[str, Grid], weights: Mapping[str, Weights], ports: Set[str]
) -> None:
    """Change the view's graph. `grids` are by scale, and `weights` by result. `ports` become integers."""
    _Writer(view, storage, {name: grids[scale] for name, scale in storage.rounded.items()}, weights, ports).run()


class _Writer:
    def __init__(
        self, view: View, storage: Storage, grids: Mapping[str, Grid], weights: Mapping[str, Weights], ports: Set[str]
    ) -> None:
        self._view, self._storage, self._grids, self._weights, self._ports = view, storage, grids, weights, ports
        self._nodes: list[onnx.NodeProto] = []
        self._renamed: dict[str, str] = {}
        self._constants: dict[tuple[object, ...], str] = {}

    def run(self) -> None:
        graph = self._view.graph
        for name in (value.name for value in graph.input if value.name in self._grids):
            self._round(name, name)
        for original in graph.node:
            node = deepcopy(original)
            if result_of(node) in self._storage.quantised:
                self._round_constants(original, node)
            node.input[:] = [self._renamed.get(name, name) for name in node.input]
            for each in (x for body in subgraphs(node) for inner in graphs(body, "") for x in inner.node):
                each.input[:] = [self._renamed[name] if name in self._ports else name for name in each.input]
            if self._is_idle_clamp(original):
                self._round(original.output[0], node.input[0])
                continue
            node.output[:] = [f"{name}/exact" if name in self._grids else name for name in node.output]
            self._nodes.append(node)
            for name in (name for name in original.output if name in self._grids):
                self._round(name, f"{name}/exact")
        for value in (value for value in (*graph.input, *graph.output) if value.name in self._ports):
            value.type.tensor_type.elem_type = integer_type(self._grids[value.name])
        del graph.node[:], graph.value_info[:]
        graph.node.extend(self._nodes)
        drop_unused_constants(graph)

    def _round(self, name: str, exact: str) -> None:
        is_input, is_port = name == exact, name in self._ports
        settings = self._settings(self._storage.rounded[name], self._grids[name])
        integers, real = name if is_port else f"{name}/integers", f"{name}/rounded" if is_input or is_port else name
        if not (is_input and is_port):
            self._add("QuantizeLinear", [exact, *settings], integers)
        if is_input or not is_port or self._view.readers[name]:
            self._renamed[name] = self._add("DequantizeLinear", [integers, *settings], real)

    def _is_idle_clamp(self, node: onnx.NodeProto) -> bool:
        """Whether the rounding after a clamp saturates at the same values."""
        if not self._view.is_clamp(node) or node.output[0] not in self._grids or node.input[0] in self._grids:
            return False
        given = [np.float32(0), None] if node.op_type == "Relu" else [self._view.constant(node, at) for at in (1, 2)]
        open_ends = np.array([-np.inf, np.inf], np.float32)
        ends = np.array([end if x is None else x.item() for x, end in zip(given, open_ends, strict=True)], np.float32)
        grid = self._grids[node.output[0]]
        return np.array_equal(grid.rounded(ends), grid.rounded(open_ends))

    def _round_constants(self, original: onnx.NodeProto, node: onnx.NodeProto) -> None:
        view = self._view
        source = self._grids.get(node.input[0])
        if source and node.op_type in _LAYERS and self._round_weights(original, node, source.scale):
            return
        stored = [self._grids.get(name) for name in (*view.variables(node), node.output[0]) if name in view.floats]
        if node.op_type not in _WITH_CONSTANT_DATA or not all(stored):
            return
        for at in range(2 if node.op_type in _LAYERS else len(node.input)):
            values = view.constant(original, at)
            if values is None or values.dtype != np.float32 or not values.size or not np.isfinite(values).all():
                continue
            # A single number becomes part of a table, and a gain or a shift by channel part of a depthwise layer.
            if view.terms(original) and values.size == max(values.shape, default=1):
                continue
            if node.output[0] not in self._storage.tables:
                grid = grid_for(widened((0, 0), values), max(each.bits for each in stored if each))
                steps = np.rint(grid.rounded(values) / np.float32(grid.scale)) + grid.zero_point
                integers = self._constant(f"{node.input[at]}_quantized", steps.astype(f"int{grid.bits}"))
                node.input[at] = self._dequantised(integers, *self._settings(node.input[at], grid))

    def _round_weights(self, original: onnx.NodeProto, node: onnx.NodeProto, input_scale: float) -> bool:
        floats, bias = self._view.constant(original, 1), self._view.constant(original, 2)
        if floats is None or not floats.size or (node.op_type == "MatMul" and floats.ndim != 2):
            return False
        axis = 0 if node.op_type == "Conv" or attribute(node, "transB") else 1
        is_scaled = attribute(node, "alpha", 1) != 1 or attribute(node, "beta", 1) != 1
        has_bias = bias is not None and (bias.size,) == (floats.shape[axis],) == bias.shape[-1:] and not is_scaled
        if weights := self._weights.get(node.output[0]):
            integers = channels_first(weights.integers)
        else:
            plain_bias = np.ravel(bias if bias is not None and has_bias else np.zeros(floats.shape[axis]))
            weights = nearest(np.moveaxis(floats, axis, 0), plain_bias, input_scale)
            integers = np.moveaxis(weights.integers, 0, axis)
        node.input[1] = self._by_channel(node.input[1], integers, weights.scales, axis)
        if has_bias:
            scales = weights.scales * np.float32(input_scale)
            steps = np.rint(weights.bias.astype(np.float64) / scales).clip(-(2**31), 2**31 - 1)
            node.input[2] = self._by_channel(node.input[2], steps.astype(np.int32), scales, 0)
        return True

    def _by_channel(self, name: str, integers: Array, scales: Array, axis: int) -> str:
        arrays = {"quantized": integers, "scale": scales, "zero_point": np.zeros(len(scales), integers.dtype)}
        return self._dequantised(*(self._constant(f"{name}_{role}", x) for role, x in arrays.items()), axis=axis)

    def _dequantised(self, *inputs: str, **attributes: int) -> str:
        """Each reader has a node of its own, since onnxruntime fuses only those."""
        return self._add("DequantizeLinear", list(inputs), f"{inputs[0]}/{len(self._nodes)}", **attributes)

    def _settings(self, name: str, grid: Grid) -> list[str]:
        scale, zero_point = np.array(grid.scale, np.float32), np.array(grid.zero_point, f"int{grid.bits}")
        return [self._constant(f"{name}_scale", scale), self._constant(f"{name}_zero_point", zero_point)]

    def _constant(self, name: str, array: Array) -> str:
        if (key := (name, array.dtype, array.shape, array.tobytes())) not in self._constants:
            self._constants[key] = self._view.add_constant(name, array)
        return self._constants[key]

    def _add(self, operator: str, inputs: list[str], output: str, **attributes: Any) -> str:
        self._nodes.append(helper.make_node(operator, inputs, [output], f"{output}/{operator}", **attributes))
        return output


def integer_type(grid: Grid) -> int:
    return onnx.TensorProto.INT8 if grid.bits == 8 else onnx.TensorProto.INT16
