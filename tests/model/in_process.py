"""Runs a task's steps in this process, which saves starting doit and a worker. Every step runs: none is restored."""

import contextlib
from pathlib import Path

import pytest

from build_rules.base.errors import EdgeError
from build_rules.engine import scratch
from build_rules.engine.graph import Graph
from build_rules.engine.resolve import Resolver
from build_rules.engine.state import State
from build_rules.engine.store import Store
from build_rules.project.load import load_project
from build_rules.rules.all import project_nodes


def run_steps(project, task):
    """Return the Result of the task's own step."""
    with contextlib.chdir(project.folder):
        load_project()  # This raises an error in a TOML file, which project_nodes would turn into refusing tasks.
        graph, store = Graph(project_nodes([])), Store(project.cache)
        for name in [*reversed(graph.upstream(task)), task]:
            resolved = Resolver().resolve(graph.steps[name], State.load().digests)
            for source in resolved.sources.values():
                store.add(source)
            entry = scratch.run(resolved.job, store)
            for path, tree in entry.outputs.items():
                Path(path).unlink(missing_ok=True)
                store.extract(tree, path)
    return entry.result


def refusal(project, task):
    with pytest.raises(EdgeError) as caught:
        run_steps(project, task)
    return str(caught.value)
