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
    """Turn the paths that the user gave into inputs, by argument name. Those that are None are left out."""
    return {role: Input(named.path, origin=named.origin) for role, named in paths.items() if named}


def inputs_of(*paths: Named | None) -> list[Input]:
    """The same, as a list."""
    return [Input(named.path, origin=named.origin) for named in paths if named]


def sample_data(model: Model) -> dict[str, Input]:
    """Return the labels and the test samples. Without test samples, the calibration samples are used."""
    return users_inputs(test=model.test, calibration=None if model.test else model.calibration, labels=model.labels)


def neighbours(folders: Sequence[Named]) -> list[Input]:
    """Stage folders so that relative paths between them, as in `#include "../x.h"`, work outside the project too."""
    outside = [named.path for named in folders if named.path.is_absolute()]
    around = (
        [folder for folder in outside[0].parents if all(folder in path.parents for path in outside)] if outside else []
    )
    # If the folders share only the root, stage each alone. A key must not hold an absolute path.
    base = around[0] if len(around) > 1 else None

    def staged_at(path: Path) -> str:
        return f"_outside/shared/{path.relative_to(base).as_posix()}" if base and path in outside else ""

    return [Input(named.path, staged_at(named.path), named.origin) for named in folders]


def source_inputs(model: Model) -> dict[str, Input]:
    path, origin = model.source.path, model.source.origin
    if model.format is TORCH_CODE:
        scanner = "build_rules.model.convert.local_imports:local_imports"
        source = Input(path, _staged_module(path), origin, scanner, cache_scan=False)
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


def _staged_module(path: Path) -> str:
    """Return where to stage a module that lies outside the project, so that it stays inside its package."""
    if not is_outside(path.as_posix()):
        return ""
    from build_rules.model.convert.local_imports import package_root

    return f"_outside/source/{path.relative_to(package_root(path)).as_posix()}"
