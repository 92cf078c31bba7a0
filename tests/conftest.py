import compileall
import os
import shutil
import tempfile

from tests.projects import REPOSITORY, SHARED_STORE


def pytest_configure(config):
    """Make the store that this run's projects share. The workers of pytest-xdist inherit its name."""
    if SHARED_STORE not in os.environ:
        os.environ[SHARED_STORE] = folder = tempfile.mkdtemp(prefix="doit-edge-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        # Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile the edited modules again.
        compileall.compile_dir(REPOSITORY / "build_rules", quiet=2)
