"""Finds the nodes that 8 bits would ruin. They stay float, and so does an input that only they read."""

from collections.abc import Set

import onnx

from build_rules.model.quantise.normalisation import MOST_RATIO
from build_rules.model.quantise.onnx.view import View, attribute, result_of, squeezed
from build_rules.model.quantise.spectra import Step, around_ffts, is_filter_bank

_MOVES = ("Concat", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")
_ARITHMETIC = (
    *(*_MOVES, "Abs", "Add", "Cast", "Clip", "Div", "Expand", "Log", "Max", "Min", "Mul", "Neg", "Pad", "Pow"),
    *("Reciprocal", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "ReduceSumSquare", "Sqrt", "Sub"),
)
_INDEX_TYPES = (onnx.TensorProto.INT32, onnx.TensorProto.INT64)


def kept_in_float(view: View, scaled: Set[str], integer_inputs: Set[str] = frozenset()) -> set[str]:
    """Return the results of the nodes that stay float. These are:

    - a division by a variable;
    - a division by constants of very different sizes, and the subtraction before it. They usually standardise features
      that cannot share an 8-bit scale;
    - scikit-learn's Scaler, which has become a subtraction and a product. `scaled` names its results;
    - the readers of the tensors that `exact_tensors` finds;
    - the nodes around an FFT.

    A division or a Scaler is not kept if it only normalises one of `integer_inputs`.
    """
    loose = _normalised_from(view, integer_inputs)

    def with_subtraction(node: onnx.NodeProto) -> list[onnx.NodeProto]:
        before = view.makers.get(node.input[0])
        return [node, before] if before and before.op_type == "Sub" else [node]

    kept, scalers = [], []
    for node in (node for node in view.graph.node if result_of(node) not in loose):
        if result_of(node) in scaled:
            scalers += with_subtraction(node)
        elif node.op_type == "Div" and (divisors := view.constant(node, 1)) is None:
            kept.append(node)
        elif node.op_type == "Div" and divisors is not None and abs(divisors).max() > MOST_RATIO * abs(divisors).min():
            kept += with_subtraction(node)
    readers = (node for name in exact_tensors(view, {*map(result_of, scalers)}) for node in view.readers[name])
    return {*map(result_of, (*kept, *scalers, *readers, *_around_ffts(view)))}


def _around_ffts(view: View) -> list[onnx.NodeProto]:
    def step(node: onnx.NodeProto) -> Step:
        is_bank = node.op_type in ("Gemm", "MatMul") and any(is_filter_bank(view.constant(node, at)) for at in (0, 1))
        if node.op_type in ("DFT", "STFT"):
            return Step("fft", node.input, node.output)
        return Step("arithmetic" if is_bank or node.op_type in _ARITHMETIC else "layer", node.input, node.output)

    return [view.graph.node[at] for at in around_ffts(list(map(step, view.graph.node)))]


def exact_tensors(view: View, scalers: Set[str] = frozenset()) -> set[str]:
    """Find the float inputs with categories or NaN, or that `scalers` read, and what is only moved on the way there."""
    moved = {value.name for value in view.graph.input if value.name in view.floats}
    moves = []
    for node in view.graph.node:
        if node.op_type in _MOVES and moved.intersection(node.input):
            moves.append(node)
            moved.update(node.output)

    def is_exact(node: onnx.NodeProto) -> bool:
        to_integers = node.op_type == "Cast" and attribute(node, "to") in _INDEX_TYPES
        return to_integers or node.op_type in ("Equal", "IsNaN") or result_of(node) in scalers

    exact = moved.intersection(name for node in filter(is_exact, view.graph.node) for name in node.input)
    for node in reversed(moves):
        if exact.intersection(node.output):
            exact |= moved.intersection(node.input)
    return exact


def normalisations_by_channel(view: View, name: str) -> set[str]:
    """Return the results of the nodes that normalise an input, if they treat its channels differently."""
    results = _normalised_from(view, {name}) - {name} - view.outputs
    terms = (each for result in results for each in view.terms(view.makers[result]) or ())
    return results if any(squeezed(each).size > 1 for each in terms) else set()


def _normalised_from(view: View, inputs: Set[str]) -> set[str]:
    found = set(inputs)
    for node in view.graph.node:
        if (node.op_type in _MOVES or view.terms(node)) and found.issuperset(view.variables(node)):
            found.update(node.output)
    return found
