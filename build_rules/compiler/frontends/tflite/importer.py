"""TVM's TFLite importer, corrected where it fails or differs from TFLite Micro."""

import math
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from tvm import relax

from build_rules.compiler.frontends.refusals import Unsupported
from build_rules.compiler.frontends.relax_graph import corrected_resize
from build_rules.compiler.frontends.tflite import layout, resize, slices
from build_rules.compiler.frontends.tflite.file import Node
from build_rules.compiler.frontends.tflite.indexing import IndexingImporter
from build_rules.compiler.frontends.tflite.operands import axis_of, optional, setting, window
from build_rules.compiler.graph import Shape
from build_rules.compiler.integers import clamp, round_away, single


class Importer(IndexingImporter):
    def get_expr(self, input_tensor_idx: int) -> Any:
        """Many of TVM's converters do not expect a constant operand."""
        if self.has_expr(input_tensor_idx):
            return super().get_expr(input_tensor_idx)
        return self.get_tensor_expr(self.get_tensors([input_tensor_idx])[0])

    def get_tensor_value(self, tensor_wrapper: Any, *rest: Any, **options: Any) -> Any:
        if self.has_expr(tensor_wrapper.tensor_idx) and not tensor_wrapper.buffer.DataLength():
            raise Unsupported("with a setting or weights not known until run time")
        return super().get_tensor_value(tensor_wrapper, *rest, **options)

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

    def convert_cast(self, op: Any) -> Any:
        """TVM takes the type from the options, which the interpreters ignore and a file need not fill in."""
        node, source, _ = self._read(op)
        return relax.op.astype(source, node.outputs[0].dtype)

    def convert_fully_connected(self, op: Any) -> Any:
        """TVM does not cut the input into rows that are as long as those of the weights."""
        (node, source, shape), (_, weights, (units, depth)) = self._read(op), self._read(op, 1)
        rows = (*shape[:-1], depth) if node.options.get("KeepNumDims") else (math.prod(shape) // depth, depth)
        source = source if rows == shape else relax.op.reshape(source, rows)
        sums = relax.op.matmul(source, relax.op.permute_dims(weights))
        if optional(node, 2):
            sums = relax.op.add(sums, relax.op.reshape(self._read(op, 2)[1], (units,)))
        return self.convert_fused_activation_function(sums, node.options.get("FusedActivationFunction", 0))

    def _convert_elemwise(self, op: Any, relax_op: Any, comparison_op: bool = False) -> Any:
        """LiteRT clamps the count of a RIGHT_SHIFT. In C, a count outside the type's width is undefined."""
        if (node := self._read(op)[0]).operator != "RIGHT_SHIFT":
            return super()._convert_elemwise(op, relax_op, comparison_op)
        count = relax.op.clip(self._read(op, 1)[1], 0, 8 * node.outputs[0].value.element_bytes - 1)
        return relax_op(self._read(op)[1], count)

    def convert_bucketize(self, op: Any) -> Any:
        """TVM puts an element that equals a boundary below it."""
        node, source, _ = self._read(op)
        above = relax.op.greater_equal(
            relax.op.expand_dims(relax.op.astype(source, "float32"), -1),
            relax.const(node.options["BoundariesAsNumpy"]),
        )
        return relax.op.sum(relax.op.astype(above, "int32"), -1)

    def convert_fake_quant(self, op: Any) -> Any:
        """In double precision, TVM may move the grid by a step. Source: NudgeQuantizationRange in LiteRT."""
        node, source, _ = self._read(op)
        least, most, steps = node.options["Min"], node.options["Max"], 2 ** node.options["NumBits"] - 1
        if node.options["NarrowRange"]:
            raise Unsupported("with a narrow range, which LiteRT lacks too")
        scale = single(single(most - least) / steps)
        zero = clamp(round_away(single(-least / scale)), (0, steps))
        low, high = single(-zero * scale), single((steps - zero) * scale)
        above = (relax.op.clip(source, low, high) - relax.const(low)) * relax.const(1 / scale)
        return relax.op.floor(above + relax.const(0.5)) * relax.const(scale) + relax.const(low)

    def convert_l2_normalization(self, op: Any) -> Any:
        """TVM adds epsilon to the length, where the interpreters only use it as a floor."""
        node, source, _ = self._read(op)
        length = relax.op.sqrt(relax.op.sum(relax.op.square(source), -1, keepdims=True))
        unit = source / relax.op.maximum(length, relax.const(1e-6))
        return self.convert_fused_activation_function(unit, node.options.get("FusedActivationFunction", 0))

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
        ranges, sizes = slices.strided_ranges(node, shape)
        # A slice that runs backwards to the first element must stop before it, but -1 would mean the last.
        stops = [each.stop if each.stop >= 0 else -length - 1 for each, length in zip(ranges, shape, strict=True)]
        starts, steps = [each.start for each in ranges], [each.step for each in ranges]
        return relax.op.reshape(relax.op.strided_slice(source, list(range(len(shape))), starts, stops, steps), sizes)

    def convert_batch_matmul(self, op: Any) -> Any:
        """TVM fails if the leading axes broadcast."""
        sides = []
        for position, option in enumerate(("AdjX", "AdjY")):
            node, side, shape = self._read(op, position)
            swapped = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
            sides.append(relax.op.permute_dims(side, swapped) if node.options.get(option) else side)
        return relax.op.matmul(*sides)

    def convert_space_to_batch_nd(self, op: Any) -> Any:
        """TVM has no ahead-of-time kernel for this operator, or for the next."""
        node, source, shape = self._read(op)
        block, margins = _blocks(node, shape)
        sizes = [size + sum(pair) for size, pair in zip(shape, margins, strict=True)]
        tiles = [(size // each, each) for size, each in zip(sizes[1:], block, strict=False)]
        depth, end = math.prod(sizes[1 + len(block) :]), 2 * len(block) + 1
        padded = relax.op.nn.pad(source, [amount for pair in margins for amount in pair])
        split = relax.op.reshape(padded, (shape[0], *(size for pair in tiles for size in pair), depth))
        moved = relax.op.permute_dims(split, [*range(2, end, 2), 0, *range(1, end, 2), end])
        batch = shape[0] * math.prod(block)
        return relax.op.reshape(moved, (batch, *(count for count, _ in tiles), *sizes[1 + len(block) :]))

    def convert_batch_to_space_nd(self, op: Any) -> Any:
        node, source, shape = self._read(op)
        block, margins = _blocks(node, shape)
        count, batch = len(block), shape[0] // math.prod(block)
        split = relax.op.reshape(source, (*block, batch, *shape[1 : 1 + count], -1))
        moved = relax.op.permute_dims(split, [count, *(x for at in range(count) for x in (count + 1 + at, at)), -1])
        sizes = [batch, *(size * each for size, each in zip(shape[1:], block, strict=False)), *shape[1 + count :]]
        starts, stops = [pair[0] for pair in margins], [n - pair[1] for n, pair in zip(sizes, margins, strict=True)]
        return relax.op.strided_slice(relax.op.reshape(moved, sizes), list(range(len(sizes))), starts, stops)

    def convert_reverse_v2(self, op: Any) -> Any:
        """TVM takes only one axis."""
        node, result, shape = self._read(op)
        for number in setting(node, 1, "axes"):
            result = relax.op.flip(result, axis_of(number, len(shape)))
        return result

    def convert_cumsum(self, op: Any) -> Any:
        """TVM lacks the option `reverse`."""
        node, source, shape = self._read(op)
        axis = axis_of(setting(node, 1, "an axis", count=1)[0], len(shape))
        add_up = partial(relax.op.cumsum, axis=axis, exclusive=bool(node.options.get("Exclusive")))
        return (
            relax.op.flip(add_up(relax.op.flip(source, axis)), axis) if node.options.get("Reverse") else add_up(source)
        )

    def convert_select(self, op: Any) -> Any:
        """In SELECT, but not in SELECT_V2, a condition of one axis lies along the first. TVM takes it for the last."""
        (node, condition, flags), (_, chosen, shape) = self._read(op), self._read(op, 1)
        if node.operator == "SELECT" and len(flags) == 1:
            condition = relax.op.reshape(condition, (*flags, *[1] * (len(shape) - 1)))
        return relax.op.where(condition, chosen, self._read(op, 2)[1])

    def convert_gelu(self, op: Any) -> Any:
        """TVM ignores the option `approximate`."""
        node, source, _ = self._read(op)
        return relax.op.nn.gelu_tanh(source) if node.options.get("Approximate") else super().convert_gelu(op)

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
            nearest = resize.nearest_pixels(shape[axis], after, corners, centres)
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


def _blocks(node: Node, shape: Shape) -> tuple[list[int], list[list[int]]]:
    """The size of a block along each axis that is split, and the padding or cropping at both ends of every axis."""
    block = setting(node, 1, "a block's shape")
    margins = np.reshape(setting(node, 2, "margins", 2 * len(block)), (-1, 2))
    return block, np.pad(margins, ((1, len(shape) - len(block) - 1), (0, 0))).tolist()
