"""The tasks of a target or a model that cannot be built. Each fails with the reason, and other tasks still work."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from build_rules.base import limits
from build_rules.base.errors import EdgeError
from build_rules.engine.files import inside, walk
from build_rules.engine.step import Group, Node
from build_rules.project.backends import BACKENDS
from build_rules.project.load import Project
from build_rules.project.model import BUILD
from build_rules.rules.model import MODEL_TASKS

# Every task that a target can have, since a faulty file does not tell its kind of board.
TARGET_TASKS = (
    *("build", "codegen", "firmware", "memory", "image", "flash", "monitor"),
    *("verify", "infer", "tune", "export", "release", "compare", "report"),
    *(backend.accelerator.format.exports for backend in BACKENDS.values() if backend.accelerator),
)
_FOR_DEFAULT_TARGETS = ("build", "release", "compare")


def with_refusals(project: Project, nodes: Iterable[Node]) -> Iterator[Node]:
    """Add the refusing tasks to these nodes, and to each group, such as `build`, that should cover them.

    The refusing tasks go first, so that such a group fails at once. They withhold the results of earlier builds, which
    a user's own step would otherwise read.
    """
    nodes = list(nodes)
    docs = {node.name.partition(":")[0]: node.doc for node in nodes if project.refused_targets and ":" in node.name}
    yield from _oversized_samples(project)
    for name, error in project.refused_models.items():
        for task, doc in MODEL_TASKS.items():
            yield Group(f"{task}:{name}", doc=doc, refusal=str(error), withholds=[f"{BUILD}/models/{name}"])
    for name, target in project.refused_targets.items():
        for task in TARGET_TASKS:
            results = [f"{BUILD}/{name}"] if task == "build" and name != "models" else []
            yield Group(f"{task}:{name}", doc=docs.get(task, ""), refusal=str(target.error), withholds=results)
    for node in nodes:
        if isinstance(node, Group) and node.name in TARGET_TASKS:
            covered = [
                f"{node.name}:{name}"
                for name, target in project.refused_targets.items()
                if target.default or node.name not in _FOR_DEFAULT_TARGETS
            ]
            # An empty group refuses by saying that there is no target, which is no longer so.
            refusal = node.refusal if node.members or not covered else ""
            node = replace(node, members=[*covered, *node.members], refusal=refusal)
        yield node


def _oversized_samples(project: Project) -> Iterator[Group]:
    """Refuse a file of samples by its size alone, so that no step hashes or copies it."""
    data_sets = {each.path.as_posix() for model in project.models for each in (model.calibration, model.test) if each}
    for number, (file, size) in enumerate(each for data in sorted(data_sets) for each in _array_sizes(data)):
        try:
            limits.SAMPLE_BYTES.require(size, "the file has", file)
        except EdgeError as error:
            if project.generated.isdisjoint([Path(file), *Path(file).parents]):  # Else a step may yet replace it.
                yield Group(f"_samples:{number}", refusal=str(error), withholds=[file])


def _array_sizes(data: str) -> Iterator[tuple[str, int]]:
    """Yield each file that can hold many samples, with its size. The step that reads them reports any other fault."""
    with contextlib.suppress(EdgeError, OSError):
        for member in walk(data) if os.path.isdir(data) else [""]:
            file = inside(data, member)
            if file.lower().endswith((".npy", ".npz", ".bin")) and "/." not in f"/{member}":
                yield file, os.path.getsize(file)
