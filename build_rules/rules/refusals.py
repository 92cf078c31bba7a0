"""The tasks of a target or a model that cannot be built. Each fails with the reason, and other tasks still work."""

import contextlib
import os
import wave
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from build_rules.base import limits
from build_rules.base.errors import EdgeError
from build_rules.engine.files import inside, walk
from build_rules.engine.step import Group, Node
from build_rules.project.audio import SOUND_SUFFIXES
from build_rules.project.backends import BACKENDS
from build_rules.project.load import Project
from build_rules.project.model import BUILD, Model
from build_rules.rules.model import MODEL_TASKS

# Every task that a target can have, since a faulty file does not tell its kind of board.
TARGET_TASKS = (
    *("build", "codegen", "firmware", "memory", "image", "flash", "monitor"),
    *("verify", "infer", "tune", "export", "release", "compare", "report"),
    *(backend.accelerator.format.exports for backend in BACKENDS.values() if backend.accelerator),
)
_FOR_DEFAULT_TARGETS = ("build", "release", "compare")
_SMALL_BYTES = 1 << 26  # To hash such a file takes less time than to open each file of a large data set.


def with_refusals(project: Project, nodes: Iterable[Node]) -> Iterator[Node]:
    """Add the refusing tasks to these nodes, and to each group, such as `build`, that should cover them.

    The refusing tasks go first, so that such a group fails at once. They withhold the results of earlier builds, which
    a user's own step would otherwise read.
    """
    nodes = list(nodes)
    docs = {node.name.partition(":")[0]: node.doc for node in nodes if project.refused_targets and ":" in node.name}
    yield from _oversized_data(project)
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


def _oversized_data(project: Project) -> Iterator[Group]:
    """Refuse a file of samples or labels by its size or its header, so that no step hashes or copies it."""
    refusals = {}
    for model in project.models:
        for file, limit in _data_files(model):
            try:
                with contextlib.suppress(OSError):
                    limit.require(size := os.path.getsize(file), "the file has", file)
                    if model.audio and size > _SMALL_BYTES:
                        _require_short_wav(file, size, model.audio.rate)
            except EdgeError as error:
                if project.generated.isdisjoint([Path(file), *Path(file).parents]):  # Else a step may yet replace it.
                    refusals[file] = str(error)
    for number, file in enumerate(sorted(refusals)):
        yield Group(f"_samples:{number}", refusal=refusals[file], withholds=[file])


def _data_files(model: Model) -> Iterator[tuple[str, limits.Limit]]:
    """Yield each file whose size has a limit. The step that reads them reports any other fault."""
    if labels := model.labels or model.box_labels:
        yield labels.path.as_posix(), limits.TEXT_BYTES
    by_suffix = dict.fromkeys([".npy", ".npz", ".bin", *(SOUND_SUFFIXES if model.audio else ())], limits.SAMPLE_BYTES)
    by_suffix |= dict.fromkeys([".csv", ".tsv"] if model.sensor else (), limits.CSV_BYTES)
    for data in {each.path.as_posix() for each in (model.calibration, model.test) if each}:
        with contextlib.suppress(EdgeError, OSError):
            for member in walk(data) if os.path.isdir(data) else [""]:
                file = inside(data, member)
                if (limit := by_suffix.get(os.path.splitext(file)[1].lower())) and "/." not in f"/{member}":
                    yield file, limit


def _require_short_wav(file: str, size: int, rate: int) -> None:
    """Rules may not import libsndfile, so the length of any other format is left to the step that reads it."""
    with contextlib.suppress(wave.Error, EOFError, RuntimeError, ZeroDivisionError), wave.open(file) as sound:
        # A program that writes to a pipe states a length of 2 or 4 GB, whatever follows.
        frames = min(sound.getnframes(), size // (sound.getnchannels() * sound.getsampwidth()))
        limits.SOUND.require(frames * rate // sound.getframerate(), f"at {rate} Hz the sound has", file)
