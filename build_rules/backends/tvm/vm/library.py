"""A plan as a Relax executable, linked into the shared library that `tvm.runtime.load_module` opens."""

import tempfile
from pathlib import Path
from typing import Any

import tvm
from tvm import relax

from build_rules.backends.tvm.parallel.plan import Plan
from build_rules.base.errors import ToolError
from build_rules.compiler.graph import Graph, Shape, Value
from build_rules.tools import zig


def write_library(graph: Graph, plan: Plan, target: Any, file: Path) -> None:
    """Its function `main` takes the model's inputs, and returns a tuple of its outputs."""
    executable = relax.build(_module(graph, plan), target, relax_pipeline=_pipeline(), tir_pipeline="s_tir")
    with tempfile.TemporaryDirectory() as objects:
        executable.mod.export_library(str(file), fcompile=_Linker(target), workspace_dir=objects)


def _module(graph: Graph, plan: Plan) -> Any:
    builder = relax.BlockBuilder()
    names = {each: builder.add_func(each.function.without_attr("global_symbol"), each.name) for each in plan.kernels}
    tensors = {value: relax.Var(f"input_{at}", _type(value, value.shape)) for at, value in enumerate(plan.inputs)}
    parameters = list(tensors.values())

    def view(value: Value, shape: Shape) -> Any:
        if value.data is not None:
            return relax.const(value.data.reshape(shape), value.dtype)
        tensor = tensors[value]
        return tensor if tuple(map(int, tensor.ty.shape)) == shape else builder.emit(relax.op.reshape(tensor, shape))

    with builder.function("main", parameters):
        for call in plan.calls:
            shapes = [tuple(map(int, buffer.shape)) for buffer in call.kernel.function.params]
            arguments = list(zip(call.arguments, shapes, strict=True))
            read, written = arguments[: -len(call.layer.outputs)], arguments[-len(call.layer.outputs) :]
            types = [_type(*each) for each in written]
            result = builder.emit(relax.call_tir(names[call.kernel], [view(*each) for each in read], types))
            for at, (value, _) in enumerate(written):
                tensors[value] = result if len(written) == 1 else builder.emit(result[at])
        outputs = zip(plan.outputs, graph.outputs, strict=True)
        builder.emit_func_output(relax.Tuple([view(value, declared.shape) for value, declared in outputs]))
    return builder.get()


def _type(value: Value, shape: Shape) -> Any:
    return relax.TensorType(shape, value.dtype)


def _pipeline() -> Any:
    """TVM's default pipeline, without the passes that work on operators. So a reshape stays a view, with no kernel."""
    transform = relax.transform
    passes = [
        transform.RemovePurityChecking(),
        transform.CallTIRRewrite(),
        transform.StaticPlanBlockMemory(),
        transform.LowerAllocTensor(),
        transform.KillAfterLastUse(),
        transform.LowerRuntimeBuiltin(),
        transform.ComputePrimValue(),
        transform.VMShapeLower(),
        transform.AttachGlobalSymbol(),
    ]
    return tvm.transform.Sequential(passes)


class _Linker:
    """The linker for `export_library`. The few C functions that kernels call come from the program that loads them."""

    def __init__(self, target: Any) -> None:
        self._target = target

    def get_target_triple(self) -> str:
        """`export_library` asks for this when a model has no kernel to take the target from."""
        return str(self._target.attrs["mtriple"])

    def __call__(self, library: str, files: list[str], options: object = None) -> None:
        objects = [file for file in files if file.endswith(".o")]  # For a model with no kernel there is an empty .c.
        code, output = zig.run(["ld.lld", "-shared", "--strip-all", "--eh-frame-hdr", "-o", library, *objects])
        if code != 0:
            raise ToolError(f"cannot link {Path(library).name}", details=output.splitlines()[-4:])
