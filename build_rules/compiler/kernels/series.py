"""One loop over the elements, for a layer that has a formula in followers.py, or for a series of them."""

from build_rules.compiler.graph import Layer, Operator, Series
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.followers import Followers
from build_rules.compiler.kernels.kernel import Kernel
from build_rules.compiler.kernels.nest import Nest, buffer


def parts_of(layer: Layer) -> tuple[Layer, ...]:
    return layer.operator.layers if isinstance(layer.operator, Series) else (layer,)


def each_element(operator: Operator, layer: Layer, isa: Isa) -> Kernel:
    formulas, source, nest = Followers(layer, parts_of(layer)), layer.inputs[0], Nest()
    x, y = buffer("x", source.dtype, source.elements), buffer("y", formulas.result.dtype, source.elements)
    with nest.loop("i", source.elements) as i:
        nest.store(y, i, formulas.apply(nest, x[i], i))
    function = nest.function([x, *formulas.inputs, *formulas.buffers, y])
    no_narrower = tuple(at for at, value in enumerate(layer.inputs) if value.bytes >= formulas.result.bytes)
    return Kernel("_".join(formulas.names), function, tuple(formulas.tables), overwrites=no_narrower)
