"""Operators on the rows and columns of NCHW tensors."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from build_rules.backends.nncase.emit.cpu.movement import picked
from build_rules.backends.nncase.emit.cpu.reductions import REDUCTIONS
from build_rules.backends.nncase.emit.loops import CpuLayer, loop
from build_rules.backends.nncase.emit.memory import View
from build_rules.backends.nncase.emit.operands import Operands
from build_rules.model.convert.kmodel.bytecode import Padding
from build_rules.model.convert.kmodel.container import require

_ROWS, _COLUMNS = 2, 3


@dataclass(frozen=True)
class _Sweep:
    """How a window moves along one axis."""

    size: int
    stride: int
    dilation: int
    padding: Padding

    def positions(self, extent: int) -> int:
        require(min(self.size, self.stride, self.dilation) > 0, "a window has no size or no stride")
        reach = (self.size - 1) * self.dilation + 1
        return (extent + self.padding.before + self.padding.after - reach) // self.stride + 1


def _image(take: Operands, dtype: int, shape: int, strides: int) -> View:
    require(len(take.instruction.shape(shape)) == 4, f"{take.instruction.name} takes a tensor of four axes")
    return take.tensor(dtype, shape, strides)


def _window(x: View, y: View, rows: _Sweep, columns: _Sweep) -> dict[str, dict[str, int]]:
    return {
        name: {
            "inputs": x.shape[axis],
            "input_step": x.strides[axis],
            "outputs": y.shape[axis],
            "output_step": y.strides[axis],
            "size": sweep.size,
            "stride": sweep.stride,
            "dilation": sweep.dilation,
            "padding": sweep.padding.before,
        }
        for name, axis, sweep in (("rows", _ROWS, rows), ("columns", _COLUMNS, columns))
    }


def conv2d(take: Operands, dtype: int, *fields: int) -> CpuLayer:
    shape, x_strides, w_shape, w_strides, bias_strides, y_strides, groups, *moves, low, high = fields
    take.require_float(dtype)
    x, weights = _image(take, dtype, shape, x_strides), _image(take, dtype, w_shape, w_strides)
    take.supported_if(weights.is_dense, "with weights that are a part of another tensor")
    filters, depth = weights.shape[:2]
    require(groups * depth == x.shape[1] and filters % groups == 0, "a convolution's groups do not divide it")
    bias, result = take.view(dtype, (filters,), bias_strides), take.block()
    rows, columns = (
        _Sweep(weights.shape[2 + at], moves[at], moves[2 + at], take.instruction.padding()) for at in (0, 1)
    )
    shape_out = (x.shape[0], filters, rows.positions(x.shape[_ROWS]), columns.positions(x.shape[_COLUMNS]))
    y = take.view(dtype, shape_out, y_strides, result)

    # One call makes one plane, so the loops are over the batch, the groups, and the filters of a group.
    each = filters // groups
    planes = (x.shape[0], groups, each)

    def by_filter(view: View, batch_step: int, step: int) -> View:
        return replace(view, shape=planes, strides=(batch_step, each * step, step))

    views = {
        "x": replace(x, shape=planes, strides=(x.strides[0], depth * x.strides[1], 0)),
        "weights": by_filter(weights, 0, weights.strides[0]),
        "bias": by_filter(bias, 0, bias.strides[0]),
        "y": by_filter(y, *y.strides[:2]),
    }
    made = loop("convolve", planes, **views, depth=depth, step=x.strides[1], low=low, high=high)
    return CpuLayer("conv2d", x, y, (made,), _window(x, y, rows, columns))


def reduce_window2d(take: Operands, dtype: int, *fields: int) -> CpuLayer:
    variant, shape, x_strides, y_strides, *moves, low, high = fields
    take.require_float(dtype)
    x, start, result = _image(take, dtype, shape, x_strides), take.instruction.real(), take.block()
    rows, columns = (_Sweep(moves[at], moves[2 + at], moves[4 + at], take.instruction.padding()) for at in (0, 1))
    shape_out = (*x.shape[:2], rows.positions(x.shape[_ROWS]), columns.positions(x.shape[_COLUMNS]))
    y, kind = take.view(dtype, shape_out, y_strides, result), take.choice(variant, REDUCTIONS)
    planes = {"x": x.along((0, 1)), "y": y.along((0, 1))}
    made = loop("pool", x.shape[:2], **planes, kind=kind.upper(), start=start, low=low, high=high)
    return CpuLayer(f"{kind}_pool", x, y, (made,), _window(x, y, rows, columns))


def resize_image(take: Operands, dtype: int, *fields: int) -> CpuLayer:
    """The source of each row and column is computed here, as in include/nncase/kernels/kernel_utils.h."""
    shape, x_strides, y_strides, corners, centres, variant = fields
    sizes = take.instruction.integer(), take.instruction.integer()
    x = _image(take, dtype, shape, x_strides)
    y = take.view(dtype, (*x.shape[:2], *sizes), y_strides)
    sources = {axis: _sources(x.shape[axis], y.shape[axis], bool(corners), bool(centres)) for axis in (_ROWS, _COLUMNS)}
    if take.choice(variant, ("bilinear", "nearest")) == "nearest":
        # With aligned corners a half rounds up, as in roundf.
        nearest = {axis: np.floor(at.astype(float) + corners / 2).astype(int) for axis, at in sources.items()}
        picks = {axis: at.clip(0, x.shape[axis] - 1) for axis, at in nearest.items()}
        return CpuLayer("resize_nearest", x, y, (picked(take.memory, x, y, picks),))

    take.supported_if(x.dtype in ("float32", "uint8"), f"on {x.dtype}")
    tables = {}
    for axis, names in ((_ROWS, ("top", "bottom", "down")), (_COLUMNS, ("left", "right", "across"))):
        at = sources[axis] - np.float32(0.5 * centres)
        before, after = (rounded(at).clip(0, x.shape[axis] - 1) for rounded in (np.floor, np.ceil))
        offsets = [each.astype(np.int32) * np.int32(x.strides[axis]) for each in (before, after)]
        for name, values in zip(names, [*offsets, at - before], strict=True):
            tables[name] = take.memory.table(values, axis, y.shape)
    planes = replace(x, shape=(*x.shape[:2], 1, 1))
    made = loop("interpolate", y.shape, x=planes, **tables, y=y, rounding=0.5 * (x.dtype == "uint8"))
    return CpuLayer("resize_bilinear", x, y, (made,))


def _sources(inputs: int, outputs: int, corners: bool, centres: bool) -> NDArray[np.float32]:
    ends = int(corners and outputs > 1)
    scale = np.float32(inputs - ends) / np.float32(outputs - ends)
    return (np.arange(outputs, dtype=np.float32) + np.float32(0.5 * centres)) * scale
