"""What the KPU can run, and how much of its RAM that takes."""

from collections.abc import Iterator

from build_rules.model.convert.kmodel.container import Shape
from build_rules.model.convert.kmodel.kpu_layer import map_bytes

RAM_BYTES = 2 << 20
# modules/k210/include/nncase/transforms/k210/kpu_utils.h
_MOST_CHANNELS = 1024
_KERNELS = ([1, 1], [3, 3])
_HEIGHTS, _WIDTHS = range(4, 257), range(4, 513)


def takes_size(height: int, width: int) -> bool:
    return height in _HEIGHTS and width in _WIDTHS


def ram_bytes(shape: Shape) -> int:
    return shape[0] * map_bytes(*shape[1:])


def mistakes_for_dense(channels: int, weights: Shape) -> bool:
    """Say whether this is a depthwise layer with several filters for each channel, which nncase gives to the KPU.

    nncase runs such a layer as a dense one, and reads past the end of its weights: see `is_depthwise` in
    modules/k210/src/transforms/k210/fake_kpu_conv2d.cpp.
    """
    filters, channels_each, *kernel = weights
    return channels_each == 1 and 1 < channels < filters <= _MOST_CHANNELS and kernel in _KERNELS


def obstacles(data: Shape, weights: Shape) -> list[tuple[str, str]]:
    """Return each reason why nncase left a convolution on the CPU, with its fix.

    The reasons are the tests of `on_try_match` in modules/k210/src/transforms/k210/fake_kpu_conv2d.cpp. If the shapes
    show no reason, the remaining ones are listed together.
    """
    remaining = (
        "its padding makes the input too large, it is dilated, or its weights are computed",
        "pad by at most 1, with no dilation and constant weights",
    )
    return list(_obstacles(data, weights)) or [remaining]


def _obstacles(data: Shape, weights: Shape) -> Iterator[tuple[str, str]]:
    (_, channels, height, width), (filters, channels_each, *kernel) = data, weights
    if kernel not in _KERNELS:
        larger = "use 3x3 kernels; two in a row have the receptive field of one 5x5"
        fix = larger if max(kernel) > 3 else "pad the kernel with zeros to 3x3, in a convolution with two axes"
        yield f"its kernel size is {kernel[0]}x{kernel[1]}, and the KPU has 1x1 and 3x3", fix
    if (groups := channels // channels_each) not in (1, channels):
        fix = f"use groups=1 or groups={channels}"
        yield f"it has {groups} groups, and the KPU has dense and depthwise layers", fix
    if (most := max(channels, filters)) > _MOST_CHANNELS:
        fix = "use fewer channels; before a dense layer, pool further"
        yield f"it has {most:,} channels, and the KPU takes {_MOST_CHANNELS:,}", fix
    for name, size, sizes in (("height", height, _HEIGHTS), ("width", width, _WIDTHS)):
        if size > sizes[-1]:
            yield f"its input's {name} is {size}, and the KPU takes {sizes[-1]}", "use a smaller input"
