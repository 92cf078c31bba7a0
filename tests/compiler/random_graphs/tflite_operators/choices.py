"""Random choices that several makers share."""

import numpy as np

from tests.tflite_models import ACTIVATIONS


def any_activation(d):
    return d.choice(ACTIVATIONS) if d.chance(0.5) else "NONE"


def options_of(operator):
    return f"{operator.title().replace('_', '')}Options"


def same_units(x, y):
    return (x.scales, x.zero_points) == (y.scales, y.zero_points)


def operands_for(d, x, like=None):
    """x and an earlier tensor, a constant, a new input or x again, in either order."""
    earlier = [y for y in d.partners(x) if not like or same_units(x, y)]
    if earlier and d.chance(0.75):
        other = d.choice(earlier)
    elif d.chance(0.1):
        other = x
    else:
        other = (d.constant if d.chance(0.6) else d.fresh)(d.broadcasting(x.shape), like=like)
    return [x, other][:: d.choice([1, -1])], np.broadcast_shapes(x.shape, other.shape)
