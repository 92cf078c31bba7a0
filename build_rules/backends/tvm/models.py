"""The part of `codegen:T` that all TVM backends share: read each model, and call the backend's `emit`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from build_rules.backends.refusals import naming_users_file
from build_rules.base.signature import ModelCode
from build_rules.compiler.frontends.load import load_graph
from build_rules.compiler.graph import Graph
from build_rules.compiler.processing.table import processing_in_c
from build_rules.model.c_interface.model_files import check_names
from build_rules.model.c_interface.part import Part
from build_rules.project.model import Preprocessing


@dataclass(frozen=True)
class Model:
    name: str
    graph: Graph
    file: Path
    source: Path  # The same model before the build quantised it.
    preprocessing: Preprocessing | None

    def processing_in_c(self, code: ModelCode) -> Part:
        return processing_in_c(code, self.source, self.preprocessing)


def load_each(
    models: Mapping[str, Path],
    sources: Mapping[str, Path] = {},
    preprocessing: Mapping[str, Preprocessing] = {},
    *,
    int16: bool = True,
) -> Iterator[Model]:
    """For `int16`, see `load_graph`."""
    check_names(models)
    for name, path in models.items():
        with naming_users_file(path, preprocessing.get(name)):
            graph = load_graph(path, int16=int16)
        yield Model(name, graph, path, sources.get(name, path), preprocessing.get(name))


def emit_each(
    models: Mapping[str, Path],
    sources: Mapping[str, Path],
    preprocessing: Mapping[str, Preprocessing],
    emit: Callable[[Model], str],
    *,
    int16: bool = True,
) -> str:
    """`emit` writes a model's files, and returns its part of the summary."""
    lines = []
    for model in load_each(models, sources, preprocessing, int16=int16):
        with naming_users_file(model.file, model.preprocessing):
            lines.append(f"{model.name}: {emit(model)}")
    return "\n".join(lines)
