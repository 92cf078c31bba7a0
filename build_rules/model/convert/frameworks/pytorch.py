"""Loads a PyTorch model, runs it, and exports it as ONNX. It is a Python function, TorchScript or a .pt2 program."""

import importlib
import inspect
import os
import pickle
import sys
import traceback
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree

from build_rules.base.errors import EdgeError
from build_rules.model.convert.frameworks.network import Array, Port
from build_rules.model.convert.frameworks.outside_files import warn_of_outside_files
from build_rules.model.convert.frameworks.torch_rnn import rnn_translations
from build_rules.model.convert.local_imports import module_name, search_folders
from build_rules.model.shapes import by_input, missing_shape, pin_shape

_OPSET = 18
# Where training scripts keep the weights within a checkpoint.
_WEIGHT_KEYS = ("state_dict", "model_state_dict", "model", "net")
_SAVE_WEIGHTS = "save the weights alone, with torch.save(model.state_dict(), ...)"


class TorchNetwork:
    def __init__(self, path: str, function: str, weights: str | None, shapes: dict[str, list[int]], file: str) -> None:
        torch.manual_seed(0)
        torch.set_num_threads(1)
        self.warnings: list[str] = []
        self._program = None
        if path.lower().endswith(".pt2"):
            self._program = _load_program(path)
            self._module = self._program.module()
            self.inputs = _program_inputs(self._program, shapes, file)
            return
        module = _build_module(path, function, weights, self.warnings) if function else torch.jit.load(path, "cpu")
        self._module = module.cpu()
        self._module.eval()  # Not chained: a module that overrides train() may return None.
        if not shapes:
            raise missing_shape("a PyTorch module does not record the shape of its input", file)
        self.inputs = [Port(name or "input", tuple(shapes[name])) for name in _in_order(list(shapes), module, file)]
        try:
            self.run([torch.zeros(port.shape).numpy() for port in self.inputs])
        except (RuntimeError, TypeError, ValueError, IndexError, torch.jit.Error) as error:
            what = f"the module fails on float32 inputs of {', '.join(str(list(port.shape)) for port in self.inputs)}"
            fix = "give each argument of forward() its `shape`, with the batch; for integer inputs, give a .pt2 file"
            details = [line[:200] for line in str(error).strip().splitlines()[-1:]]
            raise EdgeError(what, where=file, details=details, fix=fix) from error

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        with torch.no_grad():
            outputs = _pytree.tree_leaves(self._module(*map(torch.from_numpy, arrays)))
        return [output.numpy() for output in outputs if isinstance(output, torch.Tensor)]

    def export(self, path: str) -> None:
        example = tuple(torch.zeros(port.shape, dtype=getattr(torch, port.dtype)) for port in self.inputs)
        count = len(self.run([tensor.numpy() for tensor in example]))
        options = {
            "input_names": [port.name for port in self.inputs],
            "output_names": [f"output_{index}" for index in range(count)],
            "opset_version": _OPSET,
        }
        if not isinstance(self._module, torch.jit.ScriptModule):
            try:
                network = self._program or self._module
                more: dict[str, Any] = {"external_data": False, "custom_translation_table": rnn_translations()}
                torch.onnx.export(network, example, path, dynamo=True, **more, **options)
                return
            except Exception:
                if self._program:
                    raise
                traceback.print_exc()  # The older, tracing exporter handles much that torch.export cannot.
        torch.onnx.export(self._module, example, path, dynamo=False, **options)


def save_as_arrays(path: str, builder: str, weights: str | None, arrays: str) -> None:
    """Save a module's state as plain arrays, which any version of PyTorch can load."""
    torch.manual_seed(0)  # The seed of the export, which matters if no weights are given.
    state = _build_module(path, builder, weights, []).state_dict()
    np.savez(arrays, **{name: tensor.cpu().numpy() for name, tensor in state.items()})


def _build_module(path: str, function: str, weights: str | None, warnings: list[str]) -> Any:
    """Return the module that the user's function builds, with its weights loaded. Adds to `warnings`."""
    with warn_of_outside_files(warnings):
        module = _call_builder(path, function)
    if weights:
        _load_weights(module, weights)
    elif any(True for _ in module.parameters()):
        warnings.append(f"no `weights` are given, so the model has those that {function}() starts with")
    return module


def _call_builder(path: str, function: str) -> Any:
    sys.path[:0] = [str(folder.absolute()) for folder in search_folders(Path(path))]
    try:
        build = getattr(importlib.import_module(module_name(Path(path))), function, None)
    except ModuleNotFoundError as error:
        fix = "install it in the Python that has torch; or, if it is yours, import it with an `import` statement"
        raise EdgeError(f"cannot import {error.name}", where=path, fix=fix) from error
    except SystemExit as error:
        fix = 'move what parses arguments or trains under `if __name__ == "__main__":`'
        raise EdgeError("the file exits when it is imported", where=path, fix=fix) from error
    if not callable(build):
        raise EdgeError(f"there is no function or class {function}", where=path)
    try:
        inspect.signature(build).bind()
    except TypeError as error:
        fix = f"add a function that returns {function}(...) with its arguments, and name that in `source`"
        raise EdgeError(f"cannot call {function}(): {error}", where=path, fix=fix) from error
    try:
        module = build()
    except FileNotFoundError as error:
        fix = "let it only build the module, and name the file as `weights`"
        what = f"{function}() opens {error.filename}, which is not a declared input of this step"
        raise EdgeError(what, where=path, fix=fix) from error
    if not isinstance(module, torch.nn.Module):
        raise EdgeError(f"{function}() returns a {type(module).__name__}, not a torch.nn.Module", where=path)
    return module


def _in_order(names: list[str], module: Any, file: str) -> list[str]:
    """Order the inputs by name if they are named after forward()'s arguments. Otherwise keep their order."""
    if isinstance(module, torch.jit.ScriptModule):
        arguments = [argument.name for argument in module.forward.schema.arguments[1:]]
    else:
        arguments = list(inspect.signature(module.forward).parameters)
    if set(names) == set(arguments[: len(names)]):
        return arguments[: len(names)]
    for at, name in enumerate(names):
        if name in arguments and arguments.index(name) != at:
            what = f'the input "{name}" would be argument {at + 1} of forward({", ".join(arguments)})'
            raise EdgeError(what, where=file, fix="give an [input.NAME] table for it and each argument before it")
    return names


def _load_weights(module: Any, path: str) -> None:
    if path.lower().endswith(".safetensors"):
        from safetensors.torch import load_file

        state = load_file(path)
    else:
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            what = "this holds Python objects beside weights, and loading those could run any code"
            raise EdgeError(what, where=path, fix=_SAVE_WEIGHTS) from error
        except (RuntimeError, EOFError, OSError) as error:
            raise EdgeError("the weights are cut short or damaged", where=path, fix=_SAVE_WEIGHTS) from error
    if not isinstance(state, Mapping):
        raise EdgeError(f"this holds a {type(state).__name__}, not a state_dict", where=path, fix=_SAVE_WEIGHTS)
    state = next((state[key] for key in _WEIGHT_KEYS if isinstance(state.get(key), Mapping)), state)
    # DataParallel, torch.compile and Lightning put a prefix before every name.
    for prefix in ("module.", "_orig_mod.", "model."):
        if state.keys() != module.state_dict().keys() and all(str(key).startswith(prefix) for key in state):
            state = {key[len(prefix) :]: value for key, value in state.items()}
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        details = [line.strip()[:200] for line in str(error).splitlines()[1:4]]
        fix = "build the module with the sizes that it was trained with"
        raise EdgeError("the weights do not fit the module", where=path, details=details, fix=fix) from error


def _load_program(path: str) -> Any:
    # torch.export.load unpickles tensors unless this variable forbids it. It always unpickles other objects, and loads
    # native code from the archive: see torch/export/pt2_archive/_package.py.
    os.environ["TORCH_FORCE_WEIGHTS_ONLY_LOAD"] = "1"
    with zipfile.ZipFile(path) as archive:
        if any(mark in name for name in archive.namelist() for mark in ("custom_obj_", "opaque_obj_", "/aotinductor/")):
            what = "this holds pickled objects or compiled code, and loading those could run anything"
            raise EdgeError(what, where=path, fix="save a program of plain tensors with torch.export.save")
    return torch.export.load(path)


def _program_inputs(program: Any, shapes: dict[str, list[int]], file: str) -> list[Port]:
    names = list(program.graph_signature.user_inputs)
    values = {node.name: node.meta["val"] for node in program.graph.nodes if node.name in names}
    ports = []
    for name, declared in zip(names, by_input(shapes, names, file), strict=True):
        shape = [size if isinstance(size, int) else str(size) for size in values[name].shape]
        ports.append(Port(name, pin_shape(name, shape, declared, file), str(values[name].dtype).removeprefix("torch.")))
    return ports
