"""Runs an external step: in doit's own process, on the project's own files, with the user's environment."""

import pkgutil
from pathlib import Path

from build_rules.engine.files import Digests
from build_rules.engine.job import Entry, entry_of
from build_rules.engine.step import Input, Source, Step, map_input, output_paths


def run(step: Step, log: Path, digests: Digests) -> Entry:
    """Run the step, and store nothing. The digests of its outputs go into the keys of later steps."""
    arguments: dict[str, object] = {role: Path(path) for role, path in step.outputs.items()}
    arguments |= {role: map_input(value, _path) for role, value in step.inputs.items()}
    for path in output_paths(step):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
    action = pkgutil.resolve_name(step.action) if isinstance(step.action, str) else step.action
    return entry_of(action(**arguments, **step.options, log=log), output_paths(step), digests.digest)


def _path(source: Source, index: str) -> Path:
    return Path(source.path if isinstance(source, Input) else source)
