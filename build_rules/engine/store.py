"""The content-addressed store: files under `cas/` by digest, and entries under `ac/` by key."""

import contextlib
import functools
import hashlib
import itertools
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from build_rules.base.errors import EdgeError
from build_rules.engine import settings
from build_rules.engine.files import File, Tree, inside, sha256
from build_rules.engine.job import Entry, Job, seal, unseal
from build_rules.engine.lock import Lock


class Damaged(Exception):
    """A file is missing from the store, or its contents do not match its digest."""


def cache_folder() -> Path:
    if chosen := os.environ.get(settings.STORE):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("doit-edge", appauthor=False) / "store"


def blocks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(functools.partial(stream.read, 1 << 20), b"")


class Store:
    """Files are added by rename and checked when read, so any number of builds can share one store.

    A file's modification time is the time of its last use. `upkeep.collect` removes the oldest first.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, kind: str, name: str) -> Path:
        return self.folder / kind / name[:2] / name

    def add(self, path: str) -> str:
        """Keep a copy of a file, and return the digest of the bytes that were copied."""
        with open(path, "rb") as source:
            return self.receive(blocks(source))

    def receive(self, source: Iterable[bytes], expected: str = "") -> str:
        with self._incoming() as temporary:
            with open(temporary, "wb") as copy:
                digest = _copy(source, copy)
            if expected and digest != expected:
                raise Damaged(expected)
            self._admit(temporary, "cas", digest)
        return digest

    def has(self, digest: str) -> bool:
        path = self.path("cas", digest)
        _mark_as_used(path)
        try:
            return sha256(path) == digest
        except OSError:
            return False

    def extract(self, tree: Tree, to: str) -> None:
        """Write a file or folder out of the store."""
        if "" not in tree:
            os.makedirs(to, exist_ok=True)
        for member, file in tree.items():
            self._extract_file(file, Path(inside(to, member)))

    def record(self, job: Job, entry: Entry) -> None:
        with self._incoming() as temporary:
            temporary.write_bytes(seal(job, entry))
            self._admit(temporary, "ac", job.key)

    def lookup(self, job: Job) -> Entry | None:
        """Return a job's entry, or None if it is missing or damaged, or names other outputs than the job's."""
        path = self.path("ac", job.key)
        _mark_as_used(path)
        try:
            return unseal(job, path.read_bytes())
        except (OSError, ValueError):
            return None

    @contextlib.contextmanager
    def lease(self) -> Iterator[Path]:
        """Yield an empty scratch folder. Until the lease ends, `cache gc` keeps every file that is used from now on."""
        with self._writing():
            lock = next(filter(Lock.take, (Lock(self.folder / "leases" / str(slot)) for slot in itertools.count())))
        scratch = self.folder / "scratch" / lock.path.name
        try:
            with self._writing():
                os.utime(lock.path)
                shutil.rmtree(scratch, ignore_errors=True)  # A killed build may have left files here.
                scratch.mkdir(parents=True, exist_ok=True)
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            lock.release()

    def _extract_file(self, file: File, to: Path) -> None:
        to.parent.mkdir(parents=True, exist_ok=True)
        mode = 0o777 if file.executable else 0o666
        with contextlib.ExitStack() as files:
            try:
                source = files.enter_context(open(self.path("cas", file.digest), "rb"))
            except OSError:
                raise Damaged(file.digest) from None
            copy = files.enter_context(open(to, "wb", opener=lambda path, flags: os.open(path, flags, mode)))
            if _copy(blocks(source), copy) != file.digest:
                raise Damaged(file.digest)

    def _admit(self, temporary: Path, kind: str, name: str) -> None:
        path = self.path(kind, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary.replace(path)

    @contextlib.contextmanager
    def _incoming(self) -> Iterator[Path]:
        temporary = self.folder / "incoming" / os.urandom(12).hex()
        with self._writing():
            temporary.parent.mkdir(parents=True, exist_ok=True)
            try:
                yield temporary
            finally:
                with contextlib.suppress(OSError):
                    temporary.unlink()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise EdgeError(
                f"cannot write to the store in {self.folder}: {error.strerror or error}",
                fix=f"point {settings.STORE} at a writable folder with room; `doit-edge cache gc` makes room",
            ) from None


def _mark_as_used(path: Path) -> None:
    with contextlib.suppress(OSError):  # A read-only store can still be read.
        os.utime(path)


def _copy(source: Iterable[bytes], to: IO[bytes]) -> str:
    digest = hashlib.sha256()
    for block in source:
        digest.update(block)
        to.write(block)
    return digest.hexdigest()
