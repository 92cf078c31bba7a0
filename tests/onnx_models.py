"""Quantised .onnx files for tests: by onnxruntime's quantiser, or node by node as other tools write them."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from build_rules.compiler.frontends.load import load_graph
from tests.compiler.host import Compiled
from tests.compiler.onnx_models import node, normal, save_onnx

TYPES = {"int8": QuantType.QInt8, "uint8": QuantType.QUInt8}


def float_samples(path, count, seed=0):
    rng = np.random.default_rng(seed)
    shapes = [[dim.dim_value for dim in entry.type.tensor_type.shape.dim] for entry in onnx.load(path).graph.input]
    return [[rng.normal(size=shape).astype(np.float32) for shape in shapes] for _ in range(count)]


def quantise(path, form="QDQ", activations="int8", weights="int8", per_channel=True, everything=False, **options):
    """Quantise a float model in place. `everything` includes the operators that onnxruntime would leave in float."""
    model = onnx.load(path)
    names = [entry.name for entry in model.graph.input]
    rows = (dict(zip(names, sample, strict=True)) for sample in float_samples(path, 16, seed=1))

    class Samples(quantization.CalibrationDataReader):
        def get_next(self):
            return next(rows, None)

    quantization.quantize_static(
        model,
        path,
        Samples(),
        quant_format=QuantFormat[form],
        op_types_to_quantize=sorted({each.op_type for each in model.graph.node}) if everything else None,
        per_channel=per_channel,
        activation_type=TYPES[activations],
        weight_type=TYPES[weights],
        extra_options={"ForceQuantizeNoInputCheck": True} | options,
    )
    return path


def as_written(path):
    """onnxruntime on the file's own nodes. Its fused integer kernels saturate on some processors."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    return lambda *inputs: session.run(None, dict(zip((i.name for i in session.get_inputs()), inputs, strict=True)))


def output_steps(path):
    """The size of one step of each output: the last scale before it, or 1 for an integer."""
    graph = onnx.load(path).graph
    constants = {entry.name: numpy_helper.to_array(entry) for entry in graph.initializer}
    makers = {name: each for each in graph.node for name in each.output}

    def step(name):
        if (maker := makers.get(name)) is None:
            return 1
        return constants[maker.input[1]].item() if maker.op_type == "DequantizeLinear" else step(maker.input[0])

    return [step(o.name) if o.type.tensor_type.elem_type == onnx.TensorProto.FLOAT else 1 for o in graph.output]


def assert_within_steps(path, folder, steps):
    """No element may differ from onnxruntime's by more than so many steps, and rounding may not lean one way."""
    model, reference = Compiled(path, folder), as_written(path)
    runs = [zip(model(*inputs), reference(*inputs), strict=True) for inputs in model.samples(6)]
    for output, step, *results in zip(model.code.outputs, output_steps(path), *runs, strict=True):
        ours, theirs = map(np.array, zip(*results, strict=True))
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), output.name
        assert len(np.unique(theirs)) > 2, output.name
        differences = (ours.astype(float) - theirs) / step
        assert np.abs(differences).max() <= steps + 1e-3, output.name
        assert abs(differences.mean()) < 0.15, output.name
    return model


def layers_of(path):
    """The kind of each layer that costs code."""
    kinds = (type(layer.operator).__name__ for layer in load_graph(path).layers)
    return [kind for kind in kinds if kind != "Reshape"]


def with_batch_of_one(source, path):
    model = onnx.load(source)
    for entry in (*model.graph.input, *model.graph.output):
        entry.type.tensor_type.shape.dim[0].dim_value = 1
    onnx.save(model, path)
    return path


class Qdq:
    """A model in which the test places every QuantizeLinear and DequantizeLinear. Methods return tensors' names."""

    def __init__(self):
        self.nodes, self.inputs, self.types, self.constants = [], {}, {}, {}

    def input(self, *shape, dtype="float32"):
        name = f"x{len(self.inputs)}"
        self.inputs[name], self.types[name] = shape, dtype
        return name

    def __call__(self, operator, *inputs, outputs=1, **attributes):
        """Add a node. An input that is not a name becomes a constant."""
        names = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(node(operator, " ".join(map(self._name, inputs)), " ".join(names), **attributes))
        return names[0] if outputs == 1 else names

    def _name(self, operand):
        if isinstance(operand, str):
            return operand
        name = f"k{len(self.constants)}"
        self.constants[name] = np.float32(operand) if isinstance(operand, float) else np.asarray(operand)
        return name

    def quantize(self, x, scale=0.03, zero_point=5, dtype="int8"):
        return self("QuantizeLinear", x, scale, np.array(zero_point, dtype))

    def dequantize(self, x, scale=0.03, zero_point=5, dtype="int8"):
        return self("DequantizeLinear", x, scale, np.array(zero_point, dtype))

    def pair(self, x, *grid):
        return self.dequantize(self.quantize(x, *grid), *grid)

    def weights(self, *shape, axis=0):
        """Float weights behind a pair, as quantisation-aware training exports them."""
        reals = normal(*shape) / np.float32(np.sqrt(np.prod(shape) / shape[axis]))
        scales = np.abs(np.moveaxis(reals, axis, 0)).reshape(shape[axis], -1).max(axis=1) / 127
        grid = scales, np.zeros(shape[axis], np.int8)
        return self("DequantizeLinear", self("QuantizeLinear", reals, *grid, axis=axis), *grid, axis=axis)

    def save(self, folder, *outputs, opset=19):
        return save_onnx(folder, self.nodes, self.inputs, self.constants, " ".join(outputs), opset, self.types)
