"""doit's own database, which it opens before it asks for any task, and whose faults it answers with a traceback."""

import contextlib
import os
import sqlite3

from doit.exceptions import InvalidDodoFile


def prepare(path: str) -> None:
    """Remove the database if it is damaged, which only makes plain tasks run again; and see that one can be made."""
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=0)) as database:
            if not database.execute("pragma page_count").fetchone()[0]:
                database.execute("pragma user_version = 0")  # Writes the first page.
            damaged = database.execute("pragma quick_check").fetchone()[0] != "ok"
    except sqlite3.Error as error:
        code = error.sqlite_errorcode & 0xFF
        damaged = code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT)
        if not damaged and code != sqlite3.SQLITE_BUSY:
            raise InvalidDodoFile(f"{path}: {error}\n  fix: build in a writable folder, on a disk with room") from None
    if damaged:
        os.remove(path)
