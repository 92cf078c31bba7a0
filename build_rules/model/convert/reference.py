"""Runs a model on an interpreter that shares no code with our backends."""

import contextlib
import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from build_rules.base.errors import EdgeError, ToolError
from build_rules.base.signature import Signature
from build_rules.model.convert.frameworks.network import run_each
from build_rules.model.samples.values import Array

Run = Callable[[Sequence[Array]], Sequence[Array]]

# Float results differ with the order of the sums. This is a share of an output's largest element.
_FLOAT_TOLERANCE = 1e-3
# Other interpreters round differently from TFLite Micro, and each layer widens the difference of the one before.
# This is about twice the most that was seen: 11 steps, from LiteRT on the ResNet of MLPerf Tiny.
APPROXIMATE_STEPS = 24


@dataclass(frozen=True)
class Reference:
    name: str
    run: Run  # From a fresh state.
    slack: tuple[float, ...]  # By how much each output of correct code may differ, in its own units, for rounding.
    run_many: Callable[[Sequence[Array]], list[Array]] | None = None  # For one that is costly to start.
    float_bound: float | None = None  # How close floats must be, where correct code takes sums in the same order.

    def run_all(self, columns: Sequence[Array]) -> list[Array]:
        """Run samples that lie along the first axis of an array for each input."""
        return self.run_many(columns) if self.run_many else run_each(self.run, columns)


def float_tolerance(expected: Array) -> float:
    if expected.dtype.kind != "f":
        return 0
    return _FLOAT_TOLERANCE * float(np.abs(expected[np.isfinite(expected)]).max(initial=1e-3))


def approximate_slack(signature: Signature) -> tuple[float, ...]:
    pairs = zip(signature.outputs, signature.output_steps, strict=True)
    return tuple(APPROXIMATE_STEPS * (1 if tensor.scale else step) for tensor, step in pairs)


def read_signature(model: Path) -> Signature:
    """A `.json` file stands for a model that only its vendor's tools can read."""
    if model.suffix == ".json":
        return msgspec.json.decode(model.read_bytes(), type=Signature)
    if model.suffix == ".kmodel":
        from build_rules.model.convert import kmodel_file

        return kmodel_file.signature(model)
    if model.suffix == ".onnx":
        from build_rules.model.convert import onnx_file

        return onnx_file.signature(model)
    from build_rules.model.convert import tflite_file

    return tflite_file.signature(model)


def open_reference(model: Path, runtime: str = "") -> Reference:
    """For a target whose `runtime` is "litert", that is the reference too, with the kernels that it has on a board."""
    signature = read_signature(model)
    if model.suffix == ".kmodel":
        from build_rules.model.convert.kmodel.simulator import open_simulator

        return open_simulator(model, signature)
    try:
        if model.suffix == ".onnx":
            return onnx_reference(model.read_bytes(), approximate_slack(signature))
        from build_rules.model.convert.tflite_file import flex_operators

        if operators := flex_operators(model):
            from build_rules.model.convert.flex import flex_reference

            return flex_reference(model, operators, approximate_slack(signature))
        if runtime == "litert":
            return Reference("litert", _runner(_litert_as_deployed, model, signature), approximate_slack(signature))
        if _suits_tflite_micro(signature):
            with contextlib.suppress(RuntimeError):  # It lacks one of the model's operators.
                run_micro = _runner(_tflite_micro, model, signature)
                return Reference("tflite-micro", run_micro, (0,) * len(signature.outputs))
        return Reference("litert", _runner(_litert, model, signature), approximate_slack(signature))
    except EdgeError:
        raise
    except Exception as error:  # The interpreters have no common error type.
        details = str(error).strip().splitlines()[:3]
        raise ToolError("the reference interpreter cannot run this model", where=model.name, details=details) from error


def onnx_reference(content: bytes, slack: tuple[float, ...] = ()) -> Reference:
    session = onnx_session(content)
    names = [each.name for each in session.get_inputs()]
    return Reference("onnxruntime", lambda inputs: session.run(None, dict(zip(names, inputs, strict=True))), slack)


def onnx_session(content: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # So that sums are taken in the same order each time.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Without this, x86 CPUs that lack VNNI saturate the sums of 8-bit products.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def litert_interpreter(model: Path, *, keep_tensors: bool = False) -> Any:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    def start(kernels: Any) -> Any:
        interpreter = Interpreter(
            model_content=model.read_bytes(),
            experimental_op_resolver_type=kernels,
            experimental_preserve_all_tensors=keep_tensors,
        )
        interpreter.allocate_tensors()
        return interpreter

    try:
        return start(OpResolverType.BUILTIN_REF)
    except (RuntimeError, ValueError):
        # The reference kernels lack some operators' later versions, such as TILE in int8.
        return start(OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)


def invoke_litert(interpreter: Any, inputs: Sequence[Array]) -> list[Array]:
    for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def _suits_tflite_micro(signature: Signature) -> bool:
    """It runs no uint8 arithmetic and no int64 ARG_MAX, gets RELU6 wrong, and lacks many float kernels."""
    dtypes = {tensor.dtype for tensor in (*signature.inputs, *signature.outputs)}
    return (
        signature.precision == "int8"
        and "int64" not in dtypes
        and not ("uint8" in dtypes and "QUANTIZE" not in signature.operators)
        and "RELU6" not in signature.operators
        and importlib.util.find_spec("tflite_micro") is not None
    )


def _runner(start: Callable[[Path, Signature], Run], model: Path, signature: Signature) -> Run:
    """The interpreters' own resets do not bring back a variable's first value, so state takes a new interpreter."""
    from build_rules.model.convert.tflite_file import has_state

    run = start(model, signature)
    return (lambda inputs: start(model, signature)(inputs)) if has_state(model) else run


def _tflite_micro(model: Path, signature: Signature) -> Run:
    from tflite_micro.python.tflite_micro import runtime

    interpreter = runtime.Interpreter.from_file(str(model), arena_size=64 << 20)

    def run(inputs: Sequence[Array]) -> list[Array]:
        for index, array in enumerate(inputs):
            interpreter.set_input(array, index)
        interpreter.invoke()
        return [np.array(interpreter.get_output(index)) for index in range(len(signature.outputs))]

    return run


def _litert(model: Path, signature: Signature) -> Run:
    interpreter = litert_interpreter(model)
    return lambda inputs: invoke_litert(interpreter, inputs)


def _litert_as_deployed(model: Path, signature: Signature) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=model.read_bytes(), num_threads=1)
    interpreter.allocate_tensors()
    return lambda inputs: invoke_litert(interpreter, inputs)
