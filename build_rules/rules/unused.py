"""Warns of a model's `[quantise]` table that none of its targets uses."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.engine.step import Node, Step
from build_rules.project.backends import BACKENDS
from build_rules.project.load import Project
from build_rules.project.model import Model
from build_rules.project.schema import Quantise


def with_unused_tables(project: Project, nodes: Iterable[Node]) -> Iterator[Node]:
    """Yield a step that gives each warning, and these nodes. The `codegen` steps of the model's targets want it."""
    wanted: dict[str, list[str]] = {}
    for model in filter(_asks_for_something, project.models):
        users = [(target, each) for target in project.targets for each in target.models if each.name == model.name]
        if not users or any(each.precision == "int8" for _, each in users):
            continue
        accelerators = [BACKENDS[target.backend].accelerator for target, _ in users]
        if accelerators[0] and all(accelerators):
            why, fix = f"{accelerators[0].compiler} quantises the model itself", "remove the table"
        else:
            why = 'no target of the model has precision = "int8"'
            fix = "if the source is a float model, set that in a target; otherwise remove the table"
        text = str(EdgeError(f"[quantise] has no effect, since {why}", where=model.file, fix=fix))
        yield Step(name := f"_settings:{model.name}", "build_rules.base.result:warning", options={"text": text})
        for target, _ in users:
            wanted.setdefault(f"codegen:{target.name}", []).append(name)
    for node in nodes:
        is_wanting = node.name in wanted
        yield replace(node, wants=(*node.wants, *wanted[node.name])) if is_wanting and isinstance(node, Step) else node


def _asks_for_something(model: Model) -> bool:
    """The table that `doit-edge init` writes does not, until the user has added calibration data."""
    is_from_init = model.quantise.inputs == model.quantise.outputs == "auto" and not model.calibration
    return model.quantise != Quantise() and not is_from_init
