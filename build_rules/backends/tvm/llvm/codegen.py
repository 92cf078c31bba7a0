"""The action of `codegen:T` for backend `tvm` on a Linux board."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import tvm
from tvm import tirx

from build_rules.backends.tvm.generated import summary
from build_rules.backends.tvm.llvm.sharing import share
from build_rules.backends.tvm.models import Model, emit_each
from build_rules.backends.tvm.parallel.lower import lower
from build_rules.backends.tvm.parallel.machine import cpu_machine, llvm_target
from build_rules.backends.tvm.parallel.models import copy_support, write_float
from build_rules.backends.tvm.parallel.plan import Plan, needs_c_kernels, plan_calls
from build_rules.backends.tvm.parallel.storage import buffers_of, pack_constants
from build_rules.base.result import Result
from build_rules.base.signature import c_prefix
from build_rules.base.templates import environment
from build_rules.compiler.c.files import write_c
from build_rules.compiler.plan.arena import plan_arena
from build_rules.compiler.plan.describe import describe
from build_rules.compiler.plan.program import Address, build_program
from build_rules.compiler.plan.schedules import Schedule
from build_rules.project.model import Preprocessing

_TEMPLATES = Path(__file__).with_name("templates")


def generate(
    *,
    models: dict[str, Path],
    folder: Path,
    arch: str,
    cpu: str,
    sources: Mapping[str, Path] = {},
    preprocessing: Mapping[str, Preprocessing] = {},
    schedules: Mapping[str, Schedule] = {},
) -> Result:
    """Write each model's usual files. A float model also gets `P_kernels.o`. All share `edge_tvm_threads.c`."""
    target = llvm_target(arch, cpu)

    def emit(model: Model) -> str:
        if needs_c_kernels(model.graph):
            return _write_as_c(model, folder, arch, schedules)
        return _write_object(model, plan_calls(model.graph, cpu_machine(target), schedules), folder, target)

    return Result(summary=emit_each(models, sources, preprocessing, emit))


def _write_as_c(model: Model, folder: Path, arch: str, schedules: Mapping[str, Schedule]) -> str:
    """A model with quantised layers, state, loops, trees or FFTs gets the same C kernels as on a microcontroller."""
    program = build_program(model.graph, arch, schedules=schedules)
    code = describe(model.name, model.graph, program)
    program, shared = share(program)
    sharing = ""
    if shared:
        sharing = environment(_TEMPLATES).get_template("sharing.c.j2").render(shared=shared)
        copy_support(folder, _TEMPLATES / "edge_tvm_threads.c")
    write_c(code, program, folder, model.processing_in_c(code), sharing)
    return f"{summary(len(program.calls), code)}; in C"


def _write_object(model: Model, plan: Plan, folder: Path, target: Any) -> str:
    prefix = c_prefix(model.name)
    # With the length in it, no symbol clashes even if one model's name starts with another's.
    symbols = {kernel: f"edge_{len(prefix)}{prefix}_{kernel.name}" for kernel in plan.kernels}
    routines = {kernel: lower(symbol, kernel.function, target) for kernel, symbol in symbols.items()}
    # Each call gets scratch buffers of its own, which live no longer than it does.
    arguments = [(*call.arguments, *map(replace, routines[call.kernel].scratch)) for call in plan.calls]

    lives = buffers_of(model.graph, arguments)
    arena = plan_arena(list(lives.values()))
    in_weights, weights = pack_constants(plan)
    address = {value: Address("WEIGHTS", offset) for value, offset in in_weights.items()}
    address |= {value: Address("ARENA", offset) for value, offset in zip(lives, arena.offsets, strict=True)}

    calls = zip(plan.calls, arguments, strict=True)
    context = {
        "inputs": [address[value] for value in plan.inputs],
        "outputs": [address[value] for value in plan.outputs],
        "prototypes": {symbols[kernel]: len(routine.function.params) for kernel, routine in routines.items()},
        "calls": [(call.layer, symbols[call.kernel], [address[value] for value in used]) for call, used in calls],
    }
    code = write_float(model, plan, folder, _TEMPLATES, context, arena.size, weights)
    if routines:
        module = tvm.IRModule({symbols[kernel]: _returning(routine.function) for kernel, routine in routines.items()})
        compiled = tvm.target.codegen.build_module(tirx.transform.LowerIntrin()(module), target)
        compiled.write_to_file(str(folder / f"{prefix}_kernels.o"))
        copy_support(folder, _TEMPLATES / "edge_tvm_threads.c")
    return summary(len(plan.calls), code)


def _returning(function: Any) -> Any:
    """Add `return 0`. A parallel loop that fails returns an error code from the function around it."""
    body = tirx.SeqStmt([function.body, tirx.Return(tirx.const(0, "int32"))])
    return tirx.PrimFunc(function.params, body, tvm.ir.PrimType("int32"), function.attrs)
