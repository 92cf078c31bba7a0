"""The action of `codegen:T` for the backend `litert`."""

from collections.abc import Mapping
from pathlib import Path

from ai_edge_litert import schema_py_generated as schema

from build_rules.backends.interpreted.files import Interpreter, copy_into_bundle, measured_outputs, write_interface
from build_rules.backends.litert.libraries import LITERT, TENSORFLOW
from build_rules.backends.litert.ports import pin_ports
from build_rules.base.result import Result
from build_rules.model.c_interface.model_files import check_names
from build_rules.model.convert import flex, tflite_file
from build_rules.model.convert.parity import load_probes, require_parity
from build_rules.model.convert.reference import open_reference, read_signature
from build_rules.model.convert.tflite_complex import with_ffts_for_litert
from build_rules.model.convert.tflite_detection import partly_written
from build_rules.model.convert.tflite_edit import builtin_of, edit_tflite
from build_rules.platforms.linux.needs import Needs, write_needs
from build_rules.project.model import Preprocessing

_TEMPLATES = Path(__file__).with_name("templates")
_LITERT = Interpreter(f"LiteRT {LITERT.version}", _TEMPLATES / "edge_litert.c")
_FLEX = Interpreter(f"TensorFlow {TENSORFLOW.version}", _TEMPLATES / "edge_flex.c")
_FILTERING = (schema.BuiltinOperator.CONV_2D, schema.BuiltinOperator.FULLY_CONNECTED)


def generate(
    *,
    models: dict[str, Path],
    sources: dict[str, Path],
    folder: Path,
    preprocessing: dict[str, Preprocessing],
    allow_flex: bool,
    target_file: str,
    probes: Mapping[str, Path] = {},
) -> Result:
    """TensorFlow is bundled only if a model needs it. `probes` has the frameworks' answers: see `Model.probes`."""
    check_names(models)
    flex_operators = {name: tflite_file.flex_operators(model) for name, model in models.items()}
    for name, operators in flex_operators.items():
        if operators and not allow_flex:
            raise flex.refusal(f'"{name}"', operators, target_file)

    lines = []
    for name, model in models.items():
        signature, operators = read_signature(model), flex_operators[name]
        outputs = measured_outputs(signature, open_reference(model, interpreted=True), preprocessing[name].file)
        file = copy_into_bundle(model, folder, name, ".tflite")
        file.write_bytes(with_ffts_for_litert(file.read_bytes()))
        with edit_tflite(file) as tree:
            rows = partly_written(tree)
            indices, builtin_kernels = pin_ports(tree, outputs), _has_uint8_filters(tree)
            if operators:
                flex.suit_interpreter(tree)
        about = write_interface(
            name,
            signature.inputs,
            outputs,
            file=file,
            interpreter=_FLEX if operators else _LITERT,
            source=sources[name],
            preprocessing=preprocessing[name],
            indices=indices,
            variable_flags=tflite_file.variable_flags(file),
            builtin_kernels=builtin_kernels,
            stateful=tflite_file.has_state(model),
            partly_written=rows,
        )
        lines.append(f"{name}: {signature.precision}, {about}" + f" for {', '.join(operators)}" * bool(operators))
        if operators and name in probes:  # No interpreter could check the conversion when it was made.
            parity = require_parity(open_reference(sources[name]), *load_probes(probes[name]), "tensorflow")
            lines.append(f"{name}: its conversion is {parity}")
    runtimes = {(TENSORFLOW if operators else LITERT).name for operators in flex_operators.values()}
    write_needs(Needs(runtimes=tuple(sorted(runtimes))), folder)
    return Result("\n".join(lines))


def _has_uint8_filters(model: schema.ModelT) -> bool:
    """Say whether a layer has uint8 weights. XNNPACK on Arm rounds those so coarsely that `verify` can fail."""
    return any(
        builtin_of(model.operatorCodes[operator.opcodeIndex]) in _FILTERING
        and graph.tensors[operator.inputs[1]].type == schema.TensorType.UINT8
        for graph in model.subgraphs
        for operator in graph.operators or ()
    )
