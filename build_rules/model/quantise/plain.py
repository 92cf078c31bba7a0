"""The quickest int8 model: it has the layers and the sizes of the recipe's, and none of its care for accuracy."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from build_rules.model.quantise import ranges
from build_rules.model.quantise.formats import open_network
from build_rules.model.quantise.network import Choice, Sample
from build_rules.model.quantise.refit import with_nearest_weights
from build_rules.model.quantise.subsets import Subset
from build_rules.project.schema import Quantise


def quantise_plainly(source: Path, samples: Sequence[Sample], model: Path, deployed: Path) -> None:
    """Raise `Unknown` for a model that only TensorFlow can quantise."""
    with np.errstate(all="ignore"):
        network = open_network(source, samples, Quantise())
        extremes = ranges.extremes(network, Subset(samples, range(len(samples))))
        narrow, wide = (ranges.full_grids(network.scales, extremes, bits) for bits in (8, 16))
        network.write(with_nearest_weights(network, Choice(narrow, wide, frozenset(), {})), model, deployed)
