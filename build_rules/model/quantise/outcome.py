"""What the recipe did, for `int8:M` to print."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from build_rules.model.quantise.network import Network


@dataclass(frozen=True)
class Layer:
    """A layer whose result is stored as integers."""

    name: str  # As the `int16` list takes it.
    operator: str
    tensor: str  # Its result. The written model has a tensor of this name too.
    noise_share: float  # Its part of the outputs' noise, if every result had 8 bits.
    is_wide: bool


@dataclass(frozen=True)
class Join:
    """A concatenation that puts values of very different sizes in one output."""

    name: str
    output: str
    small: tuple[float, float]  # The range of its smallest part.
    whole: tuple[float, float]
    is_lost: bool  # Whether the output has 8 bits, which leave that part only a few quantisation steps.


@dataclass(frozen=True)
class Outcome:
    steps: tuple[str, ...] = ()  # Those that were kept, in words, such as "least-error ranges".
    layers: tuple[Layer, ...] = ()  # In the order in which they run.
    wide_macs: float = 0  # The share of the multiply-accumulates that read or write int16.
    joins: tuple[Join, ...] = ()
    held_out: tuple[int, ...] = ()  # The positions of the samples that no weight was fitted on.
    # By name, the types that `inputs = "auto"` and `outputs = "auto"` would give, where they are not those written.
    better_inputs: Mapping[str, str] = field(default_factory=dict)
    better_outputs: Mapping[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    network: Network | None = None
