"""From models to C."""

from collections.abc import Iterator

from build_rules.engine.step import Step
from build_rules.platforms import catalog
from build_rules.project.model import Target
from build_rules.rules.sources import TVM_COMPILER
from build_rules.tools.programs import Package

_DOC = "Compile a target's models to C"


def codegen_steps(target: Target) -> Iterator[Step]:
    """Turn the target's models into C, by its board's backend."""
    yield catalog.look_up("backend", target.board.backend, {"tvm": _with_tvm, "nncase": _from_kmodels})(target)


def _with_tvm(target: Target) -> Step:
    return Step(
        name=f"codegen:{target.name}",
        doc=_DOC,
        action="build_rules.backends.tvm.codegen:generate",
        inputs={
            "models": {model.name: model.deployed for model in target.models},
            "sources": {model.name: model.exported for model in target.models},
        },
        outputs={"folder": f"{target.output('codegen')}/"},
        options={
            "isa": target.board.isa,
            "prefer": target.prefer,
            "preprocessing": {model.name: model.preprocessing for model in target.models},
        },
        tools=TVM_COMPILER,
    )


def _from_kmodels(target: Target) -> Step:
    return Step(
        name=f"codegen:{target.name}",
        doc=_DOC,
        action="build_rules.backends.nncase.emit.codegen:generate",
        inputs={
            "kmodels": {model.name: target.output(f"{model.name}.kmodel") for model in target.models},
            "interfaces": {model.name: target.output(f"{model.name}.kmodel.json") for model in target.models},
            "placement": target.output("placement.json"),
            "sources": {model.name: model.exported for model in target.models},
        },
        outputs={"folder": f"{target.output('codegen')}/"},
        options={"preprocessing": {model.name: model.preprocessing for model in target.models}},
        tools=[Package(name) for name in ("numpy", "onnx", "tflite", "jinja2")],
    )
