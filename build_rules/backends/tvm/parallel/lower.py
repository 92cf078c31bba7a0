"""Lower a scheduled kernel to a function of plain pointers over flat buffers, with no call of TVM's runtime."""

import math
from dataclasses import dataclass
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from build_rules.compiler.graph import Value
from build_rules.compiler.kernels.lower import flatten_buffers


@dataclass(frozen=True, eq=False)
class Routine:
    """A lowered kernel. It takes a pointer for each parameter of the kernel, then one for each of `scratch`."""

    function: Any
    scratch: tuple[Value, ...]


def lower(symbol: str, function: Any, target: Any) -> Routine:
    passes = [
        tirx.transform.BindTarget(target),
        s_tir.transform.CanonicalizeLoop(),
        s_tir.transform.LowerInitBlock(),
        s_tir.transform.PlanAndUpdateBufferAllocationLocation(),
        s_tir.transform.ConvertBlocksToOpaque(),
        s_tir.transform.LiftThreadBinding(),
        s_tir.transform.CompactBufferAllocation(),
        s_tir.transform.UnifyThreadBinding(),
        s_tir.transform.LowerMatchBuffer(),
        s_tir.transform.StmtSimplify(),
        s_tir.transform.LowerOpaqueBlock(),
        flatten_buffers(),
        tirx.transform.NarrowDataType(32),
        tirx.transform.VectorizeLoop(),
        tirx.transform.UnrollLoop(),
        tirx.transform.StmtSimplify(),
        tirx.transform.RemoveNoOp(),
    ]
    module = tvm.IRModule({symbol: function.with_attr("global_symbol", symbol)})
    return _with_pointers(tvm.transform.Sequential(passes)(module)[symbol])


def _with_pointers(function: Any) -> Routine:
    """Pass each buffer as an address. The temporaries become parameters too, so that they lie in the arena."""

    def pointer(buffer: Any) -> Any:
        return tvm.ir.Var(buffer.name, tirx.buffer_data_pointer_type(buffer))

    parameters = [pointer(buffer) for buffer in function.params]
    scratch = []

    def hoist(allocation: Any) -> Any:
        buffer = allocation.buffer
        value = Value(buffer.name, str(buffer.dtype), (math.prod(map(int, buffer.shape)),))
        if buffer.scope() == "local":  # A local buffer is private to one thread, so it stays on the stack.
            return allocation
        scratch.append(value)
        parameters.append(pointer(buffer))
        return tirx.DeclBuffer(buffer, data=parameters[-1])

    def rebind(call: Any) -> Any:
        if getattr(call.op, "name", "") == "tirx.buffer_data":
            return next((p for b, p in zip(function.params, parameters, strict=False) if b.same_as(call.args[0])), call)
        return call

    def from_start(variable: Any) -> Any:
        """TVM's hand-written operators, such as scatter, add an offset to each tensor's address. Here it is 0."""
        is_offset = any(variable.same_as(buffer.elem_offset) for buffer in function.params)
        return tirx.const(0, variable.ty) if is_offset else variable

    body = tvm_ffi.structural_map(function.body, [(tirx.AllocBuffer, hoist), (tvm.ir.Call, rebind)])
    body = tvm_ffi.structural_map(body, [(tvm.ir.Var, from_start)])
    return Routine(tirx.PrimFunc(parameters, body, attrs=function.attrs), tuple(scratch))
