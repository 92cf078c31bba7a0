"""What `dodo.py` calls."""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from build_rules.engine.step import Step, rereadable

_RECORDS = ".doit.db.sqlite3"


def project_tasks(steps: Iterable[Step] = ()) -> tuple[Callable[[], Iterator[Any]], dict[str, Any]]:
    """Return the task creator and the DOIT_CONFIG for the project around `dodo.py`, with `steps` of its own added."""

    def task_edge() -> Iterator[Any]:
        # Imported here, since a worker that loads dodo.py for a user's action needs none of it.
        from build_rules.deliver.release import lock
        from build_rules.engine.doit_command import doit_tasks
        from build_rules.rules.all import project_nodes

        yield from doit_tasks(lambda: project_nodes(rereadable(steps)), lock.review)

    if "doit.doit_cmd" in sys.modules:  # Not in a worker.
        from build_rules.engine import doit_records

        doit_records.prepare(_RECORDS)
    # doit's default database loses records when two runs meet, and differs between Python versions.
    return task_edge, {"default_tasks": ["build"], "backend": "sqlite3", "dep_file": _RECORDS}
