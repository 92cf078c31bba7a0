"""The steps that convert a model and work out its expected outputs. All the targets that use it share them."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from build_rules.engine.step import Input, Step
from build_rules.project.model import Model
from build_rules.rules.sources import INTERPRETERS, framework_tool, sample_data, source_inputs, users_inputs
from build_rules.tools.environments import NNCASE, ONNX2TF, TENSORFLOW
from build_rules.tools.flex import FLEX
from build_rules.tools.identity import Tool
from build_rules.tools.programs import Package

MODEL_TASKS = {kind: f"Write a model to build/models/ as .{kind}, and check it" for kind in ("onnx", "tflite")}
MODEL_TASKS["int8"] = "Quantise a model to int8 on its calibration data, and check it"
_READERS = [*INTERPRETERS, Package("pillow")]


def model_steps(model: Model) -> Iterator[Step]:
    """Convert a source to ONNX, TFLite and int8. Its framework exports it once, and the other steps read that file."""
    first, recipe = model.format.exports, model.recipe
    answered = {"answered": model.probes} if model.probes else {}
    yield Step(
        name=f"{first}:{model.name}",
        doc=MODEL_TASKS[first],
        action="build_rules.model.convert." + ("export:from_framework" if recipe else f"{first}_file:prepare"),
        inputs=source_inputs(model),
        outputs={"model": model.exported, **answered},
        options={"recipe": recipe} if recipe else {"shapes": model.shapes, "file": model.file},
        tools=[*INTERPRETERS, framework_tool(model)] if recipe else INTERPRETERS,
    )
    if model.unrolled != model.exported:
        yield _unrolled_step(model)
    other = "tflite" if first == "onnx" else "onnx"
    yield Step(
        name=f"{other}:{model.name}",
        doc=MODEL_TASKS[other],
        action=f"build_rules.model.convert.export:{other}_from_{first}",
        # Staged under the exported file's name, which messages quote.
        inputs={"source": Input(model.unrolled, model.exported.as_posix()), **answered},
        outputs={"model": model.output(f"{model.name}.{other}")},
        tools=[*INTERPRETERS, ONNX2TF if first == "onnx" else TENSORFLOW],
    )
    yield _int8_step(replace(model, precision="int8"), f"int8:{model.name}", MODEL_TASKS["int8"])
    yield source_answers_step(model)


def _unrolled_step(model: Model) -> Step:
    """An ONNX file is unrolled as it is. TFLite's loops are unrolled by the framework, in a second export."""
    is_onnx = model.format.exports == "onnx"
    return Step(
        name=f"_unrolled:{model.name}",
        action="build_rules.model.convert.export:" + ("unrolled_from_onnx" if is_onnx else "unrolled_from_framework"),
        inputs={"exported": Input(model.exported), **({} if is_onnx else source_inputs(model))},
        outputs={"model": model.unrolled},
        options={} if is_onnx else {"recipe": model.recipe},
        tools=INTERPRETERS if is_onnx else [*INTERPRETERS, framework_tool(model)],
    )


def _int8_step(model: Model, name: str, doc: str = "") -> Step:
    source = model.converted
    data = users_inputs(calibration=model.calibration, test=model.test, labels=model.labels)
    is_own_format = source == model.exported
    stem = ".int8" if is_own_format else f"{model.tag}.whole"
    return Step(
        name=name,
        doc=doc,
        action="build_rules.model.int8.action:to_int8",
        inputs={"source": Input(source), **({} if is_own_format else {"exported": Input(model.exported)}), **data},
        outputs={
            "model": model.output(f"{model.name}{stem}{source.suffix}"),
            "deployed": model.deployed,
            "report": model.int8_findings,
        },
        options={
            "preprocessing": model.preprocessing,
            "min_cosine": model.gates.min_cosine,
            "settings": model.quantise,
            **_goals(model),
        },
        tools=[*_READERS, TENSORFLOW] if source.suffix == ".tflite" and model.calibration else _READERS,
    )


def _goals(model: Model) -> dict[str, object]:
    """What int16 = "auto" aims at. A change of any other gate does not quantise the model again."""
    if model.quantise.int16 != "auto":
        return {}
    gates = replace(model.gates, min_hits=None, max_false_triggers=None)
    counts_boxes = gates.min_boxes_kept or gates.max_boxes_added is not None
    return {"goals": gates, **({"detect": model.detect} if counts_boxes else {})}


def _variant_steps(model: Model) -> Iterator[Step]:
    """The extra conversions that a target of an interpreting backend may need for its precision or format."""
    name = f"_narrow:{model.name}{model.variant}"
    if model.precision in ("float16", "dynamic"):
        yield Step(
            name=name,
            action="build_rules.model.convert.weights:narrow_weights",
            inputs={"source": Input(model.converted), **_sample_inputs(model)},
            outputs={"model": model.deployed},
            options={
                "precision": model.precision,
                "preprocessing": model.preprocessing,
                "min_cosine": model.gates.min_cosine,
            },
            tools=_readers(model),
        )
    elif model.precision == "int8" and model.converted != model.exported:
        yield _int8_step(model, name)
    if model.has_own_source_answers and model.source_answers != model.expected:
        yield source_answers_step(model)


def reference_steps(model: Model, compilers: Sequence[str]) -> Iterator[Step]:
    """Run the reference interpreter on a model at a target's precision, for the self-test and for `verify`.

    The tasks in `compilers` go first. They list every unsupported operator, where the interpreter names only one.
    """
    runtime = {"runtime": model.runtime} if model.runtime else {}
    yield from _variant_steps(model)
    for kind, outputs, options in (
        ("selftest", {"folder": f"{model.selftest}/"}, {"precision": model.precision}),
        ("expected", {"archive": str(model.expected)}, {}),
    ):
        yield Step(
            name=f"_{kind}:{model.name}{model.variant}",
            action=f"build_rules.model.accuracy.expected:write_{kind}",
            inputs={"model": Input(model.deployed), **_sample_inputs(model)},
            outputs=outputs,
            options={"preprocessing": model.preprocessing, **options, **runtime},
            tools=_readers(model),
            after=compilers,
        )


def source_answers_step(model: Model) -> Step:
    """Run the source on the test samples, in its own framework if it has one."""
    recipe = model.recipe
    frameworks = [framework_tool(model)] if recipe else []
    model_file = model.converted if recipe else model.exported  # With a framework, it only gives the outputs' shapes.
    return Step(
        name=model.source_task,
        action="build_rules.model.accuracy.expected:write_expected",
        inputs={"model": Input(model_file), **_sample_inputs(model), **(source_inputs(model) if recipe else {})},
        outputs={"archive": model.output(f"source{model.tag}.npz")},
        options={"preprocessing": model.preprocessing, "recipe": recipe},
        tools=[*_readers(model), *frameworks],
    )


def _readers(model: Model) -> list[Tool]:
    """The tools that run the model's deployed file. A kmodel needs nncase's simulator."""
    return [*_READERS, *([NNCASE] if model.deployed.suffix == ".kmodel" else [FLEX] if model.flex else [])]


def _sample_inputs(model: Model) -> dict[str, Input]:
    return {"exported": Input(model.exported), **sample_data(model)}
