"""Runs samples on the TFLite interpreter of TensorFlow 2.16.1, which has the Flex operators."""

import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from build_rules.base.errors import EdgeError
from build_rules.model.convert.frameworks.network import Array, load_columns, run_each

# With the default delegates, as on a board: see _get_op_resolver_id in tensorflow/lite/python/interpreter.py.
_BUILTIN_KERNELS = 1


def answer(model: str, samples: str, answers: str, stateful: bool) -> None:
    wrapper = _import_wrapper()

    def start() -> Any:
        try:
            interpreter = wrapper.CreateWrapperFromFile(model, _BUILTIN_KERNELS, [], [], False, False)
            interpreter.SetNumThreads(1)
            interpreter.AllocateTensors(-1)
        except (RuntimeError, ValueError) as error:
            what, details = "TensorFlow 2.16.1 cannot load this", str(error).strip().splitlines()[:2]
            fix = "replace the operator that it names, or the model's Flex operators"
            raise EdgeError(what, where=Path(model).name, details=details, fix=fix) from error
        return interpreter

    shared = start()

    def run(inputs: Sequence[Array]) -> list[Array]:
        interpreter = start() if stateful else shared
        for index, array in zip(interpreter.InputIndices(), inputs, strict=True):
            interpreter.SetTensor(index, array, 0)
        interpreter.Invoke(0)
        return [np.array(interpreter.GetTensor(index, 0)) for index in interpreter.OutputIndices()]

    np.savez(answers, *run_each(run, load_columns(samples)))


def _import_wrapper() -> Any:
    """Import the native module behind tf.lite.Interpreter, without the rest of TensorFlow, which is slow to import."""
    spec = importlib.util.find_spec("tensorflow")
    assert spec
    sys.modules["tensorflow"] = importlib.util.module_from_spec(spec)
    importlib.import_module("tensorflow.python.pywrap_tensorflow")  # The library that has the Flex delegate.
    return importlib.import_module("tensorflow.lite.python.interpreter_wrapper._pywrap_tensorflow_interpreter_wrapper")
