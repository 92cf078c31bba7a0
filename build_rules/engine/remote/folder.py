"""A remote cache in a folder, such as a network share."""

import contextlib
import errno
import os
from collections.abc import Generator
from pathlib import Path

from build_rules.engine.remote.transport import Absent, Denied, Moved, Refused, Unavailable, counted_blocks
from build_rules.engine.store import blocks


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def has(self, name: str) -> bool:
        return os.path.isfile(self._root / name)

    def read(self, name: str) -> Generator[bytes, None, None]:
        try:
            with open(self._root / name, "rb") as stream:
                yield from blocks(stream)
        except FileNotFoundError:
            if not os.path.isdir(self._root.parent):
                raise Unavailable(f"there is no folder {self._root.parent}") from None
            raise Absent(name) from None
        except OSError as error:
            raise Unavailable(error.strerror) from None

    def write(self, name: str, source: Path | bytes, moved: Moved) -> None:
        path = self._root / name
        temporary = path.with_name(f".{os.urandom(12).hex()}")
        try:
            # Do not make the parent folders: that would hide a share that is not mounted.
            self._root.mkdir(exist_ok=True)
            path.parent.mkdir(exist_ok=True)
            with open(temporary, "wb") as copy:
                copy.writelines([source] if isinstance(source, bytes) else counted_blocks(source, moved))
            temporary.replace(path)
        except OSError as error:
            denied = isinstance(error, PermissionError) or error.errno == errno.EROFS
            raise (Denied if denied else Refused)(error.strerror) from None
        finally:
            with contextlib.suppress(OSError):
                temporary.unlink()
