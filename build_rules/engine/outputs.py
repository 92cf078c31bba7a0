"""Copies outputs from the store into the project, atomically, so that nobody sees a partly written one."""

import contextlib
import os
import shutil
from collections.abc import Container

from build_rules.base.errors import EdgeError
from build_rules.engine.files import Digests, Tree, inside, read_tree, walk
from build_rules.engine.store import Store


def is_disposable(path: str) -> bool:
    """Whether the engine may delete this path freely. A user's step may also write outside build/, among sources."""
    return path.startswith("build/")


def refuse_foreign_files(path: str, written: Container[str], coming: Tree, digests: Digests) -> None:
    """Refuse to replace or remove an output folder that holds files of the user's.

    A file is the user's unless a step has `written` it before, or an identical one is `coming`.
    """
    if is_disposable(path) or not os.path.isdir(path):
        return
    foreign = [".git"] if os.path.lexists(inside(path, ".git")) else []
    for member in (member for member in walk(path) if member not in written):
        if member not in coming or coming[member].digest != digests.digest(inside(path, member)):
            foreign.append(member)
    if foreign:
        raise EdgeError(
            f"the output folder {path} holds {foreign[0]}, which this step did not write",
            fix="give the step a folder of its own, or remove that one",
        )


def publish(store: Store, outputs: dict[str, Tree], digests: Digests) -> None:
    """Copy outputs into the project. An output that already has the right contents is not touched."""
    # The project lock makes fixed temporary names safe. They let the next run clear what a killed run left.
    new = {path: _beside(path, "new") for path in outputs}
    old = {path: _beside(path, "old") for path in outputs}
    leftovers = [*new.values(), *old.values()]
    remove(*leftovers)
    try:
        changed = [path for path, tree in outputs.items() if read_tree(path, digests.digest) != tree]
        for path in changed:
            store.extract(outputs[path], new[path])
        for path in changed:
            if os.path.isdir(path) or (os.path.lexists(path) and os.path.isdir(new[path])):
                os.replace(path, old[path])
            os.replace(new[path], path)
    finally:
        remove(*leftovers)


def remove(*paths: str) -> None:
    for path in paths:
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        elif os.path.lexists(path):
            os.remove(path)


def remove_empty_folders_above(path: str) -> None:
    with contextlib.suppress(OSError):
        while is_disposable(path := os.path.dirname(path)):
            os.rmdir(path)


def _beside(path: str, tag: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.edge-{tag}")
