"""Turn an importer's Relax module into a graph. TVM defines and fuses each layer for which we have no kernel."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, te, tirx

from build_rules.base.errors import EdgeError
from build_rules.base.text import printable
from build_rules.compiler.frontends.refusals import Unsupported, first_line
from build_rules.compiler.frontends.relax_layers import (
    Match,
    constant,
    find_layers,
    operator_name,
    static_shape,
    type_shape,
)
from build_rules.compiler.graph import Conv, Graph, Imported, Layer, Shape, Value, view_layer

_STATIC_FIX = "export the model with fixed shapes and no control flow, or do this part in your own code"
# Fused operators may become one expression, which we print recursively. TVM's default of 256 overflows the stack.
_MOST_FUSED = 48


def import_failure(culprit: str, error: Exception) -> EdgeError:
    return EdgeError(f"TVM cannot import {culprit}", details=[first_line(error)], fix=_STATIC_FIX)


def check_size(node: str, result: Any, shape: Shape) -> None:
    """Refuse a node whose result has another size than the file implies. TVM has then misread one of its settings."""
    found = static_shape(result) if isinstance(result, relax.Expr) else None
    if found is not None and math.prod(found) != math.prod(shape):
        raise import_failure(node, Unsupported(f"it makes {list(found)} of {list(shape)}"))


def corrected_resize(builder: Any, resize: Any) -> Any:
    """With align_corners, TVM divides by zero for an output of one row or column. Compute two, and keep the first."""
    resize = builder.normalize(resize)
    if operator_name(resize) != "relax.image.resize2d" or not (shape := static_shape(resize)):
        return resize
    size = list(map(int, resize.args[1].values))
    if resize.attrs.coordinate_transformation_mode != "align_corners" or 1 not in size:
        return resize
    larger = relax.Call(resize.op, [resize.args[0], relax.ShapeExpr([max(n, 2) for n in size])], resize.attrs)
    return builder.normalize(relax.op.strided_slice(larger, [0, 1, 2, 3], [0] * 4, shape))


def graph_from_relax(
    module: Any, inputs: Sequence[Value], outputs: Sequence[Value], names: Sequence[tuple[Any, str]]
) -> Graph:
    """`inputs` and `outputs` are as the file declares them. `names` gives the node of each imported expression."""
    # Compare expressions by address, because == on two of them may build a third.
    by_address = {each.__chandle__(): name for each, name in names if isinstance(each, tvm_ffi.Object)}
    node_names = {
        binding.var.name: by_address[address]
        for binding in _bindings(module["main"])
        for address in (binding.value.__chandle__(), binding.var.__chandle__())
        if address in by_address
    }
    transform = relax.transform
    module = _apply(
        module,
        transform.DecomposeOpsForInference(),
        transform.CanonicalizeBindings(),
        transform.FoldConstant(),
        transform.CanonicalizeBindings(),
        transform.DeadCodeElimination(),
    )
    module["main"], matches = _hide_our_layers(module["main"])
    module = _apply(
        module,
        transform.LegalizeOps({"relax.cumsum": _running_sum}),
        transform.AnnotateTIROpPattern(),
        transform.FoldConstant(),
        transform.FuseOps(),
        transform.FuseTIR(),
        transform.DeadCodeElimination(),
    )
    return _Reader(module, matches, node_names).graph(inputs, outputs)


def traced(function: Callable[..., Sequence[Any]], inputs: Sequence[Value]) -> Graph:
    """Return the layers of a function that takes a Relax expression for each input, and gives one for each output."""
    builder = relax.BlockBuilder()
    parameters = [relax.Var(f"x{at}", relax.TensorType(x.shape, x.dtype)) for at, x in enumerate(inputs)]
    with builder.function("main", parameters):
        with builder.dataflow():
            results = [builder.emit(result) for result in function(*parameters)]
            returned = builder.emit_output(relax.Tuple(results))
        builder.emit_func_output(returned)
    return graph_from_relax(builder.get(), inputs, [y for result in results for y in _results(result.ty, "")], [])


def _apply(module: Any, *passes: Any) -> Any:
    try:
        with tvm.transform.PassContext(config={"relax.FuseOps.max_depth": _MOST_FUSED}):
            return tvm.transform.Sequential(passes)(module)
    except Exception as error:  # TVM's passes fail with every kind of exception.
        raise import_failure("the model", error) from None


def _running_sum(builder: Any, call: Any) -> Any:
    """TVM has only a parallel kernel for this. Ours makes each sum anew, so it suits short axes."""
    axis, skipped = int(call.attrs.axis), int(bool(call.attrs.exclusive))

    def sums(x: Any) -> Any:
        def element(*at: Any) -> Any:
            k, source = te.reduce_axis((0, x.shape[axis]), "k"), list(at)
            source[axis] = k
            return te.sum(tirx.Select(k.var + skipped <= at[axis], x(*source), tirx.const(0, x.dtype)), k)

        return te.compute(x.shape, element, "cumsum")

    return builder.call_te(sums, call.args[0], primfunc_name_hint="cumsum")


def _bindings(function: Any) -> list[Any]:
    return [binding for block in function.body.blocks for binding in block.bindings]


def _hide_our_layers(function: Any) -> tuple[Any, dict[str, Match]]:
    """Replace each layer for which we have a kernel by an external call, which TVM's passes leave alone."""
    bindings = _bindings(function)
    users = defaultdict(list)
    for expression, user in [*((binding.value, binding) for binding in bindings), (function.body.body, None)]:
        for variable in relax.analysis.free_vars(expression):
            users[variable].append(user)
    only_user = {variable: readers[0] for variable, readers in users.items() if len(readers) == 1}

    matches = {f"layer{index}": match for index, match in enumerate(find_layers(bindings, only_user))}
    calls = {
        match.variables[-1]: relax.call_dps_packed(key, (match.source,), match.variables[-1].ty)
        for key, match in matches.items()
    }

    def rebind(binding: Any) -> Any:
        return relax.VarBinding(binding.var, calls[binding.var]) if binding.var in calls else binding

    blocks = [type(block)([rebind(binding) for binding in block.bindings]) for block in function.body.blocks]
    rewritten = relax.Function(function.params, relax.SeqExpr(blocks, function.body.body), function.ret_ty)
    normalised = relax.BlockBuilder().normalize(rewritten.with_attr("global_symbol", "main"))
    return relax.analysis.remove_all_unused(normalised), matches


class _Reader:
    """Reads the fused `main` function. Each binding in it either calls a kernel or renames earlier results."""

    def __init__(self, module: Any, matches: dict[str, Match], node_names: dict[str, str]) -> None:
        self._module = module
        self._matches = matches
        self._node_names = node_names
        self._values: dict[Any, tuple[Value, ...]] = {}
        self._layers: list[Layer] = []

    def graph(self, inputs: Sequence[Value], declared_outputs: Sequence[Value]) -> Graph:
        main = self._module["main"]
        for parameter, value in zip(main.params, inputs, strict=True):
            self._values[parameter] = (value,)
        for binding in _bindings(main):
            is_call = isinstance(binding.value, relax.Call)
            self._values[binding.var] = self._call(binding) if is_call else self._read(binding.value)
        results = self._read(main.body.body)
        if len(results) != len(declared_outputs):
            raise EdgeError(f"TVM finds {len(results)} outputs, not {len(declared_outputs)}", fix=_STATIC_FIX)
        outputs = tuple(map(self._output, results, declared_outputs))
        return Graph(tuple(inputs), outputs, tuple(self._layers))

    def _output(self, result: Value, declared: Value) -> Value:
        """Give a result its name from the file. Refuse it if TVM and the file disagree on its type or size."""
        is_fixed = min(declared.shape, default=0) > 0
        if result.dtype != declared.dtype or (is_fixed and result.elements != declared.elements):
            raise EdgeError(
                f'the output "{printable(declared.name)}" is declared as {declared}, but TVM makes it {result}',
                fix="export the model again with fixed shapes",
            )
        return self._view(result, Value(declared.name, result.dtype, declared.shape if is_fixed else result.shape))

    def _view(self, source: Value, view: Value) -> Value:
        self._layers.append(view_layer(source, view))
        return view

    def _read(self, expression: Any) -> tuple[Value, ...]:
        if (data := constant(expression)) is not None:
            return (Value("", data.dtype.name, data.shape, data=data),)
        if isinstance(expression, relax.Tuple):
            return tuple(value for field in expression.fields for value in self._read(field))
        if isinstance(expression, relax.TupleGetItem):
            return (self._read(expression.tuple_value)[expression.index],)
        if expression not in self._values:
            raise EdgeError("the model computes with shapes or branches at run time", fix=_STATIC_FIX)
        return self._values[expression]

    def _call(self, binding: Any) -> tuple[Value, ...]:
        call, kind = binding.value, operator_name(binding.value)
        if kind == "relax.call_dps_packed" and call.args[0].global_symbol in self._matches:
            return self._our_layer(self._matches[call.args[0].global_symbol], call, binding.var.ty)
        if kind != "relax.call_tir" or len(call.args) > 2:
            what = kind.removeprefix("relax.") or "a call"
            raise EdgeError(f'TVM has no ahead-of-time kernel for "{what}" in this model', fix=_STATIC_FIX)

        words = [word for word in re.findall("[a-z]+(?:[123]d)?", call.args[0].name_hint.lower()) if word != "fused"]
        name = "_".join(list(dict.fromkeys(words))[:5]) or "kernel"
        results = _results(binding.var.ty, name)
        self._layers.append(Layer(name, Imported(name, self._module[call.args[0]]), self._read(call.args[1]), results))
        return results

    def _our_layer(self, match: Match, call: Any, result_type: Any) -> tuple[Value, ...]:
        named = (self._node_names[var.name] for var in match.variables if var.name in self._node_names)
        name = next(named, type(match.operator).__name__.lower())
        (source,), (result,) = self._read(call.args[1]), _results(result_type, name)
        if not isinstance(match.operator, Conv) or len(source.shape) == 4:
            self._layers.append(Layer(name, match.operator, (source,), (result,)))
            return (result,)

        row = 2 if match.operator.channels_first else 1
        image, filtered = (replace(v, shape=(*v.shape[:row], 1, *v.shape[row:])) for v in (source, result))
        self._layers.append(Layer(name, match.operator, (self._view(source, image),), (filtered,)))
        return (self._view(filtered, result),)


def _results(result_type: Any, layer: str) -> tuple[Value, ...]:
    if isinstance(result_type, tvm.ir.TupleType):
        return tuple(value for field in result_type.fields for value in _results(field, layer))
    if (shape := type_shape(result_type)) is None:
        raise EdgeError(f"the shape that {layer} gives is not known before the run", fix=_STATIC_FIX)
    return (Value("", str(result_type.dtype), shape),)
