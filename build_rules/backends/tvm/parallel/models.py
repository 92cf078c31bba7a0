"""The part of `codegen:T` that the three TVM backends for Linux share."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from build_rules.backends.tvm.models import Model
from build_rules.backends.tvm.parallel.plan import Call, Plan, c_layers, needs_c_kernels
from build_rules.backends.tvm.parallel.storage import ALIGNMENT
from build_rules.base.errors import EdgeError
from build_rules.base.outline import LayerOutline, OutlinedCode
from build_rules.base.text import printable
from build_rules.compiler.plan.describe import as_tensor, outline_layer
from build_rules.model.c_interface.model_files import write_model


def describe_float(model: Model, arena_bytes: int, weight_bytes: int, hooked: Sequence[Call] = ()) -> OutlinedCode:
    """`hooked` are the calls that report to the layer hook."""
    inputs, outputs = (tuple(map(as_tensor, values)) for values in (model.graph.inputs, model.graph.outputs))
    return OutlinedCode(model.name, inputs, outputs, arena_bytes, weight_bytes, tuple(map(_outline, hooked)))


def write_float(
    model: Model, plan: Plan, folder: Path, templates: Path, context: Mapping[str, object], arena: int, weights: bytes
) -> OutlinedCode:
    """Write the usual files of a model whose own C file lists its calls. `arena` is the arena's size."""
    code = describe_float(model, arena, len(weights), plan.calls)
    write_model(
        code,
        folder,
        templates=templates,
        context=context,
        weights=weights,
        weight_alignment=ALIGNMENT,
        processing=model.processing_in_c(code),
    )
    return code


def require_float(model: Model, backend: str) -> None:
    if needs_c_kernels(model.graph):
        layers = c_layers(model.graph)
        example = f', such as "{printable(layers[0].name)}"' if layers else ""
        raise EdgeError(
            f'backend "{backend}" takes float models without state, loops, trees or FFTs, '
            f'and "{model.name}" has other layers{example}',
            fix='set backend = "tvm" in the target',
        )


def _outline(call: Call) -> LayerOutline:
    weight_bytes = sum(value.bytes for value in call.arguments if value.data is not None)
    return outline_layer(call.layer, call.kernel.name, weight_bytes, call.kernel.key)


def copy_support(folder: Path, *files: Path) -> None:
    """Add C files that all the models of a target share."""
    for file in files:
        shutil.copyfile(file, folder / file.name)
