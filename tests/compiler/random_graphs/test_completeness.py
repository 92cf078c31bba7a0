"""The random graphs reach every operator, kernel, dtype, pass and instruction set. Each failure says what to add."""

import onnx
import pytest

from build_rules.compiler.frontends.onnx.operators import OPERATORS as ONNX_OPERATORS
from build_rules.compiler.frontends.onnx.qoperator import QOPERATORS
from build_rules.compiler.frontends.tflite.file import read_tflite
from build_rules.compiler.frontends.tflite.folding import FOLDED
from build_rules.compiler.frontends.tflite.fourier import PARTS
from build_rules.compiler.frontends.tflite.operators import OPERATORS as TFLITE_OPERATORS
from build_rules.compiler.frontends.tflite.signal import TRANSLATIONS as SIGNAL_OPERATORS
from build_rules.compiler.graph import Chain, Pool, Reduce, Slide
from build_rules.compiler.isa import ISAS
from build_rules.compiler.kernels.rows.parts import by_rows
from build_rules.compiler.kernels.table import KERNELS, spec_for
from build_rules.compiler.passes.table import PASSES, run_passes
from build_rules.compiler.plan.fit import Fitter
from build_rules.compiler.walk import flattened
from build_rules.model.c_interface.model_files import C_TYPES
from tests.compiler.plans import chained
from tests.compiler.random_graphs.graphs import FAMILIES, graph_of
from tests.compiler.random_graphs.machines import PREFERENCES, machines

pytestmark = pytest.mark.slow

SEEDS = range(400)  # A search stops as soon as it has found everything.


def require_reached(wanted, reached_by, advice, seeds=SEEDS):
    missing = set(wanted)
    for seed in seeds:
        if not (missing := missing - set(reached_by(graph_of(seed)))):
            return
    pytest.fail(f"no random graph reaches {', '.join(sorted(missing))}: {advice}", pytrace=False)


def seeds_of(*forms):
    return [seed for seed in SEEDS if FAMILIES[seed % len(FAMILIES)][2] in forms]


def seeds_worth_importing():
    """An import takes long, so after the first rounds this skips each graph that has no new kind of node."""
    seen = set()
    for seed in SEEDS:
        if FAMILIES[seed % len(FAMILIES)][0].suffix == ".tflite":
            every = read_tflite(graph_of(seed).content).nodes
            nodes = [node for node in every if node.operator in TFLITE_OPERATORS]
            ours = (x for x in nodes if TFLITE_OPERATORS[x.operator].always or any(t.scales for t in x.tensors))
            kinds = {(node.operator, *sorted({tensor.dtype for tensor in node.tensors})) for node in ours}
            kinds |= {(node.operator,) for node in every if node.operator in (*SIGNAL_OPERATORS, "RFFT2D")}
            if any(node.operator == "BATCH_TO_SPACE_ND" for node in every):  # A pass removes most of these.
                kinds.add(seed)
            if kinds - seen or seed < 4 * len(FAMILIES):
                yield seed
            seen |= kinds
        elif seed < 4 * len(FAMILIES):
            yield seed
    yield from seeds_of("mixed QDQ")
    yield from seeds_of("QDQ", "QOperator")


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_every_tflite_operator_is_generated(dtype):
    def reached_by(graph):
        for node in read_tflite(graph.content).nodes:
            is_quantised = any(tensor.scales for tensor in node.tensors)
            yield from [f"{node.operator} of a shape"] * (node.operator in ("FILL", "SHAPE") or not is_quantised)
            yield from [node.operator] * (is_quantised or node.operator not in FOLDED)

    wanted = [name for name, support in TFLITE_OPERATORS.items() if dtype in support.dtypes]
    # The two that expand a constant take no shape. test_compressed.py has them.
    wanted += [f"{name} of a shape" for name in FOLDED.keys() - {"DENSIFY", "DEQUANTIZE"} if dtype == "int8"]
    require_reached(wanted, reached_by, f'add a maker to MAKERS["{dtype}"] in tflite_makers.py', seeds_of(dtype))


def test_every_signal_operator_is_generated():
    def reached_by(graph):
        return (node.operator for node in read_tflite(graph.content).nodes)

    wanted = [*SIGNAL_OPERATORS, "RFFT2D", *PARTS]
    seeds = [seed for seed in seeds_of("int16", "float32") if FAMILIES[seed % len(FAMILIES)][0].suffix == ".tflite"]
    require_reached(wanted, reached_by, "add a maker to tflite_operators/signals.py", seeds)


@pytest.mark.parametrize(("form", "wanted"), [("QDQ", ONNX_OPERATORS), ("QOperator", QOPERATORS)])
def test_every_quantised_onnx_operator_is_generated(form, wanted):
    def reached_by(graph):
        return (node.op_type for node in onnx.load_from_string(graph.content).graph.node)

    require_reached(wanted, reached_by, f'add a maker to MAKERS["{form}"] in onnx_makers.py', seeds_of(form))


def test_every_kernel_is_reached_with_each_of_its_dtypes():
    def names(spec, inputs, outputs):
        """A kernel that takes every dtype only copies it, so it is not required with each."""
        kernel = f"{spec.operator.__name__} (KERNELS[{KERNELS.index(spec)}])"
        yield kernel
        for word, listed, dtypes in (("from", spec.inputs, inputs), ("to", spec.outputs, outputs)):
            yield from (f"{kernel} {word} {dtype}" for dtype in dtypes if set(listed) != set(C_TYPES))

    def reached_by(graph):
        for isa in {isa.saves_ram: isa for isa in ISAS.values()}.values():  # Some passes skip an ISA of one kind.
            layers = [layer for layer, _ in flattened(run_passes(graph.imported, isa, PREFERENCES[0]).layers)]
            pools = (by_rows(layer) for layer in layers if isinstance(layer.operator, Pool | Reduce))
            for layer in (*layers, *(pool.part(range(1)) for pool in pools if pool)):
                if any(spec.takes(layer) for spec in KERNELS):
                    dtypes = ([value.dtype for value in side] for side in (layer.inputs, layer.outputs))
                    yield from names(spec_for(layer), *dtypes)

    wanted = [name for spec in KERNELS if spec.operator is not Slide for name in names(spec, spec.inputs, spec.outputs)]
    advice = "add a maker that leads to it, or for a new dtype a row of MAKERS and of FAMILIES in graphs.py"
    require_reached(wanted, reached_by, advice, seeds_worth_importing())


def test_chains_have_each_kind_of_layer():
    def reached_by(graph):
        works = (way.work() for way in chained(Fitter(graph.imported, "xtensa"), graph.seed).ways)
        turns = (each for work in works if isinstance(work.layer.operator, Chain) for each in work.turns)
        return (type(call.built.layer.operator).__name__ for each in turns for call in each.calls)

    wanted = ["Conv", "Fused", "Pool", "Add", "Pad", "Imported", "Slide", "PoolRows"]
    require_reached(wanted, reached_by, "the makers must give it a tensor of several rows")


def test_every_pass_changes_some_graph():
    def outline(graph):
        return [(id(layer.operator), layer.inputs, layer.outputs) for layer in graph.layers]

    def reached_by(graph):
        for isa in ISAS.values():
            for prefer in PREFERENCES:
                before = graph.imported
                for each in PASSES:
                    after = each.run(before, isa, prefer)
                    yield from [f'the pass "{each.name}"'] * (outline(after) != outline(before))
                    before = after

    wanted = [f'the pass "{each.name}"' for each in PASSES]
    require_reached(wanted, reached_by, "add the pattern that it rewrites to _CHAINS in draft.py, or as a maker")


def test_every_instruction_set_with_code_of_its_own_has_an_emulator():
    emulated = {machine.isa_for(0) for name, machine in machines().items() if name != "sanitisers"}
    missing = {name for name, isa in ISAS.items() if isa.micro_kernels or isa.kernels} - emulated
    assert not missing, "ship a board in firmware/boards/ that names this isa and an emulator"
