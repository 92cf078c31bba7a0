"""Check the rules that kernels and the memory plan rely on, so that a faulty front end or pass makes no wrong code."""

import math
from collections.abc import Iterable, Iterator
from itertools import zip_longest

from build_rules.base.errors import EdgeError
from build_rules.base.text import printable
from build_rules.compiler import graph as ops
from build_rules.compiler.graph import Graph, Layer, Value
from build_rules.compiler.walk import bodies, changing, owners, unfused

_KeepsTheSize = ops.OfOneElement | ops.Softmax | ops.LogSoftmax | ops.Normalise | ops.RunningSum | ops.Transpose


def check(graph: Graph, after: str = "import") -> None:
    """Check the order of the layers, their shapes and dtypes, and their use of state. The time is linear."""
    if fault := next(_faults(graph), None):
        raise EdgeError(
            f"after {after}, the model's graph is invalid: {printable(fault)}",
            fix="if the model runs in its own framework, this is a fault in doit-edge: please report it with the model",
        )


def _faults(graph: Graph) -> Iterator[str]:
    owner, state = owners(graph), {each.value for each in graph.state}
    writes = dict.fromkeys(changing(graph), 0)  # How often each state tensor or variable has been written so far.
    viewed_after: dict[Value, int] = {}  # For each view of one, that count when the view was made.
    written = set(graph.inputs)

    def walk(layers: Iterable[Layer], ready: set[Value]) -> Iterator[str]:
        for layer in layers:
            name, operator = f'the layer "{layer.name}"', layer.operator
            for value in (*layer.inputs, *(layer.outputs if isinstance(operator, ops.Update) else ())):
                if value not in ready and value not in state and value.data is None:
                    yield f"{name} reads {value} before it is written"
                if value in viewed_after and viewed_after[value] != writes[owner[value]]:
                    yield f"{name} reads a view of state that has changed since the view was made"
            first, followers = unfused(layer)
            for part in (first, *followers):
                if not (_shapes_agree(part) and _dtypes_agree(part)):
                    sources, results = (", ".join(map(str, side)) for side in (part.inputs, part.outputs))
                    yield f"{name} cannot take {sources} to {results} by {type(part.operator).__name__}"
            yield from walk_bodies(layer, ready)
            for value in layer.outputs:
                if value in writes:
                    writes[value] += 1
                    if not (isinstance(operator, ops.Copy | ops.Update) or bodies(layer)):
                        yield f"{name} writes to state, which only a Copy may do"
                elif value in written or value.data is not None:
                    yield f"{name} writes to {value}, which already has a value"
                if owner.get(value) in writes:
                    viewed_after[value] = writes[owner[value]]
                written.add(value)
                ready.add(value)

    def walk_bodies(layer: Layer, ready: set[Value]) -> Iterator[str]:
        operator, inner = layer.operator, set[Value]()
        for body in bodies(layer):
            inner = ready.intersection((*layer.inputs, *layer.outputs))
            inner.update(operator.items if isinstance(operator, ops.Scan) else ())
            yield from walk(body, inner)
            wanted = [x for x in layer.outputs if x in writes]
            wanted += operator.results if isinstance(operator, ops.Scan) else ()
            if not inner.issuperset(wanted) or not owner.keys().isdisjoint(wanted):
                yield f'the layer "{layer.name}" does not write its result'

    ready = set(graph.inputs)
    yield from walk(graph.layers, ready)
    for value in graph.outputs:
        if owner.get(value, value) in state:
            yield f'the output "{value.name}" is state, which a reset would change'
        if value not in ready and value.data is None:
            yield f'the output "{value.name}" is never written'


def _shapes_agree(layer: Layer) -> bool:
    match layer.operator:
        case ops.Imported():  # TVM has checked these.
            return True
        case ops.Scan(_, steps, items, results):
            stacks = (*zip(layer.inputs, items, strict=False), *zip(layer.outputs, results, strict=False))
            return all(stack.bytes == steps * part.bytes for stack, part in stacks)
        case ops.While(condition=condition) | ops.If(condition):
            return (condition.dtype, condition.elements) == ("bool", 1)
    source, result = layer.inputs[0], layer.outputs[0]
    match layer.operator:
        case ops.Copy() if source.data is not None and source.elements == 1:
            return True
        case ops.Reshape() | ops.Copy():
            return source.bytes == result.bytes
        case operator if isinstance(operator, _KeepsTheSize):
            return all(value.elements == result.elements for value in layer.inputs)
        case operator if isinstance(operator, ops.Broadcasting):
            axes = zip_longest(*(reversed(value.shape) for value in (result, *layer.inputs)), fillvalue=1)
            broadcasts = all({1, *sizes} == {1, wanted} for wanted, *sizes in axes)
            return broadcasts or all(value.elements == result.elements for value in layer.inputs)
        case ops.Conv(filters, _, groups, channels_first):
            axis = 1 if channels_first else 3
            wanted_channels = filters.weights.shape[3] * groups, len(filters.weights)
            return _are_images(source, result) and (source.shape[axis], result.shape[axis]) == wanted_channels
        case ops.TransposeConv(filters):
            return _are_images(source, result) and (result.shape[3], source.shape[3]) == filters.weights.shape[::3]
        case ops.Dense(filters):
            return source.elements * len(filters.weights) == result.elements * int(filters.weights.shape[3])
        case ops.Pool() | ops.ResizeNearest() | ops.ResizeBilinear():
            return _are_images(source, result) and source.shape[3] == result.shape[3]
        case ops.Reduce(_, axes_reduced) | ops.Product(axes_reduced):
            return source.elements == result.elements * math.prod(source.shape[axis] for axis in axes_reduced)
        case ops.ArgExtreme(_, axis):
            return source.elements == result.elements * source.shape[axis]
        case ops.MatMul(transposed):
            (rows, depth), (inner, columns) = (
                x.shape[-2:][:: -1 if swapped else 1] for x, swapped in zip(layer.inputs, transposed, strict=True)
            )
            leading = zip_longest(*(x.shape[-3::-1] for x in (result, *layer.inputs)), fillvalue=1)
            broadcasts = all({1, *sizes} == {1, wanted} for wanted, *sizes in leading)
            return broadcasts and depth == inner and result.shape[-2:] == (rows, columns)
        case ops.TopK():
            fits = source.shape[:-1] == result.shape[:-1] and result.shape[-1] <= source.shape[-1]
            return fits and layer.outputs[1].shape == result.shape
        case ops.SpaceToBatch(block):
            return _are_blocks(source, result, block)
        case ops.BatchToSpace(block, cropping):
            spans = zip(cropping, result.shape[1:], block, source.shape[1:], strict=False)
            return _are_blocks(result, source, block) and all(0 <= at <= n * step - size for at, size, step, n in spans)
        case ops.TimeFilter(weights):
            batch, memories = result.elements // len(weights), (layer.inputs[1], layer.outputs[1])
            return {source.elements * weights.shape[2], *(x.elements for x in memories)} == {batch * weights.size}
        case ops.Detect(classes, detections=detections, rows_each=rows_each):
            (_, scores, anchors), rows = layer.inputs, detections * rows_each
            boxes = {source.shape[1], scores.shape[1], anchors.elements / 4}
            fits = len(boxes) == 1 and source.shape[2] >= 4 and scores.shape[2] >= classes
            return fits and [value.elements for value in layer.outputs] == [4 * rows, rows, rows, 1]
        case ops.Pad(before):
            sizes = zip_longest(before, source.shape, result.shape, fillvalue=-1)
            return all(0 <= start <= outer - inner and inner >= 0 for start, inner, outer in sizes)
        case ops.Slice(starts, strides, counts):
            runs = zip(starts, strides, counts, source.shape, strict=True)
            inside = all(0 <= at < size and 0 <= at + step * (n - 1) < size for at, step, n, size in runs if n)
            return inside and math.prod(counts) == result.elements
        case ops.Concatenate():
            return sum(value.elements for value in layer.inputs) == result.elements
        case ops.Update():
            fits = all(0 <= inner <= outer for inner, outer in zip_longest(source.shape, result.shape, fillvalue=-1))
            return fits and source.dtype == result.dtype and layer.inputs[1].elements <= len(result.shape)
        case ops.Spectrum(length, taken, _, parts):
            return taken <= length and result.shape == (layer.inputs[1].elements, length // 2 + 1, len(parts))
        case ops.LstmCell():
            return [value.elements for value in layer.inputs] == [n * result.elements for n in (4, 4, 1)]
    return True


def _are_images(source: Value, result: Value) -> bool:
    return len(source.shape) == len(result.shape) == 4 and source.shape[0] == result.shape[0]


def _are_blocks(image: Value, parts: Value, block: tuple[int, int]) -> bool:
    return len(image.shape) == 4 and parts.shape[::3] == (image.shape[0] * math.prod(block), image.shape[3])


def _dtypes_agree(layer: Layer) -> bool:
    """An operator that copies elements cannot convert them. KERNELS lists the dtypes of all the other operators."""
    match layer.operator:
        case ops.Copy() | ops.Pad() | ops.Slice() | ops.Transpose() | ops.ResizeNearest() | ops.Extreme():
            return all(value.dtype == layer.outputs[0].dtype for value in layer.inputs)
        case ops.SpaceToBatch() | ops.BatchToSpace() | ops.TopK():
            return layer.inputs[0].dtype == layer.outputs[0].dtype
        case ops.Concatenate():  # It rescales through a table of 256 bytes.
            result = layer.outputs[0]
            return all(x.has_units_of(result) or x.element_bytes == result.element_bytes == 1 for x in layer.inputs)
    return True
