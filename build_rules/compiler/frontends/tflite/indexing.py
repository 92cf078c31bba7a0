"""The base of our TFLite importer, with the operators that take indices. No index can reach outside its tensor."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from tvm import relax, te, tirx
from tvm.relax.frontend.tflite.tflite_frontend import OperatorConverter

from build_rules.compiler.frontends.refusals import Unsupported, check_indices
from build_rules.compiler.frontends.relax_layers import static_shape
from build_rules.compiler.frontends.tflite.file import Node
from build_rules.compiler.frontends.tflite.operands import axis_of, required, setting
from build_rules.compiler.graph import Shape


class IndexingImporter(OperatorConverter):  # type: ignore[misc]
    def __init__(self, nodes: Mapping[int, Node], *arguments: Any) -> None:
        """`nodes` has our own record of each operator, by the index of its first output."""
        super().__init__(*arguments)
        self._nodes = nodes

    def _read(self, op: Any, position: int = 0) -> tuple[Node, Any, Shape]:
        """Return our own record of the operator, and the expression and the shape of one of its inputs."""
        node, source = self._nodes[op.Outputs(0)], self.get_tensor_expr(self.get_input_tensors(op)[position])
        shape = static_shape(source)
        return node, source, required(node, position).shape if shape is None else shape

    def convert_gather(self, op: Any) -> Any:
        """TVM ignores `batch_dims`, and reads outside the tensor if a computed index is out of range."""
        (node, source, shape), (_, indices, index_shape) = self._read(op), self._read(op, 1)
        axis, shared = axis_of(node.options.get("Axis", 0), len(shape)), node.options.get("BatchDims", 0)
        shared += len(index_shape) if shared < 0 else 0
        _check_constant_indices(node, 1, shape[axis])
        if not shared:
            return relax.op.take(source, indices, axis, mode="clip")
        rest = axis + len(index_shape) - shared  # The first axis of the result that follows those of the indices.

        def gather(data: Any, chosen: Any) -> Any:
            def element(*at: Any) -> Any:
                index = chosen(*at[:shared], *at[axis:rest])
                return data(*at[:axis], _within(index, shape[axis]), *at[rest:])

            return te.compute((*shape[:axis], *index_shape[shared:], *shape[axis + 1 :]), element, "gather")

        return self.bb.call_te(gather, source, indices)

    def convert_gather_nd(self, op: Any) -> Any:
        """An index that is out of range is clamped, as in `convert_gather`."""
        (node, source, shape), (_, indices, index_shape) = self._read(op), self._read(op, 1)
        lengths = shape[: index_shape[-1]]
        _check_constant_indices(node, 1, *lengths)
        rest = len(index_shape) - 1

        def gather(data: Any, chosen: Any) -> Any:
            def element(*at: Any) -> Any:
                return data(*(_within(chosen(*at[:rest], axis), n) for axis, n in enumerate(lengths)), *at[rest:])

            return te.compute((*index_shape[:-1], *shape[len(lengths) :]), element, "gather")

        return self.bb.call_te(gather, source, indices)

    def convert_embedding_lookup(self, op: Any) -> Any:
        node, table, shape = self._read(op, 1)
        _check_constant_indices(node, 0, shape[0])
        return relax.op.take(table, self._read(op)[1], 0, mode="clip")

    def convert_slice(self, op: Any) -> Any:
        """TVM needs a constant start."""
        node, source, shape = self._read(op)
        if required(node, 1).data is not None:
            return super().convert_slice(op)
        sizes = setting(node, 2, "a size", len(shape))
        if not all(0 < size <= length for size, length in zip(sizes, shape, strict=True)):
            raise Unsupported("whose shape is not known before the run")

        def take(data: Any, starts: Any) -> Any:
            firsts = [_within(starts[axis], shape[axis] - size + 1) for axis, size in enumerate(sizes)]
            return te.compute(sizes, lambda *at: data(*(x + i for x, i in zip(firsts, at, strict=True))), "slice")

        return self.bb.call_te(take, source, self._read(op, 1)[1])

    def convert_reverse_sequence(self, op: Any) -> Any:
        """A length beyond the axis is clamped."""
        node, source, shape = self._read(op)
        along, batch = (axis_of(node.options.get(name, 0), len(shape)) for name in ("SeqDim", "BatchDim"))

        def reverse(data: Any, lengths: Any) -> Any:
            def element(*at: Any) -> Any:
                mirrored = _within(lengths[at[batch]], shape[along] + 1) - 1 - at[along]
                return data(*at[:along], tirx.Select(mirrored >= 0, mirrored, at[along]), *at[along + 1 :])

            return te.compute(shape, element, "reverse")

        return self.bb.call_te(reverse, source, self._read(op, 1)[1])

    def _convert_segment_op(self, op: Any, op_name: str, reduction: str) -> Any:
        """An element whose segment does not exist is left out. TVM would write it outside the result."""
        (node, source, shape), (_, segments, listed) = self._read(op), self._read(op, 1)
        count, dtype = self._get_segment_num_segments(op_name, self.get_input_tensors(op)), node.outputs[0].dtype
        limits = np.finfo(dtype) if dtype == "float32" else np.iinfo(dtype)
        product = te.comm_reducer(lambda x, y: x * y, lambda kind: tirx.const(1, kind))
        reducers = {"add": (te.sum, 0), "mul": (product, 1), "max": (te.max, limits.min), "min": (te.min, limits.max)}
        reducer, neutral = reducers[reduction]

        def reduce(data: Any, ids: Any) -> Any:
            def element(*at: Any) -> Any:
                axes = [te.reduce_axis((0, size), "k") for size in listed]
                return reducer(tirx.Select(ids(*axes) == at[0], data(*axes, *at[1:]), tirx.const(neutral, dtype)), axes)

            return te.compute((count, *shape[len(listed) :]), element, "segments")

        return self.bb.call_te(reduce, source, segments)


def _within(index: Any, length: int) -> Any:
    return tirx.max(tirx.min(index, length - 1), 0)


def _check_constant_indices(node: Node, position: int, *lengths: int) -> None:
    if (indices := required(node, position).data) is not None:
        check_indices(node.name, indices, np.array(lengths), may_be_negative=False)
