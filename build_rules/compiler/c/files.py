"""Write a program as a header, a C file and its weights."""

from itertools import groupby
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.base.signature import ModelCode
from build_rules.compiler.c.routines import Function, print_routine
from build_rules.compiler.isa import machine_of
from build_rules.compiler.kernels.lower import Routine
from build_rules.compiler.plan.program import InArena, InState, Place, Program, Stepped
from build_rules.model.c_interface.model_files import write_model


def write_c(code: ModelCode, program: Program, folder: Path, preprocessing: str = "", after_kernels: str = "") -> None:
    """`after_kernels` is C that defines whatever the program calls beside its own routines."""
    for_lx6 = machine_of(program.isa).has_mac16
    functions = {routine.name: _function(routine, program, for_lx6) for routine in program.routines}

    def address(place: Place, more: str = "") -> str:
        if isinstance(place, Stepped):
            return address(place.start, f" + step * {place.stride}")
        if isinstance(place, InArena):
            return f"ARENA({program.arena.offsets[place.buffer]}{more})"
        return f"{'STATE' if isinstance(place, InState) else 'WEIGHTS'}({place.offset}{more})"

    context = {
        "program": program,
        "stretches": [
            (loop, list(calls)) for loop, calls in groupby(enumerate(program.calls), lambda item: item[1].loop)
        ],
        "micros": list({micro.name: micro for routine in program.routines for micro in routine.micros}.values()),
        "for_lx6": for_lx6,
        "after_kernels": after_kernels,
        "functions": functions.values(),
        "called": sorted({name for function in functions.values() for name in function.calls}),
    }
    templates = Path(__file__).with_name("templates")
    write_model(
        code,
        folder,
        templates=templates,
        context=context,
        filters={"address": address},
        weights=program.weights,
        state_bytes=program.state_bytes,
        preprocessing=preprocessing,
    )


def _function(routine: Routine, program: Program, names_floats: bool) -> Function:
    try:
        return print_routine(routine, names_floats=names_floats)
    except EdgeError as error:
        layer = next(call.layer for call in program.calls if call.routine is routine)
        raise EdgeError(f"the layer {layer.name} {error.what}", fix=error.fix) from None
