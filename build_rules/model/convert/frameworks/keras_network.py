"""Loads a Keras 3 model, a Keras 2 model or a SavedModel, runs it, and exports it as TFLite."""

import json
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np
import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils

from build_rules.base.errors import EdgeError
from build_rules.model.convert.frameworks.network import Array, Port, probes, without_lists_path
from build_rules.model.convert.frameworks.tensor_lists import with_plain_loops
from build_rules.model.shapes import by_input, pin_shape

Declared = tuple[str, Sequence[int | None], str]  # An input's name, shape and dtype.
_FUSED_LSTM = schema.BuiltinOperator.UNIDIRECTIONAL_SEQUENCE_LSTM


class KerasNetwork:
    """A recurrent layer becomes a WHILE loop. With `unroll` it becomes plain layers, except in a SavedModel."""

    def __init__(
        self,
        path: str,
        function: str,
        weights: str | None,
        shapes: dict[str, list[int]],
        file: str,
        unroll: bool = False,
    ) -> None:
        self.warnings: list[str] = []
        self._unroll = unroll
        self._owner, call, inputs = _saved_model(path) if Path(path).is_dir() else _keras_model(path, weights, unroll)
        declared = by_input(shapes, [name for name, _, _ in inputs], file)
        self.inputs = [
            Port(name, pin_shape(name, ["?" if size is None else size for size in shape], asked, file), dtype)
            for (name, shape, dtype), asked in zip(inputs, declared, strict=True)
        ]

        # The converter reorders inputs and outputs, so they get numbered names by which to restore the order.
        def numbered(*tensors: Any) -> dict[str, Any]:
            return {f"output_{at}": output for at, output in enumerate(tf.nest.flatten(call(list(tensors))))}

        specs = [tf.TensorSpec(port.shape, port.dtype, f"input_{at}") for at, port in enumerate(self.inputs)]
        self._function = tf.function(numbered, input_signature=specs).get_concrete_function()
        variables = self._function.variables if _assigns(self._function) else ()
        self._fresh_state = [(variable, variable.numpy()) for variable in variables]

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """Run one sample from a fresh state. The state is left fresh, since an export takes its values as initial."""
        outputs = self._function(*map(tf.constant, arrays))
        for variable, value in self._fresh_state:
            variable.assign(value)
        return [np.array(outputs[f"output_{at}"]) for at in range(len(outputs))]

    def export(self, path: str) -> None:
        codes = self._convert(self._function, path).operatorCodes
        if any(b"TensorList" in (code.customCode or b"") or code.builtinCode == _FUSED_LSTM for code in codes):
            try:
                if pinned := with_plain_loops(self._function, (*self.inputs[0].shape, 1)[0]):
                    for sample in zip(*probes(self.inputs), strict=True):
                        pinned(*map(tf.constant, sample))  # This raises if the guessed batch axis is wrong.
                    self._convert(pinned, without_lists_path(path))
            except Exception:  # The first conversion is kept.
                traceback.print_exc()

    def _convert(self, function: Any, path: str | Path) -> schema.ModelT:
        holder = tf.Module()
        holder.weights = list(function.variables)
        converter = tf.lite.TFLiteConverter.from_concrete_functions([function], holder)
        # An operator that TFLite lacks becomes a Flex operator, which a backend runs or refuses by name.
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
        # Without this, a loop stores each result through slices that change in size, which TFLite Micro cannot run.
        # tf2onnx reads only those slices.
        converter._experimental_enable_dynamic_update_slice = not self._unroll
        model = flatbuffer_utils.convert_bytearray_to_object(bytearray(converter.convert()))
        graph, (signature,) = model.subgraphs[0], model.signatureDefs
        graph.inputs = _in_order(graph, signature.inputs, [port.name for port in self.inputs])
        graph.outputs = _in_order(graph, signature.outputs, [f"output_{at}" for at in range(len(signature.outputs))])
        Path(path).write_bytes(flatbuffer_utils.convert_object_to_bytearray(model))
        return model


def _assigns(function: Any) -> bool:
    """Say whether a function writes to a variable, as a layer with `stateful=True` does."""
    graph = function.graph.as_graph_def()
    bodies = [graph.node, *(each.node_def for each in graph.library.function)]
    return any(node.op.startswith("Assign") for nodes in bodies for node in nodes)


def _in_order(graph: schema.SubGraphT, entries: list[Any], names: list[str]) -> list[int]:
    entries.sort(key=lambda entry: int(entry.name.rpartition(b"_")[2]))
    for entry, name in zip(entries, names, strict=True):
        entry.name = graph.tensors[entry.tensorIndex].name = name.encode()
    return [entry.tensorIndex for entry in entries]


def _keras_model(
    path: str, weights: str | None, unroll: bool
) -> tuple[Any, Callable[[list[Any]], Any], list[Declared]]:
    loaders = [keras.saving.load_model, _legacy_load]
    if h5py.is_hdf5(path) and _check_h5(path).startswith(("1.", "2.")):
        loaders.reverse()
    errors = []
    for load in loaders:
        try:
            model = load(path, compile=False, safe_mode=True)
            break
        except Exception as error:
            traceback.print_exc()
            errors.append(str(error).strip().splitlines()[-1][:300])
    else:
        fix = "if it has layers or functions of your own, export it as a SavedModel, which needs no Python"
        raise EdgeError("neither Keras 3 nor Keras 2 can load this", where=path, details=errors[:1], fix=fix)
    if weights:
        model.load_weights(weights)
    if not getattr(model, "inputs", None):
        raise EdgeError("the model does not record its inputs", where=path, fix="begin it with keras.Input(shape)")
    _prepare_recurrent_layers(model, unroll)

    def call(tensors: list[Any]) -> Any:
        structure = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", None))
        if isinstance(structure, dict):
            return model(tf.nest.pack_sequence_as(structure, tensors), training=False)
        return model(tensors if len(tensors) > 1 else tensors[0], training=False)

    inputs = [(each.name.partition(":")[0], tuple(each.shape), tf.as_dtype(each.dtype).name) for each in model.inputs]
    return model, call, list(inputs)


def _prepare_recurrent_layers(model: Any, unroll: bool) -> None:
    for layer in model._flatten_layers():
        if hasattr(layer, "unroll") and hasattr(layer, "cell"):
            layer.unroll = layer.unroll or unroll
            # Keras 2 fuses each LSTM that cuDNN could run into one operator, which would keep its state between runs.
            layer._could_use_gpu_kernel = False
        elif hasattr(layer, "recurrent_dropout") and hasattr(layer, "state_size"):
            # Keras 3 draws a cell's masks even when it does not train, so the random seed would become state.
            layer.dropout = layer.recurrent_dropout = 0.0


def _legacy_load(path: str, **options: bool) -> Any:
    import tf_keras

    return tf_keras.models.load_model(path, **options)


def _check_h5(path: str) -> str:
    """Refuse a file that cannot be loaded safely, and return the version of Keras that wrote it."""
    try:
        with h5py.File(path) as file:
            config, version = file.attrs.get("model_config"), file.attrs.get("keras_version", "")
    except OSError as error:
        raise EdgeError("the model is cut short or damaged", where=path, fix="copy or save it again") from error
    if config is None:
        fix = "save the whole model with model.save(), or name this file as `weights` beside such a `source`"
        raise EdgeError("this holds weights, but not the network", where=path, fix=fix)

    def refuse_code(entry: dict[str, Any]) -> dict[str, Any]:
        if "lambda" in (entry.get("function_type"), entry.get("output_shape_type")) or "__lambda__" in entry.values():
            what = "a Lambda layer holds Python bytecode, and loading that could run any code"
            raise EdgeError(what, where=path, fix="export the model as a SavedModel")
        return entry

    json.loads(config, object_hook=refuse_code)
    return version.decode() if isinstance(version, bytes) else str(version)


def _saved_model(path: str) -> tuple[Any, Callable[[list[Any]], Any], list[Declared]]:
    try:
        loaded = tf.saved_model.load(path)
    except AttributeError:
        # The state of a Keras 2 optimiser can be restored only once Keras 2 has registered its types.
        import tf_keras  # noqa: F401

        loaded = tf.saved_model.load(path)
    names = list(loaded.signatures)
    if "serving_default" not in names and len(names) != 1:
        what = f"there is no serving_default among its signatures: {', '.join(names) or 'none'}"
        raise EdgeError(what, where=path, fix="export it with the one signature that is to be deployed")
    signature = loaded.signatures["serving_default" if "serving_default" in names else names[0]]
    specs = dict(sorted(signature.structured_input_signature[1].items()))

    def call(tensors: list[Any]) -> Any:
        return signature(**dict(zip(specs, tensors, strict=True)))

    return loaded, call, [(name, spec.shape.as_list(), spec.dtype.name) for name, spec in specs.items()]
