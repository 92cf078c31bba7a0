"""Digests of files and folders."""

import hashlib
import os
import re
import stat
import time
from collections.abc import Callable, Iterator

import msgspec
from msgspec import Struct

from build_rules.base.errors import EdgeError, broken_link

# These are never part of a folder's contents, because they change when the user's work does not.
_IGNORED = frozenset({".git", "__pycache__", ".DS_Store"})
# A file this new could change again within one tick of the file system's clock (2 s on FAT), with the same timestamp.
_TOO_YOUNG_NS = 2_000_000_000
DIGEST = re.compile("[0-9a-f]{64}")


class File(Struct, frozen=True, array_like=True, gc=False):
    digest: str
    executable: bool = False


# Describes a folder by the relative paths of its files. A single file is a Tree with the one key "".
Tree = dict[str, File]


def sha256(path: str | os.PathLike[str]) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def tree_digest(tree: Tree | None) -> str:
    return hashlib.sha256(msgspec.json.encode(tree)).hexdigest()


def inside(root: str, member: str) -> str:
    """Return the full path of a Tree's member."""
    return f"{root}/{member}" if member else root


def is_sound(tree: Tree) -> bool:
    """Whether `read_tree` could have returned this tree. If so, extracting it writes nothing outside its root."""
    if not all(DIGEST.fullmatch(file.digest) for file in tree.values()):
        return False
    if "" in tree:
        return len(tree) == 1
    forbidden = "\0\\:" if os.name == "nt" else "\0"
    for member in tree:
        parts = member.split("/")
        if not {"", ".", "..", *_IGNORED}.isdisjoint(parts) or any(each in member for each in forbidden):
            return False
        if any("/".join(parts[:count]) in tree for count in range(1, len(parts))):
            return False
    return True


def walk(root: str) -> Iterator[str]:
    """List the files under a folder, in order. Follow links unless they lead back up, and refuse a broken one."""

    def visit(folder: str, real: str, prefix: str, above: frozenset[str]) -> Iterator[str]:
        if real in above:
            return
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name in _IGNORED:
                continue
            if entry.is_dir():
                below = os.path.realpath(entry.path) if entry.is_symlink() else os.path.join(real, entry.name)
                yield from visit(entry.path, below, f"{prefix}{entry.name}/", above | {real})
            elif entry.is_file():
                yield prefix + entry.name
            # Emacs marks each file that it is editing with a broken link called .#NAME.
            elif not entry.name.startswith(".#") and (broken := broken_link(entry.path)):
                raise broken

    return visit(root, os.path.realpath(root), "", frozenset())


def read_tree(path: str, digest: Callable[[str], str]) -> Tree | None:
    """Describe a file or folder, or return None if there is neither."""
    try:
        mode = os.stat(path).st_mode
    except (OSError, ValueError):
        return None
    if stat.S_ISREG(mode):
        _check_name(path)
        return {"": File(digest(path), bool(mode & stat.S_IXUSR))}
    if not stat.S_ISDIR(mode):
        return None
    tree = {}
    for member in walk(path):
        file = inside(path, member)
        _check_name(file)
        tree[member] = File(digest(file), bool(os.stat(file).st_mode & stat.S_IXUSR))
    return tree


def _check_name(path: str) -> None:
    """Refuse a file name that is not UTF-8, because keys and records are JSON and cannot hold it."""
    try:
        path.encode()
    except UnicodeEncodeError:
        shown = os.fsencode(path).decode(errors="backslashreplace")
        fix = "rename the file; an archive made on Windows can leave such names"
        raise EdgeError("the name is not UTF-8", where=shown, fix=fix) from None


class Digests(Struct):
    """A cache, kept between runs, of files' digests and of the answers to slow questions."""

    files: dict[str, tuple[str, str]] = {}
    answers: dict[str, list[str]] = {}
    changed: bool = False

    def digest(self, path: str | os.PathLike[str]) -> str:
        path = os.fspath(path)
        status = os.stat(path)
        # A program can restore a file's mtime, but not its ctime.
        stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
        known = self.files.get(path)
        if known and known[0] == stamp:
            return known[1]
        age = time.time_ns() - status.st_ctime_ns
        digest = sha256(path)
        # On Windows, ctime is the time of creation, so it does not show a change.
        if age > _TOO_YOUNG_NS and os.name == "posix":
            self.files[path] = stamp, digest
            self.changed = True
        return digest

    def answer(self, question: str, find: Callable[[], list[str]]) -> list[str]:
        """Return `find()`, cached by `question`. That must hold the digest of everything that the answer depends on."""
        if question not in self.answers:
            self.answers[question] = find()
            self.changed = True
        return self.answers[question]
