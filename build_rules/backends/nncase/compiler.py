"""Calls nncase's compiler, and explains its failures to the user."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from build_rules.backends.nncase import dump, kpu
from build_rules.backends.nncase.placement import layer_name
from build_rules.backends.nncase.source import Names, Source
from build_rules.base.errors import EdgeError, ToolError
from build_rules.model.convert import framework_process, kmodel_file
from build_rules.model.samples.values import Array

_UNKNOWN_OPERATOR = re.compile(r"(?:Not supported \w+ opcode: |Unsupported unary op for nnil: unary_)(\w+)", re.I)
_NO_CODE = re.compile(r"Emitter for (.*)\[(\w+)\0?\] is not found")
_SMOOTH = "in place of GELU use ReLU or SiLU, which the KPU applies within a convolution"
_SUBSTITUTES = {
    "erf": _SMOOTH,
    "gelu": _SMOOTH,
    "conv2dtranspose": "use a resize and then a 3x3 convolution, or a 1x1 convolution and then a pixel shuffle",
}


def compile_float(source: Source, kmodel: Path, folder: Path) -> None:
    """Compile a model that runs wholly on the CPU, with nothing quantised."""
    _call(source, None, None, folder / "dump", kmodel)


def compile_quantised(
    source: Source, columns: Sequence[Array], pixel_range: list[float] | None, kmodel: Path, folder: Path
) -> list[dump.Operation]:
    """`columns` hold the calibration samples exactly as the kmodel will take them."""
    calibration = folder / "calibration.npz"
    np.savez(calibration, *columns)
    _call(source, calibration, pixel_range, folder / "dump", kmodel)
    _require_depthwise_understood(folder / "dump", source.names)
    return list(dump.operations(folder / "dump"))


def _call(source: Source, calibration: Path | None, pixels: list[float] | None, dumps: Path, kmodel: Path) -> None:
    try:
        framework_process.call(
            "nncase",
            "nncase_calls:compile_model",
            source=source.model,
            weights=source.weights,
            calibration=calibration,
            pixels=pixels,
            dump=dumps,
            kmodel=kmodel,
        )
    except ToolError as error:
        if unknown := _UNKNOWN_OPERATOR.search(error.what):
            raise _unsupported_operator(unknown[1]) from None
        if unknown := _NO_CODE.search(error.what):
            layer = layer_name(dump.Operation(unknown[2], unknown[1], False), source.names)
            raise _unsupported_operator(unknown[2], f' of the layer "{layer}"') from None
        if "Allocator has ran out of memory" in error.what:
            raise _out_of_kpu_ram(dumps, source.names) from None
        raise ToolError(
            f"nncase cannot compile the model: {error.what}", details=error.details, fix=error.fix
        ) from None
    kmodel.write_bytes(kmodel_file.saturating(kmodel_file.canonical(kmodel.read_bytes())))


def _unsupported_operator(operator: str, of_layer: str = "") -> EdgeError:
    fix = _SUBSTITUTES.get(operator.lower(), "replace that layer, or cut it off and compute it in the app")
    return EdgeError(f"nncase 1.9 cannot compile the operator {operator}{of_layer}", fix=fix)


def _require_depthwise_understood(dumps: Path, names: Names) -> None:
    for each in dump.kpu_candidates(dumps):
        (_, channels, *_), weights = each.inputs[:2]
        if kpu.mistakes_for_dense(channels, weights):
            raise EdgeError(
                f'nncase miscompiles the depthwise layer "{layer_name(each, names)}",'
                f" which has {weights[0] // channels} filters for each channel",
                fix="make it a dense convolution, or give it one filter for each channel",
            )


def _out_of_kpu_ram(dumps: Path, names: Names) -> EdgeError:
    """Name the layer that needs most of the KPU's RAM, which must hold its input and its output together."""
    needs = {each: kpu.ram_bytes(each.inputs[0]) + kpu.ram_bytes(each.output) for each in dump.kpu_candidates(dumps)}
    worst = max(needs, key=needs.__getitem__)
    shapes = (("input", worst.inputs[0]), ("output", worst.output))
    details = [f"its {side}, {list(shape)}, takes {kpu.ram_bytes(shape):,} bytes" for side, shape in shapes]
    what = (
        f'the layer "{layer_name(worst, names)}" needs {needs[worst]:,} bytes of the KPU\'s {kpu.RAM_BYTES:,} (2 MiB)'
    )
    if needs[worst] <= kpu.RAM_BYTES:
        what += ", and the results that are kept for later layers do not fit beside it"
    return EdgeError(
        what, details=details, fix="use a smaller picture, fewer channels, or a stride in an earlier layer"
    )
