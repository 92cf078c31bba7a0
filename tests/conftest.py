import compileall
import os
import shutil
import tempfile

from tests.projects import REPOSITORY, SHARED_STORE

LONGEST = ("frameworks", "tuning", "jobs")  # The folders whose modules take minutes.


def pytest_configure(config):
    """Make the store that this run's projects share. The workers of pytest-xdist inherit its name."""
    if SHARED_STORE not in os.environ:
        os.environ[SHARED_STORE] = folder = tempfile.mkdtemp(prefix="doit-edge-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        # Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile the edited modules again.
        compileall.compile_dir(REPOSITORY / "build_rules", quiet=2)


def pytest_collection_modifyitems(items):
    """Start the longest modules first, so that the short ones keep every core busy until the end."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: (item.path.parent.name not in LONGEST, item.path not in slow))
