"""The part of `codegen:T` that the Linux backends share: read each model, and hand it to an emitter."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from build_rules.backends.model_files import check_names
from build_rules.backends.picture_header import preprocessing_in_c
from build_rules.backends.refusals import naming_users_file
from build_rules.backends.tvm.frontends.load import load_graph
from build_rules.backends.tvm.frontends.refusals import printable
from build_rules.backends.tvm.graph import Graph, Value
from build_rules.backends.tvm.parallel.plan import Call, integer_layers
from build_rules.backends.tvm.schedules import multiply_accumulates
from build_rules.errors import EdgeError
from build_rules.outline import LayerOutline, OutlinedCode
from build_rules.project.model import Preprocessing
from build_rules.signature import ModelCode, Tensor


@dataclass(frozen=True)
class Model:
    name: str
    path: Path
    graph: Graph
    source: Path  # The same model before the build quantised it.
    preprocessing: Preprocessing | None

    def code(self, arena_bytes: int, weight_bytes: int, hooked: Sequence[Call] = ()) -> OutlinedCode:
        """`hooked` are the calls that report to the layer hook."""
        inputs, outputs = (tuple(map(_describe, values)) for values in (self.graph.inputs, self.graph.outputs))
        return OutlinedCode(self.name, inputs, outputs, arena_bytes, weight_bytes, tuple(map(_outline, hooked)))

    def preprocessing_in_c(self, code: ModelCode) -> str:
        return preprocessing_in_c(code, self.source, self.preprocessing) if self.preprocessing else ""


def emit_each(
    models: Mapping[str, Path],
    sources: Mapping[str, Path],
    preprocessing: Mapping[str, Preprocessing],
    emit: Callable[[Model], str],
) -> str:
    """`emit` writes a model's files, and returns its part of the summary."""
    check_names(models)
    lines = []
    for name, path in models.items():
        with naming_users_file(path, preprocessing.get(name)):
            model = Model(name, path, load_graph(path), sources.get(name, path), preprocessing.get(name))
            lines.append(f"{name}: {emit(model)}")
    return "\n".join(lines)


def summary(layers: int, code: ModelCode, memory: str = "") -> str:
    memory = memory or f"arena {code.arena_bytes:,} bytes"
    return f"{layers} layer{'' if layers == 1 else 's'}, {memory}, weights {code.weight_bytes:,} bytes"


def require_float(model: Model, backend: str) -> None:
    if (layers := integer_layers(model.graph)) or model.graph.state:
        example = f', such as "{printable(layers[0].name)}"' if layers else ""
        raise EdgeError(
            f'backend "{backend}" takes float models, and "{model.name}" has quantised layers{example}',
            fix='set backend = "tvm" in the target, or give it the float model',
        )


def _outline(call: Call) -> LayerOutline:
    return LayerOutline(
        name=call.layer.name,
        kind=call.kernel.name.rpartition("_")[0],
        function=call.kernel.name,
        inputs=tuple(map(str, call.layer.inputs)),
        outputs=tuple(map(str, call.layer.outputs)),
        macs=multiply_accumulates(call.layer),
        weight_bytes=sum(value.bytes for value in call.arguments if value.data is not None),
        key=call.kernel.key,
    )


def _describe(value: Value) -> Tensor:
    return Tensor(value.name, value.dtype, value.shape, value.scale, value.zero_point)


def copy_support(folder: Path, *files: Path) -> None:
    """Add C files that all the models of a target share."""
    for file in files:
        shutil.copyfile(file, folder / file.name)
