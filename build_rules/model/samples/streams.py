"""What sound and a sensor's rows have in common: samples that fill one window of the model after another."""

from abc import ABC, abstractmethod
from collections.abc import Set
from pathlib import Path

import numpy as np

from build_rules.model.samples.values import Array


class Stream(ABC):
    """The definition in NumPy of what P_feed does."""

    kind: str  # What its files are called, as in "sound files".
    suffixes: Set[str]  # Of the files that `read` takes, or refuses with a reason.
    first: int  # The samples that the first run needs.
    step: int  # The samples from one run to the next.
    rate: float | None  # Samples a second.
    is_cut_into_windows = False  # Whether a file of test data holds many samples, and not one.

    @abstractmethod
    def read(self, file: Path) -> Array:
        """Return a file's samples along the first axis, as P_feed takes them."""

    @abstractmethod
    def clip(self, samples: Array) -> Array:
        """Pad or cut the samples so that a fresh P_feed runs the model once, at the last of them."""

    @abstractmethod
    def windows(self, samples: Array) -> Array:
        """Return the model's input for each run, along the first axis."""

    def padded(self, samples: Array) -> Array:
        """Return all the samples, padded if they are too few for one run."""
        return samples if len(samples) >= self.first else self.clip(samples)

    def tolerance(self, windows: Array) -> float:
        """How far the firmware's features may be from these, in their own units."""
        return 0

    def rows(self, samples: Array) -> Array:
        """Return what the model sees of the samples, for a picture: one row for each moment."""
        return samples.reshape(len(samples), -1)

    def noise(self, count: int) -> Array:
        """Return seeded samples, for a model without test data. These are PCM that grows from silence to full scale."""
        return (np.random.default_rng(0).uniform(-1, 1, count) * np.geomspace(1, 32767, count)).astype(np.int16)

    def ends(self, count: int) -> range:
        """For each run, how many samples have been fed when it happens."""
        return range(self.first, count + 1, self.step)
