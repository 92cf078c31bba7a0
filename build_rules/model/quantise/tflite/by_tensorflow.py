"""Quantises a model with TensorFlow's quantiser, which knows loops and state. It has no int16, and refits nothing."""

import shutil
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from build_rules.base.errors import EdgeError
from build_rules.model.convert import canonical, framework_process
from build_rules.model.convert.tflite_edit import builtin_in, edit_tflite, indices, unpack
from build_rules.model.convert.tflite_file import has_loops, signature
from build_rules.model.quantise.network import Sample
from build_rules.model.quantise.normalisation import can_fold
from build_rules.model.quantise.outcome import Outcome
from build_rules.model.quantise.tflite import loops
from build_rules.model.quantise.tflite.carried import carry_integers, rescale_reversals, use_floats
from build_rules.model.quantise.tflite.spectra import front_end
from build_rules.project.schema import Quantise

_OP = schema.BuiltinOperator


def quantise(
    source: Path, samples: Sequence[Sample], settings: Quantise, model: Path, deployed: Path, where: str, reason: str
) -> Outcome:
    """`reason` names what the model has that only TensorFlow's quantiser takes."""
    no_int16 = f"a model with {reason} cannot have int16 activations"
    if settings.int16 not in ("none", "auto", ()) or "int16" in (settings.inputs, settings.outputs):
        fix = 'ask for no int16 under [quantise]; or use precision = "float32"; or set unroll=True in a recurrent layer'
        raise EdgeError(no_int16, where=where, fix=fix)
    original = unpack(source.read_bytes())
    uneven, around_ffts = _uneven_normalisation(original), [_name(original, node) for node in front_end(original)]
    takes_floats = settings.inputs == "float32" or (settings.inputs == "auto" and bool(uneven))
    takes_floats |= settings.inputs in (None, "auto") and bool(around_ffts)
    kept = around_ffts + (uneven if takes_floats else [])
    call, is_looping = partial(framework_process.call, "tensorflow", model=model), has_loops(source)

    if is_looping:
        calibrated = Path("_calibrated.tflite")
        kept += loops.calibrate(source, samples, calibrated)
        call("from_tflite:quantise_calibrated", source=calibrated, kept=kept)
    else:
        stream = Path("_samples.npy")
        with stream.open("wb") as file:
            for array in chain.from_iterable(samples):
                np.save(file, array)
        call("from_tflite:quantise", source=source, samples=stream, inputs=len(samples[0]), kept=kept)
    with edit_tflite(model) as tree:
        if is_looping:
            rescale_reversals(tree)
            carry_integers(tree)
        use_floats(tree, inputs=takes_floats, outputs=settings.outputs == "float32")
    canonical.rewrite_tflite(model)
    shutil.copyfile(model, deployed)
    better = {x.name: "float32" for x in signature(model).inputs if x.scale and uneven}
    return Outcome(better_inputs=better, warnings=(no_int16,) if settings.int16 == "auto" else ())


def _name(model: schema.ModelT, node: schema.OperatorT) -> str:
    return str((model.subgraphs[0].tensors[node.outputs[0]].name or b"").decode(errors="replace"))


def _uneven_normalisation(model: schema.ModelT) -> list[str]:
    """Name the results of the arithmetic on the inputs, if it shows features too different in size for one scale."""
    graph, names, is_uneven = model.subgraphs[0], [], False
    front = set(indices(graph.inputs))
    for node in graph.operators or ():
        builtin = builtin_in(model, node)
        others = [graph.tensors[index] for index in indices(node.inputs) if index not in front]
        if builtin not in (_OP.ADD, _OP.SUB, _OP.MUL, _OP.DIV) or len(others) != 1:
            continue
        if others[0].type == schema.TensorType.FLOAT32 and (data := model.buffers[others[0].buffer].data) is not None:
            front.add(node.outputs[0])
            names.append(_name(model, node))
            is_uneven |= builtin in (_OP.MUL, _OP.DIV) and not can_fold(data.view("<f4"), np.zeros(1))
    return names if is_uneven else []
