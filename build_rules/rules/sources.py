"""Declares what a model's source consists of, and the tools that open it."""

import os
from collections.abc import Sequence
from pathlib import Path

from build_rules.engine.step import Input, is_outside
from build_rules.project.formats import TORCH_CODE
from build_rules.project.model import Model, Named
from build_rules.tools.environments import MXNET, TENSORFLOW
from build_rules.tools.identity import Tool
from build_rules.tools.interpreter import TorchInterpreter
from build_rules.tools.programs import Package

INTERPRETERS = [Package(name) for name in ("numpy", "onnx", "onnxruntime", "tflite", "tflite-micro", "ai-edge-litert")]


def users_inputs(**paths: Named | None) -> dict[str, Input]:
    """The inputs among these that the user gave, by role."""
    return {role: Input(named.path, origin=named.origin) for role, named in paths.items() if named}


def sample_data(model: Model) -> dict[str, Input]:
    """The test samples, or else the calibration samples; and the labels."""
    return users_inputs(test=model.test, calibration=None if model.test else model.calibration, labels=model.labels)


def neighbours(folders: Sequence[Named]) -> list[Input]:
    """Folders whose files may refer to each other by relative paths, even outside the project."""
    outside = [named.path for named in folders if named.path.is_absolute()]
    around = (
        [folder for folder in outside[0].parents if all(folder in path.parents for path in outside)] if outside else []
    )
    # Folders that share only the root are no neighbours, and a key must not hold where they are.
    base = around[0] if len(around) > 1 else None

    def place(path: Path) -> str:
        return f"_outside/shared/{path.relative_to(base).as_posix()}" if base and path in outside else ""

    return [Input(named.path, place(named.path), named.origin) for named in folders]


def source_inputs(model: Model) -> dict[str, Input]:
    path, origin = model.source.path, model.source.origin
    if model.format is TORCH_CODE:
        scanner = "build_rules.model.convert.local_imports:local_imports"
        source = Input(path, _place_of_code(path), origin, scanner, cache_scan=False)
    else:
        scanner = "build_rules.model.convert.onnx_file:external_data" if model.format.framework == "onnx" else ""
        source = Input(path, origin=origin, scanner=scanner)
    return {"source": source, **users_inputs(weights=model.weights)}


def framework_tool(model: Model) -> Tool:
    if model.format.framework != "torch":
        return {tool.name: tool for tool in (TENSORFLOW, MXNET)}[model.format.framework]
    if model.python is None:
        return TorchInterpreter("", model.file)
    return TorchInterpreter(os.fspath(model.python.path), model.python.origin)


def _place_of_code(path: Path) -> str:
    """A module outside the project keeps the packages around it."""
    if not is_outside(path.as_posix()):
        return ""
    from build_rules.model.convert.local_imports import package_root

    return f"_outside/source/{path.relative_to(package_root(path)).as_posix()}"
