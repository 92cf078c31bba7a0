"""Runs an external step: in doit's own process, on the project's own files, with the user's environment."""

import pkgutil
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.base.result import Result
from build_rules.engine.files import Digests, read_tree
from build_rules.engine.job import Entry
from build_rules.engine.step import Input, Source, Step, output_paths


def run(step: Step, log: Path, digests: Digests) -> Entry:
    """Nothing enters the store. The digests of the outputs are what later steps key on."""
    arguments: dict[str, object] = {role: Path(path) for role, path in step.outputs.items()}
    for role, value in step.inputs.items():
        if isinstance(value, str | PathLike | Input):
            arguments[role] = _path(value)
        elif isinstance(value, Mapping):
            arguments[role] = {key: _path(each) for key, each in value.items()}
        else:
            arguments[role] = [_path(each) for each in value]
    for path in output_paths(step):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
    action = pkgutil.resolve_name(step.action) if isinstance(step.action, str) else step.action
    returned = action(**arguments, **step.options, log=log)
    if returned is False:
        raise EdgeError("the action returned False")

    outputs = {}
    for path in output_paths(step):
        if (tree := read_tree(path, digests.digest)) is None:
            raise EdgeError(f"the action did not write its output {path}")
        outputs[path] = tree
    return Entry(outputs, returned if isinstance(returned, Result) else Result())


def _path(source: Source) -> Path:
    return Path(source.path if isinstance(source, Input) else source)
