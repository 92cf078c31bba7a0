"""Finds the files that a step wrote before it was removed from the project, or before its outputs were renamed.

They look like sources, but nothing keeps them up to date. No command deletes them, since one may be the only copy of
a trained model.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator

from build_rules.base.errors import EdgeError
from build_rules.engine.builder import Builder
from build_rules.engine.files import tree_digest
from build_rules.engine.graph import Makers
from build_rules.engine.outputs import is_disposable
from build_rules.engine.step import input_paths, normalise


def warnings(builder: Builder, plain_targets: Iterable[str]) -> Iterator[str]:
    """Name each leftover that is among the user's own files, or that is in build/ and is still an input of a step."""
    graph, origins = builder.graph, builder.state.origins
    orphans = {path for path in origins if not graph.makers.of(path) and os.path.exists(path)}
    orphans -= set(map(normalise, plain_targets))
    in_build = Makers()
    for path in filter(is_disposable, orphans):
        in_build.add(path, path)
    steps = graph.steps.values() if orphans else ()
    read = {orphan for step in steps for path in input_paths(step) for orphan in in_build.of(path)}
    for path in sorted(path for path in orphans if path in read or not is_disposable(path)):
        step, digest = origins[path]
        with contextlib.suppress(EdgeError, OSError):  # A file that has changed since, or is unreadable, is the user's.
            if tree_digest(builder.tree(path)) == digest:
                fix = f"delete it, which `doit clean` does not; or run `doit forget {path}` to keep it as a source"
                yield str(EdgeError(f"{path} is left over from the step {step}, which no longer writes it", fix=fix))
