"""`doit-edge init`: writes a new project that builds without any edit."""

import functools
import json
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from build_rules.base.errors import EdgeError
from build_rules.base.signature import c_prefix
from build_rules.base.templates import environment
from build_rules.cli.boards import backend_for, board_named
from build_rules.engine.files import walk
from build_rules.model.sniff import require_format
from build_rules.project.backends import BACKENDS, Backend, backend_named
from build_rules.project.board import Board
from build_rules.project.firmware import SHIPPED, board_names, shipped_folder
from build_rules.project.linux import LinuxBoard
from build_rules.project.listing import name_fault
from build_rules.project.model import Model
from build_rules.project.models import bare_model
from build_rules.project.targets import load_board

if TYPE_CHECKING:
    from build_rules.cli.kinds import Kind

KINDS = ("camera", "sound", "sensor", "other")
_EXAMPLE = "digits"
_FLOAT_EXAMPLE = "digits_torch"
_APP = "firmware/apps/example"


def start_project(folder: Path, board: str, model: Path | None, kind: str | None = None) -> None:
    if kind and not model:
        raise EdgeError("the example is fed by pictures", where="--kind", fix="give --model too")
    board = board_named(board, board_names())
    own = bare_model(model) if model else None
    described = load_board(board)
    backend = _backend(board, described, own)
    is_linux = isinstance(described, LinuxBoard)
    record = backend_named(backend, "linux" if is_linux else "microcontroller")
    accelerator = record.accelerator
    name = own.name if own else _FLOAT_EXAMPLE if accelerator else _EXAMPLE
    fed = _kind_of(own, kind) if own else None
    quantises = own is not None and not accelerator and _may_be_quantised(own)
    files = _users_model(own, record, fed, quantises) if own else _example_model(name)
    for path, content in files.items():
        if (folder / path).exists() and (folder / path).read_bytes() != content and not path.endswith((".toml", ".md")):
            raise EdgeError("another file of this name is in the way", where=str(folder / path), fix="rename one")

    prefix = c_prefix(name)
    files["dodo.py"] = _render("dodo.py.j2")
    template = "linux_target.toml.j2" if is_linux else "target.toml.j2"
    files[f"targets/{board}.toml"] = _render(
        template, name=board, board=described, backend=backend, accelerator=accelerator, model=name, app=_APP
    )
    files[f"{_APP}/main.c"] = _render(
        "main.c.j2", prefix=prefix, PREFIX=prefix.upper(), kind=fed and fed.name, tables=_tables_of(own, fed)
    )
    files[".gitignore"] = _render("gitignore.j2")

    kept = [path for path in files if (folder / path).exists()]
    for path, content in files.items():
        if path not in kept:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
        if path.count("/") < 2 or path.startswith(_APP):
            print(f"{'kept ' if path in kept else 'wrote'} {folder / path}")
    if "dodo.py" in kept and b"project_tasks" not in (folder / "dodo.py").read_bytes():
        print(f"\nAdd these lines to dodo.py:\n\n{files['dodo.py'].decode()}", end="")
    if name == _FLOAT_EXAMPLE:
        print("\nThe example is a PyTorch model: `pip install torch`, or set DOIT_EDGE_PYTHON to a Python that has it.")
    elif own and accelerator and own.format is not accelerator.format:
        print(f"\n{accelerator.compiler} needs calibration data: set `calibration` in {folder / 'models' / name}.toml.")
    elif quantises and not is_linux:
        print(
            f"\nTo make a float network int8, set `calibration` in {folder / 'models' / name}.toml,"
            f"\nand `precision` in {folder / 'targets' / board}.toml."
        )
    if accelerator and accelerator.setup:
        print(f"\n{accelerator.setup}")
    if own and (own.format.framework == "mxnet" or own.source.path.suffix.lower() == ".pt"):
        print(f"\nThe file does not record its input: set `shape` in {folder / 'models' / name}.toml.")
    if fed and fed.to_check and f"models/{name}.toml" not in kept:
        tables = " and ".join(f"[{table}]" for table in fed.tables)
        print(f"\nCheck {tables} in {folder / 'models' / name}.toml. {fed.to_check}")
        if not kind:
            stale = "that file" if f"{_APP}/main.c" in kept else f"that file and {folder / _APP / 'main.c'}"
            print(f"By its shape it is a {fed.name} model. If it is not, delete {stale}, and run this with --kind.")
    first = f"flash:{board} --port virtual" if described.emulator else f"build:{board}"
    enter = "" if folder.samefile(".") else f"cd {shlex.quote(str(folder))} && "
    print(f"\nNext: {enter}doit {first}")


def _backend(name: str, board: Board | LinuxBoard, model: Model | None) -> str:
    if model is None:
        return board.backend
    if backend := backend_for(board, model.format):
        return backend
    if model.format.backend:
        what = f"only the {model.format.backend} backend reads this model, and {name} has {board.backend}"
        raise EdgeError(what, where=model.file)
    accelerator = BACKENDS[board.backend].accelerator if board.backend in BACKENDS else None
    fix = f"start with no --model, and then give {accelerator.sources}" if accelerator else ""
    raise EdgeError(f"the {board.backend} backend of {name} cannot read this model", where=model.file, fix=fix)


def _example_model(name: str) -> dict[str, bytes]:
    """Return an example's files, with the labels, test pictures and README (their credits) that all examples share."""
    source = shipped_folder("models")
    wanted = (f"{name}.", f"{name}/", f"train_{name}.py", "digits-", "README.md")
    members = [member for member in walk(str(source)) if member.startswith(wanted)]
    return {f"models/{member}": (source / member).read_bytes() for member in members}


def _kind_of(model: Model, asked: str | None) -> "Kind | None":
    from build_rules.cli.kinds import Kind, recognise

    if model.manifest:
        return Kind("sound", {})
    return recognise(model.source.path if model.format.framework in ("onnx", "tflite") else None, asked)


def _tables_of(model: Model | None, kind: "Kind | None") -> list[str]:
    return ["audio", "trigger"] if model and model.manifest else list(kind.tables) if kind else []


def _users_model(model: Model, backend: Backend, kind: "Kind | None", quantises: bool) -> dict[str, bytes]:
    """Return all the files of the user's model, and a TOML file for it."""
    source = model.source.path
    if fault := name_fault(model.name):
        raise EdgeError(fault, where=str(source), fix="rename the file")
    if source.is_dir():
        parts = [f"{source.name}/{member}" for member in walk(str(source))]
    else:
        require_format(source)
        parts = [source.name, *([model.weights.path.name] if model.weights else [])]
    if model.format.companion:
        parts.append(source.with_suffix(model.format.companion).name)
    if model.format.framework == "onnx":
        from build_rules.model.convert.onnx_file import external_data

        parts += external_data(source)
    files = {f"models/{part}": (source.parent / part).read_bytes() for part in parts}
    if model.manifest:  # It names its model by a path from its own folder.
        named = Path(os.path.relpath(source, model.manifest.parent)).as_posix()
        if named.startswith("../"):
            fix = 'put the model beside it, and give its file\'s name as "model"'
            raise EdgeError("the manifest's model lies outside its folder", where=str(model.manifest), fix=fix)
        files = {f"models/{model.manifest.name}": model.manifest.read_bytes(), f"models/{named}": source.read_bytes()}
    toml = _render(
        "model.toml.j2",
        source=(model.manifest or source).name,
        kind=kind,
        framework=model.format.framework,
        quantises=quantises,
        has_trigger="trigger" in _tables_of(model, kind),
        has_int16=backend.int16,
    )
    return files | {f"models/{model.name}.toml": toml}


def _may_be_quantised(model: Model) -> bool:
    if model.recipe:
        return True
    from build_rules.model.convert import onnx_file
    from build_rules.model.convert.reference import read_signature

    nodes = onnx_file.read(model.source.path).graph.node if model.format.framework == "onnx" else ()
    if any(node.op_type.startswith("TreeEnsemble") for node in nodes):
        return False  # A model with trees stays float32.
    try:
        return read_signature(model.source.path).precision == "float32"
    except EdgeError:  # The build may yet repair the file, as it does scikit-learn's.
        return True


def _render(template: str, **values: object) -> bytes:
    folders = Path(__file__).with_name("templates"), SHIPPED / "apps" / "example"
    jinja = environment(*folders, toml=functools.partial(json.dumps, ensure_ascii=False))
    return jinja.get_template(template).render(**values).encode()
