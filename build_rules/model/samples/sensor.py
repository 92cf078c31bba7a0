"""[sensor]: cuts the rows of a CSV file into the model's windows."""

from pathlib import Path

import numpy as np
from msgspec.structs import replace
from numpy.lib.stride_tricks import sliding_window_view

from build_rules.base import limits
from build_rules.base.errors import EdgeError
from build_rules.model.samples.feed import Feed
from build_rules.model.samples.streams import Stream
from build_rules.model.samples.tables import read_columns
from build_rules.model.samples.values import Array, quantise, real_range
from build_rules.project.model import Preprocessing


class SensorStream(Stream):
    """A value becomes `(value - mean) / std`, and is then quantised. All of that is in float32, as on the chip."""

    kind = "CSV files"
    suffixes = frozenset({".csv", ".tsv", ".xls", ".xlsx"})
    is_cut_into_windows = True

    def __init__(self, feed: Feed, declared: Preprocessing) -> None:
        assert declared.sensor
        self.tensor, self._feed, self._table, self._file = feed.tensor, feed, declared.sensor, declared.file
        if self.tensor.pixels or not (self.tensor.scale or self.tensor.dtype == "float32"):
            what = f'[sensor] gives real numbers, and the input "{self.tensor.name}" is {self.tensor.dtype}, unscaled'
            raise EdgeError(what, where=self._file, fix="give a model that takes floats, or quantised values")
        self.channels = len(self._table.columns)
        self.is_channels_first = self._is_channels_first()
        self.first = self.tensor.elements // self.channels
        self.step, self.rate = self._table.step or self.first, self._table.rate
        self.mean, self.std = self._per_column("mean"), self._per_column("std")

    def read(self, file: Path) -> Array:
        rows = read_columns(file, self._table, self._file, self._feed.warn)
        if len(rows) < self.first:
            what = f"files with fewer rows than the model's {self.first} are padded with their last row"
            self._feed.warn(f"{self._file}: {what}")
        if self.tensor.scale:
            self._feed.warn_if_clipped((rows - self.mean) / self.std)
        return rows

    def clip(self, samples: Array) -> Array:
        return np.pad(samples[: self.first], ((0, max(self.first - len(samples), 0)), (0, 0)), "edge")

    def windows(self, samples: Array) -> Array:
        if len(samples) < self.first:
            return np.empty((0, *self.tensor.shape), self.tensor.dtype)
        runs = len(self.ends(len(samples)))
        subject = f"with a step of {self.step}, the {runs:,} inputs for a file of {len(samples):,} rows would have"
        limits.SAMPLE_BYTES.require(runs * self.tensor.bytes, subject, self._file)
        with np.errstate(over="ignore"):
            values = self._quantised((samples - self.mean) / self.std)
        cut = sliding_window_view(values, self.first, axis=0)[:: self.step]
        return (cut if self.is_channels_first else cut.transpose(0, 2, 1)).reshape(-1, *self.tensor.shape)

    def noise(self, count: int) -> Array:
        low, high = real_range(self.tensor) if self.tensor.scale else (-1, 1)
        real: Array = np.random.default_rng(0).uniform(low, high, (count, self.channels)) * self.std + self.mean
        return real.astype(np.float32)

    def _quantised(self, real: Array) -> Array:
        """Round as TFLite's QUANTIZE does: the quotient in float32, and then halves away from zero."""
        scale = self.tensor.scale
        return quantise(real / np.float32(scale), replace(self.tensor, scale=1)) if scale else real

    def _is_channels_first(self) -> bool:
        """Whether the input holds one whole column after another."""
        shape, layout, count = self.tensor.shape, self._feed.spec.layout, self.channels
        sizes = [size for size in shape if size != 1]
        what = f'the input "{self.tensor.name}" is {list(shape)}'
        if len(sizes) < 2 and self.tensor.elements % count == 0:  # Flat, as scikit-learn's inputs are.
            return layout == "NCHW"
        if sizes == [count, count] and not layout:
            fix = 'under [input], set layout = "NHWC" for a list of rows, as in Keras, or else "NCHW"'
            raise EdgeError(f"{what}, and either axis could be the columns", where=self._file, fix=fix)
        is_first = layout == "NCHW" if layout else sizes[:1] == [count]
        if len(sizes) == 2 and sizes[0 if is_first else 1] == count:
            return is_first
        fix = "correct `columns` under [sensor], or `layout` under [input]"
        raise EdgeError(f"{what}, which is no window of {count} columns", where=self._file, fix=fix)

    def _per_column(self, key: str) -> Array:
        values = np.array(getattr(self._feed.spec, key), np.float32, ndmin=1)
        if len(values) not in (1, self.channels):
            what = f"{key} has {len(values)} values, and the input has {self.channels} columns"
            raise EdgeError(what, where=self._file, fix="give one value, or one for each column")
        return np.broadcast_to(values, self.channels)
