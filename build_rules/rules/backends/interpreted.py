"""The backends `litert` and `onnxruntime`, whose bundles hold the model files and an interpreter for them."""

from collections.abc import Iterator

from build_rules.backends.litert.libraries import LITERT, TENSORFLOW
from build_rules.backends.onnxruntime.library import ONNXRUNTIME
from build_rules.engine.step import Step
from build_rules.project.linux import LinuxTarget
from build_rules.rules.codegen import Rule, codegen_step, model_files
from build_rules.rules.sources import INTERPRETERS
from build_rules.tools.flex import FLEX
from build_rules.tools.identity import Tool
from build_rules.tools.programs import Package

_TOOLS = [*INTERPRETERS, Package("jinja2")]


def _litert(target: LinuxTarget) -> Iterator[Step]:
    probes = {model.name: model.probes for model in target.models if model.probes and target.flex}
    inputs = {**model_files(target), "probes": probes}
    tools: list[Tool] = [*_TOOLS, *([FLEX] if target.flex else [])]
    yield codegen_step(target, "litert", inputs, tools, allow_flex=target.flex, target_file=target.file)


def _onnxruntime(target: LinuxTarget) -> Iterator[Step]:
    yield codegen_step(target, "onnxruntime", model_files(target), _TOOLS)


ON_LITERT = Rule(_litert, libraries=lambda target: [LITERT, TENSORFLOW] if target.flex else [LITERT])
ON_ONNXRUNTIME = Rule(_onnxruntime, libraries=lambda target: [ONNXRUNTIME])
