"""Lower a scheduled kernel to plain loops over flat buffers, with no call of TVM's runtime."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import s_tir, sym, tirx

from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.kernels.loops import mentions, nodes_in

# Temporaries up to this size stay local, where the compiler can keep them in registers. Larger ones go in the arena.
LOCAL_BYTES = 64
_HIDDEN = "hidden_dividend"


@dataclass(frozen=True, eq=False)
class Routine:
    """A lowered kernel. It is called with a pointer for each of `function.params`, then one for each of `scratch`."""

    name: str
    function: Any
    scratch: tuple[Any, ...]  # The buffers that `function` allocates, but that its caller is to provide.
    c_functions: tuple[CFunction, ...] = ()
    shared: frozenset[int] = frozenset()  # The parameters that may point at the same bytes.


def buffer_bytes(buffer: Any) -> int:
    return math.prod(int(extent) for extent in buffer.shape) * np.dtype(str(buffer.dtype)).itemsize


def lower(name: str, function: Any) -> Routine:
    passes = [
        tirx.transform.BindTarget(tvm.target.Target("c")),
        s_tir.transform.CanonicalizeLoop(),
        s_tir.transform.LowerInitBlock(),
        s_tir.transform.PlanAndUpdateBufferAllocationLocation(),
        s_tir.transform.ConvertBlocksToOpaque(),
        s_tir.transform.CompactBufferAllocation(),
        s_tir.transform.LowerMatchBuffer(),
        s_tir.transform.LowerOpaqueBlock(),
        flatten_buffers(),
        tirx.transform.NarrowDataType(32),
        tirx.transform.StmtSimplify(),
        tirx.transform.prim_func_pass(_branch_early, opt_level=0),
        tirx.transform.ConvertSSA(),
        tirx.transform.UnrollLoop(),
        tirx.transform.StmtSimplify(),
        tirx.transform.RemoveNoOp(),
        tirx.transform.LowerIntrin(),
    ]
    module = tvm.IRModule({"main": _without_offsets(function).with_attr("global_symbol", "main")})
    lowered = tvm.transform.Sequential(passes)(module)["main"]

    allocated = (node.buffer for node in nodes_in(lowered.body, tirx.AllocBuffer))
    return Routine(name, lowered, tuple(buffer for buffer in allocated if buffer_bytes(buffer) > LOCAL_BYTES))


def flatten_buffers() -> Any:
    """TVM's FlattenBuffer, which gets a quotient or remainder wrong if its dividend falls as a counter rises.

    It turns `(2 - i) % 3` into `-(i % -3)`, for one. So each such dividend is hidden in a call while that pass runs.
    """

    def hide(node: Any) -> Any:
        subtracted = [each.b for each in nodes_in(node.a, tirx.Sub)]
        subtracted += [x.a for x in nodes_in(node.a, tirx.Mul) if isinstance(x.b, tirx.IntImm) and int(x.b) < 0]
        if not any(nodes_in(each, tvm.ir.Var) for each in subtracted):
            return node
        if isinstance(node.b, tirx.IntImm) and int(sym.Analyzer().modular_set(node.a).coeff) % int(node.b) == 0:
            return node  # Every counter moves it by a multiple of the divisor, which TVM gets right.
        return type(node)(tirx.call_pure_extern(str(node.a.ty.dtype), _HIDDEN, node.a), node.b)

    def show(call: Any) -> Any:
        is_hidden = len(call.args) == 2 and getattr(call.args[0], "value", None) == _HIDDEN
        return call.args[1] if is_hidden else call

    def rewriting(*rules: Any) -> Any:
        return tirx.transform.prim_func_pass(
            lambda function, *_: function.with_body(tvm_ffi.structural_map(function.body, list(rules))), opt_level=0
        )

    hiding, showing = rewriting((tirx.FloorDiv, hide), (tirx.FloorMod, hide)), rewriting((tvm.ir.Call, show))
    return tvm.transform.Sequential([hiding, tirx.transform.FlattenBuffer(), showing])


def _without_offsets(function: Any) -> Any:
    """TVM's hand-made kernels let its runtime give each tensor an offset. We pass the address of the first element."""
    shifted = (buffer for buffer in function.params if isinstance(buffer.elem_offset, tvm.ir.Var))
    plain = {buffer: tirx.decl_buffer(buffer.shape, buffer.dtype, buffer.name) for buffer in shifted}
    return function.specialize(plain) if plain else function


def _branch_early(function: Any, module: Any, context: Any) -> Any:
    """Turn each store of `c ? a : b` into an `if`, and hoist each `if` out of the loops that do not affect it.

    Padding is then tested once for a pixel, not for each of its channels. TVM's HoistExpression does the same, but
    leaves the `?:` in the else branch.
    """

    def branch(store: Any) -> Any:
        if not isinstance(store.value, tvm.ir.Call) or not store.value.op.name.endswith(".if_then_else"):
            return store
        condition, *choices = store.value.args
        return tirx.IfThenElse(condition, *(tirx.BufferStore(store.buffer, value, store.indices) for value in choices))

    def swap(loop: Any) -> Any:
        inner = loop.body
        if not isinstance(inner, tirx.IfThenElse) or inner.else_case is None or _varies(inner.condition, loop):
            return loop
        loops = (
            tirx.For(loop.loop_var, loop.min, loop.extent, loop.kind, body, annotations=loop.annotations)
            for body in (inner.then_case, inner.else_case)
        )
        return tirx.IfThenElse(inner.condition, *loops)

    return function.with_body(tvm_ffi.structural_map(function.body, [(tirx.BufferStore, branch), (tirx.For, swap)]))


def _varies(condition: Any, loop: Any) -> bool:
    """Whether a condition may change in a loop: it reads the counter, or any memory."""
    return mentions(condition, loop.loop_var) or bool(nodes_in(condition, tvm.ir.TensorLoad))
