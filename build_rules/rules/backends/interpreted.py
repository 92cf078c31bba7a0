"""The backends `litert` and `onnxruntime`, whose bundles carry the models' files and a library that interprets them."""

from collections.abc import Iterator
from pathlib import Path

from build_rules.backends.litert.libraries import LITERT, TENSORFLOW
from build_rules.backends.onnxruntime.library import ONNXRUNTIME
from build_rules.engine.step import Step
from build_rules.project.linux import LinuxTarget
from build_rules.rules.linux_backend import Backend
from build_rules.rules.sources import INTERPRETERS
from build_rules.tools.flex import FLEX
from build_rules.tools.programs import Package


def _codegen_step(target: LinuxTarget, inputs: dict[str, dict[str, Path]], options: dict[str, object]) -> Step:
    return Step(
        name=f"codegen:{target.name}",
        doc="Write the C interface of a target's models",
        action=f"build_rules.backends.{target.backend}.codegen:generate",
        inputs={
            "models": {model.name: model.deployed for model in target.models},
            "sources": {model.name: model.exported for model in target.models},
            **inputs,
        },
        outputs={"folder": f"{target.output('codegen')}/"},
        options={"preprocessing": {model.name: model.preprocessing for model in target.models}, **options},
        tools=[*INTERPRETERS, Package("jinja2"), *([FLEX] if target.flex else [])],
    )


def _litert_steps(target: LinuxTarget) -> Iterator[Step]:
    probes = {model.name: model.probes for model in target.models if model.probes and target.flex}
    yield _codegen_step(target, {"probes": probes}, {"allow_flex": target.flex, "target_file": target.file})


def _onnxruntime_steps(target: LinuxTarget) -> Iterator[Step]:
    yield _codegen_step(target, {}, {})


ON_LITERT = Backend(_litert_steps, lambda target: [LITERT, TENSORFLOW] if target.flex else [LITERT])
ON_ONNXRUNTIME = Backend(_onnxruntime_steps, lambda target: [ONNXRUNTIME])
