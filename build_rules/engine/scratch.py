"""Runs one job: copies its inputs from the store to a scratch folder, calls its action and stores its outputs."""

import contextlib
import importlib.util
import inspect
import os
import pkgutil
import sys
import tempfile
import typing
from collections.abc import Callable
from pathlib import Path

import msgspec

from build_rules.base.errors import EdgeError
from build_rules.engine import import_path
from build_rules.engine.job import Entry, Job, entry_of
from build_rules.engine.step import NAMED_BY_OPTIONS, map_input
from build_rules.engine.store import Store

# Inputs get a fixed time, because GCC's __TIMESTAMP__ and archivers read it. This is 1980, the earliest in a zip file.
_INPUT_TIME = 315_532_800


def run(job: Job, store: Store) -> Entry:
    """Run a job. The entry is stored after the outputs, so that nobody finds an entry without its files."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, contextlib.chdir(scratch):
        for folder in job.folders:
            os.makedirs(folder, exist_ok=True)
        for path, file in job.files.items():
            store.extract({"": file}, path)
            os.utime(path, (_INPUT_TIME, _INPUT_TIME))
        for path in job.outputs.values():
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)

        action = _load_action(job)
        returned = action(**_arguments(job, action))
        os.chdir(scratch)
        entry = entry_of(returned, [path.rstrip("/") for path in job.outputs.values()], store.add)
    store.record(job, entry)
    return entry


def _load_action(job: Job) -> Callable[..., object]:
    module_name, _, function = job.action.partition(":")
    if not job.action_file:
        return typing.cast(Callable[..., object], pkgutil.resolve_name(job.action))
    # A user's action is loaded from the copy that the key describes, not from the project.
    file = os.path.abspath(job.action_file)
    import_path.restrict(job)
    spec = importlib.util.spec_from_file_location(module_name, file)
    assert spec
    assert spec.loader
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not callable(action := getattr(module, function, None)):
        raise EdgeError(f"{job.action_file} has no function {function}")
    return typing.cast(Callable[..., object], action)


def _arguments(job: Job, action: Callable[..., object]) -> dict[str, object]:
    paths = {role: each for role, each in (job.outputs | job.inputs).items() if role != NAMED_BY_OPTIONS}
    arguments: dict[str, object] = {role: map_input(each, lambda path, _: Path(path)) for role, each in paths.items()}
    types = typing.get_type_hints(action)
    for name, option in job.options.items():
        try:
            arguments[name] = msgspec.convert(option, types.get(name, typing.Any), str_keys=True)
        except msgspec.ValidationError as error:
            raise EdgeError(f"the option {name} does not suit the action's annotation: {error}") from None
    try:
        inspect.signature(action).bind(**arguments)
    except TypeError as error:
        fix = f"the action gets these keyword arguments: {', '.join(arguments) or 'none'}"
        raise EdgeError(f"cannot call {job.action}: {error}", fix=fix) from None
    return arguments
