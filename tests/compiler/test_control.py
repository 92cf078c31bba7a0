"""Loops and branches stay loops and branches, and give TFLite Micro's or LiteRT's answers."""

import numpy as np
import pytest

from build_rules.base.errors import EdgeError
from build_rules.compiler.frontends.load import load_graph
from build_rules.model.convert.reference import open_reference
from tests.compiler.host import Compiled, assert_close, litert
from tests.tflite_models import Net


def subgraph(operands):
    net = Net(1)
    net.inputs = [net.like(tensor) for tensor in operands]
    return net, net.inputs


def counted_loop(net, end, carried, step):
    """`step` takes the body, the counter, the next counter and the carried tensors, and gives their next values."""
    initial = [net.integers(0), end, *carried]
    test, (counter, last, *_) = subgraph(initial)
    goes_on = test.node("LESS", [counter, last], test.tensor((), "bool"))
    body, (counter, last, *values) = subgraph(initial)
    following = body.add(counter, body.integers(1))
    results = [following, last, *step(body, counter, following, *values)]
    bodies = {"CondSubgraphIndex": (test, [goes_on]), "BodySubgraphIndex": (body, results)}
    return net.node("WHILE", initial, list(map(net.like, initial)), "WhileOptions", **bodies)[2:]


def set_item(body, items, counter, following, item):
    """What TensorFlow's converter writes for TensorListSetItem."""

    def vector(first, rest):
        return body.concatenate([body.reshape(first, (1,)), body.integers([rest] * 2)], 0)

    head = body.node("SLICE", [items, body.integers([0] * 3), vector(counter, -1)], body.like(items))
    tail = body.node("SLICE", [items, vector(following, 0), body.integers([-1] * 3)], body.like(items))
    body.leave_free(head, tail)
    parts = [head, body.reshape(item, (1, *item.shape)), tail]
    return body.node("CONCATENATION", parts, body.like(items), "ConcatenationOptions")


def recurrent_layer(steps):
    def step(body, counter, following, rows, state, items):
        row = body.node("GATHER", [rows, counter], body.like(state), "GatherOptions")
        state = body.node("TANH", [body.add(body.dense(state, 3), row)], body.like(state))
        return rows, state, set_item(body, items, counter, following, state)

    net = Net()
    x = net.input((steps, 2, 3), "float32")
    zeros = (net.constant(np.zeros(shape, np.float32)) for shape in (x.shape[1:], x.shape))
    return net, counted_loop(net, net.integers(steps), [x, *zeros], step)[1:]


def test_a_recurrent_layer_is_one_loop_that_fills_its_list_in_place(tmp_path):
    net, outputs = recurrent_layer(50)
    model = Compiled(path := net.save(tmp_path, *outputs), tmp_path)
    (sample,) = model.samples(1)
    np.testing.assert_allclose(model(*sample)[1], litert(path)(*sample)[1], atol=1e-5)
    before, loop = model.source.split("int net_run(void)")[1].split("return 0;")[0].split("step < 50; ++step) {")
    assert (before.count("copy_"), before.count("fill_"), loop.count("-> float32[50, 2, 3]")) == (2, 1, 1)
    assert model.code.weight_bytes < 50 * 2 * 3 * 4
    assert model.code.arena_bytes < 2.5 * net.inputs[0].shape[0] * 2 * 3 * 4


def test_loops_nest_and_the_number_of_iterations_may_be_an_input(tmp_path):
    def inner(body, counter, following, x, y):
        return y, body.add(x, y)  # The first takes the old value of the second.

    def outer(body, counter, following, x, y):
        return counted_loop(body, body.integers(2), counted_loop(body, counter, [x, y], inner), inner)

    net = Net()
    end, x, y = net.input((), "int32"), net.input((3,), "float32"), net.input((3,), "float32")
    path = net.save(tmp_path, *counted_loop(net, end, [x, y], outer), x)
    model, reference = Compiled(path, tmp_path), litert(path)
    for count in (3, 0, 1):
        sample = np.array(count, np.int32), np.float32([1, 2, 3]), np.float32([5, -1, 0])
        np.testing.assert_array_equal(model(*sample), reference(*sample))


def test_float_state_lasts_from_run_to_run(tmp_path):
    net = Net()
    x, variable = net.input((2, 3), "float32"), net.variable("sum")
    total = net.add(net.dense(net.read(variable, x), 3), x)
    net.assign(variable, total)
    assert assert_close(net.save(tmp_path, total), tmp_path).state_bytes == 32


@pytest.mark.parametrize("dtype", ["float32", "int16", "int8"])
def test_a_list_that_is_not_filled_keeps_its_first_value(dtype, tmp_path):
    def step(body, counter, following, x, items):
        return x, set_item(body, items, counter, following, x)

    net = Net()
    x = net.input((1, 3), dtype)
    empty = net.like(x, (31, 1, 3), data=np.full((31, 1, 3), -7, dtype))
    model = Compiled(net.save(tmp_path, counted_loop(net, net.integers(2), [x, empty], step)[1]), tmp_path)
    (sample,) = model.samples(1)
    np.testing.assert_array_equal(model(*sample)[0], [*sample * 2, *empty.data[2:]])


def test_a_condition_that_writes_to_state_runs_even_if_constants_decide_it(tmp_path):
    def counting(x):
        net, (counter,) = subgraph([x])
        variable, like = net.variable("tests"), net.constant(np.float32([1]))
        net.assign(variable, net.add(net.read(variable, like), like))
        return net, [net.node("LESS", [counter, net.integers(3)], net.tensor((), "bool"))]

    net = Net()
    x, start = net.input((1,), "float32"), net.integers(0)
    body, (counter,) = subgraph([start])
    bodies = {"CondSubgraphIndex": counting(start), "BodySubgraphIndex": (body, [body.add(counter, body.integers(1))])}
    net.node("WHILE", [start], [net.like(start)], "WhileOptions", **bodies)
    net.add(net.read(net.variable("tests"), x), x)
    assert Compiled(net.save(tmp_path), tmp_path)(np.float32([0])) == [4]


def test_a_subgraph_that_reads_its_input_in_another_scale_is_refused(tmp_path):
    net, body = Net(), Net()
    inputs = [net.input((), "bool"), net.input((3,), "int8", 0.1, 0)]
    each = body, [body.dequantize(body.input((3,), "int8", 0.2, 0))]
    net.node("IF", inputs, [net.tensor((3,), "float32")], "IfOptions", ThenSubgraphIndex=each, ElseSubgraphIndex=each)
    with pytest.raises(EdgeError, match="IF whose subgraph takes an input in another type or scale"):
        load_graph(net.save(tmp_path))


def test_a_list_operator_that_lacks_an_input_is_refused_by_name(tmp_path):
    net = Net()
    net.node("FlexTensorListStack", [net.input((2,), "float32")], net.tensor((2,), "float32"))
    with pytest.raises(EdgeError, match="FlexTensorListStack"):
        load_graph(net.save(tmp_path))


def test_a_carried_value_that_grows_is_refused(tmp_path):
    net = Net()
    x = net.input((3,), "float32")
    counted_loop(net, net.integers(2), [x], lambda body, counter, following, x: [body.concatenate([x, x], 0)])
    with pytest.raises(EdgeError, match="WHILE with a value that changes its shape"):
        load_graph(net.save(tmp_path))


def test_a_refusal_names_the_nodes_within_a_loop(tmp_path):
    net = Net()
    x = net.input((3,), "float32")
    counted_loop(net, net.integers(2), [x], lambda body, _, __, x: [body.node("FlexErf", [x], body.like(x, name="e"))])
    with pytest.raises(EdgeError, match='"FlexErf": node 1 "e" of subgraph 2') as caught:
        load_graph(net.save(tmp_path))
    assert "SELECT_TF_OPS" in caught.value.fix


def test_a_tensor_list_needs_no_flex_operator(tmp_path):
    """TensorFlow's converter writes this for a recurrent layer with a free batch size."""

    def step(body, counter, following, rows, total, items):
        total = body.add(total, body.node("GATHER", [rows, counter], body.like(total), "GatherOptions"))
        return rows, total, body.node("FlexTensorListSetItem", [items, counter, total], body.like(items))

    net = Net()
    x, item_shape = net.input((1, 5, 3), "float32"), net.integers([-1, 3])
    empty = net.node("FlexTensorListReserve", [item_shape, net.integers(5)], net.tensor((), "variant"))
    carried = [net.reshape(x, (5, 1, 3)), net.constant(np.zeros((1, 3), np.float32)), empty]
    filled = counted_loop(net, net.integers(5), carried, step)[2]
    net.node("FlexTensorListStack", [filled, item_shape], net.tensor((5, 1, 3), "float32"))
    model = Compiled(path := net.save(tmp_path), tmp_path)
    (sample,) = model.samples(1)
    for (result,) in (model(*sample), open_reference(path).run(sample)):
        np.testing.assert_array_equal(result[:, 0], sample[0][0].cumsum(0))


def test_state_that_a_branch_in_a_loop_writes_does_not_change_earlier_reads(tmp_path):
    def arm(x, writes):
        net, (value,) = subgraph([x])
        old = net.read(net.variable("sum"), value)
        if writes:
            net.assign(net.variable("sum"), net.add(old, value))
        return net, [net.add(old, old)]

    def step(body, counter, following, x):
        old = body.read(body.variable("sum"), x)
        is_early = body.node("LESS", [counter, body.integers(2)], body.tensor((), "bool"))
        arms = {"ThenSubgraphIndex": arm(x, writes=True), "ElseSubgraphIndex": arm(x, writes=False)}
        return [body.add(body.node("IF", [is_early, x], body.like(x), "IfOptions", **arms), body.add(old, x))]

    net = Net()
    x = net.input((3,), "float32")
    before = net.read(net.variable("sum"), x)
    (after,) = counted_loop(net, net.integers(3), [x], step)
    model, state = Compiled(net.save(tmp_path, net.add(before, after)), tmp_path), 0
    for (sample,) in model.samples(3):
        first, value = state, sample
        for count in range(3):
            state, value = state + value * (count < 2), value + 3 * state
        np.testing.assert_allclose(model(sample)[0], first + value, rtol=1e-5)
