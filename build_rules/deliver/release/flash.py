"""The action of `flash:T`. It calls the target's flash command, with a release's files if `--release` is given."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from build_rules.base.dotted import load
from build_rules.base.errors import EdgeError
from build_rules.base.text import text_to_path
from build_rules.deliver.release import folder as folders
from build_rules.deliver.release.manifest import Manifest, Settings
from build_rules.engine.files import sha256
from build_rules.engine.step import Command
from build_rules.project.board import Hardware
from build_rules.project.linux import LinuxTarget
from build_rules.project.sdks import owns_layout
from build_rules.project.target import Target


def flash(
    *, target: Target | LinuxTarget, command: Command, release: str | None, say: Callable[[str], None], **flags: object
) -> object:
    action = load(command.action)
    if release is None:
        return action(say=say, **command.options, **flags)
    manifest = folders.check(Path(release))
    if (manifest.target, manifest.board) != (target.name, target.board_name):
        raise EdgeError(
            f"this is a release of {manifest.target}, for the board {manifest.board}",
            where=release,
            details=[f"the task is for {target.name}, on the board {target.board_name}"],
            fix=f"run flash:{manifest.target}, or follow the release's FLASHING.md",
        )
    say(f"release {manifest.version}: every file matches its manifest")
    built = target.output(".")
    built.mkdir(parents=True, exist_ok=True)  # The virtual chip keeps its flash in this folder.
    with tempfile.TemporaryDirectory() as temporary:
        _copy(Path(release), manifest, copy := Path(temporary))
        options = {name: _from_copy(value, built, copy) for name, value in command.options.items()}
        return action(say=say, **_as_released(options, manifest.settings), **flags)


def _copy(folder: Path, manifest: Manifest, to: Path) -> None:
    """Copy the files and check the copies, so that a later change to the folder cannot alter what is flashed."""
    for artifact in manifest.artifacts:
        path = text_to_path(artifact.path)
        (file := to / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / path, file)
        file.chmod(0o755 if artifact.executable else 0o644)
        if sha256(file) != artifact.sha256:
            raise EdgeError(f"{artifact.path} changed while it was read", where=str(folder), fix="flash again")


def _from_copy(value: object, built: Path, copy: Path, *, listed: bool = False) -> object:
    """Redirect a path from the build to the release. A single path that the release lacks is a work folder: keep it."""
    if isinstance(value, list | tuple):
        return [_from_copy(each, built, copy, listed=True) for each in value]
    if isinstance(value, Path) and value.is_relative_to(built):
        released = copy / value.relative_to(built)
        return released if listed or released.exists() else value
    return value


def _as_released(options: dict[str, object], settings: Settings) -> dict[str, object]:
    """Use the release's own settings, because the target's file may have changed since."""
    released: dict[str, object] = {"own_app": settings.own_app, "by_sdk": settings.sdk is not None}
    released["has_banner"] = not owns_layout(settings.sdk)
    if isinstance(hardware := options.get("hardware"), Hardware) and settings.baud and settings.flash_size:
        released["hardware"] = replace(hardware, baud=settings.baud, flash_size=settings.flash_size)
    return {name: released.get(name, value) for name, value in options.items()}
