"""The action of `codegen:T` for the backend `onnxruntime`."""

from pathlib import Path

from build_rules.backends.interpreted.files import Interpreter, copy_into_bundle, measured_outputs, write_interface
from build_rules.backends.onnxruntime.library import ONNXRUNTIME
from build_rules.base.result import Result
from build_rules.model.c_interface.model_files import check_names
from build_rules.model.convert.reference import open_reference, read_signature
from build_rules.platforms.linux.needs import Needs, write_needs
from build_rules.project.model import Preprocessing

_INTERPRETER = Interpreter(
    f"ONNX Runtime {ONNXRUNTIME.version}", Path(__file__).with_name("templates") / "edge_onnxruntime.c"
)


def generate(
    *, models: dict[str, Path], sources: dict[str, Path], folder: Path, preprocessing: dict[str, Preprocessing]
) -> Result:
    check_names(models)
    lines = []
    for name, model in models.items():
        signature = read_signature(model)
        about = write_interface(
            name,
            signature.inputs,
            measured_outputs(signature, open_reference(model), preprocessing[name].file),
            file=copy_into_bundle(model, folder, name, ".onnx"),
            interpreter=_INTERPRETER,
            source=sources[name],
            preprocessing=preprocessing[name],
        )
        lines.append(f"{name}: {signature.precision}, {about}")
    write_needs(Needs(runtimes=(ONNXRUNTIME.name,)), folder)
    return Result("\n".join(lines))
