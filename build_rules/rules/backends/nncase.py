"""The backend `nncase`, which compiles the models to kmodels for the K210, and those to C."""

from collections.abc import Iterator
from pathlib import Path

from build_rules.engine.step import Input, Step
from build_rules.project.formats import CAFFE
from build_rules.project.model import Model, Named
from build_rules.project.target import Target
from build_rules.rules.codegen import Rule, codegen_step
from build_rules.rules.model import source_answers_step
from build_rules.rules.sources import INTERPRETERS, source_inputs, users_inputs
from build_rules.tools.environments import NNCASE
from build_rules.tools.programs import Package


def _kmodel_step(target: Target) -> Step:
    """Compile the target's models for the KPU, and compare each with its float model."""
    models = {model.name: model for model in target.models}
    caffe = {name: model for name, model in models.items() if model.format is CAFFE}

    def each(role: str, among: dict[str, Model] = models) -> dict[str, Input]:
        paths: dict[str, Named | None] = {name: getattr(model, role) for name, model in among.items()}
        return users_inputs(**paths)

    files = [f"{name}.kmodel{end}" for name in models for end in ("", ".json")]
    return Step(
        name=f"kmodel:{target.name}",
        doc="Compile a target's models with nncase, show where each layer runs, and check the result",
        action="build_rules.backends.nncase.build:write_kmodels",
        inputs={
            "exported": {name: model.unrolled for name, model in models.items()},
            "prototxts": each("source", caffe),
            "caffemodels": each("weights", caffe),
            **{role: each(role) for role in ("calibration", "test", "labels")},
        },
        outputs={"report": target.output("placement.json"), **{file: target.output(file) for file in files}},
        options={
            "formats": {name: model.format.framework for name, model in models.items()},
            "preprocessing": {name: model.preprocessing for name, model in models.items()},
            "gates": {name: model.gates for name, model in models.items()},
            "cpu_convolutions": target.cpu_convolutions,
            "target_file": target.file,
        },
        tools=[NNCASE, *INTERPRETERS, Package("pillow")],
    )


def _codegen_step(target: Target) -> Step:
    inputs: dict[str, Path | dict[str, Path]] = {
        "kmodels": {model.name: model.deployed for model in target.models},
        "interfaces": {model.name: target.output(f"{model.name}.kmodel.json") for model in target.models},
        "placement": target.output("placement.json"),
        "sources": {model.name: model.exported for model in target.models},
    }
    return codegen_step(
        target, "nncase.emit", inputs, [Package(name) for name in ("numpy", "onnx", "tflite", "jinja2")]
    )


def _source_steps(model: Model) -> Iterator[Step]:
    """Open a source that only nncase reads."""
    is_caffe = model.format is CAFFE
    yield Step(
        name=model.export_task,
        action="build_rules.backends.nncase.build:" + ("unquantised_from_caffe" if is_caffe else "check_ready"),
        inputs=source_inputs(model),
        outputs={"model": model.exported},
        options={"preprocessing": model.preprocessing} if is_caffe else {},
        tools=[NNCASE] if is_caffe else [],
    )
    yield source_answers_step(model)


RULE = Rule(lambda target: [_kmodel_step(target), _codegen_step(target)], _source_steps)
