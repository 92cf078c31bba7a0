"""A TFLite graph whose operators refer to tensors directly, so that it is simple to rewrite. LiteRT runs its parts."""

import copy
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType

from build_rules.model.convert.interpreters import start_litert
from build_rules.model.convert.tflite_complex import in_real_numbers
from build_rules.model.convert.tflite_detection import DETECTOR, with_zeros_in_unused_rows
from build_rules.model.convert.tflite_edit import builtin_of, indices, new_operator, pack, unpack
from build_rules.model.convert.tflite_file import OPERATOR_NAMES
from build_rules.model.convert.tflite_shapes import with_constant_shapes
from build_rules.model.quantise.network import Run
from build_rules.model.quantise.tflite.operators import CHANNEL_AXES, RULES, Rule
from build_rules.model.quantise.tflite.spectra import front_end
from build_rules.model.samples.values import Array

ACTIVATION = schema.ActivationFunctionType
CLAMPS = {ACTIVATION.RELU: (0, math.inf), ACTIVATION.RELU6: (0, 6), ACTIVATION.RELU_N1_TO_1: (-1, 1)}
_TYPES = {
    name: getattr(schema.TensorType, name.upper())
    for name in ("float32", "complex64", "bool", "uint8", "int8", "int16", "int32", "int64")
}
_DTYPES = {code: name for name, code in _TYPES.items()}
_SCHEMA_VERSION = 3


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: str = "float32"
    data: Array | None = None
    quantisation: schema.QuantizationParametersT | None = None

    @property
    def is_activation(self) -> bool:
        return self.dtype == "float32" and self.data is None


def constant(name: str, data: Array) -> Tensor:
    return Tensor(name, data.shape, data.dtype.name, data)


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    inputs: tuple[Tensor, ...]  # A layer with weights has its bias last, even if that is zeros.
    outputs: tuple[Tensor, ...]
    options: Any = None  # Such as a `schema.AddOptionsT`. Those of a custom operator are bytes.
    version: int = 1
    stays_float: bool = False
    mean_input: Array | None = None  # As in `Filters`.

    @property
    def rule(self) -> Rule:
        return RULES[self.name]

    @property
    def positions(self) -> Sequence[int]:
        """The positions of the operands among the inputs."""
        return self.rule.operands or range(len(self.inputs))

    @property
    def operands(self) -> list[Tensor]:
        return [self.inputs[at] for at in self.positions]

    @property
    def varying(self) -> list[Tensor]:
        return list(dict.fromkeys(tensor for tensor in self.inputs if tensor.data is None))

    @property
    def is_quantised(self) -> bool:
        """Whether it has float operands, which will be integers."""
        return self.rule.kind != "float" and not self.stays_float and self.operands[0].dtype == "float32"

    @property
    def activation(self) -> int:
        return getattr(self.options, "fusedActivationFunction", 0)

    def with_options(self, **changes: object) -> "Operator":
        options = copy.copy(self.options)
        vars(options).update(changes)
        return replace(self, options=options)


@dataclass(frozen=True)
class Graph:
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    # The file's named signatures. Each `tensorIndex` in them is a position among the inputs, or among the outputs.
    signatures: tuple[schema.SignatureDefT, ...] = ()

    @cached_property
    def readers(self) -> dict[Tensor, list[Operator]]:
        found = defaultdict(list)
        for operator in self.operators:
            for tensor in operator.varying:
                found[tensor].append(operator)
        return found

    def only_reader(self, tensor: Tensor) -> Operator | None:
        readers = self.readers[tensor]
        return readers[0] if len(readers) == 1 and tensor not in self.outputs else None


class Unknown(Exception):
    """The model has something that these graphs do not describe. The message names it."""


def read_graph(path: Path) -> Graph:
    """Read a float model, with a constant for each result that depends only on shapes and constants."""
    model = unpack(path.read_bytes())
    if len(model.subgraphs) > 1 or any(tensor.isVariable for tensor in model.subgraphs[0].tensors):
        raise Unknown("loops, branches or state")
    content = in_real_numbers(with_constant_shapes(path))
    model = unpack(content)
    graph, kept = model.subgraphs[0], front_end(model)
    shapes = {each["index"]: each["shape"] for each in _start(content).get_tensor_details()}
    for node in graph.operators or ():  # LiteRT has no shape for an FFT that `start_litert` has replaced.
        if any(graph.tensors[index].type == _TYPES["complex64"] for index in indices(node.inputs)[:1]):
            shapes[node.inputs[0]] = shapes[node.outputs[0]]

    @cache
    def tensor(index: int) -> Tensor:
        stored = graph.tensors[index]
        name, data = (stored.name or b"").decode(errors="replace"), model.buffers[stored.buffer].data
        if index < 0 or stored.type not in _DTYPES or stored.sparsity:
            raise Unknown(f'the tensor "{name}", which is no plain array')
        shape, dtype = tuple(indices(shapes.get(index, stored.shape))), _DTYPES[stored.type]
        if data is None or (not len(data) and all(shape)):
            return Tensor(name, shape, dtype)
        return constant(name, np.frombuffer(data.tobytes(), dtype).reshape(shape))

    def operator(node: schema.OperatorT) -> Operator:
        code, inputs = model.operatorCodes[node.opcodeIndex], indices(node.inputs)
        name = (code.customCode or b"").decode(errors="replace") or OPERATOR_NAMES.get(builtin_of(code), "an operator")
        if name not in RULES:
            raise Unknown(name)
        sides = inputs[:-1] if inputs[-1] < 0 else inputs, indices(node.outputs)
        sources, results = (tuple(map(tensor, side)) for side in sides)
        if name in CHANNEL_AXES and len(sources) < (4 if name == "TRANSPOSE_CONV" else 3):
            sources += (constant("", np.zeros(sources[1].shape[CHANNEL_AXES[name]], np.float32)),)
        options = bytes(node.customOptions) if name == DETECTOR else node.builtinOptions
        return _checked(Operator(name, sources, results, options, code.version, stays_float=node in kept))

    operators = tuple(map(operator, graph.operators or ()))
    inputs, outputs = indices(graph.inputs), indices(graph.outputs)
    if any(tensor(index).data is not None for index in outputs):
        raise Unknown("a constant output")
    places = [{index: at for at, index in enumerate(side)} for side in (inputs, outputs)]
    signatures = tuple(_renumbered(each, *places) for each in model.signatureDefs or ())
    return Graph(tuple(map(tensor, inputs)), tuple(map(tensor, outputs)), operators, signatures)


def _checked(operator: Operator) -> Operator:
    settings = [tensor for at, tensor in enumerate(operator.inputs) if at not in operator.positions]
    if not operator.rule.selects and any(tensor.data is None for tensor in settings):
        raise Unknown(f"a {operator.name} whose weights or settings are not constant")
    if not operator.varying:
        raise Unknown(f"a {operator.name} of constants that LiteRT could not work out")
    if operator.activation and operator.activation not in CLAMPS:
        raise Unknown(f"a {operator.name} with an unusual fused activation")
    return operator


def _renumbered(signature: schema.SignatureDefT, inputs: dict[int, int], outputs: dict[int, int]) -> Any:
    def side(entries: list[schema.TensorMapT] | None, new: dict[int, int]) -> list[schema.TensorMapT]:
        return [schema.TensorMapT(x.name, new[x.tensorIndex]) for x in entries or () if x.tensorIndex in new]

    result = copy.copy(signature)
    result.inputs, result.outputs = side(signature.inputs, inputs), side(signature.outputs, outputs)
    return result


def pack_graph(graph: Graph) -> bytes:
    """Return the bytes of a TFLite file."""
    model, stored = schema.ModelT(_SCHEMA_VERSION, [], buffers=[schema.BufferT()]), schema.SubGraphT([], name="main")

    @cache
    def index(tensor: Tensor) -> int:
        buffer = 0 if tensor.data is None else len(model.buffers)
        if tensor.data is not None:
            model.buffers.append(schema.BufferT(np.frombuffer(tensor.data.tobytes(), np.uint8)))
        entry = schema.TensorT(list(tensor.shape), _TYPES[tensor.dtype], buffer, tensor.name, tensor.quantisation)
        entry.hasRank = True
        stored.tensors.append(entry)
        return len(stored.tensors) - 1

    stored.inputs, stored.operators = list(map(index, graph.inputs)), []
    for operator in graph.operators:
        sources, results = list(map(index, operator.inputs)), list(map(index, operator.outputs))
        stored.operators.append(_stored(model, operator, sources, results))
    stored.outputs, model.subgraphs = list(map(index, graph.outputs)), [stored]
    places = dict(enumerate(stored.inputs)), dict(enumerate(stored.outputs))
    model.signatureDefs = [_renumbered(each, *places) for each in graph.signatures]
    return pack(model)


def _stored(model: schema.ModelT, operator: Operator, sources: list[int], results: list[int]) -> schema.OperatorT:
    if operator.name != DETECTOR:
        builtin = getattr(schema.BuiltinOperator, operator.name)
        return new_operator(model, builtin, sources, results, operator.options, operator.version)
    node = new_operator(model, schema.BuiltinOperator.CUSTOM, sources, results)
    model.operatorCodes[node.opcodeIndex].customCode, node.customOptions = DETECTOR, list(operator.options)
    return node


def runner(operator: Operator) -> Run:
    """Return a function from the operator's `varying` inputs to its outputs. LiteRT starts at the first call."""
    if operator.name == "RFFT2D":  # LiteRT takes only a power of two.
        lengths = indices(operator.inputs[1].data)
        return lambda arrays: [np.fft.rfft2(arrays[0], lengths).astype(np.complex64)]
    content = partial(pack_graph, Graph(tuple(operator.varying), operator.outputs, (operator,)))
    started = cache(lambda: _start(content()))
    count = len(set(operator.inputs))  # The file numbers the inputs first, and then the outputs.

    def run(arrays: Sequence[Array]) -> list[Array]:
        interpreter = started()
        for index, array in enumerate(arrays):
            interpreter.set_tensor(index, np.asarray(array))
        interpreter.invoke()
        return [np.asarray(interpreter.get_tensor(count + at)) for at in range(len(operator.outputs))]

    return with_zeros_in_unused_rows(unpack(content()), run) if operator.name == DETECTOR else run


def _start(content: bytes) -> Any:
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    try:
        return start_litert(content, experimental_op_resolver_type=kernels, num_threads=1)
    except (RuntimeError, ValueError) as error:
        raise Unknown("an operator that LiteRT lacks") from error
