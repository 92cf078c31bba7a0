"""The backend `cambricon`, which compiles the models to offline models for a card, and writes the C that runs them."""

from collections.abc import Iterator

from build_rules.engine.step import Group, Input, Node, Step
from build_rules.platforms.linux.runtime import Kit
from build_rules.project.cambricon import CardModel
from build_rules.project.formats import CAFFE, CAMBRICON
from build_rules.project.linux import LinuxTarget
from build_rules.rules.codegen import Rule, codegen_step
from build_rules.rules.sources import INTERPRETERS, framework_tool, sample_data, source_inputs, users_inputs
from build_rules.tools.cambricon import VendorEnvironment
from build_rules.tools.programs import Package

_PACKAGE = "build_rules.backends.cambricon"
_READERS = [*INTERPRETERS, Package("pillow"), Package("jinja2")]
_NEUWARE = Kit(
    name="neuware",
    variable="NEUWARE_HOME",
    files=("include/cnrt.h", "lib64/libcnrt.so"),
    advice="install Cambricon's CNToolkit 1.x for the board's architecture, and set NEUWARE_HOME to its neuware folder",
)


def _steps(target: LinuxTarget) -> Iterator[Node]:
    """Each model has a step of its own, since the vendor's compiler takes minutes."""
    models = [model for model in target.models if isinstance(model, CardModel)]
    compilers = [_offline_model(target, model) for model in models]
    yield from compilers
    yield Group(f"cambricon:{target.name}", [step.name for step in compilers], "Make a target's offline models")
    inputs = {
        "models": {model.name: model.deployed for model in models},
        "descriptions": {model.name: model.description for model in models},
        "signatures": {model.name: model.signature for model in models},
    }
    yield codegen_step(target, "cambricon", inputs, [Package("numpy"), Package("jinja2")], kit=_NEUWARE.name)


def _offline_model(target: LinuxTarget, model: CardModel) -> Step:
    name = f"_cambricon:{target.name}:{model.name}"
    outputs = {"model": model.deployed, "description": model.description, "signature": model.signature}
    options = {"card": target.board.mlu, "cores": target.mlu_cores, "preprocessing": model.preprocessing}
    if model.format is CAMBRICON:
        source = model.source
        twins = Input(source.path.with_suffix(CAMBRICON.companion), origin=source.origin or model.file)
        inputs = {**source_inputs(model), "twins": twins}
        return Step(name, f"{_PACKAGE}.build:adopt", inputs, outputs, options)
    inputs = {**source_inputs(model), **users_inputs(calibration=model.calibration)}
    outputs["script"] = target.output(f"{model.name}.cambricon.py")
    if model.format is CAFFE:
        return Step(
            name, f"{_PACKAGE}.from_caffe:compile_model", inputs, outputs, options, [VendorEnvironment(), *_READERS]
        )
    return Step(
        name,
        f"{_PACKAGE}.from_torch:compile_model",
        {**inputs, "exported": model.exported, **users_inputs(labels=model.labels)},
        outputs,
        {**options, "recipe": model.recipe},
        [VendorEnvironment(), framework_tool(model), *_READERS],
    )


def _answers(model: CardModel) -> Iterator[Step]:
    actions = ("loose_selftest", "loose_expected") if model.has_reference else ("bare_selftest", "no_expected")
    outputs = ({"folder": f"{model.selftest}/"}, {"archive": f"{model.expected}"})
    for stem, action, output in zip(("_selftest", "_expected"), actions, outputs, strict=True):
        yield Step(
            name=f"{stem}:{model.name}{model.variant}",
            action=f"{_PACKAGE}.answers:{action}",
            inputs={"exported": model.exported, **sample_data(model)},
            outputs=output,
            options={"preprocessing": model.preprocessing},
            tools=_READERS,
        )


RULE = Rule(_steps, reference_steps=lambda model, _: _answers(model), libraries=lambda target: (_NEUWARE,))
