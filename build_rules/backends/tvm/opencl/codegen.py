"""The action of `codegen:T` for backend `tvm-opencl`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from build_rules.backends.tvm.generated import summary
from build_rules.backends.tvm.models import Model, emit_each
from build_rules.backends.tvm.opencl.buffers import assign_buffers
from build_rules.backends.tvm.opencl.kernels import source, split
from build_rules.backends.tvm.parallel.machine import MALI
from build_rules.backends.tvm.parallel.models import copy_support, require_float, write_float
from build_rules.backends.tvm.parallel.plan import plan_calls
from build_rules.backends.tvm.parallel.storage import buffers_of, interface_offsets
from build_rules.base.result import Result
from build_rules.base.signature import c_prefix
from build_rules.compiler.plan.schedules import Schedule
from build_rules.platforms.linux.needs import BoardLibrary, Needs, write_needs
from build_rules.project.model import Preprocessing

_TEMPLATES = Path(__file__).with_name("templates")
_API = _TEMPLATES / "edge_opencl_api.h"


def generate(
    *,
    models: dict[str, Path],
    folder: Path,
    sources: Mapping[str, Path] = {},
    preprocessing: Mapping[str, Preprocessing] = {},
    schedules: Mapping[str, Schedule] = {},
) -> Result:
    """Write each model's usual files, and `models/P.cl`, which the board's driver compiles at the first run."""
    (folder / "models").mkdir(exist_ok=True)
    lines = emit_each(models, sources, preprocessing, lambda model: _write(model, folder, schedules), int16=False)
    copy_support(folder, _API, _TEMPLATES / "edge_tvm_opencl.h", _TEMPLATES / "edge_tvm_opencl.c")
    functions = tuple(re.findall(r"\b(cl[A-Z]\w+)\(", _API.read_text(encoding="ascii")))
    write_needs(Needs(board_libraries=(BoardLibrary("libOpenCL.so.1", functions=functions),)), folder)
    return Result(summary=lines)


def _write(model: Model, folder: Path, schedules: Mapping[str, Schedule]) -> str:
    require_float(model, "tvm-opencl")
    plan = plan_calls(model.graph, MALI, schedules)
    kernels = {kernel: split(kernel) for kernel in plan.kernels}
    text = source([stage for kernel in kernels.values() for stage in kernel.stages])
    (folder / "models" / f"{c_prefix(model.name)}.cl").write_bytes(text.encode())

    # Each call gets scratch buffers of its own, which live no longer than it does.
    arguments = [(*call.arguments, *map(replace, kernels[call.kernel].scratch)) for call in plan.calls]
    buffers = assign_buffers(plan, buffers_of(model.graph, arguments))
    offsets, size = interface_offsets(model.graph)
    calls = [
        (call, kernels[call.kernel].stages, [buffers.index[value] for value in values])
        for call, values in zip(plan.calls, arguments, strict=True)
    ]
    context = {"plan": plan, "buffers": buffers, "calls": calls, **offsets}
    code = write_float(model, plan, folder, _TEMPLATES, context, size, buffers.weights)
    on_gpu = sum(buffer.bytes for buffer in buffers.all if buffer.weights is None)
    return summary(len(plan.calls), code, f"GPU buffers {on_gpu:,} bytes")
