"""`manifest.json` lists a release's files, sources and tools. It names no machine and no path of the checkout."""

from pathlib import Path

import msgspec
from msgspec import Struct

from build_rules.base.errors import EdgeError
from build_rules.deliver.release.pins import Pin

FILE = "manifest.json"
_SCHEMA = 1


class Git(Struct, frozen=True):
    commit: str | None  # None before the repository's first commit.
    dirty: bool
    uncommitted: tuple[str, ...]  # The inputs that differ from the commit.
    outside: tuple[str, ...]  # The sources that lie outside the repository.


class Origin(Struct, frozen=True):
    """The facts about a release that do not follow from its sources and tools."""

    version: str
    time: int  # In seconds since 1970.
    git: Git | None  # None for a project outside git.


class Settings(Struct, frozen=True):
    """The settings that `flash --release` needs to talk to the firmware."""

    own_app: bool
    sdk: str | None = None
    baud: int | None = None
    flash_size: int | None = None


class Verification(Struct, frozen=True):
    """Keys of `verify.json`. Those of its figures that are the same on every machine are in `figures.json`."""

    ran_on: str
    firmware: str
    extra_ram_bytes: int = 0  # RAM that the emulator had beyond the chip's own, for arenas that are meant for PSRAM.

    @property
    def where(self) -> str:
        more = f", with {self.extra_ram_bytes:,} bytes more RAM than the chip has" if self.extra_ram_bytes else ""
        return f"on the {self.ran_on}{more}"


class Source(Struct, frozen=True, order=True):
    path: str
    sha256: str


class Artifact(Struct, frozen=True, order=True):
    path: str
    sha256: str
    size: int
    executable: bool


class Manifest(Struct, frozen=True, kw_only=True):
    schema: int = _SCHEMA
    target: str
    board: str
    version: str
    time: int
    git: Git | None
    verified: bool
    verification: Verification | None
    settings: Settings
    artifacts: tuple[Artifact, ...]
    tools: tuple[Pin, ...]
    sources: tuple[Source, ...]

    @property
    def archive(self) -> str:
        return f"{self.target}.tar"


class _Versioned(Struct):
    schema: int


def read(folder: Path) -> Manifest:
    file = folder / FILE
    data = file.read_bytes()
    try:
        if (schema := msgspec.json.decode(data, type=_Versioned).schema) > _SCHEMA:
            what = f"it has schema {schema}, and this doit-edge reads schema {_SCHEMA}"
            raise EdgeError(what, where=str(file), fix="upgrade doit-edge")
        return msgspec.json.decode(data, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise EdgeError(f"it is not the manifest of a release: {error}", where=str(file)) from None
