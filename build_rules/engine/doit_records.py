"""doit's own database, which it opens before it asks for any task, and whose faults it answers with a traceback."""

import contextlib
import os
import sqlite3

from doit.dependency import DatabaseException, JSONCodec, SqliteDB
from doit.exceptions import InvalidDodoFile


def prepare(path: str) -> None:
    """Remove the database if it is damaged, which only makes plain tasks run again; and see that doit can open it."""
    if _is_damaged(path):
        os.remove(path)
    try:
        SqliteDB(path, JSONCodec()).dump()
    except (DatabaseException, sqlite3.Error) as error:
        fix = "build in a writable folder, on a disk with room"
        raise InvalidDodoFile(f"{path}: {error.__context__ or error}\n  fix: {fix}") from None


def _is_damaged(path: str) -> bool:
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=0)) as database:
            return bool(database.execute("pragma quick_check").fetchone() != ("ok",))
    except sqlite3.Error as error:
        return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT)
