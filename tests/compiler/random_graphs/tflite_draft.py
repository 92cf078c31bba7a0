"""A random TFLite graph under construction, and the answers of TFLite Micro."""

from dataclasses import replace

import numpy as np
import pytest

from tests.compiler.random_graphs.draft import RUNS, Draft, Expectation
from tests.tflite_models import Net

# The operators that only LiteRT runs, or that TFLite Micro gets wrong. It computes nothing in uint8.
_NEVER_IN_MICRO = {
    *("EXP", "FILL", "GELU", "LOG", "ONE_HOT", "REDUCE_PROD", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1"),
    *("SCATTER_ND", "SELECT", "SPACE_TO_BATCH_ND", "SQRT", "TILE", "TOPK_V2"),
}
_NOT_IN_MICRO = {
    "float32": {"SPACE_TO_BATCH_ND"},  # It pads with a byte of memory that it has not set.
    "int8": _NEVER_IN_MICRO,
    "int16": {
        *_NEVER_IN_MICRO,
        *("BATCH_TO_SPACE_ND", "EMBEDDING_LOOKUP", "GATHER", "GATHER_ND", "MIRROR_PAD", "REDUCE_MAX", "REDUCE_MIN"),
        "RESIZE_BILINEAR",
    },
}


class TfliteDraft(Draft):
    suffix = ".tflite"

    def __init__(self, seed, makers, dtype):
        super().__init__(seed, makers, dtype == "float32")
        self.dtype, self.net = "int8" if dtype == "mixed" else dtype, Net(self.rng)  # A maker may change a mixed one.
        self.done = []  # The nodes that have been evaluated. Those in `net` have not.
        self.references = []  # Which interpreter ran each group of them.
        self.needs_litert = False  # A maker sets this where TFLite Micro lacks its operator, or gets it wrong.
        self.free = []  # The tensors whose shapes the file leaves to the run.

    def mutable_parts(self):
        return [self, self.net]

    def is_operand(self, tensor):
        return tensor.dtype == self.dtype and len(tensor.shape) > 0

    def new_input(self, shape, like=None):
        dtype = "float32" if not like and self.chance(0.1) else self.dtype
        x = self.net.input(shape, dtype, *(like.scales + like.zero_points if like else ()))
        self.values[x] = self.samples(shape, dtype)
        if dtype == self.dtype:
            return x
        return self.net.quantize(x, self.dtype, *self.fitted(self.values[x], self.dtype))

    def reshaped(self, x, shape):
        y = self.net.reshape(x, shape)
        self.evaluate()
        return y

    def constant(self, shape, like=None):
        if self.is_float:
            return self.net.constant(np.float32(self.rng.normal(size=shape)))
        data = self.samples(shape, self.dtype)[0]
        if like:
            return self.net.like(like, shape, data=data)
        return self.net.constant(data, self.rng.uniform(0.002, 0.03) / (256 if self.dtype == "int16" else 1))

    def reals(self, x):
        """What a tensor stands for in each run, with the rank of an image so that any two broadcast."""
        values = self.values[x][:RUNS] if x.data is None else x.data[None]
        values = values.reshape(len(values), *[1] * (4 - len(x.shape)), *x.shape).astype(float)
        return (values - x.zero_points[0]) * x.scales[0] if x.scales else values

    def result(self, shape, reals):
        """A tensor for a result that is about these numbers."""
        return self.net.tensor(shape, self.dtype, *(() if self.is_float else self.fitted(reals, self.dtype)))

    def evaluate(self):
        """Run the newest nodes as a model of their own, which lets each operator have the right reference."""
        nodes, self.net.nodes = self.net.nodes, []
        if not nodes:
            return
        read = dict.fromkeys(x for node in nodes for x in node[1] if x in self.values)
        made = [y for node in nodes for y in node[2] if y.dtype != "resource"]
        reference = _litert if self.needs_litert or any(map(_needs_litert, nodes)) else _tflite_micro
        content = self._file(nodes, read, made)
        self.values |= zip(made, reference(content, [self.values[x] for x in read], len(made)), strict=True)
        self.done += nodes
        self.references.append(reference)
        self.needs_litert = False

    def _file(self, nodes, inputs, outputs):
        used = dict.fromkeys([*inputs, *(x for node in nodes for x in (*node[1], *node[2]) if x), *outputs])
        copies = {tensor: replace(tensor, index=index) for index, tensor in enumerate(used)} | {None: None}
        net = Net()
        net.tensors, net.inputs = [copies[x] for x in used], [copies[x] for x in inputs]
        net.leave_free(*(copies[x] for x in self.free if x in used and x not in inputs))
        for operator, sources, results, options, fields in nodes:
            if operator == "VAR_HANDLE" and fields["SharedName"].startswith("preset"):
                first = next(x for x in self.net.tensors if x.name == fields["SharedName"])
                net.variable(first.name, first.data, first)
                net.nodes.pop(), net.tensors.pop()  # Only its CALL_ONCE is wanted.
            net.node(operator, [copies[x] for x in sources], [copies[y] for y in results], options, **fields)
        return net.build(*(copies[y] for y in outputs))

    def _interleaved(self):
        """The nodes in another valid order, so that the lifetimes of branches and of state overlap."""
        waiting, order = list(self.done), []
        while waiting:
            ready, unfinished = [], set()
            for at, (_, sources, results, _, _) in enumerate(waiting):
                if unfinished.isdisjoint(sources):
                    ready.append(at)
                unfinished.update(results, (x for x in sources if x and x.dtype == "resource"))
            order.append(waiting.pop(0 if self.chance(0.6) else self.choice(ready)))
        return order

    def finish(self):
        """The file, its inputs in each run, and a function from the compiled model's outputs to what they should be."""
        inputs = self.net.inputs
        outputs = self.outputs({x for node in self.done for x in node[1]}, inputs)
        content, samples = self._file(self._interleaved(), inputs, outputs), [self.values[x][:RUNS] for x in inputs]
        if len(set(self.references)) == 1:
            answers = self.references[0](content, samples, len(outputs))
        else:
            answers = [self.values[y][:RUNS] for y in outputs]
        return content, samples, lambda _: [Expectation.of(*each) for each in enumerate(answers)]


def _needs_litert(node):
    operator, sources, results, *_ = node
    dtypes = {x.dtype for x in (*sources, *results) if x}
    return "uint8" in dtypes or any(operator in _NOT_IN_MICRO.get(dtype, ()) for dtype in dtypes)


def _tflite_micro(content, inputs, outputs):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")

    def run(interpreter, arrays):
        for index, array in enumerate(arrays):
            interpreter.set_input(array, index)
        interpreter.invoke()
        return [np.array(interpreter.get_output(index)) for index in range(outputs)]

    return _each_run(lambda: runtime.Interpreter.from_bytes(content, arena_size=1 << 20), run, inputs)


def _litert(content, inputs, outputs):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    def start():
        interpreter = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
        interpreter.allocate_tensors()
        return interpreter

    def run(interpreter, arrays):
        for details, array in zip(interpreter.get_input_details(), arrays, strict=True):
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]

    return _each_run(start, run, inputs)


def _each_run(start, run, inputs):
    """Each disturbed copy of the runs starts from a fresh state."""
    results = []
    for at, arrays in enumerate(zip(*inputs, strict=True)):
        if at % RUNS == 0:
            interpreter = start()
        results.append(run(interpreter, arrays))
    return [np.array(values) for values in zip(*results, strict=True)]
