"""Turns a float TFLite graph into an integer one, with a conversion wherever an operator needs another grid."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from build_rules.model.quantise.network import Grid, Weights
from build_rules.model.quantise.tflite.graph import ACTIVATION, Graph, Operator, Tensor, constant
from build_rules.model.quantise.tflite.operators import CHANNEL_AXES
from build_rules.model.quantise.tflite.scales import grid_for, has_mask, runs_wide
from build_rules.model.samples.values import Array

# An int8 minus its zero point lies within ±255, so this is the largest power of two by which it becomes an int16.
_FINER = 128


def quantised_graph(
    graph: Graph, grids: Mapping[Tensor, Grid], weights: Mapping[Operator, Weights], floats: Collection[Tensor]
) -> Graph:
    """`floats` are the inputs and outputs that stay float32."""
    writer = _Writer(grids, weights)
    inputs = tuple(writer.define(x, None if x in floats else grids.get(x)) for x in graph.inputs)
    for operator in graph.operators:
        writer.add(_with_finite_mask(operator, grids) if has_mask(operator, graph) else operator)
    outputs = {y: writer.read(y, None if y in floats else grids.get(y)) for y in graph.outputs}
    # An output keeps its name, also where a conversion makes it.
    taken = {writer.first(tensor) for tensor in outputs} - {*outputs.values(), *inputs}
    renamed = {tensor: replace(tensor, name=f"{tensor.name}/{tensor.dtype}") for tensor in taken}
    renamed |= {new: replace(new, name=old.name) for old, new in outputs.items() if new not in inputs}

    def rename(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(renamed.get(tensor, tensor) for tensor in tensors)

    operators = tuple(replace(x, inputs=rename(x.inputs), outputs=rename(x.outputs)) for x in writer.operators)
    return Graph(inputs, rename(tuple(map(outputs.__getitem__, graph.outputs))), operators, graph.signatures)


class _Writer:
    def __init__(self, grids: Mapping[Tensor, Grid], weights: Mapping[Operator, Weights]) -> None:
        self._grids, self._weights = dict(grids), weights
        self.operators: list[Operator] = []
        # What stands for each tensor of the float graph, by its grid. The first form is the source of the others.
        self._forms: dict[Tensor, dict[Grid | None, Tensor]] = {}
        self._stored_weights: dict[tuple[object, ...], Tensor] = {}  # By their contents.

    def define(self, tensor: Tensor, grid: Grid | None) -> Tensor:
        self._forms[tensor] = {grid: _on_grid(tensor, grid)}
        return self.first(tensor)

    def first(self, tensor: Tensor) -> Tensor:
        return next(iter(self._forms[tensor].values()))

    def read(self, tensor: Tensor, grid: Grid | None) -> Tensor:
        """Return a tensor on this grid, or else as the float graph has it."""
        forms = self._forms.setdefault(tensor, {})
        if grid not in forms and tensor.data is not None:
            forms[grid] = _on_grid(tensor, grid)
        elif grid not in forms:
            result = _on_grid(tensor, grid)
            forms[grid] = replace(result, name=f"{tensor.name}/{result.dtype}")
            self._convert(self.first(tensor), forms[grid])
        return forms[grid]

    def add(self, operator: Operator) -> None:
        if not operator.is_quantised:
            inputs = tuple(self.read(tensor, None) for tensor in operator.inputs)
            outputs = tuple(self.define(tensor, None) for tensor in operator.outputs)
            self.operators.append(replace(operator, inputs=inputs, outputs=outputs))
        elif (wide := runs_wide(operator, self._grids)) and operator.name == "HARD_SWISH":
            self._add_wide_hard_swish(*operator.inputs, *operator.outputs)
        elif wide and operator.name == "SQUARED_DIFFERENCE":
            self._add_wide_squared_difference(operator.inputs, *operator.outputs)
        else:
            self._add_quantised(operator, wide)

    def _add_quantised(self, operator: Operator, wide: bool) -> None:
        rule = operator.rule
        grids = {at: self._operand_grid(operator, operator.inputs[at], wide) for at in operator.positions}
        if operator.name == "PRELU" and (slopes := operator.inputs[1].data) is not None:
            grids[1] = grid_for(slopes, 8)
        inputs = [self.read(tensor, grids.get(at)) for at, tensor in enumerate(operator.inputs)]
        if operator in self._weights:
            inputs[1], inputs[-1] = self._filters(operator, grids[operator.positions[0]])
        outputs = results = tuple(self.define(tensor, self._grids.get(tensor)) for tensor in operator.outputs)
        if wide and results[0].dtype == "int8":
            fine = _on_grid(results[0], rule.fixed[-1] if rule.fixed else _finer(self._grids[operator.outputs[0]]))
            outputs = (replace(fine, name=f"{fine.name}/int16"),)
        if wide and operator.name in ("ADD", "SUB"):  # Else LiteRT would want scales that are powers of two.
            default = schema.AddOptionsT() if operator.name == "ADD" else schema.SubOptionsT()
            operator = replace(operator, options=operator.options or default).with_options(potScaleInt16=False)
        version = max(operator.version, rule.wide if wide else rule.narrow)
        self.operators.append(Operator(operator.name, tuple(inputs), outputs, operator.options, version))
        if outputs is not results:
            self._convert(outputs[0], results[0])

    def _operand_grid(self, operator: Operator, tensor: Tensor, wide: bool) -> Grid:
        if operator.rule.kind != "free":
            return self._grids[operator.outputs[0]]
        if tensor.data is not None:
            return grid_for(tensor.data, 16 if wide else 8, symmetric=operator.name == "BATCH_MATMUL")
        grid = self._grids[tensor]
        return _finer(grid) if wide and grid.bits == 8 else grid

    def _filters(self, operator: Operator, source: Grid) -> tuple[Tensor, Tensor]:
        """TFLite Micro's depthwise and transposed convolutions read the bias of an int16 layer only as int64."""
        weights, axis, name = self._weights[operator], CHANNEL_AXES[operator.name], operator.outputs[0].name
        filters = constant(f"{name}/weights", weights.integers.swapaxes(0, axis))
        steps, finer = source.scale * weights.scales.astype(np.float64), 1
        if source != self._grids[operator.operands[0]]:
            finer = _FINER  # With such a bias, the sums are exact multiples of those of an int8 layer.
        integers = np.rint(weights.bias / (steps * finer)) * finer
        bias = constant(f"{name}/bias", integers.astype(np.int64 if source.bits == 16 else np.int32))
        filters = replace(filters, quantisation=_parameters(weights.scales, axis=axis))
        key = filters.shape, axis, weights.integers.tobytes(), weights.scales.tobytes()
        return self._stored_weights.setdefault(key, filters), replace(bias, quantisation=_parameters(steps))

    def _add_wide_hard_swish(self, source: Tensor, result: Tensor) -> None:
        """No interpreter has it in int16, so write x * (relu6(x + 3) / 6)."""
        ramp, gate = (Tensor(f"{result.name}/{part}", source.shape) for part in ("ramp", "gate"))
        three, sixth = (constant(f"{result.name}/{x:g}", np.array([x], np.float32)) for x in (3, 1 / 6))
        self._grids |= {ramp: grid_for(np.array(6), 16), gate: grid_for(np.array(1), 16)}
        self.add(Operator("ADD", (source, three), (ramp,), schema.AddOptionsT(ACTIVATION.RELU6)))
        self.add(Operator("MUL", (ramp, sixth), (gate,), schema.MulOptionsT()))
        self.add(Operator("MUL", (source, gate), (result,), schema.MulOptionsT()))

    def _add_wide_squared_difference(self, operands: tuple[Tensor, ...], result: Tensor) -> None:
        """LiteRT lacks it in int16."""
        difference, grid = Tensor(f"{result.name}/difference", result.shape), self._grids[result]
        self._grids[difference] = grid_for(np.sqrt([grid.scale * 2**grid.bits]), 16)
        self.add(Operator("SUB", operands, (difference,), schema.SubOptionsT()))
        self.add(Operator("MUL", (difference, difference), (result,), schema.MulOptionsT()))

    def _convert(self, source: Tensor, result: Tensor) -> None:
        if result.dtype == "float32":
            name, version = "DEQUANTIZE", 3 if source.dtype == "int16" else 2
        else:
            name, version = "QUANTIZE", 2 if result.dtype == "int16" else 1
        self.operators.append(Operator(name, (source,), (result,), version=version))


def _with_finite_mask(operator: Operator, grids: Mapping[Tensor, Grid]) -> Operator:
    """Raise a mask as far as its result still saturates. An ADD would else lose its other operand beside it."""
    spans = (grids[x].scale * 2 ** grids[x].bits for x in (*operator.inputs, *operator.outputs) if x in grids)
    least = np.float32(-sum(spans))
    raised = {x: constant(x.name, np.maximum(x.data, least)) for x in operator.operands if x.data is not None}
    return replace(operator, inputs=tuple(raised.get(tensor, tensor) for tensor in operator.inputs))


def _finer(grid: Grid) -> Grid:
    """Return the int16 grid that has every value of an int8 one."""
    return Grid(grid.scale / _FINER, 0, 16)


def _on_grid(tensor: Tensor, grid: Grid | None) -> Tensor:
    if grid is None:
        return tensor
    dtype, data = f"int{grid.bits}", tensor.data
    if data is not None:
        steps, limits = np.rint(data / np.float64(grid.scale)) + grid.zero_point, np.iinfo(dtype)
        data = np.asarray(steps.clip(limits.min, limits.max), dtype)
    return Tensor(tensor.name, tensor.shape, dtype, data, _parameters(np.array([grid.scale]), grid.zero_point))


def _parameters(scales: Array, zero_point: int = 0, axis: int = 0) -> schema.QuantizationParametersT:
    zero_points = np.full(len(scales), zero_point, np.int64)
    return schema.QuantizationParametersT(scale=scales.astype("<f4"), zeroPoint=zero_points, quantizedDimension=axis)
