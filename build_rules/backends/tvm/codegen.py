"""The action of `codegen:T` for a microcontroller. It writes each model as C, a header and a file of weights."""

from collections.abc import Mapping
from pathlib import Path

from build_rules.backends.tvm.models import Model, emit_each, summary
from build_rules.base.outline import OutlinedCode
from build_rules.base.result import Result
from build_rules.compiler.c.files import write_c
from build_rules.compiler.plan.describe import describe
from build_rules.compiler.plan.program import build_program
from build_rules.compiler.plan.schedules import Schedule, Tunable
from build_rules.project.model import Preprocessing
from build_rules.project.schema import Preference


def generate(
    *,
    models: dict[str, Path],
    folder: Path,
    isa: str,
    sources: Mapping[str, Path] = {},
    preprocessing: Mapping[str, Preprocessing] = {},
    prefer: Preference = "speed",
    schedules: Mapping[str, Schedule] = {},
) -> Result:
    """Write `P.h`, `P.c`, `P_weights.bin`, `P_weights.S` and `P.json` for each model, where P is its C prefix.

    A model that has `preprocessing` needs its `sources` entry: the same model before the build quantised it.
    """

    def emit(model: Model) -> str:
        program = build_program(model.graph, isa, prefer, schedules)
        code = describe(model.name, model.graph, program)
        write_c(code, program, folder, model.preprocessing_in_c(code))
        return summary(len(program.calls), code)

    return Result(summary=emit_each(models, sources, preprocessing, emit))


def generate_trial(
    name: str, tunable: Tunable, schedule: Schedule, folder: Path, isa: str, prefer: Preference = "speed"
) -> OutlinedCode:
    """Write the files of a model that is one kernel with one candidate schedule, for the tuner to time."""
    graph = tunable.alone()
    program = build_program(graph, isa, prefer, {tunable.key: schedule})
    code = describe(name, graph, program)
    write_c(code, program, folder)
    return code
