"""The remote cache. Files move only between it and the local store, and its faults never fail a build."""

import contextlib
import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator

from build_rules.base import progress
from build_rules.engine import settings
from build_rules.engine.job import Entry, Job, seal, unseal
from build_rules.engine.remote import action_result, address
from build_rules.engine.remote.transport import Absent, Denied, Moved, Refused, Transport, Unavailable, transfer
from build_rules.engine.store import Damaged, Store

_LARGEST_ENTRY = 64 << 20  # This is enough for about 400,000 files.


class RemoteCache:
    def __init__(self, text: str, store: Store, warn: Callable[[str], None]) -> None:
        self.address = address.parse(text)
        self.writable = settings.remote_is_writable()
        self._timeout = settings.remote_timeout()
        self._store = store
        self._warn = warn
        self._warned = threading.Lock()
        self._damaged: set[str] = set()  # Names whose contents in the cache are wrong. An upload replaces them.
        self._transport: Transport | None = None
        with self._warning_on_fault():
            self._transport = self.address.connect()

    def fetch(self, job: Job) -> Entry | None:
        """Download a job's result into the store, if the cache has all of it."""
        with self._warning_on_fault():
            name = f"ac/{job.key}"
            try:
                digest = action_result.digest_of_entry(self._read(name))
                sealed = self._read(f"cas/{digest}")
                if hashlib.sha256(sealed).hexdigest() != digest:
                    raise Damaged(digest)
                entry = unseal(job, sealed)
            except ValueError:
                self._note_damage(name)
                return None
            if self.download(entry.digests):
                self._store.record(job, entry)
                return entry
        return None

    def share(self, job: Job, entry: Entry) -> bool:
        """Upload a result. Its files go first, so that nobody finds an entry without them."""
        if not self.upload(entry.digests):
            return False
        sealed = seal(job, entry)
        digest = hashlib.sha256(sealed).hexdigest()
        with self._warning_on_fault(writing=True):
            pointer = action_result.encode(entry, digest, len(sealed), self._store)
            self._write(f"cas/{digest}", sealed)
            self._write(f"ac/{job.key}", pointer)
            return True
        return False

    def download(self, digests: Iterable[str]) -> bool:
        def get(digest: str, moved: Moved) -> None:
            def arrived(size: int) -> None:
                count.done += size
                moved(size)

            self._store.receive(self._blocks(f"cas/{digest}", arrived), expected=digest)

        with self._warning_on_fault(), progress.working("bytes from the remote cache") as count:
            transfer(get, [digest for digest in digests if not self._store.has(digest)], self._timeout)
            return True
        return False

    def upload(self, digests: Iterable[str]) -> bool:
        lacking = []

        def ask(digest: str, moved: Moved) -> None:
            if f"cas/{digest}" in self._damaged or not self._open().has(f"cas/{digest}"):
                lacking.append(digest)

        def put(digest: str, moved: Moved) -> None:
            self._open().write(f"cas/{digest}", self._store.path("cas", digest), moved)
            self._damaged.discard(f"cas/{digest}")

        if self.writable:
            with self._warning_on_fault(writing=True):
                transfer(ask, digests, self._timeout)
                # Check the local copies first, so that damage here does not spread to the shared cache.
                if all(map(self._store.has, lacking)):
                    with progress.working("uploading to the remote cache"):
                        transfer(put, lacking, self._timeout)
                    return True
        return False

    def _open(self) -> Transport:
        if not self._transport:
            raise Unavailable("it failed earlier")
        return self._transport

    def _blocks(self, name: str, moved: Moved) -> Iterator[bytes]:
        with contextlib.closing(self._open().read(name)) as source:
            for block in source:
                moved(len(block))
                yield block

    def _read(self, name: str) -> bytes:
        data = bytearray()

        def get(name: str, moved: Moved) -> None:
            data.clear()  # This may be a second try.
            for block in self._blocks(name, moved):
                data.extend(block)
                if len(data) > _LARGEST_ENTRY:
                    raise ValueError("too large")

        transfer(get, [name], self._timeout)
        return bytes(data)

    def _write(self, name: str, data: bytes) -> None:
        transfer(lambda name, moved: self._open().write(name, data, moved), [name], self._timeout)

    @contextlib.contextmanager
    def _warning_on_fault(self, *, writing: bool = False) -> Iterator[None]:
        try:
            yield
        except (Absent, FileNotFoundError):
            pass  # The store and the remote cache may each drop any file at any time.
        except Damaged as error:
            self._note_damage(f"cas/{error}")
        except Unavailable as error:
            if writing and isinstance(error, Refused):
                self.writable = False
                meant = f"if that is meant, set {settings.REMOTE_MODE}=read-only"
                advice = meant if isinstance(error, Denied) else "check its free space, its size limits and its log"
                self._warn_once(f"takes no uploads: {error}; {advice}")
            else:
                self._transport = None
                self._warn_once(f"is left out of this build: {error}")

    def _note_damage(self, name: str) -> None:
        self._damaged.add(name)
        self._warn_once(f"has a damaged {name}, which is not used")

    def _warn_once(self, text: str) -> None:
        if self._warned.acquire(blocking=False):
            printable = "".join(filter(str.isprintable, text))  # It may quote a server's answer.
            self._warn(f"the remote cache {self.address.shown} {printable[:300]}")
