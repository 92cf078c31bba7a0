"""Cut scheduled kernels into stages that a GPU can launch, and print those as OpenCL C."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import tirx

from build_rules.backends.tvm.parallel.lower import lower
from build_rules.backends.tvm.parallel.plan import Scheduled
from build_rules.compiler.graph import Value
from build_rules.compiler.kernels.loops import mentions

_TARGET = tvm.target.Target({"kind": "opencl", "device": "mali"})
# TVM calls these by the names that C has for floats, such as `atanf`. OpenCL has one name for every type.
_NAMED_AS_IN_C = re.compile(r"\b(a?(?:sin|cos|tan)h?|atan2|copysign|hypot|ldexp|log1p|nextafter)f(?=\()")


@dataclass(frozen=True)
class Stage:
    """One launch of an OpenCL kernel, with one dimension. It starts after the previous launch has ended."""

    name: str
    function: Any
    arguments: tuple[int, ...]  # Positions among the kernel's arguments, followed by its scratch buffers.
    items: int


@dataclass(frozen=True)
class GpuKernel:
    stages: tuple[Stage, ...]
    scratch: tuple[Value, ...]


def split(kernel: Scheduled) -> GpuKernel:
    routine = lower(kernel.name, kernel.function, _TARGET)
    statements = list(_statements(routine.function.body))
    views = [each for each in statements if isinstance(each, tirx.DeclBuffer)]
    nests = [each for each in statements if not isinstance(each, tirx.DeclBuffer)]
    if all(map(_is_spread, nests)):
        bodies = [[*(view for view in views if mentions(nest, view.buffer)), nest] for nest in nests]
    else:  # It has control flow of its own, and so runs as one work-item.
        bodies = [statements]
    stages = (
        _stage(kernel.name + (f"_stage_{at}" if len(bodies) > 1 else ""), routine.function.params, body)
        for at, body in enumerate(bodies, start=1)
    )
    return GpuKernel(tuple(stages), routine.scratch)


def source(stages: Sequence[Stage]) -> str:
    """TVM prints a module's functions in an order that may vary, so each gets a module of its own."""
    build = tvm.get_global_func("target.build.opencl")
    finish = tvm.transform.Sequential([tirx.transform.LowerIntrin(), tirx.transform.prim_func_pass(_exact, 0)])
    modules = (build(finish(tvm.IRModule({stage.name: stage.function})), _TARGET) for stage in stages)
    return _NAMED_AS_IN_C.sub(r"\1", "".join(module.inspect_source() for module in modules))


def _statements(statement: Any) -> Iterator[Any]:
    if isinstance(statement, tirx.SeqStmt):
        for each in statement.seq:
            yield from _statements(each)
    else:
        yield statement


def _is_spread(statement: Any) -> bool:
    return isinstance(statement, tirx.AttrStmt) and statement.attr_key == "thread_extent"


def _stage(name: str, parameters: Sequence[Any], statements: Sequence[Any]) -> Stage:
    """Work-items are launched in whole groups, so each first checks that its number is in range."""
    *views, nest = statements
    if _is_spread(nest):
        counter, items, work = nest.node.var, int(nest.value), [*views, nest.body]
    else:
        counter, items, work = tvm.ir.Var("counter", "int32"), 1, [*statements]
    item = tvm.ir.Var("item", counter.ty)
    work = tirx.SeqStmt(work) if len(work) > 1 else work[0]
    work = tvm_ffi.structural_map(work, [(tvm.ir.Var, lambda other: item if counter.same_as(other) else other)])
    number = tirx.call_pure_extern("uint64", "get_global_id", 0).astype(item.ty)
    body = tirx.SeqStmt([tirx.Bind(item, number), tirx.IfThenElse(item < items, work, None)])

    used = tuple(at for at, parameter in enumerate(parameters) if mentions(body, parameter))
    attributes = {"global_symbol": name, "target": _TARGET, "tirx.noalias": True}
    attributes["calling_conv"] = int(tvm.ir.CallingConv.DEVICE_KERNEL_LAUNCH)
    function = tirx.PrimFunc([parameters[at] for at in used], body).with_attr(attributes)
    return Stage(name, function, used, items)


def _exact(function: Any, module: Any, context: Any) -> Any:
    """TVM prints seven digits of a float. One that needs more is given by its bits."""

    def literal(number: Any) -> Any:
        if str(number.ty) != "float32" or not math.isfinite(number.value):
            return number
        single = np.float32(number.value)
        if np.float32(f"{number.value:e}") == single:
            return number
        return tirx.reinterpret("float32", tirx.const(int(single.view(np.uint32)), "uint32"))

    return function.with_body(tvm_ffi.structural_map(function.body, [(tirx.FloatImm, literal)]))
