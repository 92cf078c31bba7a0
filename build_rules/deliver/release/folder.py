"""Writes a release's checksums and archive, replaces its folder safely, and checks it."""

import contextlib
import hashlib
import io
import os
import re
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from build_rules.base.errors import EdgeError
from build_rules.base.json_file import json_bytes
from build_rules.base.text import path_to_text, text_to_path
from build_rules.deliver.release import manifest as manifests
from build_rules.deliver.release.manifest import Manifest
from build_rules.engine import outputs
from build_rules.engine.files import sha256, walk

DIST = Path("dist")
SUMS = "SHA256SUMS"
_SIGNATURES = (".asc", ".sig", ".minisig")  # Detached signatures may be added to a release.
_LINE = re.compile(rb"([0-9a-f]{64})  ([^\r\n]+)\n")
_NAME_ONE = "name the folder of one target, or its unpacked archive"
_AGAIN = "fetch the release again, or make it again from its commit"


def seal(folder: Path, manifest: Manifest) -> None:
    """Add the manifest, the archive and the checksums to a folder that holds the artifacts."""
    (folder / manifests.FILE).write_bytes(json_bytes(manifest))
    _write_archive(archive := folder / text_to_path(manifest.archive), folder, manifest)
    digests = _digests(folder, manifest) | {manifest.archive: sha256(archive)}
    (folder / SUMS).write_bytes(_sums(digests))


def check(folder: Path) -> Manifest:
    """Check every file of a release, and return its manifest. The folder may be an unpacked archive."""
    listed = _read_sums(folder)
    if manifests.FILE not in listed:
        raise EdgeError(f"{folder} is not a release: its {SUMS} lists no {manifests.FILE}", fix=_NAME_ONE)
    found = {path_to_text(member): sha256(folder / member) for member in walk(str(folder)) if member != SUMS}
    _refuse(folder, _differences(listed, found, SUMS))
    manifest = manifests.read(folder)
    expected = _digests(folder, manifest)
    archive = found.pop(manifest.archive, None)
    _refuse(folder, _differences(expected, found, manifests.FILE))
    expected[SUMS] = hashlib.sha256(_sums(expected)).hexdigest()
    members = {f"{manifest.target}/{path}": digest for path, digest in expected.items()}
    if archive and _archived(folder / text_to_path(manifest.archive)) != members:
        _refuse(folder, [f"{manifest.archive} does not hold the files beside it"])
    return manifest


def refuse_foreign_files(folder: Path) -> None:
    """Refuse a folder with a file that no release wrote, because replacing the folder would delete that file."""
    if not os.path.lexists(folder):
        return
    if folder.is_symlink() or not folder.is_dir():
        raise EdgeError(f"{folder.as_posix()} is in the way of the release", fix="move it")
    ours = {SUMS, manifests.FILE}
    # A file may be in either list, so that a release with one damaged list can still be replaced.
    with contextlib.suppress(EdgeError, OSError):
        ours |= _read_sums(folder).keys()
    with contextlib.suppress(EdgeError, OSError):
        manifest = manifests.read(folder)
        ours |= {manifest.archive, *(artifact.path for artifact in manifest.artifacts)}
    if foreign := [member for member in walk(str(folder)) if path_to_text(member) not in ours]:
        what = f"{folder.as_posix()} holds {foreign[0]}, which is not part of a release"
        raise EdgeError(what, fix="move it: a release replaces the whole folder")


@contextlib.contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, which replaces `folder` if the block succeeds. The caller holds the project lock."""
    new, old = (folder.with_name(f".{folder.name}.edge-{tag}") for tag in ("new", "old"))
    outputs.remove(str(new), str(old))
    new.mkdir(parents=True)
    try:
        yield new
        refuse_foreign_files(folder)
        if folder.exists():
            os.replace(folder, old)
        os.replace(new, folder)
    finally:
        if old.exists() and not folder.exists():
            os.replace(old, folder)
        outputs.remove(str(new), str(old))


def _digests(folder: Path, manifest: Manifest) -> dict[str, str]:
    return {each.path: each.sha256 for each in manifest.artifacts} | {manifests.FILE: sha256(folder / manifests.FILE)}


def _sums(digests: Mapping[str, str]) -> bytes:
    return "".join(f"{digest}  {path}\n" for path, digest in sorted(digests.items())).encode()


def _read_sums(folder: Path) -> dict[str, str]:
    if not (folder / SUMS).is_file():
        below = [each.parent.as_posix() for each in sorted(folder.glob(f"*/{SUMS}"))]
        why = f"it has no {SUMS}" if folder.is_dir() else "it is a file" if folder.exists() else "it does not exist"
        fix = f"name {' or '.join(below)}" if below else _NAME_ONE
        raise EdgeError(f"{folder} is not a release: {why}", fix=fix)
    listed = {}
    for number, line in enumerate((folder / SUMS).read_bytes().splitlines(keepends=True), 1):
        if not (match := _LINE.fullmatch(line)):
            what = "its line ends were changed, as by a transfer in text mode" if b"\r\n" in line else "it is damaged"
            raise EdgeError(what, where=f"{folder / SUMS}:{number}", fix=_AGAIN)
        listed[match[2].decode(errors="replace")] = match[1].decode()
    return listed


def _differences(expected: Mapping[str, str], found: Mapping[str, str], source: str) -> Iterator[str]:
    for path in sorted({*expected, *found}):
        if path not in found:
            yield f"{path} is missing"
        elif path not in expected:
            if not path.endswith(_SIGNATURES):
                yield f"{path} is not in {source}"
        elif found[path] != expected[path]:
            yield f"{path} has changed: its SHA-256 is {found[path][:12]}, and {source} has {expected[path][:12]}"


def _refuse(folder: Path, faults: Iterable[str]) -> None:
    if lines := list(faults):
        raise EdgeError("the release is not as it was written", where=str(folder), details=lines, fix=_AGAIN)


def _write_archive(file: Path, folder: Path, manifest: Manifest) -> None:
    """Write the tar file, with a SHA256SUMS that omits it. It is uncompressed, since zlib's builds differ in output."""
    executables = {each.path for each in manifest.artifacts if each.executable}
    digests = _digests(folder, manifest)
    with tarfile.open(file, "w", format=tarfile.PAX_FORMAT, encoding="utf-8") as archive:
        for path in sorted([*digests, SUMS]):
            member = tarfile.TarInfo(f"{manifest.target}/{path}")
            member.mtime, member.mode = manifest.time, 0o755 if path in executables else 0o644
            with io.BytesIO(_sums(digests)) if path == SUMS else open(folder / text_to_path(path), "rb") as contents:
                member.size = contents.seek(0, os.SEEK_END)
                contents.seek(0)
                archive.addfile(member, contents)


def _archived(archive: Path) -> dict[str, str] | None:
    """Return the digest of each member, or None if this is not an archive of regular files."""
    try:
        with tarfile.open(archive, "r:", encoding="utf-8") as members:
            if not all(member.isfile() for member in members):
                return None
            streams: dict[str, Any] = {member.name: members.extractfile(member) for member in members}
            return {name: hashlib.file_digest(stream, "sha256").hexdigest() for name, stream in streams.items()}
    except tarfile.TarError:
        return None
