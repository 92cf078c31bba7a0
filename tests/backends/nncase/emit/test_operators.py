"""Each operator as firmware, against nncase's simulator. Three kmodels share the firmware; a case is an output."""

import numpy as np
import pytest

from build_rules.backends.nncase.emit.cpu import OPERATORS
from build_rules.model.convert.kmodel.bytecode import instructions
from build_rules.model.convert.kmodel.container import read_kmodel
from tests.backends.nncase.emit import handmade, vendor
from tests.compiler.onnx_models import node, normal, save_onnx
from tests.k210 import K210Project

pytestmark = pytest.mark.slow

X = (2, 4, 7, 9)


def integers(*values):
    return np.array(values, np.int64)


def step(operator, *inputs, **attributes):
    """An input is a constant, a name, or another step."""
    return operator, inputs, attributes


def resize(mode, transformation):
    nothing = np.float32([])
    sizes = integers(2, 4, 11, 6)
    return step("Resize", "x", nothing, nothing, sizes, mode=mode, coordinate_transformation_mode=transformation)


POSITIVE, SMALL = step("Exp", "x"), step("Tanh", "x")
ON_THE_CPU = {
    **{
        name: step(name, "x")
        for name in ("Abs", "Ceil", "Cos", "Erf", "Floor", "Neg", "Round", "Sigmoid", "Sign", "Sin")
    },
    **{name: step(name, POSITIVE) for name in ("Log", "Sqrt")},
    **{name: step(name, SMALL) for name in ("Acos", "Asin")},
    **{name: step(name, "x", "row") for name in ("Add", "Sub", "Mul", "Div", "Min", "Max")},
    **{name: step(name, step("Round", "x"), step("Floor", "row")) for name in ("Equal", "Less", "GreaterOrEqual")},
    "Pow": step("Pow", POSITIVE, step("Tanh", "row")),
    "clipped sum": step("Clip", step("Add", "x", normal(4, 1, 1)), np.float32(-0.5), np.float32(1)),
    "Where": step("Where", step("Greater", "x", "row"), "x", normal(7, 1)),
    "Cast": step("Cast", step("Mul", "x", np.float32([50])), to=6),
    "Transpose": step("Transpose", "x", perm=[3, 0, 2, 1]),
    "Slice": step("Slice", "x", integers(1, 1), integers(7, 8), integers(2, 3), integers(2, 3)),
    "Slice backwards": step("Slice", "x", integers(7), integers(1), integers(3), integers(-2)),
    "Concat": step("Concat", step("Neg", "x"), step("Abs", "x"), axis=2),
    "Gather": step("Gather", "x", integers(3, 0, 6, 3).reshape(2, 2), axis=2),
    **{
        f"Pad {mode}": step("Pad", "x", integers(0, 0, 2, 1, 0, 0, 1, 3), mode=mode)
        for mode in ("constant", "reflect", "edge")
    },
    "Pad and crop": step("Pad", "x", integers(0, 1, -2, 1, 0, 0, 1, -3), np.float32(1.5)),
    "ReduceMean": step("ReduceMean", "x", axes=[1, 3], keepdims=0),
    "ReduceSum": step("ReduceSum", "x"),
    "ReduceMax": step("ReduceMax", "x", axes=[0]),
    "ReduceMin": step("ReduceMin", "x", axes=[2, 3], keepdims=0),
    "ArgMax": step("ArgMax", step("Round", "x"), axis=2, keepdims=0),
    "last ArgMin": step("ArgMin", step("Round", "x"), axis=3, select_last_index=1),
    "Softmax": step("Softmax", "x", axis=1),
    "LayerNormalization": step("LayerNormalization", "x", normal(9), normal(9, seed=1), axis=3),
    "MatMul": step("MatMul", step("Reshape", "x", integers(8, 7, 9)), step("Reshape", SMALL, integers(8, 9, 7))),
    "Conv": step("Conv", "x", normal(3, 4, 5, 2), normal(3), pads=[2, 0, 1, 1], strides=[2, 1]),
    "grouped Conv": step("Relu", step("Conv", "x", normal(6, 2, 2, 3), group=2, dilations=[2, 3], pads=[3, 1, 0, 4])),
    "MaxPool": step("MaxPool", "x", kernel_shape=[3, 2], strides=[2, 3], pads=[1, 0, 1, 1]),
    "AveragePool": step("AveragePool", "x", kernel_shape=[3, 3], strides=[1, 2], pads=[1, 1, 1, 1]),
    **{f"nearest {how}": resize("nearest", how) for how in ("asymmetric", "align_corners", "half_pixel")},
    **{f"bilinear {how}": resize("linear", how) for how in ("asymmetric", "align_corners", "half_pixel")},
}
# These call the C library, which need not round as the simulator's does.
INEXACT = {"Acos", "Asin", "Cos", "Erf", "Log", "MatMul", "Pow", "Sigmoid", "Sin", "Softmax", "Sqrt"}


def conv(source, filters, channels, size, **attributes):
    weights = normal(filters, channels, size, size) / np.float32(size * channels**0.5)
    return step("Conv", source, weights, normal(filters), pads=[size // 2] * 4, **attributes)


def pool(operator, size, stride, **attributes):
    return step(
        operator, conv("w32", 2 + size + stride, 3, 1), kernel_shape=[size] * 2, strides=[stride] * 2, **attributes
    )


# Rows of up to 16 and up to 32 share a line with other channels, and longer ones take one line or more.
PICTURES = {f"w{width}": (1, 3, 8, width) for width in (4, 16, 17, 32, 33, 64, 70)} | {"batch": (3, 3, 5, 6)}
ON_THE_KPU = {
    **{name: conv(name, 5, 3, 3) for name in PICTURES},
    "depthwise": step("LeakyRelu", conv(conv("w17", 6, 3, 1), 6, 1, 3, group=6), alpha=0.2),
    "stride 2": step("Relu", conv("w70", 4, 3, 3, strides=[2, 2])),
    "several loads of weights": conv(conv("w4", 80, 3, 1), 70, 80, 3),
    "falling activation": step("Abs", conv("w16", 7, 3, 3)),
    "look-up table": conv(step("Sigmoid", step("MaxPool", conv("w33", 4, 3, 1), kernel_shape=[3, 3])), 2, 4, 1),
    "transposed": step("ConvTranspose", "w17", normal(3, 4, 3, 3), strides=[2, 2], pads=[1] * 4),
    "sliced": conv(step("Slice", conv("w70", 6, 3, 1), integers(1), integers(69), integers(3)), 3, 6, 3),
    "joined by row": step("Concat", conv("w64", 2, 3, 1), conv("w64", 2, 3, 3), axis=2),
    **{f"{name} {size}": pool(name, size, size) for name in ("MaxPool", "AveragePool") for size in (2, 4)},
    **{f"{name} at stride 1": pool(name, 2, 1, pads=[0, 0, 1, 1]) for name in ("MaxPool", "AveragePool")},
}


def graph(folder, cases, inputs):
    nodes, constants = [], {}

    def add(term):
        if isinstance(term, str):
            return term
        if not isinstance(term, tuple):
            constants[name := f"c{len(constants)}"] = term
            return name
        operator, operands, attributes = term
        names = " ".join(map(add, operands))
        nodes.append(node(operator, names, name := f"t{len(nodes)}", **attributes))
        return name

    outputs = " ".join(map(add, cases.values()))
    return save_onnx(folder, nodes, inputs, constants, outputs)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    made = K210Project(tmp_path_factory.mktemp("operators") / "project").target(["cpu", "kpu", "handmade"])
    scratch = made.folder.parent
    made.write("models/cpu.kmodel", vendor.compile_onnx(graph(scratch, ON_THE_CPU, {"x": X, "row": X[-1:]})))
    calibration = [normal(4, *shape) for shape in PICTURES.values()]
    made.write("models/kpu.kmodel", vendor.compile_onnx(graph(scratch, ON_THE_KPU, PICTURES), calibration))
    made.write("models/handmade.kmodel", handmade.kmodel())
    return made


@pytest.fixture(scope="module")
def answers(project):
    """For each case, the firmware's and the simulator's."""
    found = {}
    for model, cases, samples in (
        ("cpu", ON_THE_CPU, [normal(2, *shape, seed=1) for shape in (X, X[-1:])]),
        ("kpu", ON_THE_KPU, [normal(2, *shape, seed=1) for shape in PICTURES.values()]),
        ("handmade", handmade.CASES, [np.random.default_rng(1).integers(0, 256, (2, *handmade.SHAPE), np.uint8)]),
    ):
        theirs = vendor.simulate((project / f"models/{model}.kmodel").read_bytes(), samples)
        for case, *pair in zip(cases, project.infer(samples, "--model", model), theirs, strict=True):
            found[model, case] = pair[0], pair[1].reshape(2, -1)
    return found


@pytest.mark.parametrize("case", ON_THE_CPU)
def test_a_cpu_operator_equals_the_simulator(answers, case):
    ours, theirs = answers["cpu", case]
    assert np.ptp(theirs) > 0
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5 if case in INEXACT else 0, strict=True)


@pytest.mark.parametrize("case", [*ON_THE_KPU, *handmade.CASES])
def test_integer_arithmetic_equals_the_simulator(answers, case):
    ours, theirs = answers["kpu" if case in ON_THE_KPU else "handmade", case]
    assert len(np.unique(theirs)) > 8
    np.testing.assert_array_equal(ours, theirs, strict=True)


def test_the_cases_reach_every_operator(project, answers):
    kmodels = [read_kmodel(file.read_bytes()) for file in (project / "models").glob("*.kmodel")]
    assert "kpu_copy_" in (project / "build/k/codegen/kpu.c").read_text()
    texts = [module.functions[0].text for kmodel in kmodels for module in kmodel.modules if module.kind == "stackvm"]
    assert set(OPERATORS) - {each.name for text in texts for each in instructions(text)} == set()
