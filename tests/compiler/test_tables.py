"""ISAS, KERNELS and PASSES: what each table refuses, and what the check between passes catches."""

import time
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest

from build_rules.backends.tvm.codegen import generate
from build_rules.base.errors import EdgeError
from build_rules.compiler import graph as ops
from build_rules.compiler.graph import Graph, Layer, State, Value
from build_rules.compiler.isa import ISAS, Isa
from build_rules.compiler.kernels.table import KERNELS
from build_rules.compiler.lifetimes import lifetimes
from build_rules.compiler.passes import table as passes
from build_rules.compiler.passes.check import check
from build_rules.compiler.plan.program import build_program
from tests.compiler.host import assert_exact
from tests.tflite_models import Net

CLAMP = (-128, 127)
ADD, COPY, VIEW = ops.Add(CLAMP), ops.Copy(), ops.Reshape()
FILTERS = ops.Filters(np.ones((4, 1, 1, 4), np.int8), np.zeros(4, np.int32), CLAMP, (0.01,))


def tensor(*shape, dtype="int8", scale=0.5, name="t"):
    return Value(name, dtype, shape or (1, 2, 2, 4), scale)


def layer(operator, *values):
    """The last value is the output."""
    return Layer("culprit", operator, values[:-1], values[-1:])


def alone(operator, *values):
    return Graph(values[:-1], values[-1:], (layer(operator, *values),))


def small_model(folder):
    net = Net()
    net.conv(net.depthwise(net.input((1, 4, 5, 3))), 2)
    return net.save(folder)


def test_an_unknown_instruction_set_is_refused_with_the_choices(tmp_path):
    with pytest.raises(EdgeError) as caught:
        generate(models={"net": small_model(tmp_path)}, folder=tmp_path, isa="riscv23")
    assert str(caught.value).startswith('board.toml: unknown instruction set "riscv23"')
    assert all(name in caught.value.fix for name in ISAS)


def test_one_entry_adds_an_instruction_set(tmp_path, monkeypatch):
    borrowed = ISAS["riscv32"]
    monkeypatch.setitem(ISAS, "new", Isa(micro_kernels=borrowed.micro_kernels, c_support=borrowed.c_support))
    source = assert_exact(small_model(tmp_path), tmp_path, isa="new").source
    assert "KERNEL void sliding_" in source
    assert "KERNEL void paired_" in source


def test_every_operator_that_needs_code_has_a_kernel():
    assert set(get_args(ops.Operator)) - {spec.operator for spec in KERNELS} == {
        ops.Chain,
        ops.Reshape,
        ops.Scan,
        ops.While,
        ops.If,
    }


@pytest.mark.parametrize("isa", ["xtensa", "generic"])
@pytest.mark.parametrize(
    ("operator", "dtypes"),
    [
        (ADD, "int32 int32 int32"),
        (ADD, "int8 float32 int8"),
        (ADD, "int8 int8 int32"),
        (ops.Conv(FILTERS, ops.Window()), "int32 int8"),
        (ops.Conv(FILTERS, ops.Window()), "int8 float32"),
        (ops.Convert(), "float32 float32"),
        (ops.Pad((0, 0, 0, 0), 1), "int64 int64"),
    ],
    ids=lambda case: case if isinstance(case, str) else type(case).__name__,
)
def test_dtypes_that_no_kernel_takes_are_refused_by_name(operator, dtypes, isa):
    *sources, result = dtypes.split()
    wanted = f'the layer "culprit" needs {type(operator).__name__} from {", ".join(sources)} to {result}, and no kernel'
    with pytest.raises(EdgeError, match=wanted):
        build_program(alone(operator, *(tensor(dtype=dtype) for dtype in dtypes.split())), isa)


def test_an_operator_without_a_kernel_is_refused_by_name():
    with pytest.raises(EdgeError, match='the layer "culprit" needs Erf from int8 to int8'):
        build_program(alone(type("Erf", (), {})(), tensor(), tensor()), "xtensa")


def test_an_int16_add_follows_the_layer_before_it():
    x, (residual, gates, y) = tensor(4), (tensor(4, dtype="int16") for _ in range(3))
    layers = Layer("dense", ops.Dense(FILTERS), (x,), (gates,)), layer(ADD, gates, residual, y)
    assert len(build_program(Graph((x, residual), (y,), layers), "xtensa").calls) == 1


MISMATCHED = {
    "reshape": (VIEW, tensor(4), tensor(5)),
    "copy": (COPY, tensor(4), tensor(4, dtype="uint8")),
    "convert": (ops.Convert(), tensor(4), tensor(3)),
    "broadcast": (ADD, tensor(2, 3), tensor(2), tensor(2, 3)),
    "broadcast beyond the inputs": (ADD, tensor(3), tensor(3), tensor(2, 3)),
    "convolution's depth": (ops.Conv(FILTERS, ops.Window()), tensor(1, 2, 2, 3), tensor()),
    "convolution's batch": (ops.Conv(FILTERS, ops.Window()), tensor(2, 2, 2, 4), tensor()),
    "transposed convolution": (ops.TransposeConv(FILTERS, ops.Window()), tensor(), tensor(1, 2, 2, 5)),
    "dense": (ops.Dense(FILTERS), tensor(2, 4), tensor(4)),
    "pool": (ops.Pool("max", ops.Window(), CLAMP), tensor(), tensor(1, 2, 2, 8)),
    "reduce": (ops.Reduce("sum", (0,)), tensor(2, 3), tensor(2)),
    "arg max": (ops.ArgExtreme("max", 1), tensor(2, 3), tensor(3, dtype="int32")),
    "pad": (ops.Pad((2,), 0), tensor(4), tensor(5)),
    "slice past the end": (ops.Slice((1,), (2,), (3,)), tensor(5), tensor(3)),
    "slice's size": (ops.Slice((0,), (1,), (3,)), tensor(5), tensor(4)),
    "transpose's dtype": (ops.Transpose((0,)), tensor(4), tensor(4, dtype="float32")),
    "concatenate": (ops.Concatenate(0), tensor(2), tensor(2), tensor(5)),
    "int16 rescaled": (ops.Concatenate(0), tensor(2, dtype="int16"), tensor(2, dtype="int16", scale=0.1)),
    "scan": (ops.Scan((), 2, (tensor(3),), (tensor(4),)), tensor(2, 4), tensor(2, 4)),
    "matrix product": (ops.MatMul((False, True)), tensor(2, 3), tensor(3, 2), tensor(2, 2)),
    "space to batch": (ops.SpaceToBatch((2, 2), (0, 0)), tensor(1, 4, 4, 1), tensor(2, 2, 2, 1)),
    "cropping": (ops.BatchToSpace((1, 2), (0, 1)), tensor(2, 1, 2, 1), tensor(1, 1, 4, 1)),
    "LSTM cell": (ops.LstmCell(CLAMP), tensor(8), tensor(8), tensor(3), tensor(2)),
}


@pytest.mark.parametrize("name", MISMATCHED)
def test_the_check_catches_shapes_and_dtypes_that_disagree(name):
    with pytest.raises(EdgeError, match=r'after import, .* the layer "culprit" cannot take'):
        check(alone(*MISMATCHED[name]))


x, a, y, kept, item, part = (tensor(1, 4) for _ in range(6))
constant = replace(x, data=np.zeros((1, 4), np.int8))
BROKEN = {
    "before it is written": [layer(COPY, a, y), layer(COPY, x, a)],
    "already has a value": [layer(COPY, x, y), layer(COPY, x, y)],
    "writes to int8": [layer(COPY, x, constant), layer(COPY, x, y)],
    "is never written": [layer(COPY, x, a)],
    "only a Copy may do": [layer(ADD, x, x, kept), layer(COPY, x, y)],
    "state that has changed": [layer(VIEW, kept, a), layer(COPY, x, kept), layer(COPY, a, y)],
    "a reset would change": [layer(VIEW, kept, y)],
    "reads int8": [layer(COPY, x, a), layer(ops.Scan((layer(ADD, item, a, part),), 1, (item,), (part,)), x, y)],
    "does not write its result": [layer(ops.Scan((layer(VIEW, item, part),), 1, (item,), (part,)), x, y)],
}


@pytest.mark.parametrize("fault", BROKEN)
def test_the_check_catches_a_wrong_order_or_use_of_state(fault):
    with pytest.raises(EdgeError, match=fault):
        check(Graph((x,), (y,), tuple(BROKEN[fault]), (State(kept, constant.data),)))


def test_the_check_names_the_pass_that_broke_the_graph(monkeypatch):
    backwards = passes.Pass("reverse", lambda graph, isa, prefer: replace(graph, layers=graph.layers[::-1]))
    monkeypatch.setattr(passes, "PASSES", (*passes.PASSES, backwards))
    with pytest.raises(EdgeError, match=r'after the pass "reverse", .* before it is written'):
        build_program(Graph((x,), (y,), (layer(COPY, x, a), layer(COPY, a, y))), "generic")


def test_the_check_and_the_lifetimes_take_linear_time():
    def seconds(count):
        values = [tensor() for _ in range(count + 1)]
        layers = tuple(layer(VIEW if at % 2 else COPY, *values[at : at + 2]) for at in range(count))
        chain, start = Graph((values[0],), (values[-1],), layers), time.process_time()
        check(chain)
        assert len(lifetimes(chain)) == count // 2 + 1
        return time.process_time() - start

    assert seconds(16_000) < 64 * seconds(1_000)  # Quadratic time would be 256 times as long.


def test_a_buffer_lives_until_the_last_reader_of_any_view_and_through_a_whole_loop():
    view, looped, inner, scratch = (tensor(1, 4) for _ in range(4))
    scan = ops.Scan((layer(COPY, item, inner), layer(COPY, inner, part)), 1, (item,), (part,))
    layers = layer(VIEW, x, view), layer(COPY, kept, a), layer(scan, a, looped), layer(ADD, looped, view, y)
    found = lifetimes(Graph((x,), (y,), layers, (State(kept, constant.data),)), {1: [scratch]})
    spans = {value: (life.first, life.last) for value, life in found.items()}
    assert spans == {x: (0, 3), a: (0, 2), looped: (1, 3), inner: (1, 2), scratch: (1, 1), y: (3, 4)}
