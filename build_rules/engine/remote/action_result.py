"""The format of a remote cache's `ac/` files: an ActionResult of Bazel's Remote Execution API, as JSON.

A server that knows this message can tell which files an entry needs, and keeps or drops them together. The engine's own
entry is one more file under `cas/`, which the message lists as the action's standard output.
"""

import msgspec
from msgspec import Struct

from build_rules.engine.files import DIGEST, inside
from build_rules.engine.job import Entry
from build_rules.engine.store import Store


class _Digest(Struct, rename="camel"):
    hash: str
    size_bytes: str = "0"  # Protocol Buffers write a 64-bit number as a string, and leave out a zero.


class _OutputFile(Struct, rename="camel"):
    path: str
    digest: _Digest
    is_executable: bool = False


class _ActionResult(Struct, rename="camel"):
    stdout_digest: _Digest
    output_files: list[_OutputFile] = []


def encode(entry: Entry, sealed_digest: str, sealed_size: int, store: Store) -> bytes:
    files = [
        _OutputFile(
            inside(path, member),
            _Digest(file.digest, str(store.path("cas", file.digest).stat().st_size)),
            file.executable,
        )
        for path, tree in entry.outputs.items()
        for member, file in tree.items()
    ]
    return msgspec.json.encode(_ActionResult(_Digest(sealed_digest, str(sealed_size)), files))


def digest_of_entry(data: bytes) -> str:
    digest = msgspec.json.decode(data, type=_ActionResult).stdout_digest.hash
    if not DIGEST.fullmatch(digest):
        raise ValueError("not a digest")
    return digest
