"""Makes the smaller models that advice can name: with an integer input, with a smaller picture, or in int8."""

import itertools
import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from build_rules.backends.tvm.models import Model
from build_rules.backends.tvm.plans import Plans
from build_rules.compiler.frontends.load import load_graph
from build_rules.compiler.graph import Convert

_MOST_CHANNELS = 4
_SIZES_PLANNED = 4


def smaller_models(
    models: Sequence[Plans], room: int, file: str, also: Callable[[Sequence[Plans]], str | None]
) -> Iterator[str]:
    """Yield the fixes that change the models. `also` gives None if they still do not fit, else any further words."""
    largest = max(models, key=lambda each: each.smallest.regions)
    others = [each for each in models if each is not largest]
    share = max(room - sum(each.smallest.regions[0] for each in others), 0) / largest.smallest.regions[0]
    for variants in (_with_integer_input(largest), _resized(largest, share)):
        for change, variant in variants:
            if (more := also([variant, *others])) is not None:
                needs = f"its least arena is then {variant.smallest.regions[0]:,} bytes"
                yield f"export {largest.model.name} {change} ({needs}){more}"
                break
    if (found := with_int8(models, file)) and (more := also(found[1])) is not None:
        yield found[0] + more


def with_int8(models: Sequence[Plans], file: str) -> tuple[str, list[Plans]] | None:
    """Return the fix that quantises the float models, and all the models as they would then be."""
    variants = [_in_int8(each) or each for each in models]
    if not (names := [each.model.name for each in models if each not in variants]):
        return None
    return f'set precision = "int8" in {file}, with `calibration` under [data] for {" and ".join(names)}', variants


def _with_integer_input(plans: Plans) -> Iterator[tuple[str, Plans]]:
    """A quantised model often takes floats, which its first layer converts."""
    graph = plans.model.graph
    for source in (value for value in graph.inputs if value.dtype == "float32" and value not in graph.outputs):
        readers = [layer for layer in graph.layers if source in layer.inputs]
        if len(readers) == 1 and isinstance(readers[0].operator, Convert):
            (narrow,), layers = readers[0].outputs, tuple(layer for layer in graph.layers if layer is not readers[0])
            inputs = tuple(narrow if value is source else value for value in graph.inputs)
            model = replace(plans.model, graph=replace(graph, inputs=inputs, layers=layers))
            yield f"with an input of {narrow.dtype} instead of float32", replace(plans, model=model)


def _resized(plans: Plans, share: float) -> Iterator[tuple[str, Plans]]:
    """Yield the model at a few smaller sizes, the largest first, if its input is a picture and its layers allow that.

    The sizes start just above `share` of the area, since an arena grows with the area, or more slowly.
    """
    inputs = plans.model.graph.inputs
    if len(inputs) != 1 or len(shape := list(inputs[0].shape)) != 4 or min(shape[1], shape[3]) > _MOST_CHANNELS:
        return
    at = 1 if shape[3] <= _MOST_CHANNELS else 2
    height, width = shape[at : at + 2]
    longer = max(height, width)
    # A network that joins feature maps of several scales takes only multiples of its stride, which is at most 32.
    for step in (each for each in (16, 32) if longer > 2 * each) if longer > 64 else (4, 8):
        start = min(math.ceil(longer * math.sqrt(share) / step), (longer - 1) // step) * step
        sizes = [
            [max(round(side * scaled / longer / step), 1) * step if side > step else side for side in (height, width)]
            for scaled in range(start, 0, -step)
        ]
        made = ((size, _variant(plans, _resizer([*shape[:at], *size, *shape[at + 2 :]]))) for size in sizes)
        for (rows, columns), variant in itertools.islice(made, _SIZES_PLANNED):
            if variant:
                yield f"for an input of {columns} x {rows}", variant


def _in_int8(plans: Plans) -> Plans | None:
    """Quantise a float model on noise. That ruins its answers, but gives the layers and the sizes of the real one."""
    from build_rules.model.convert.reference import read_signature
    from build_rules.model.quantise.plain import quantise_plainly

    signature = read_signature(plans.model.file)
    if signature.precision != "float32":
        return None
    dice = np.random.default_rng(0)
    samples = [[dice.uniform(0, 1, each.shape).astype(each.dtype) for each in signature.inputs] for _ in range(2)]
    return _variant(plans, lambda source, made: quantise_plainly(source, samples, made.with_stem("whole"), made))


def _variant(plans: Plans, make: Callable[[Path, Path], object]) -> Plans | None:
    """`make` writes a changed copy of the model's file. Return None if that fails, or cannot be compiled."""
    made = Path("variant").with_suffix(plans.model.file.suffix)
    try:
        make(plans.model.file, made)
        variant = replace(plans, model=Model(plans.model.name, load_graph(made), made, made, None))
        return variant if variant.smallest else None
    except Exception:  # The interpreters have no common error type, and no failure here may hide the overflow.
        return None


def _resizer(shape: list[int]) -> Callable[[Path, Path], None]:
    def resize(source: Path, made: Path) -> None:
        if source.suffix == ".tflite":
            from build_rules.model.convert import tflite_resize

            tflite_resize.resize(Path(shutil.copy(source, made)), [shape], "", has_flex=False)
        else:
            from build_rules.model.convert import onnx_file

            proto = onnx_file.read(source)
            for value in (*onnx_file.fed_inputs(proto.graph), *proto.graph.output):
                for dim in value.type.tensor_type.shape.dim:
                    dim.Clear()
            made.write_bytes(proto.SerializeToString())
            onnx_file.prepare(made, made, {"": tuple(shape)}, "")

    return resize
