"""Lets a user's action import only installed packages and its own inputs.

A module in any other folder is not in the step's key, so editing it would not rerun the step.
"""

import os
import sys
from pathlib import Path

from build_rules.engine.job import OUTSIDE, Job


def restrict(job: Job) -> None:
    """Set the import path of this process, and of any Python that it starts. Call this in the job's scratch folder."""
    outside = dict.fromkeys(Path(path).absolute() for path in (*job.folders, *job.files) if path.startswith(OUTSIDE))
    roots = [path for path in outside if outside.keys().isdisjoint(path.parents)]
    copies = [str(folder) for root in roots for folder in (root, root.parent) if folder.is_dir()]
    inherited = filter(_holds_installed_packages, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    os.environ["PYTHONPATH"] = os.pathsep.join([*inherited, *copies])
    own = [os.getcwd(), os.path.dirname(os.path.abspath(job.action_file))]
    sys.path = [*own, *filter(_holds_installed_packages, sys.path), *copies]
    # `pip install -e` adds either a folder to sys.path, or a finder from a module with "editable" in its name.
    sys.meta_path = [finder for finder in sys.meta_path if "editable" not in finder.__module__]


def _holds_installed_packages(entry: str) -> bool:
    folder = Path(entry).resolve()
    libraries = (Path(prefix, name) for prefix in (sys.prefix, sys.base_prefix) for name in ("lib", "lib64", "DLLs"))
    return (
        any(folder.is_relative_to(library.resolve()) for library in libraries)
        or not {"site-packages", "dist-packages"}.isdisjoint(folder.parts)
        or any(folder.glob("*.dist-info"))  # As `pip install --target` leaves it.
    )
