"""Starts the reference interpreters (onnxruntime, LiteRT and TFLite Micro), and says how close to them is correct.

Each library is imported where it is used, because most build steps need only one of them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from build_rules.base.errors import ToolError
from build_rules.base.progress import working
from build_rules.base.signature import Signature
from build_rules.model.convert.frameworks.network import run_each
from build_rules.model.samples.values import Array

if TYPE_CHECKING:
    import onnx

Run = Callable[[Sequence[Array]], Sequence[Array]]

# Float results depend on the order of the additions. This tolerance is a fraction of an output's largest element.
_FLOAT_TOLERANCE = 1e-3
# The tolerance, in quantisation steps, where the reference is not TFLite Micro. Other interpreters round differently,
# and each layer widens the difference. This is about twice the most seen: 11, from LiteRT on MLPerf Tiny's ResNet.
APPROXIMATE_STEPS = 24
# At least this many steps of an int16 make one step of an int8 for the same values. An int16 is symmetric, and may have
# room for twice their range, so they fill at least a quarter of it.
INT16_STEPS_IN_INT8 = 64
ELEMENTS_FOR_AN_OUTLIER = 100  # At most one in so many elements of an output may be beyond its tolerance.
MICRO_ARENA_BYTES = 64 << 20


@dataclass(frozen=True)
class Intermediate:
    """The value of a tensor that an operator wrote during one run."""

    name: str
    operator: str
    values: Array
    scale: float = 0.0  # 0 if the tensor has no scale of its own. ONNX keeps scales on operators, not on tensors.
    zero_point: int = 0


@dataclass(frozen=True)
class Reference:
    """A model that is loaded on a reference interpreter."""

    name: str
    run: Run  # Runs one sample, from a fresh state.
    slack: tuple[float, ...]  # For each output: how far rounding may move a correct result, in the output's own units.
    run_many: Callable[[Sequence[Array]], list[Array]] | None = None  # For an interpreter that is slow to start.
    float_bound: float | None = None  # A tighter tolerance for floats, where correct code adds in the same order.
    # Runs one sample from a fresh state, and returns every tensor that depends on the input's values or on state.
    trace: Callable[[Sequence[Array]], list[Intermediate]] | None = None
    # Returns `slack` for some samples, where it depends on them. See onnx_tail.py.
    measure_slack: Callable[[Sequence[Array]], tuple[float, ...]] | None = None
    # Given each output's tolerance and some samples, how many of its elements may be beyond that. See onnx_tail.py.
    count_outliers: Callable[[Sequence[float], Sequence[Array]], tuple[int, ...]] | None = None
    # For a model with state: returns a `run` that starts afresh, and keeps its state from one sample to the next.
    start_stream: Callable[[], Run] | None = None

    def run_all(self, columns: Sequence[Array]) -> list[Array]:
        """Run many samples. `columns` has one array for each input, with the samples along its first axis."""
        if self.run_many:
            return self.run_many(columns)
        with working(f"samples in {self.name}", len(columns[0])) as count:

            def run(inputs: Sequence[Array]) -> Sequence[Array]:
                count.done += 1
                return self.run(inputs)

            return run_each(run, columns)


def one_at_a_time(run_many: Callable[[Sequence[Array]], list[Array]]) -> Run:
    return lambda inputs: [np.array(column[0]) for column in run_many([array[np.newaxis] for array in inputs])]


def float_tolerance(expected: Array) -> float:
    if expected.dtype.kind != "f":
        return 0
    return _FLOAT_TOLERANCE * float(np.abs(expected[np.isfinite(expected)]).max(initial=1e-3))


def approximate_slack(signature: Signature) -> tuple[float, ...]:
    """Return `APPROXIMATE_STEPS` in the units of each output, which may be integers or dequantised floats."""
    pairs = zip(signature.outputs, signature.output_steps, strict=True)
    return tuple(APPROXIMATE_STEPS * step / (tensor.scale or 1) for tensor, step in pairs)


def onnx_reference(content: bytes, slack: tuple[float, ...] = ()) -> Reference:
    import onnx

    session = onnx_session(onnx.load_from_string(content))
    names = [each.name for each in session.get_inputs()]

    def run(inputs: Sequence[Array]) -> list[Array]:
        return run_onnx_session(session, dict(zip(names, map(np.asarray, inputs), strict=True)))

    def trace(inputs: Sequence[Array]) -> list[Intermediate]:
        model = onnx.load_from_string(content)
        varying = varying_onnx_tensors(model.graph, names)
        operators = {name: node.op_type for node in model.graph.node for name in node.output if name in varying}
        values = onnx_values(model, dict(zip(names, inputs, strict=True)), list(operators))
        return [Intermediate(name, operators[name], array) for name, array in values.items()]

    return Reference("onnxruntime", run, slack, trace=trace)


def varying_onnx_tensors(graph: "onnx.GraphProto", inputs: Sequence[str]) -> set[str]:
    """Return the names of the inputs, and of the tensors that depend on the inputs' values."""
    varying = set(inputs)
    for node in graph.node:
        has_subgraph = any(each.HasField("g") for each in node.attribute)  # A subgraph may read any tensor.
        if has_subgraph or (node.op_type not in ("Shape", "Size") and varying.intersection(node.input)):
            varying.update(filter(None, node.output))
    return varying


def onnx_values(model: "onnx.ModelProto", inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
    """Run one sample, and return the values of the named tensors. Sequences and maps are left out."""
    import onnx

    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    outputs = {value.name for value in model.graph.output}
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in outputs)
    values = onnx_session(probe).run(names, dict(inputs)) if names else []
    return {name: array for name, array in zip(names, values, strict=True) if isinstance(array, np.ndarray)}


def onnx_session(model: "onnx.ModelProto") -> Any:
    import onnxruntime

    from build_rules.model.convert.onnx_saturation import without_saturation

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # With one thread, the order of the additions is the same in every run.
    options.log_severity_level = 3  # Errors only. It would warn of each initialiser that no node reads.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    content = without_saturation(model).SerializeToString()
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def run_onnx_session(session: Any, feeds: Mapping[str, Array]) -> list[Array]:
    try:
        return list(session.run(None, feeds))
    except Exception as error:  # onnxruntime has no common error type.
        fix = "check that the samples under [data] and `shape` under [input] are ones that the model takes"
        details = str(error).strip().splitlines()[:3]
        raise ToolError("onnxruntime stopped on a sample", details=details, fix=fix) from error


def start_litert(content: bytes, **options: object) -> Any:
    from ai_edge_litert.interpreter import Interpreter

    from build_rules.model.convert.tflite_complex import with_ffts_for_litert

    interpreter = Interpreter(model_content=with_ffts_for_litert(content), **options)
    interpreter.allocate_tensors()
    return interpreter


def litert_interpreter(model: Path | bytes, *, keep_tensors: bool = False) -> Any:
    """Start LiteRT with its reference kernels. With `keep_tensors`, every tensor can be read after a run."""
    from ai_edge_litert.interpreter import OpResolverType

    content = model.read_bytes() if isinstance(model, Path) else model
    start = partial(start_litert, content, experimental_preserve_all_tensors=keep_tensors)
    try:
        return start(experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    except (RuntimeError, ValueError):
        # The reference kernels lack the later versions of some operators, such as TILE in int8.
        return start(experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)


def invoke_litert(interpreter: Any, inputs: Sequence[Array]) -> list[Array]:
    for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def litert_after_zeros(model: Path) -> Any:
    """Return LiteRT after one run on inputs of zeros, with every tensor kept. The run gives each tensor its shape."""
    interpreter = litert_interpreter(model, keep_tensors=True)
    invoke_litert(interpreter, [np.zeros(each["shape"], each["dtype"]) for each in interpreter.get_input_details()])
    return interpreter


def micro_interpreter(content: bytes, arena_bytes: int = MICRO_ARENA_BYTES, *, keep_tensors: bool = False) -> Any:
    """Start TFLite Micro. It raises RuntimeError if it lacks one of the model's operators."""
    from tflite_micro.python.tflite_micro.runtime import Interpreter, InterpreterConfig

    config = InterpreterConfig.kPreserveAllTensors if keep_tensors else InterpreterConfig.kAllocationRecording
    return Interpreter.from_bytes(content, arena_size=arena_bytes, intrepreter_config=config)  # Its own spelling.


def invoke_micro(interpreter: Any, inputs: Sequence[Array], output_count: int) -> list[Array]:
    for index, array in enumerate(inputs):
        interpreter.set_input(array, index)
    interpreter.invoke()
    return [np.array(interpreter.get_output(index)) for index in range(output_count)]
