"""Handles Flex operators: TensorFlow kernels that the converter leaves in a TFLite file where TFLite has none."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ai_edge_litert import schema_py_generated as schema

from build_rules.base.errors import EdgeError
from build_rules.model.convert import framework_process
from build_rules.model.convert.interpreters import Reference, one_at_a_time
from build_rules.model.convert.tflite_edit import builtin_of, edit_tflite, replace_input, widen_first
from build_rules.model.convert.tflite_file import has_state
from build_rules.model.samples.values import Array
from build_rules.tools import identity
from build_rules.tools.flex import FLEX, VERSION

# Versions of operators, from tflite/converter/tools/versioning/op_version.cc.
_DENSE_BY_CHANNEL, _DENSE_IN_FLOAT, _DEQUANTIZE_BY_CHANNEL = 12, 6, 5


def advice(operators: Sequence[str]) -> str:
    """Return advice on how to avoid these Flex operators."""
    if any("TensorList" in name for name in operators):
        return "give each loop's results a fixed shape, or set unroll=True in recurrent layers"
    return "replace those operators in the model"


def refusal(subject: str, operators: Sequence[str], target_file: str = "") -> EdgeError:
    """`target_file` names a target that could set `flex = true`, if there is one."""
    target = "to this target" if target_file else "to a target whose backend is litert"
    return EdgeError(
        f"{subject} needs Flex operators, which LiteRT lacks: {', '.join(operators)}",
        where=target_file,
        details=[f"they are TensorFlow's own, and its interpreter (version {VERSION}) takes 700 MB on the board"],
        fix=f"add `flex = true` {target}, which bundles that; or {advice(operators)}",
    )


def suit_interpreter(model: schema.ModelT) -> None:
    """Give float weights to dynamic-range dense layers with a scale for each channel. TensorFlow 2.16 lacks them."""
    dense = schema.BuiltinOperator.FULLY_CONNECTED, _DENSE_BY_CHANNEL
    newer = [at for at, code in enumerate(model.operatorCodes) if (builtin_of(code), code.version) == dense]
    for graph in model.subgraphs:
        widened: dict[int, int] = {}
        for operator in [each for each in graph.operators or () if each.opcodeIndex in newer]:
            if (weights := int(operator.inputs[1])) not in widened:
                widened[weights] = widen_first(model, graph, weights, _DEQUANTIZE_BY_CHANNEL)
            replace_input(operator, 1, widened[weights])
    for at in newer:
        model.operatorCodes[at].version = _DENSE_IN_FLOAT


def flex_reference(model: Path, operators: Sequence[str], slack: tuple[float, ...]) -> Reference:
    """Run a model on this machine, on the version of TensorFlow that a bundle carries.

    That version is installed only for the build steps of a target with `flex = true`.
    """
    if FLEX.name not in identity.prepared:
        raise refusal(model.name, operators)

    def run_many(columns: Sequence[Array]) -> list[Array]:
        with tempfile.TemporaryDirectory() as folder:
            copy = shutil.copyfile(model, Path(folder, model.name))
            with edit_tflite(copy) as tree:
                suit_interpreter(tree)
            options = {"model": copy, "stateful": has_state(model)}
            return framework_process.run_samples(FLEX.name, "flex_interpreter:answer", columns, **options)

    return Reference(f"tensorflow-lite {VERSION}", one_at_a_time(run_many), slack, run_many)
