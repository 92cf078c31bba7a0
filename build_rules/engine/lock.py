"""A lock between processes, which the operating system releases when its holder dies.

The lock is an SQLite transaction, because that is portable and sqlite3 is already imported. Importing filelock would
add a third to the time of a build that has nothing to do.
"""

import contextlib
import os
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path


class Lock:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._database: sqlite3.Connection | None = None

    def take(self) -> bool:
        """Take the lock if it is free, and return whether it was. An OSError means that the lock file is unusable."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            self.path.touch(exist_ok=False)  # SQLite's own file mode would lock out other users of a shared store.
        try:
            # The file is always empty, unless something has damaged it.
            if self.path.is_file() and self.path.stat().st_size:
                os.truncate(self.path, 0)
            self._database = sqlite3.connect(self.path, timeout=0, isolation_level=None, check_same_thread=False)
            self._database.execute("pragma journal_mode = memory")
            self._database.execute("begin immediate")
        except sqlite3.Error as error:
            self.release()
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise OSError(str(error)) from None
            return False
        return True

    def wait(self, on_wait: Callable[[], None]) -> None:
        if not self.take():
            on_wait()
            while not self.take():
                time.sleep(0.05)

    def release(self) -> None:
        if self._database:
            self._database.close()
            self._database = None
