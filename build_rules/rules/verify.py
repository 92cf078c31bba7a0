"""Declares `verify:T` and `infer:T` for any kind of board, and a microcontroller's check before shipping."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from build_rules.engine.step import Command, Flag, Node, Step
from build_rules.platforms import catalog
from build_rules.project.linux import LinuxTarget
from build_rules.project.model import Model, Named
from build_rules.project.target import Target
from build_rules.rules.firmware import link_inputs
from build_rules.rules.flash import PORT, self_test_task
from build_rules.rules.image import hardware, runnable_task
from build_rules.rules.memory import larger_flash
from build_rules.rules.sources import INTERPRETERS
from build_rules.tools.identity import Tool
from build_rules.tools.programs import Package

_INFER_FLAGS = (
    Flag("input", "a picture, a sound, CSV, .npy, .npz or .bin file, or a folder of them", "path"),
    Flag("output", "a .npz file for the outputs", "path"),
    Flag("draw", "a picture or a folder, for the input with a detector's boxes on it", "path"),
    Flag("model", "which of the target's models, if it has several"),
    Flag(
        "stream",
        "feed each recording through from start to end; keep the model's state between other samples",
        "switch",
    ),
)


def verify_steps(target: Target) -> Iterator[Node]:
    """Declare the tasks that run a microcontroller's models."""
    runnable, emulator = target.output("runnable"), catalog.emulator(target.board).tools
    device = {"hardware": hardware(target), "firmware": "harness" if target.needs_harness else "shipped"}
    objects = {model.name: target.output("objects") / "models" / model.prefix for model in target.models}
    metered = [*emulator, *catalog.emulator(target.board).meter]
    emulated = verify_step(target, [runnable], objects, metered, **device, stack=target.memory.stack)
    yield _runnable_step(target)
    yield Step(
        name=self_test_task(target),
        doc="Run each model's self-test sample in the emulator",
        action="build_rules.verify.self_test:check",
        inputs={
            "folder": runnable,
            "descriptions": emulated.inputs["descriptions"],
            "deployed": emulated.inputs["deployed"],
            "selftests": {model.name: model.selftest for model in target.models},
        },
        options={"hardware": hardware(target)},
        tools=[*emulator, *INTERPRETERS],
    )
    # A target that does not fit its chip has no image, and yet its models can run in the emulator.
    wants = [] if target.needs_harness else [f"image:{target.name}"]
    yield from run_commands(target, emulated, [runnable_task(target)], device, PORT, wants)


def estimate_step(target: Target) -> Step:
    """Declare a step that only estimates the time of the target's first model, and writes that in words."""
    model, emulator = target.models[0], catalog.emulator(target.board)
    return Step(
        name=f"_estimate:{target.name}",
        action="build_rules.verify.duration:describe",
        inputs={
            "folder": target.output("runnable"),
            "description": target.output("codegen") / f"{model.prefix}.json",
            "selftest": model.selftest,
        },
        outputs={"words": target.output("estimate.txt")},
        options={"hardware": hardware(target)},
        tools=[*emulator.tools, *emulator.meter, Package("numpy")],
    )


def _runnable_step(target: Target) -> Step:
    board, memory = target.board, target.memory
    elf = target.output("harness/firmware.elf" if target.needs_harness else "firmware.elf")
    return Step(
        name=runnable_task(target),
        action="build_rules.platforms.runnable:make_image",
        inputs={"elf": elf, **link_inputs(target, "builtin")},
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


def verify_step(
    target: Target | LinuxTarget,
    files: Sequence[Path],
    objects: Mapping[str, Path],
    emulator: Sequence[Tool],
    **device: object,
) -> Step:
    """Declare `verify:T` as a cached step, which runs the firmware in `files` without a board."""
    models = target.models
    return Step(
        name=f"verify:{target.name}",
        action="build_rules.verify.check:verify",
        inputs={
            "files": files,
            "descriptions": {model.name: target.output("codegen") / f"{model.prefix}.json" for model in models},
            "expected": {model.name: model.expected for model in models},
            "source_answers": {model.name: model.source_answers for model in models},
            "deployed": {model.name: model.deployed for model in models},
            "exported": {model.name: model.exported for model in models},
            "labels": {model.name: file.path for model in models if (file := model.labels or model.box_labels)},
            "objects": objects,
            "data": {model.name: data.path for model in models if (data := _played(model))},
        },
        outputs={"report": target.output("verify.json")},
        options={
            **device,
            "max_ms": target.max_ms,
            "target_file": target.file,
            "gates": {model.name: model.gates for model in models},
            "preprocessing": {model.name: model.processing for model in models},
            "interpreted": any(model.runtime for model in models),
        },
        tools=[*emulator, *INTERPRETERS, Package("pillow")],
    )


def _played(model: Model) -> Named | None:
    """The samples that `verify` reads itself. Any TFLite model may have state, and is then streamed."""
    if model.audio or model.sensor or model.trigger:
        return model.test or model.calibration
    return model.test if model.format.exports == "tflite" else None


def run_commands(
    target: Target | LinuxTarget,
    emulated: Step,
    images: Sequence[str],
    device: Mapping[str, object],
    port: Flag,
    wants: Sequence[str] = (),
) -> Iterator[Command]:
    """Declare `verify:T`, which is the step `emulated` unless it is given a port, and `infer:T`."""
    models = target.models
    answers = [f"_expected:{model.name}{model.variant}" for model in models]
    answers += [model.source_task for model in models if model.source_answers != model.expected]
    yield Command(
        name=emulated.name,
        doc="Run a target's firmware, and compare it with the reference interpreter",
        action="build_rules.verify.check:verify",
        needs=[*images, *answers],
        wants=wants,
        options={**emulated.inputs, **emulated.outputs, **emulated.options, **device},
        flags=[port],
        without_flags=emulated if isinstance(target, Target) or target.has_emulator else None,
    )
    yield Command(
        name=f"infer:{target.name}",
        doc="Run a target's model on your samples",
        action="build_rules.verify.infer:infer",
        needs=images,
        wants=wants,
        options={**device, "files": emulated.inputs["files"], "models": models, "codegen": target.output("codegen")},
        flags=[*_INFER_FLAGS, port],
    )
