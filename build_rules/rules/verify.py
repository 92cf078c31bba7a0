"""Declares the tasks that run a microcontroller's models: `verify:T`, `infer:T`, and the check before shipping."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from build_rules.engine.step import Command, Flag, Node, Step
from build_rules.platforms import catalog
from build_rules.project.model import Model, Target
from build_rules.rules.firmware import link_inputs
from build_rules.rules.flash import PORT, self_test_task
from build_rules.rules.image import hardware, runnable_task, serving_image
from build_rules.rules.memory import larger_flash
from build_rules.rules.sources import INTERPRETERS
from build_rules.tools.programs import Package

INFER_FLAGS = (
    Flag("input", "a picture, a .npy, .npz or .bin file, or a folder of them", "path"),
    Flag("output", "a .npz file for the outputs", "path"),
    Flag("model", "which of the target's models, if it has several"),
    Flag("stream", "keep the model's state from one sample to the next", "switch"),
)


def verify_steps(target: Target) -> Iterator[Node]:
    """`verify:T` is a cached step unless it is given a port."""
    image, codegen, runnable = serving_image(target), target.output("codegen"), _runnable_step(target)
    files = [target.output("runnable")]
    device = {"hardware": hardware(target), "firmware": image.firmware}
    # A target that does not fit its chip has no image, and yet its models can run in the emulator.
    wants = [] if target.needs_harness else [image.task]
    emulator = [*catalog.emulator(target.board).tools, Package("numpy")]
    answers = answers_of(target.models, codegen)
    yield runnable
    yield Step(
        name=self_test_task(target),
        doc="Run each model's self-test sample in the emulator",
        action="build_rules.verify.self_test:check",
        inputs={
            "folder": files[0],
            "descriptions": answers["descriptions"],
            "deployed": answers["deployed"],
            "selftests": {model.name: model.selftest for model in target.models},
        },
        options={"hardware": hardware(target)},
        tools=[*emulator, *INTERPRETERS],
    )
    emulated = Step(
        name=f"verify:{target.name}",
        action="build_rules.verify.check:verify",
        inputs={
            "files": files,
            **answers,
            "objects": {model.name: target.output("objects") / "models" / model.prefix for model in target.models},
        },
        outputs={"report": target.output("verify.json")},
        options={**device, "stack": target.memory.stack, **gates_of(target.models)},
        tools=emulator,
    )
    yield Command(
        name=emulated.name,
        doc="Run a target's firmware, and compare it with the reference interpreter",
        action="build_rules.verify.check:verify",
        wants=wants,
        options={**emulated.inputs, **emulated.outputs, **emulated.options},
        flags=[PORT],
        without_flags=emulated,
    )
    yield Command(
        name=f"infer:{target.name}",
        doc="Run a target's model on your samples",
        action="build_rules.verify.infer:infer",
        needs=[runnable.name],
        wants=wants,
        options={**device, "files": files, "models": target.models, "codegen": codegen},
        flags=[*INFER_FLAGS, PORT],
    )


def _runnable_step(target: Target) -> Step:
    board, memory = target.board, target.memory
    return Step(
        name=runnable_task(target),
        action="build_rules.platforms.runnable:make_image",
        inputs={"elf": serving_image(target).folder / "firmware.elf", **link_inputs(target, "builtin")},
        outputs={"folder": f"{target.output('runnable')}/"},
        options={
            "board": board,
            "flash_size": target.flash_size,
            "larger_flash": larger_flash(target),
            "heap": 0 if target.needs_harness else memory.heap,
            "stack": memory.stack,
            "file": target.file,
        },
        tools=[*catalog.build_tools(board), *catalog.flasher(board).tools, Package("jinja2"), Package("pyelftools")],
        # `memory:T` then reports an overflow of the same link, under the name that users know.
        after=[] if target.needs_harness else [f"memory:{target.name}"],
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
