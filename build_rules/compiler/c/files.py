"""Write a program as a header, a C file and its weights."""

import re
from collections.abc import Iterable
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.base.signature import ModelCode
from build_rules.base.templates import environment
from build_rules.compiler.c.routines import Function, print_routine
from build_rules.compiler.kernels.lower import Routine
from build_rules.compiler.plan.program import Program
from build_rules.model.c_interface.model_files import C_TYPES, write_model
from build_rules.model.c_interface.part import NO_PART, Part

TEMPLATES = Path(__file__).with_name("templates")
_ISA_TEMPLATES = Path(__file__).parents[1] / "micro_kernels"


def write_c(
    code: ModelCode, program: Program, folder: Path, processing: Part = NO_PART, after_kernels: str = ""
) -> None:
    """`after_kernels` is extra C that defines any functions which the program calls but does not contain."""
    write_model(
        code,
        folder,
        templates=TEMPLATES,
        context=kernels_of(program, after_kernels),
        weights=program.weights,
        state_bytes=program.state_bytes,
        processing=processing,
    )


def kernels_of(program: Program, after_kernels: str = "") -> dict[str, object]:
    """What model.c.j2 needs to know of a program."""
    functions = {routine.name: _function(routine, program) for routine in program.routines}
    support = _support(program, functions.values())
    return {
        "program": program,
        "support": support,
        "has_floats": _has_floats(functions.values(), support, after_kernels),
        "after_kernels": after_kernels,
        "functions": functions.values(),
    }


def _support(program: Program, functions: Iterable[Function]) -> str:
    """The macros, arithmetic functions and micro-kernels that the program's kernels call."""
    micros = {micro.name: micro for routine in program.routines for micro in routine.c_functions}
    called = sorted({name for function in functions for name in function.calls})
    jinja = environment(TEMPLATES, _ISA_TEMPLATES, c_type=C_TYPES.get)
    return jinja.get_template(program.isa.c_support).render(micros=list(micros.values()), called=called)


def _has_floats(functions: Iterable[Function], *sources: str) -> bool:
    """Code without floats does not include <math.h>, which a freestanding compiler lacks."""
    lines = (line for each in functions for line in (*each.body, *(parameter.type for parameter in each.parameters)))
    return any(re.search(r"\bfloat\b", text) for text in (*sources, *lines))


def _function(routine: Routine, program: Program) -> Function:
    try:
        return print_routine(routine, float_calls=program.isa.calls_float_functions)
    except EdgeError as error:
        layer = next(call.layer for call in program.kernel_calls if call.routine is routine)
        raise EdgeError(f"the layer {layer.name} {error.what}", fix=error.fix) from None
