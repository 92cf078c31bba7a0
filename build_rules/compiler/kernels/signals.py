"""Kernels that call a function of c/templates/signal/operators/: a float FFT, and TFLite Micro's Signal operators."""

from build_rules.compiler.graph import Layer, Signal, Spectrum
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.kernel import CFunction, Kernel
from build_rules.compiler.kernels.nest import Nest, address, buffer, table
from build_rules.model.samples.audio.fft import RealFft
from build_rules.model.samples.audio.micro import LOG_CORRECTIONS


def spectrum(operator: Spectrum, layer: Layer, isa: Isa) -> Kernel:
    (source, starts), (result,), fft = layer.inputs, layer.outputs, RealFft(operator.length)
    windows = () if operator.window is None else (operator.window,)
    values = {"fft": fft, "samples": source.elements, "has_window": bool(windows)}
    values |= {"taken": operator.taken, "parts": operator.parts, "beyond": operator.beyond}
    transform = CFunction.of("signal/operators/spectrum", values, writes=(2 + len(windows), 3 + len(windows)))

    x, firsts = buffer("x", "float32", source.elements), buffer("starts", "int32", starts.elements)
    y, work = buffer("y", "float32", result.elements), buffer("work", "float32", fft.room)
    nest, tables = Nest(), [table("window", window) for window in windows]
    with nest.loop("frame", starts.elements) as frame:
        bins = address(y, frame * (result.elements // starts.elements))
        nest.call(transform, address(x), firsts[frame], *map(address, tables), bins, address(work))
    function = nest.function([x, firsts, *tables, y, work])
    return Kernel("spectrum", function, windows, workspace=(4 * fft.room,), c_functions=(transform,))


def signal(operator: Signal, layer: Layer, isa: Isa) -> Kernel:
    sides = ("x", layer.inputs), ("y", layer.outputs)
    buffers = [buffer(f"{role}{at}", x.dtype, x.elements) for role, side in sides for at, x in enumerate(side)]
    values: dict[str, object] = {**operator.settings, "elements": layer.inputs[0].elements}
    values |= {"dtype": layer.inputs[0].dtype, "corrections": LOG_CORRECTIONS}
    values |= {"fft": RealFft(operator.settings["length"])} if operator.kind == "rfft" else {}
    writes = tuple(range(len(layer.inputs), len(buffers)))
    function, nest = CFunction.of(f"signal/operators/{operator.kind}", values, writes), Nest()
    nest.call(function, *map(address, buffers))
    return Kernel(operator.kind, nest.function(buffers), c_functions=(function,))
