"""Running a target's models: against the reference, or on the user's samples."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from build_rules.engine.step import Command, Flag, Step
from build_rules.platforms import catalog
from build_rules.project.model import Model, Target
from build_rules.rules.flash import PORT
from build_rules.rules.image import hardware, serving_image
from build_rules.tools.programs import Package

INFER_FLAGS = (
    Flag("input", "a picture, a .npy, .npz or .bin file, or a folder of them", "path"),
    Flag("output", "a .npz file for the outputs", "path"),
    Flag("model", "which of the target's models, if it has several"),
    Flag("stream", "keep the model's state from one sample to the next", "switch"),
)


def verify_steps(target: Target) -> Iterator[Command]:
    """Offer `verify:T`, which is cached unless it is given a port, and `infer:T`."""
    image, codegen = serving_image(target), target.output("codegen")
    device = {"hardware": hardware(target), "firmware": image.firmware}
    emulated = Step(
        name=f"verify:{target.name}",
        action="build_rules.verify.check:verify",
        inputs={
            "files": image.files,
            **answers_of(target.models, codegen),
            "objects": {model.name: target.output("objects") / "models" / model.prefix for model in target.models},
        },
        outputs={"report": target.output("verify.json")},
        options={
            **device,
            "stack": target.memory.stack,
            **gates_of(target.models),
        },
        tools=[*catalog.emulator(target.board).tools, Package("numpy")],
    )
    yield Command(
        name=emulated.name,
        doc="Run a target's firmware, and compare it with the reference interpreter",
        action="build_rules.verify.check:verify",
        options={**emulated.inputs, **emulated.outputs, **emulated.options},
        flags=[PORT],
        without_flags=emulated,
    )
    yield Command(
        name=f"infer:{target.name}",
        doc="Run a target's model on your samples",
        action="build_rules.verify.infer:infer",
        needs=[image.task],
        options={**device, "files": image.files, "models": target.models, "codegen": codegen},
        flags=[*INFER_FLAGS, PORT],
    )


def answers_of(models: Sequence[Model], codegen: Path) -> dict[str, dict[str, Path]]:
    """The inputs of `verify` that tell what each model should answer, on any kind of board."""
    return {
        "descriptions": {model.name: codegen / f"{model.prefix}.json" for model in models},
        "expected": {model.name: model.expected for model in models},
        "source_answers": {model.name: model.source_answers for model in models},
        "deployed": {model.name: model.deployed for model in models},
        "exported": {model.name: model.exported for model in models},
        "labels": {model.name: model.labels.path for model in models if model.labels},
    }


def gates_of(models: Sequence[Model]) -> dict[str, object]:
    return {
        "gates": {model.name: model.gates for model in models},
        "model_files": {model.name: model.file for model in models},
    }
