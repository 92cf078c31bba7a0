"""The action of `codegen:T`: each model as C, a header and a binary of weights."""

from collections.abc import Mapping
from pathlib import Path

from build_rules.backends.model_files import check_names
from build_rules.backends.picture_header import preprocessing_in_c
from build_rules.backends.refusals import naming_users_file
from build_rules.backends.tvm.c.files import write_c
from build_rules.backends.tvm.describe import describe
from build_rules.backends.tvm.frontends.load import load_graph
from build_rules.backends.tvm.program import build_program
from build_rules.backends.tvm.schedules import Schedule, Tunable
from build_rules.outline import OutlinedCode
from build_rules.project.model import Preprocessing
from build_rules.project.schema import Preference
from build_rules.result import Result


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
    check_names(models)
    lines = []
    for name, path in models.items():
        with naming_users_file(path, preprocessing.get(name)):
            graph = load_graph(path)
            program = build_program(graph, isa, prefer, schedules)
            code = describe(name, graph, program)
            steps = preprocessing.get(name)
            write_c(code, program, folder, preprocessing_in_c(code, sources.get(name, path), steps) if steps else "")
        layers = f"{len(program.calls)} layer{'' if len(program.calls) == 1 else 's'}"
        lines.append(f"{name}: {layers}, arena {code.arena_bytes:,} bytes, weights {code.weight_bytes:,} bytes")
    return Result(summary="\n".join(lines))


def generate_trial(
    name: str, tunable: Tunable, schedule: Schedule, folder: Path, isa: str, prefer: Preference = "speed"
) -> OutlinedCode:
    """Write the files of a model that is one kernel, with one of its candidate schedules."""
    graph = tunable.alone()
    program = build_program(graph, isa, prefer, {tunable.key: schedule})
    code = describe(name, graph, program)
    write_c(code, program, folder)
    return code
