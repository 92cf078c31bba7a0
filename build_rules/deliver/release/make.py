"""The action of `release:T`."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.base.json_file import json_bytes
from build_rules.base.result import Result
from build_rules.base.text import path_to_text
from build_rules.deliver.release import (
    figures,
    instructions,
    libraries,
    lock,
    origin,
    rebuild,
    recipe,
    sbom,
    second_build,
)
from build_rules.deliver.release import folder as folders
from build_rules.deliver.release.folder import DIST
from build_rules.deliver.release.git import Repository
from build_rules.deliver.release.manifest import Artifact, Manifest, Origin, Settings, Source, Verification
from build_rules.deliver.release.measure import measure, reproducible
from build_rules.deliver.release.pins import hashed_pins
from build_rules.engine.doit_tasks import Run
from build_rules.engine.files import inside, read_tree, sha256
from build_rules.project.firmware import firmware_folder
from build_rules.project.linux import LinuxTarget
from build_rules.project.model import Model
from build_rules.project.target import Target


def release(
    *,
    run: Run,
    target: Target | LinuxTarget,
    verified: bool,
    version: str | None,
    allow_dirty: bool,
    against: str | None,
    say: Callable[[str], None],
) -> Result:
    """Make a release, or compare with one. Every check comes before the second build, which is the slow part."""
    board_file = firmware_folder(f"boards/{target.board_name}") / "board.toml"
    settings = [target.file, *(model.file for model in target.models), str(board_file)]
    settings += [model.manifest.as_posix() for model in target.models if model.manifest]
    made_from = recipe.find(run, run.builder.graph.needs[f"release:{target.name}"], settings)
    repository = Repository.around_project()
    earlier = folders.check(Path(against)) if against else None
    if earlier:
        manifest = _manifest(target, Origin(earlier.version, earlier.time, earlier.git), made_from, verified)
        rebuild.require_same_recipe(earlier, manifest)
        manifest = replace(manifest, verification=earlier.verification)
    else:
        stamp = origin.find(made_from, repository, version, allow_dirty=allow_dirty)
        manifest = _manifest(target, stamp, made_from, verified)
        lock.require(manifest.tools)
        folders.refuse_foreign_files(DIST / target.name)

    ran_on = manifest.verification.ran_on if manifest.verification else None
    measured = reproducible(measure(target, has_verify=verified), target, ran_on)

    say("building again: in another folder, with no cache, and another time zone, locale, umask and hash seed")
    image, link = f"image:{target.name}", f"firmware:{target.name}"
    linked = recipe.outputs_of(run, link) if link in run.tasks else []
    shipped = [*recipe.outputs_of(run, image), *(path for path in linked if path.endswith(".elf"))]
    with second_build.reproduced(run, image, made_from, repository, shipped) as second:
        # Take the files from the second build, where nobody can have changed them since they were compared.
        files = dict(_files(target, shipped, second))
        found = libraries.find(dict(_files(target, linked, second)) | files)
        models = [_model(model, made_from) for model in target.models]
        if against and earlier:
            with tempfile.TemporaryDirectory() as temporary:
                manifest = _write(Path(temporary), target, manifest, files, models, found, measured)
                return rebuild.verdict(Path(against), earlier, Path(temporary), manifest, repository)
        with folders.replacing(DIST / target.name) as folder:
            manifest = _write(folder, target, manifest, files, models, found, measured)
    summary = f"both builds are the same; wrote {(DIST / target.name).as_posix()}/, version {manifest.version}"
    return Result(summary, tuple(_warnings(manifest)))


def _manifest(target: Target | LinuxTarget, stamp: Origin, made_from: recipe.Recipe, verified: bool) -> Manifest:
    """Return the manifest without its artifacts, which `_write` adds."""
    settings = Settings(own_app=target.app is not None)
    if isinstance(target, Target):
        settings = replace(settings, sdk=target.sdk, baud=target.baud, flash_size=target.flash_size)
    report = target.output("verify.json")
    return Manifest(
        target=target.name,
        board=target.board_name,
        version=stamp.version,
        time=stamp.time,
        git=stamp.git,
        verified=verified,
        verification=msgspec.json.decode(report.read_bytes(), type=Verification) if verified else None,
        settings=settings,
        artifacts=(),
        tools=tuple(hashed_pins(made_from.jobs)),
        sources=tuple(sorted({Source(source.name, source.sha256) for source in made_from.sources})),
    )


def _files(target: Target | LinuxTarget, outputs: list[str], project: Path) -> Iterator[tuple[str, Path]]:
    """Yield each file of these outputs: its path within the target's folder, and its full path."""
    for path in outputs:
        for member in read_tree(str(project / path), lambda file: "") or {}:
            file = Path(inside(path, member))
            yield file.relative_to(target.output(".")).as_posix(), project / file


def _model(model: Model, made_from: recipe.Recipe) -> sbom.ModelPart:
    names = {Path(source.path): source.name for source in made_from.sources}
    source = model.source.path
    others = {"weights": model.weights.path if model.weights else None, "deployed": model.deployed}
    facts = {f"{role}-sha256": sha256(path) for role, path in others.items() if path and path.is_file()}
    digest = sha256(source if source.is_file() else model.exported)
    name = names.get(source) or (source.name if source.is_absolute() else source.as_posix())
    return sbom.ModelPart(model.name, name, digest, facts)


def _write(
    folder: Path,
    target: Target | LinuxTarget,
    manifest: Manifest,
    files: Mapping[str, Path],
    models: list[sbom.ModelPart],
    linked: list[libraries.Library],
    measured: figures.Figures,
) -> Manifest:
    for path, file in files.items():
        if {"\n", "\r", "\ufffd"} & set(path_to_text(path)):  # U+FFFD stands for bytes that are not UTF-8.
            raise EdgeError(f"{folders.SUMS} cannot list the file {path!r}", fix="rename it")
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / path)
        (folder / path).chmod(0o755 if file.stat().st_mode & 0o100 else 0o644)
    manifest = replace(manifest, artifacts=_artifacts(folder))
    (folder / instructions.FILE).write_bytes(instructions.text_of(target, manifest, folder))
    (folder / figures.FILE).write_bytes(json_bytes(measured))
    (folder / sbom.FILE).write_bytes(sbom.text_of(manifest, models, linked))
    manifest = replace(manifest, artifacts=_artifacts(folder))
    folders.seal(folder, manifest)
    return manifest


def _artifacts(folder: Path) -> tuple[Artifact, ...]:
    tree = read_tree(str(folder), sha256) or {}
    listed = (
        Artifact(path_to_text(path), file.digest, (folder / path).stat().st_size, file.executable)
        for path, file in tree.items()
    )
    return tuple(sorted(listed))


def _warnings(manifest: Manifest) -> Iterator[str]:
    if not manifest.verified:
        yield 'nothing here can run this target, so the manifest says "verified": false'
    if manifest.git is None:
        yield "the project is not in git, and the manifest says so"
    elif manifest.git.dirty:
        yield "some inputs are not committed, and the manifest lists them"
    if manifest.git and manifest.git.outside:
        yield "some sources lie outside the repository, so a clone alone cannot rebuild this; the manifest lists them"
    if not lock.FILE.exists():
        yield f"the tools are not locked: run `doit-edge lock`, and commit {lock.FILE}"
