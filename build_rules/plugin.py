"""The entry point that a project's `dodo.py` calls."""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from build_rules.engine.step import Step, rereadable

_RECORDS = ".doit.db.sqlite3"


def project_tasks(steps: Iterable[Step] = ()) -> tuple[Callable[[], Iterator[Any]], dict[str, Any]]:
    """Return doit's task creator and DOIT_CONFIG for this project. `steps` are the user's own steps."""

    def task_edge() -> Iterator[Any]:
        # These imports are late because a worker that loads dodo.py for a user's action does not need them.
        from build_rules.deliver.release import lock
        from build_rules.engine.doit_command import doit_tasks
        from build_rules.rules.all import project_nodes

        yield from doit_tasks(lambda: project_nodes(rereadable(steps)), lock.review)

    if "doit.doit_cmd" in sys.modules:  # This is false in a worker.
        from build_rules.engine import doit_records

        doit_records.prepare(_RECORDS)
    # doit's default database loses records when two runs meet, and differs between Python versions.
    return task_edge, {"default_tasks": ["build"], "backend": "sqlite3", "dep_file": _RECORDS}
