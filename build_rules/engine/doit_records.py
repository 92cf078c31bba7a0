"""Checks doit's own database. doit opens it before it loads any task, and prints a traceback if that fails."""

import contextlib
import os
import sqlite3

from doit.dependency import DatabaseException, JSONCodec, SqliteDB
from doit.exceptions import InvalidDodoFile


def prepare(path: str) -> None:
    """Check that doit can open the database. Remove a damaged one, which only makes plain tasks run again."""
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
