"""TVM's TFLite importer, corrected where it fails or differs from TFLite Micro."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import numpy as np
from tvm import relax, te, tirx
from tvm.relax.frontend.tflite.tflite_frontend import OperatorConverter

from build_rules.compiler.frontends.refusals import check_indices
from build_rules.compiler.frontends.relax_graph import corrected_resize
from build_rules.compiler.frontends.relax_layers import static_shape
from build_rules.compiler.frontends.tflite import layout
from build_rules.compiler.frontends.tflite.file import Node
from build_rules.compiler.frontends.tflite.operands import axis_of, optional, required, setting, window
from build_rules.compiler.graph import Shape


class Importer(OperatorConverter):  # type: ignore[misc]
    def __init__(self, nodes: Mapping[int, Node], *arguments: Any) -> None:
        """`nodes` has our own record of each operator, by the index of its first output."""
        super().__init__(*arguments)
        self._nodes = nodes

    def _read(self, op: Any, position: int = 0) -> tuple[Node, Any, Shape]:
        """Return our own record of the operator, and the expression and the shape of one of its inputs."""
        node, source = self._nodes[op.Outputs(0)], self.get_tensor_expr(self.get_input_tensors(op)[position])
        shape = static_shape(source)
        return node, source, required(node, position).shape if shape is None else shape

    def get_input_tensors(self, op: Any) -> list[Any]:
        """A file may list an omitted bias as tensor -1, which TVM's convolutions do not expect."""
        tensors: list[Any] = super().get_input_tensors(op)
        return tensors[:2] if len(tensors) == 3 and tensors[2].tensor_idx == -1 else tensors

    def _convert_arg_min_max(self, op: Any, relax_op: Any) -> Any:
        """TVM always gives int64."""
        result, dtype = super()._convert_arg_min_max(op, relax_op), self._read(op)[0].outputs[0].dtype
        return result if dtype == "int64" else relax.op.astype(result, dtype)

    def _convert_reduce(self, relax_op: Any, op: Any) -> Any:
        """TVM refuses an axis that is listed twice."""
        node, _, shape = self._read(op)
        axes = sorted({axis_of(number, len(shape)) for number in setting(node, 1, "axes")})
        return super()._convert_reduce(lambda source, _, keep: relax_op(source, axes, keep), op)

    def convert_squeeze(self, op: Any) -> Any:
        """TVM fails on every EXPAND_DIMS, and on a SQUEEZE that lists no axes."""
        node, source, shape = self._read(op)
        return relax.op.reshape(source, layout.asked_shape(node, shape, node.outputs[0].shape))

    convert_expand_dims = convert_squeeze

    def convert_split_v(self, op: Any) -> Any:
        """TVM takes a size of -1 literally, unless it is the last."""
        node, source, shape = self._read(op)
        axis, sizes = layout.split_sizes(node, shape)
        return relax.op.split(source, list(accumulate(sizes[:-1])), axis) if len(sizes) > 1 else source

    def convert_strided_slice(self, op: Any) -> Any:
        """TVM miscounts the elements of a slice whose bounds lie outside the axis."""
        node, source, shape = self._read(op)
        ranges, sizes = layout.strided_ranges(node, shape)
        # A slice that runs backwards to the first element must stop before it, but -1 would mean the last.
        stops = [each.stop if each.stop >= 0 else -length - 1 for each, length in zip(ranges, shape, strict=True)]
        starts, steps = [each.start for each in ranges], [each.step for each in ranges]
        return relax.op.reshape(relax.op.strided_slice(source, list(range(len(shape))), starts, stops, steps), sizes)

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
                return data(*at[:axis], tirx.max(tirx.min(index, shape[axis] - 1), 0), *at[rest:])

            return te.compute((*shape[:axis], *index_shape[shared:], *shape[axis + 1 :]), element, "gather")

        return self.bb.call_te(gather, source, indices)

    def convert_gather_nd(self, op: Any) -> Any:
        """An index that is out of range is clamped, as in `convert_gather`."""
        (node, source, shape), (_, indices, index_shape) = self._read(op), self._read(op, 1)
        lengths = shape[: index_shape[-1]]
        _check_constant_indices(node, 1, *lengths)
        last = np.array(lengths, np.int64) - 1
        clamped = relax.op.minimum(relax.op.nn.relu(relax.op.astype(indices, "int64")), relax.const(last))
        return relax.op.gather_nd(source, clamped)

    def convert_embedding_lookup(self, op: Any) -> Any:
        node, table, shape = self._read(op, 1)
        _check_constant_indices(node, 0, shape[0])
        return relax.op.take(table, self._read(op)[1], 0, mode="clip")

    def convert_softmax(self, op: Any) -> Any:
        """TVM ignores beta."""
        node, source, _ = self._read(op)
        if (beta := node.options.get("Beta", 0.0)) != 1:
            source = relax.op.multiply(source, relax.const(beta, "float32"))
        return relax.op.nn.softmax(source)

    def convert_mirror_pad(self, op: Any) -> Any:
        """TVM lacks the mode SYMMETRIC."""
        node, result, shape = self._read(op)
        mode = "symmetric" if node.options.get("Mode") else "reflect"
        for axis, amounts in enumerate(np.reshape(setting(node, 1, "padding", 2 * len(shape)), (-1, 2))):
            if amounts.any():
                sources = np.pad(np.arange(shape[axis], dtype=np.int32), amounts, mode)  # type: ignore[call-overload]
                result = relax.op.take(result, relax.const(sources), axis, mode="clip")
        return result

    def convert_resize_bilinear(self, op: Any) -> Any:
        return corrected_resize(self.bb, super().convert_resize_bilinear(op))

    def convert_resize_nearest_neighbor(self, op: Any) -> Any:
        """TVM rounds some positions the other way."""
        node, result, shape = self._read(op)
        corners, centres = (bool(node.options.get(name)) for name in ("AlignCorners", "HalfPixelCenters"))
        for axis, after in enumerate(setting(node, 1, "a size", count=2), start=1):
            nearest = layout.nearest_pixels(shape[axis], after, corners, centres)
            result = relax.op.take(result, relax.const(np.array(nearest, np.int32)), axis)
        return result

    def convert_transpose_conv(self, op: Any) -> Any:
        """TVM has a kernel only for channels-first images, and ignores the output's shape and the activation."""
        (node, source, shape), (_, weights, filters) = self._read(op, 2), self._read(op, 1)
        result = tuple(setting(node, 0, "an output shape", count=4))
        slide, _ = window(node, result, (filters[1], filters[2]))
        # How many rows and columns of the whole convolution lie beyond the output. It is negative if some are missing.
        beyond = [slide.reach(axis, shape[1 + axis]) - slide.padding[axis] - result[1 + axis] for axis in (0, 1)]
        sums = relax.op.nn.conv2d_transpose(
            relax.op.permute_dims(source, (0, 3, 1, 2)),
            relax.op.permute_dims(weights, (3, 0, 1, 2)),
            strides=slide.stride,
            padding=(*slide.padding, *(max(count, 0) for count in beyond)),
            output_padding=[max(-count, 0) for count in beyond],
        )
        sums = relax.op.permute_dims(sums, (0, 2, 3, 1))
        if optional(node, 3):
            sums = relax.op.add(sums, self._read(op, 3)[1])
        return self.convert_fused_activation_function(sums, node.options.get("FusedActivationFunction", 0))


def _check_constant_indices(node: Node, position: int, *lengths: int) -> None:
    if (indices := required(node, position).data) is not None:
        check_indices(node.name, indices, np.array(lengths), may_be_negative=False)
