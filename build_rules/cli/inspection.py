"""`doit-edge inspect`: builds a model for each board in a temporary project, and prints the results."""

import contextlib
import json
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.base.signature import Tensor
from build_rules.cli.boards import backend_for
from build_rules.engine.builder import Builder
from build_rules.engine.console import Console
from build_rules.engine.graph import Graph
from build_rules.model.convert.macs import count_macs
from build_rules.model.convert.reference import read_signature
from build_rules.project.backends import BACKENDS
from build_rules.project.document import Document
from build_rules.project.firmware import board_names
from build_rules.project.linux import LinuxBoard, LinuxTarget
from build_rules.project.load import Project
from build_rules.project.model import Model
from build_rules.project.models import bare_model, declared_model
from build_rules.project.target import Target
from build_rules.project.targets import load_board, load_target
from build_rules.rules.all import nodes_of
from build_rules.rules.verify import estimate_step

_NAME = "model"  # The file's own name might not be valid in a task's name or in C.
_VERDICTS = {  # What it means when each task fails.
    "codegen": "cannot be compiled",
    "firmware": "compiles, but could not be linked here",
    "memory": "does not fit",
}


def inspect(model: Path) -> None:
    path = model.absolute()
    if not path.exists() and not path.suffix.startswith(".py:"):
        raise EdgeError(f"{model} does not exist")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        source = replace(declared_model(Document(path)) if path.suffix == ".toml" else bare_model(path), name=_NAME)
        trials = _trials(source)
        estimates = [estimate_step(target) for target in trials.values() if isinstance(target, Target)]
        builder = Builder(Graph([*nodes_of(Project((source,), tuple(trials.values()))), *estimates]), Console())
        builder.console.out = None
        try:
            if source.export_task not in builder.graph.nodes:
                _describe_offline(builder, trials.values())
            else:
                builder.make(source.export_task)
                _describe(source.exported)
            for title, target in trials.items():
                verdict = _try(builder, target).replace(f"{source.exported}: ", "").replace(f"{source.file}: ", "")
                print(f"\n{title}: {verdict}", flush=True)
        finally:
            builder.unlock()


def _trials(model: Model) -> dict[str, Target | LinuxTarget]:
    """Make a default target for each board that reads the format. Add an int8 target where that could help."""
    trials = {}
    for board in board_names():
        described = load_board(board)
        if not (backend := backend_for(described, model.format)):
            continue
        # An accelerator always quantises, and a Linux board has enough memory for the float model.
        may_quantise = model.calibration and not BACKENDS[backend].accelerator and not isinstance(described, LinuxBoard)
        for precision in (None, "int8") if may_quantise else (None,):
            file = Path(f"{board}-{precision}.toml" if precision else f"{board}.toml")
            keys = {"board": board, "backend": backend, "models": [_NAME], "precision": precision}
            file.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items() if value))
            trials[f"{board} in {precision}" if precision else board] = load_target(Document(file), {_NAME: model})
    return trials


def _describe(model: Path) -> None:
    signature = read_signature(model)
    rows = [("precision", signature.precision)]
    rows += [(f"input {index}", _tensor(tensor)) for index, tensor in enumerate(signature.inputs)]
    rows += [(f"output {index}", _tensor(tensor)) for index, tensor in enumerate(signature.outputs)]
    if signature.operators:  # A kmodel lists none.
        counts = Counter(signature.operators).most_common()
        rows += [("operators", ", ".join(f"{count} {name}" for name, count in counts))]
        rows += [("multiply-accumulates", _macs(model))]
    for heading, text in rows:
        print(f"{heading:<22}{text}", flush=True)


def _describe_offline(builder: Builder, targets: Iterable[Target | LinuxTarget]) -> None:
    """Describe a Cambricon offline model. Only a target with the right card can read its twins file."""
    for target in targets:
        with contextlib.suppress(EdgeError):
            description = target.models[0].exported
            builder.make(*builder.graph.makers.of(description.as_posix()))
            _describe(description)
            return


def _macs(model: Path) -> str:
    try:
        return f"{count_macs(model):,}"
    except Exception as error:  # onnxruntime has no common error type, and the boards' verdicts will say more.
        return f"unknown: {str(error).partition(chr(10))[0][:100]}"


def _tensor(tensor: Tensor) -> str:
    shape = ", ".join(str(size or "?") for size in tensor.shape)
    quantisation = f", scale {tensor.scale:.6g}, zero point {tensor.zero_point}" if tensor.scale else ""
    return f'"{tensor.name}" {tensor.dtype}[{shape}]{quantisation}'


def _try(builder: Builder, target: Target | LinuxTarget) -> str:
    # On Linux, the stages after `codegen` do not depend on the model.
    for task in ["codegen"] if isinstance(target, LinuxTarget) else _VERDICTS:
        try:
            builder.make(f"{task}:{target.name}")
        except EdgeError as error:
            return f"{_VERDICTS[task]}\n  {error}".replace(f" in {target.file}", " in the target's file")
    if isinstance(target, LinuxTarget):
        return f"compiles, with {target.backend}"
    regions = json.loads(target.output("memory.json").read_bytes())["regions"]
    uses = [f"{each['name']} {each['used']:,} of {each['length']:,} bytes" for each in regions if each["used"]]
    return "\n  ".join(["fits, with the built-in app", *uses, *_estimate(builder, target)])


def _estimate(builder: Builder, target: Target) -> list[str]:
    try:
        builder.make(estimate_step(target).name)
    except EdgeError as error:
        return [f"there is no estimate of its time: {error.what}"]
    return target.output("estimate.txt").read_text(encoding="utf-8").splitlines()
