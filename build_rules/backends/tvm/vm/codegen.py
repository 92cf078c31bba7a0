"""The action of `codegen:T` for backend `tvm-vm`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from build_rules.backends.tvm.generated import summary
from build_rules.backends.tvm.models import Model, emit_each
from build_rules.backends.tvm.parallel.machine import cpu_machine, llvm_target
from build_rules.backends.tvm.parallel.models import copy_support, describe_float, require_float
from build_rules.backends.tvm.parallel.plan import plan_calls
from build_rules.backends.tvm.parallel.storage import interface_offsets, pack_constants
from build_rules.backends.tvm.vm.library import write_library
from build_rules.base.result import Result
from build_rules.base.signature import c_prefix
from build_rules.compiler.plan.schedules import Schedule
from build_rules.model.c_interface.model_files import write_model
from build_rules.platforms.linux.needs import Needs, write_needs
from build_rules.project.model import Preprocessing

_TEMPLATES = Path(__file__).with_name("templates")


def generate(
    *,
    models: dict[str, Path],
    folder: Path,
    arch: str,
    cpu: str,
    runtimes: Sequence[str] = (),
    sources: Mapping[str, Path] = {},
    preprocessing: Mapping[str, Preprocessing] = {},
    schedules: Mapping[str, Schedule] = {},
) -> Result:
    """Write each model's usual files, and `models/P.so`, which has its kernels, its bytecode and its weights."""
    target = llvm_target(arch, cpu)
    (folder / "models").mkdir(exist_ok=True)

    def emit(model: Model) -> str:
        require_float(model, "tvm-vm")
        plan = plan_calls(model.graph, cpu_machine(target), schedules)
        write_library(model.graph, plan, target, folder / "models" / f"{c_prefix(model.name)}.so")
        offsets, size = interface_offsets(model.graph)
        _, weights = pack_constants(plan)
        code = describe_float(model, size, len(weights))
        processing = model.processing_in_c(code)
        write_model(code, folder, templates=_TEMPLATES, context=offsets, weights=b"", processing=processing)
        return summary(len(plan.calls), code, "on the Relax virtual machine")

    lines = emit_each(models, sources, preprocessing, emit, int16=False)
    copy_support(folder, _TEMPLATES / "edge_tvm_vm.h", _TEMPLATES / "edge_tvm_vm.c")
    write_needs(Needs(runtimes=tuple(runtimes)), folder)
    return Result(summary=lines)
