"""The action of `codegen:T` for a microcontroller. It writes each model as C, a header and a file of weights."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from build_rules.backends.refusals import naming_users_file
from build_rules.backends.tvm.generated import summary_of, write_schedules
from build_rules.backends.tvm.models import load_each
from build_rules.backends.tvm.plans import Plans
from build_rules.backends.tvm.variants import smaller_models
from build_rules.base.errors import EdgeError, either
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
    max_arena: int | None = None,
    file: str = "",
    is_draft: bool = False,
) -> Result:
    """Write `P.h`, `P.c`, `P_weights.bin`, `P_weights.S` and `P.json` for each model, where P is its C prefix.

    A model that has `preprocessing` needs its `sources` entry: the same model before the build quantised it. `file`
    is the target's file, which sets `max_arena`. The summary of a draft has no sizes, since its plans may yet change.
    """
    concessions = []
    for model in load_each(models, sources, preprocessing):
        with naming_users_file(model.file, model.preprocessing):
            plans = Plans(model, isa, prefer, schedules)
            if max_arena is None or plans.fastest.regions[0] <= max_arena:
                plans.write(plans.fastest, folder)
            elif (plan := plans.within(max_arena)).regions[0] <= max_arena:
                plans.write(plan, folder)
                concessions += plans.concession(plan, "to fit `max_arena`")
            else:
                raise _too_large(plans, max_arena, file)
    write_schedules(schedules, folder)
    sizes = [] if is_draft else [summary_of(name, folder) for name in models]
    return Result(summary="\n".join([*sizes, *concessions]))


def _too_large(plans: Plans, max_arena: int, file: str) -> EdgeError:
    def also(models: Sequence[Plans]) -> str | None:
        return "" if models[0].smallest.regions[0] <= max_arena else None

    least = f"set max_arena = {plans.smallest.regions[0]} or more under [memory]"
    return EdgeError(
        f"{plans.model.name} does not fit a `max_arena` of {max_arena:,} bytes",
        where=file,
        details=[plans.peak()],
        fix=either([least, *smaller_models([plans], max_arena, file, also)]),
    )


def generate_trial(
    name: str, tunable: Tunable, schedule: Schedule, folder: Path, isa: str, prefer: Preference = "speed"
) -> OutlinedCode:
    """Write the files of a model that is one kernel with one candidate schedule, for the tuner to time."""
    graph = tunable.alone()  # Its smallest plan would ignore the schedule.
    program = build_program(graph, isa, "speed" if prefer == "ram" else prefer, {tunable.key: schedule})
    code = describe(name, graph, program)
    write_c(code, program, folder)
    return code
