"""A random ONNX graph under construction, in float or quantised, and the answers of onnxruntime.

onnxruntime rounds a quantised result once, from floats. An integer kernel may round a result that lies near the middle
between two quantisation steps the other way, and later layers would widen that difference. So each rounded tensor is
checked in one of two ways, and neither needs a tolerance for the whole graph:

- Its scale is chosen so that no element lies near such a middle. Both sides must then give the same integers.
- Where the kernel's error is too large for that, the tensor is *observed*. It becomes an output, and must lie within
  half a step plus that error of onnxruntime's unrounded result. onnxruntime then continues from our integers.
"""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tests.compiler.random_graphs.draft import RUNS, Draft, Expectation, Unsuitable, require


class Error(NamedTuple):
    """A bound on a kernel's error before its last rounding, in quantisation steps of a result of either width."""

    narrow: float
    wide: float = 0.35  # A Curve or a second rounding may be off by a quarter, and onnxruntime's floats by the rest.


EXACT = Error(0)
FLOAT_ERROR = Error(0.001)  # Of a kernel that rounds once, beside onnxruntime's floats.
_FROM_INT16 = 0.02  # The least error of an 8-bit result, if an int16 is mapped to it.
# onnxruntime has these for int16.
_MOVE_ANY_TYPE = ("Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose")


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: tuple
    dtype: str = "float32"
    maker: onnx.NodeProto | None = None
    sources: tuple = ()
    is_uncertain: bool = False  # It follows an observed tensor, so its values may differ a little from the draft's.
    # For the result of a DequantizeLinear: the integers, their scale and their zero point.
    integers: "Tensor | None" = None
    grid: tuple = ()


class OnnxDraft(Draft):
    """`form` is "float32", "QDQ", "QOperator", or "mixed QDQ" for activations of 8 and 16 bits."""

    suffix = ".onnx"

    def __init__(self, seed, makers, form):
        super().__init__(seed, makers, form == "float32")
        self.form, self.is_mixed = form.removeprefix("mixed "), form.startswith("mixed")
        self.opset, self.byte = (
            self.choice([21, 22] if self.is_mixed else [13, 17, 19, 22]),
            self.choice(["int8", "uint8"]),
        )
        self.nodes, self.inputs, self.constants = [], [], {}
        self.substitutes = {}  # By their result, the nodes that the file has in place of the oracle's.
        self.observed = []  # The integers, the unrounded tensor, the scale and zero point, and the kernel's error.

    def grow(self, chains):
        for name in (name for chain in chains for name in chain if onnx.defs.has(name)):
            while not onnx.defs.has(name, self.opset):
                self.opset += 1
        super().grow(chains)

    def image_shape(self, batch, height, width, channels):
        return batch, channels, height, width

    def is_operand(self, tensor):
        return tensor.dtype == "float32" and 0 < len(tensor.shape) < 5 and (self.is_float or bool(tensor.grid))

    def evaluate(self):
        """`node` has done that already."""

    def new_input(self, shape):
        if self.is_float:
            return self._input(self.samples(shape, "float32"))
        dtype = self.any_type()
        grid = self.fitted(self.rng.normal(size=20), dtype)
        grid = np.float32(grid[0]), np.array(grid[1], dtype)
        integers = self.samples(shape, dtype)
        if self.chance(0.7):
            return self.dequantised(self._input(integers), grid)
        x = self._input(np.float32((integers + self.rng.uniform(-0.45, 0.45, integers.shape) - grid[1]) * grid[0]))
        x = self.node("Neg", self.node("Neg", x)) if self.chance(0.2) else x  # Float layers before the integers.
        return self.dequantised(self.node("QuantizeLinear", x, *grid), grid)

    def _input(self, values):
        self.inputs.append(Tensor(f"x{len(self.inputs)}", values.shape[1:], values.dtype.name))
        self.values[self.inputs[-1]] = values
        return self.inputs[-1]

    def any_byte(self):
        """A QLinear operator needs the same type throughout."""
        return self.byte if self.form == "QOperator" or self.chance(0.8) else self.choice(["int8", "uint8"])

    def any_type(self):
        """The type of an activation."""
        return "int16" if self.is_mixed and self.chance(0.55) else self.any_byte()

    def fitted(self, reals, dtype):
        scale, zero_point = super().fitted(reals, dtype)
        return scale, self.number(-3000, 3000) if dtype == "int16" and self.chance(0.25) else zero_point

    def reshaped(self, x, shape):
        return self.moved("Reshape", x, shape)

    def constant(self, reals, axis=None, dtype=None):
        """A constant operand. In a quantised graph it has one scale, or one for each position along `axis`."""
        if self.is_float:
            return self.operand(np.float32(reals))
        # onnxruntime's QLinear operators saturate on some processors if the weights have another type than the input.
        dtype, others = dtype or self.any_type(), tuple(at for at in range(reals.ndim) if at != axis)
        scale = np.float32(np.abs(reals).max(others, keepdims=True) / (30_000 if dtype == "int16" else 110))
        is_centred = dtype == "int8" and (self.form == "QOperator" or self.chance(0.7))
        zero_point = (0 if is_centred else self.number(-15, 15)) + 128 * (dtype == "uint8")
        integers = self.operand((np.rint(reals / scale) + zero_point).astype(dtype))
        scale = scale.reshape(() if axis is None else -1)
        return self.dequantised(integers, (scale, np.full(scale.shape, zero_point, dtype)), axis)

    def dequantised(self, integers, grid, axis=None):
        y = self.node("DequantizeLinear", integers, *grid, **({} if axis is None else {"axis": axis}))
        return self._amended(y, integers=integers, grid=grid)

    def _amended(self, tensor, **changes):
        amended = replace(tensor, **changes)
        self.values[amended] = self.values[tensor]
        return amended

    def operand(self, operand):
        """An operand that is not a Tensor becomes a constant."""
        if operand is None or isinstance(operand, Tensor):
            return operand
        data = np.asarray(np.float32(operand) if isinstance(operand, float) else operand)
        tensor = Tensor(f"k{len(self.constants)}", data.shape, data.dtype.name)
        self.constants[tensor.name] = data
        self.values[tensor] = np.broadcast_to(data, (RUNS * (3 if self.is_float else 1), *data.shape))
        return tensor

    def node(self, operator, *operands, outputs=1, reads=(), **attributes):
        """Add a node, and run it. `reads` are the computed tensors that its bodies take from outside."""
        sources = list(map(self.operand, operands))
        names = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
        maker = helper.make_node(operator, [x.name if x else "" for x in sources], names, **attributes)
        self.nodes.append(maker)
        fed = [x for x in dict.fromkeys((*sources, *reads)) if x and x.name not in self.constants]
        session = _session(self._model([maker], fed, list(map(helper.make_empty_tensor_value_info, names))))
        runs = range(RUNS * (3 if self.is_float else 1))
        found = zip(
            *(session.run(None, {x.name: np.asarray(self.values[x][at]) for x in fed}) for at in runs), strict=True
        )
        is_uncertain, results = any(x.is_uncertain for x in fed), []
        for name, values in zip(names, map(np.array, found), strict=True):
            require(0 < values[0].size < 20_000)
            results.append(Tensor(name, values.shape[1:], values.dtype.name, maker, tuple(sources), is_uncertain))
            self.values[results[-1]] = values
        return results[0] if outputs == 1 else results

    def moved(self, operator, x, *operands, **attributes):
        """Add a node whose results are elements of x. It may work on the integers, and it may change the scale."""
        on_integers = x.integers and operator not in ("Dropout", "GlobalMaxPool") and self.chance(0.3)
        on_integers = on_integers and operator not in ("DepthToSpace", "SpaceToDepth")  # onnxruntime lacks those.
        on_integers = on_integers and (x.integers.dtype != "int16" or operator in _MOVE_ANY_TYPE)
        made = self.node(operator, x.integers if on_integers else x, *operands, **attributes)

        def finish(y):
            if self.is_float:
                return y
            if on_integers:
                return self.dequantised(y, x.grid)
            if self.chance(0.3):
                return self._amended(y, grid=x.grid)
            return self.rounded(y, grid=x.grid if self.chance(0.7) else None)

        return list(map(finish, made)) if isinstance(made, list) else finish(made)

    def rounded(self, y, error=EXACT, grid=None):
        """Quantise a result."""
        if self.is_float:
            return y
        require(np.isfinite(self.values[y]).all())
        dtype = grid[1].dtype if grid else self.any_type()
        if error is EXACT and grid:  # Elements are only moved or clamped.
            error = 0
        elif dtype == "int16":
            error = error.wide
        else:
            error = max(error.narrow, _FROM_INT16 * _reads_int16(y))
        is_observed = error > FLOAT_ERROR.narrow or (error > 0 and y.is_uncertain)
        grid = self._grid_for(self.values[y], dtype, grid, 0 if is_observed else 3e-4 if error else 2e-3)
        # The kernels take scales for equal if that costs under a quarter of a step, which is more than `error` allows.
        require(not any(0 < np.abs(x.grid[0] / grid[0] - 1).min() < 2**-9 for x in y.sources if x and x.grid))
        integers = (self.form == "QOperator" and self._qlinear(y, grid)) or self.node("QuantizeLinear", y, *grid)
        if is_observed:
            integers = self._amended(integers, is_uncertain=True)
            self.observed.append((integers, y, grid, error))
        return self.dequantised(integers, grid)

    def _grid_for(self, reals, dtype, wanted, margin):
        """A scale and zero point under which each number is this far from the middle between two steps."""
        reals = np.unique(reals).astype(float)
        for _ in range(1 if wanted else 100):
            scale, zero_point = wanted or self.fitted(reals, dtype)
            if np.abs(reals / scale % 1 - 0.5).min() >= margin:
                return wanted or (np.float32(scale), np.array(zero_point, dtype))
        raise Unsuitable

    def _qlinear(self, y, grid):
        """The same work as one QOperator node, if there is one. Source: onnxruntime's ContribOperators.md."""
        operator, attributes = y.maker.op_type, {a.name: helper.get_attribute_value(a) for a in y.maker.attribute}
        operands, bias = (y.sources[:2], y.sources[2:]) if operator in ("Conv", "Gemm") else (y.sources, ())
        if operator not in _QLINEAR or not all(x.integers for x in y.sources):
            return None
        triples, bias = [part for x in operands for part in (x.integers, *x.grid)], [x.integers for x in bias]
        if operator not in ("Conv", "MatMul"):
            attributes["domain"] = "com.microsoft"
        if operator == "Gemm":
            attributes.pop("beta", None)
            return self.node("QGemm", *triples, *(bias or [None]), *grid, **attributes)
        if operator == "Softmax":
            attributes["opset"] = self.opset
        inputs = [*grid, *triples] if operator == "Concat" else [*triples, *grid, *bias]
        if operator == "ReduceMean":  # onnxruntime defines this one, but has no kernel for it.
            integers, names = self.node("QuantizeLinear", y, *grid), [self.operand(x).name for x in inputs]
            self.substitutes[integers.name] = helper.make_node(
                "QLinearReduceMean", names, [integers.name], **attributes
            )
            return integers
        return self.node(f"QLinear{operator}", *inputs, **attributes)

    def _model(self, nodes, inputs, outputs):
        """A model of the nodes that these outputs need."""
        wanted, needed = {entry.name for entry in outputs}, []
        for node in reversed(nodes):
            if wanted.intersection(node.output):
                needed.insert(0, node)
                wanted.update(_names_read(node))
        constants = [numpy_helper.from_array(data, name) for name, data in self.constants.items() if name in wanted]
        graph = helper.make_graph(needed, "random", list(map(_declared, inputs)), outputs, constants)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        opsets.append(helper.make_opsetid("ai.onnx.ml", 3))
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()

    def finish(self):
        """The file, its inputs in each run, and a function from the compiled model's outputs to what they should be."""
        names = {name for node in self.nodes for name in _names_read(node)}
        read = {x for x in self.pool if x.name in names or (x.integers and self._read_twice(x.integers))}
        chosen = [x.integers if x.integers and self.chance(0.6) else x for x in self.outputs(read, self.inputs)]
        observed = [each[0] for each in self.observed]
        outputs = list({x.name: x for x in (*observed, *chosen)}.values())
        samples = [self.values[x][:RUNS] for x in self.inputs]

        @functools.cache
        def oracle():
            """The same nodes, except that the readers of an observed tensor take it from a new input."""
            seen = {x.name: replace(x, name=f"seen_{x.name}") for x in observed}
            nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in self.nodes]
            for node in nodes:
                node.input[:] = [seen[name].name if name in seen else name for name in node.input]
            results = list(map(_declared, [*outputs, *(each[1] for each in self.observed)]))
            return _session(self._model(nodes, [*self.inputs, *seen.values()], results))

        def expect(ours):
            names, fed = [entry.name for entry in oracle().get_inputs()], [*samples, *ours[: len(observed)]]
            feeds = (dict(zip(names, map(np.asarray, run), strict=True)) for run in zip(*fed, strict=True))
            runs = (oracle().run(None, feed) for feed in feeds)
            answers = list(map(np.array, zip(*runs, strict=True)))
            expected = [Expectation.of(*each) for each in enumerate(answers[: len(outputs)])]
            for at, (integers, _, (scale, zero_point), error) in enumerate(self.observed):
                limits = np.iinfo(integers.dtype)
                steps = np.clip(answers[len(outputs) + at].astype(float) / scale + zero_point, limits.min, limits.max)
                expected[at] = replace(expected[at], tolerance=int(1 + error))
                expected.append(Expectation(at, steps, 0.5 + error))
            return expected

        written = [self.substitutes.get(node.output[0], node) for node in self.nodes]
        return self._model(written, self.inputs, list(map(_declared, outputs))), samples, expect

    def _read_twice(self, tensor):
        return sum(tensor.name in node.input for node in self.nodes) > 1


_QLINEAR = {
    *("Add", "AveragePool", "Concat", "Conv", "Gemm", "GlobalAveragePool", "LeakyRelu", "MatMul", "Mul"),
    *("ReduceMean", "Sigmoid", "Softmax"),
}


def _reads_int16(y):
    return any(x.grid[1].dtype == "int16" if len(x.grid) > 1 else _reads_int16(x) for x in y.sources if x) or (
        y.dtype == "int16"
    )


def _names_read(node):
    bodies = (attribute.g for attribute in node.attribute if attribute.HasField("g"))
    return {*node.input, *(name for body in bodies for inner in body.node for name in inner.input)}


def _declared(tensor):
    return helper.make_tensor_value_info(
        tensor.name, helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype)), tensor.shape
    )


def _session(content):
    """With its optimisations off, onnxruntime runs the nodes as the file has them."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(content, options)
