"""Which makers each TFLite family has. They are in tflite_operators/ and control_makers.py."""

from functools import partial

import numpy as np

from build_rules.compiler.frontends.tflite.operators import OPERATORS
from tests.compiler.random_graphs import control_makers
from tests.compiler.random_graphs.draft import Maker
from tests.compiler.random_graphs.tflite_operators import (
    arithmetic,
    dead,
    filters,
    islands,
    movement,
    shapes,
    signals,
    state,
    widths,
)


def _each(make, kinds, *operators, weight=1):
    return {operator: Maker(partial(make, operator), kinds, weight) for operator in operators}


def _on_shapes(*operators):
    return {f"{operator} of a shape": Maker(partial(shapes.on_shapes, operator), "shape") for operator in operators}


_ANY_TYPE = {
    "CONV_2D": Maker(filters.conv, "filter", 4),
    "DEPTHWISE_CONV_2D": Maker(filters.depthwise, "filter", 7),
    "FULLY_CONNECTED": Maker(filters.dense, "filter", 2),
    "TRANSPOSE_CONV": Maker(filters.transpose_conv, "filter"),
    "BATCH_MATMUL": Maker(filters.batch_matmul, "filter", 0.5),
    "SPACE_TO_BATCH_ND": Maker(filters.dilated, "filter", 0.5),
    "SVDF": Maker(state.svdf, "filter", 0.3),
    "AVERAGE_POOL_2D": Maker(partial(filters.pool, "AVERAGE"), "reduce pool"),
    "MAX_POOL_2D": Maker(partial(filters.pool, "MAX"), "reduce pool", 2),
    **_each(arithmetic.reduce, "reduce", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM"),
    **_each(arithmetic.position, "last", "ARG_MAX", "ARG_MIN"),
    "SOFTMAX": Maker(arithmetic.softmax, "reduce"),
    "CUMSUM": Maker(arithmetic.running_sum, "reduce", 0.3),
    "L2_NORMALIZATION": Maker(arithmetic.l2_normalization, "reduce", 0.3),
    "TOPK_V2": Maker(movement.top_k, "reduce", 0.3),
    "ADD": Maker(partial(arithmetic.arithmetic, "ADD", np.add), "element", 12),
    "residual": Maker(arithmetic.residual, "element", 12),
    "MUL": Maker(partial(arithmetic.arithmetic, "MUL", np.multiply), "element", 3),
    "SUB": Maker(partial(arithmetic.arithmetic, "SUB", np.subtract), "element", 2),
    "SQUARED_DIFFERENCE": Maker(arithmetic.squared_difference, "element", 0.5),
    **_each(arithmetic.plain_binary, "element", "MAXIMUM", "MINIMUM"),
    "PRELU": Maker(arithmetic.prelu, "element"),
    **_each(arithmetic.function, "element", "HARD_SWISH", "LEAKY_RELU", "LOGISTIC", "RELU", "RELU6", "TANH"),
    **_each(arithmetic.function, "element", "RELU_0_TO_1", "RELU_N1_TO_1", weight=0.3),
    **_each(arithmetic.select, "element", "SELECT", "SELECT_V2", weight=0.3),
    **_each(movement.pad, "move pad", "PAD", "PADV2", weight=3),
    **_each(movement.pad, "move", "MIRROR_PAD", weight=0.5),
    "BROADCAST_TO": Maker(movement.broadcast_to, "move", 0.3),
    "CONCATENATION": Maker(movement.concatenation, "move", 3),
    **_each(movement.shuffle_blocks, "move", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH", weight=0.3),
    "EXPAND_DIMS": Maker(movement.expand_dims, "move", 0.5),
    "GATHER": Maker(movement.gather, "move", 0.5),
    "GATHER_ND": Maker(movement.gather_nd, "move", 0.3),
    "PACK": Maker(movement.pack, "move", 0.5),
    "RESHAPE": Maker(movement.reshape, "move"),
    **_each(movement.resize, "move", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
    "REVERSE_V2": Maker(movement.reverse, "move", 0.3),
    "SCATTER_ND": Maker(movement.scatter_nd, "move", 0.3),
    "SLICE": Maker(movement.slice_, "move"),
    **_each(movement.split, "move", "SPLIT", "SPLIT_V", "UNPACK", weight=0.5),
    "SQUEEZE": Maker(movement.squeeze, "move", 0.5),
    "STRIDED_SLICE": Maker(movement.strided_slice, "move"),
    "TILE": Maker(movement.tile, "move"),
    "TRANSPOSE": Maker(movement.transpose, "move"),
}
_QUANTISED = {
    **_ANY_TYPE,
    "dead filters": Maker(dead.dead_filters, "filter", 4),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Maker(state.lstm, "filter"),
    "LOG_SOFTMAX": Maker(arithmetic.log_softmax, "reduce", 0.3),
    "REDUCE_PROD": Maker(arithmetic.product, "reduce", 0.3),
    **_each(arithmetic.smooth, "element", "ABS", "ELU", "EXP", "GELU", "LOG", "RSQRT", "SQRT", weight=0.3),
    **_each(arithmetic.compare, "last", "EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL"),
    "ADD_N": Maker(arithmetic.add_many, "element", 0.3),
    "DIV": Maker(arithmetic.quantised_divide, "element", 0.3),
    "DEQUANTIZE": Maker(arithmetic.dequantize, "element"),
    "QUANTIZE": Maker(arithmetic.quantize, "element"),
    "gate": Maker(widths.gate, "element", 4),
    "padded convolution": Maker(widths.padded_conv, "filter", 0.7),
    "float island": Maker(islands.island, "element", 2),
    "detection": Maker(islands.detection, "last"),
    "CAST": Maker(movement.cast, "last"),
    "DYNAMIC_UPDATE_SLICE": Maker(movement.update, "move", 0.3),
    "EMBEDDING_LOOKUP": Maker(movement.embedding_lookup, "move", 0.3),
    "ONE_HOT": Maker(movement.one_hot, "last"),
    "variables": Maker(state.stream, "move", 6),
    "FILL": Maker(movement.fill_with_element, "last"),
    "FILL of a shape": Maker(shapes.fill, "shape"),
    "SHAPE": Maker(shapes.reshape_by_shape, "shape"),
}


def _quantised(dtype):
    return {
        name: maker for name, maker in _QUANTISED.items() if name not in OPERATORS or dtype in OPERATORS[name].dtypes
    }


MAKERS = {
    "int8": {
        **_quantised("int8"),
        **control_makers.MAKERS["int8"],
        "CIRCULAR_BUFFER": Maker(state.circular_buffer, "move", 0.3),
        "SOFTMAX to int16": Maker(arithmetic.fine_softmax, "last"),
        **_on_shapes("ADD", "CAST", "CONCATENATION", "EXPAND_DIMS", "FLOOR_DIV", "GATHER", "MUL", "REDUCE_PROD"),
        **_on_shapes("NEG", "PAD", "RESHAPE", "SLICE", "SPLIT_V", "SQUEEZE", "SUB"),
    },
    "uint8": _quantised("uint8"),
    "int16": {
        **_quantised("int16"),
        "SignalDelay": Maker(signals.delay, "move", 0.3),
        "SignalFilterBank": Maker(signals.features, "reduce", 0.5),
        "SignalFramer": Maker(signals.framer, "move", 0.3),
        "SignalOverlapAdd": Maker(signals.overlap_add, "reduce", 0.3),
        "SignalRfft": Maker(signals.rfft, "filter", 0.3),
        "SignalStacker": Maker(signals.stacker, "move", 0.3),
        "SignalWindow": Maker(signals.window, "element", 0.3),
    },
    "mixed": {
        name: widths.in_either_width(maker) for name, maker in _quantised("int16").items() if name in _quantised("int8")
    },
    "float32": {
        **_ANY_TYPE,
        **control_makers.MAKERS["float32"],
        **_each(arithmetic.function, "element", "ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "GELU", weight=0.3),
        **_each(arithmetic.function, "element", "LOG_SOFTMAX", "NEG", "ROUND", "SIGN", "SIN", "SQUARE", weight=0.3),
        **_each(arithmetic.of_positive, "element", "LOG", "RSQRT", "SQRT", weight=0.3),
        **_each(arithmetic.reduce, "reduce", "REDUCE_PROD", weight=0.3),
        "DIV": Maker(arithmetic.divide, "element"),
        "RFFT2D": Maker(signals.spectrogram, "filter"),
        "SignalOverlapAdd": Maker(signals.overlap_add, "reduce", 0.3),
        "SignalRfft": Maker(signals.rfft, "filter", 0.3),
        "variables": Maker(state.stream, "move"),
    },
}
