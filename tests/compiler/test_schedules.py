"""What a schedule changes, what `prefer` saves, and what `P.json` and the layer hook say of the result."""

import ctypes
import itertools
import re
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from build_rules.backends.tvm.codegen import generate, generate_trial
from build_rules.base.outline import OutlinedCode
from build_rules.compiler import isa as isas
from build_rules.compiler.frontends.load import load_graph
from build_rules.compiler.graph import Layer, Lookup, Value
from build_rules.compiler.passes.table import run_passes
from build_rules.compiler.plan.fit import Fitter
from build_rules.compiler.plan.program import build_program
from build_rules.compiler.plan.schedules import tunables
from tests.compiler.host import assert_exact, run_tool
from tests.tflite_models import Net

slow = pytest.mark.slow
ISAS = ("xtensa", "riscv32")


def residual_block(seed=0, size=32, depth=16):
    net = Net(seed)
    x = net.input((1, size, size, depth))
    inner = net.conv(net.conv(x, depth, activation="RELU"), depth)
    net.add(inner, x)
    return net, inner


def outline(folder):
    return msgspec.json.decode((folder / "net.json").read_bytes(), type=OutlinedCode)


def kinds(folder):
    return [layer.kind for layer in outline(folder).layers]


@pytest.mark.parametrize("isa", ISAS)
def test_keys_and_candidates_survive_retraining(isa, tmp_path):
    before, after = (tunables(load_graph(residual_block(seed)[0].save(tmp_path)), isa) for seed in (0, 1))
    assert [(each.key, each.candidates) for each in before] == [(each.key, each.candidates) for each in after]
    plain = "conv int8[1, 32, 32, 16] -> int8[1, 32, 32, 16] size 3x3 padding 1x1"
    assert [each.key for each in before] == [plain, f"{plain} then add"]
    assert all(len({str(candidate) for candidate in each.candidates}) == len(each.candidates) > 5 for each in before)


def test_a_candidate_changes_the_code_and_a_stale_one_does_not(tmp_path):
    net = Net()
    net.conv(net.input((1, 9, 9, 4)), 3)
    path = net.save(tmp_path)
    (tunable,) = tunables(load_graph(path), "xtensa")

    def source(schedule):
        generate(models={"net": path}, folder=tmp_path, isa="xtensa", schedules={tunable.key: schedule})
        return (tmp_path / "net.c").read_text()

    other = source(tunable.candidates[-1])
    assert source({"pixels": 99}) == source(tunable.candidates[0]) != other
    generate_trial("net", tunable, tunable.candidates[-1], tmp_path, "xtensa")
    assert (tmp_path / "net.c").read_text() == other


@pytest.mark.parametrize("isa", ISAS)
def test_weights_that_overflow_the_cache_are_read_once(isa, tmp_path):
    net = Net()
    net.conv(net.input((1, 8, 8, 64)), 64)
    (tunable,) = tunables(load_graph(net.save(tmp_path)), isa)
    assert tunable.candidates[0]["band"] == 8


@slow
@pytest.mark.parametrize("isa", ISAS)
def test_a_residual_block_needs_two_tensors_and_what_is_preferred_is_saved(isa, tmp_path):
    path = residual_block()[0].save(tmp_path)
    found = {}
    for prefer in ("speed", "ram", "size"):
        generate(models={"net": path}, folder=tmp_path, isa=isa, prefer=prefer)
        compiler = (
            ["xtensa-lx106-elf-gcc", "-DEDGE_LX6"]
            if isa == "xtensa"
            else ["riscv64-unknown-elf-gcc", "--specs=picolibc.specs"]
        )
        run_tool(*compiler, "-O2", "-c", "net.c", cwd=tmp_path)
        code = int(run_tool(compiler[0].replace("gcc", "size"), "net.o", cwd=tmp_path).splitlines()[1].split()[0])
        found[prefer] = outline(tmp_path).arena_bytes, code
    assert kinds(tmp_path) == ["conv", "conv_add"]
    assert found["ram"][0] < found["speed"][0] < 2 * 16384 + 9000
    assert found["size"][1] < 0.9 * found["speed"][1]


@slow
def test_a_tensor_that_is_needed_later_is_neither_fused_away_nor_overwritten(tmp_path):
    net, inner = residual_block(size=5, depth=4)
    (x,), total = net.inputs, net.nodes[-1][2][0]
    late = net.add(net.depthwise(x), net.reshape(net.conv(total, 4, (1, 1)), x.shape))
    assert_exact(net.save(tmp_path, inner, late, x), tmp_path)
    assert kinds(tmp_path) == ["conv", "conv", "add", "depthwise", "pointwise_add"]


@slow
@pytest.mark.parametrize(("value", "expected"), [(3, ["conv"]), (4, ["pad", "conv"])])
def test_only_padding_with_real_zeros_joins_a_convolution(value, expected, tmp_path):
    net = Net()
    x = net.input((1, 5, 6, 3), zero_point=3)
    inputs = [x, net.integers([[0, 0], [2, 1], [0, 3], [0, 0]]), net.like(x, (1,), data=np.int8([value]))]
    net.conv(net.node("PADV2", inputs, net.like(x, (1, 8, 9, 3))), 2)
    assert_exact(net.save(tmp_path), tmp_path)
    assert kinds(tmp_path) == expected


@pytest.mark.parametrize(("dtype", "layers"), [("uint8", 1), ("float32", 2)])
def test_only_a_table_of_bytes_joins_a_convolution(dtype, layers, tmp_path):
    net = Net()
    net.conv(net.input((1, 4, 4, 2)), 2)
    graph = load_graph(net.save(tmp_path))
    result = Value("", dtype, graph.outputs[0].shape)
    table = Layer("table", Lookup("table", np.arange(256).astype(dtype)), graph.outputs, (result,))
    graph = replace(graph, layers=(*graph.layers, table), outputs=(result,))
    assert len(run_passes(graph, isas.ISAS["xtensa"], "speed").layers) == layers


def test_only_the_layers_near_the_peak_give_up_speed_for_ram(tmp_path):
    net = Net()
    net.conv(net.conv(net.input((1, 48, 48, 16)), 16, stride=(6, 6)), 32)
    graph = load_graph(net.save(tmp_path))
    fast, small = (Fitter(graph, "xtensa", prefer).within().ways for prefer in ("speed", "ram"))
    assert small[0].peak < fast[0].peak
    assert (small[1].peak, small[1].cycles) == (fast[1].peak, fast[1].cycles)


def test_separable_layers_work_in_place(tmp_path):
    net = Net()
    net.conv(net.depthwise(net.conv(net.input((1, 24, 24, 32)), 64, (1, 1))), 64, (1, 1))
    assert build_program(load_graph(net.save(tmp_path)), "xtensa").arena.size < 24 * 24 * 64 + 9000


@slow
def test_the_hook_and_the_outline_follow_the_layers(tmp_path):
    net = Net()
    net.softmax(net.dense(net.reshape(net.pool("MAX", net.conv(net.input((1, 4, 4, 2)), 3)), (1, 12)), 5))
    (tmp_path / "hook.c").write_text("int seen[8], count; void note(int layer) { seen[count++] = layer; }\n")
    model = assert_exact(net.save(tmp_path), tmp_path, samples=1, flags=["-DEDGE_LAYER_HOOK=note", "hook.c"])
    assert list((ctypes.c_int * 6).in_dll(model.library, "seen")) == [-1, 0, 1, 2, 3, 0]
    assert re.search(r"NET_LAYER_COUNT 4\b", (tmp_path / "net.h").read_text())

    code = outline(tmp_path)
    layers = [(layer.kind, layer.macs) for layer in code.layers]
    assert layers == [("conv", 16 * 3 * 18), ("max_pool", 0), ("dense", 60), ("softmax", 0)]
    assert max(buffer.offset + buffer.bytes for buffer in code.buffers) > code.arena_bytes - 16
    for a, b in itertools.combinations(code.buffers, 2):
        overlap = a.offset < b.offset + b.bytes and b.offset < a.offset + a.bytes
        takes_over = a.kind == b.kind == "tensor" and a.last == b.first and a.offset == b.offset
        assert not (overlap and a.first <= b.last and b.first <= a.last) or takes_over
