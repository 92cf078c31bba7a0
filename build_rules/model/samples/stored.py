"""Keeps samples in temporary files, so that memory does not grow with their number."""

import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import IO

import numpy as np

from build_rules.model.samples.dataset import Sample
from build_rules.model.samples.values import Array


class StoredSamples(ExitStack, Sequence[tuple[Array, ...]]):
    """Each item is one sample's inputs, which are read when they are asked for. Use it in a `with` statement."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        super().__init__()
        self.names: list[str] = []
        self.true_classes: list[int | None] = []
        self._first: tuple[Array, ...] = ()
        self._files: list[IO[bytes]] = []  # One for each input.
        with ExitStack() as files:
            for sample in samples:
                if not self.names:
                    self._first = sample.inputs
                    # In the step's scratch folder, because the system's temporary folder may be in RAM.
                    self._files = [files.enter_context(tempfile.TemporaryFile(dir=".")) for _ in sample.inputs]
                for file, array in zip(self._files, sample.inputs, strict=True):
                    file.write(array.tobytes())
                self.names.append(sample.name)
                self.true_classes.append(sample.true_class)
            self.enter_context(files.pop_all())

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, position: int) -> tuple[Array, ...]:  # type: ignore[override]
        position = range(len(self))[position]
        inputs = []
        for file, like in zip(self._files, self._first, strict=True):
            file.seek(position * like.nbytes)
            inputs.append(np.frombuffer(file.read(like.nbytes), like.dtype).reshape(like.shape).copy())
        return tuple(inputs)

    def columns(self) -> list[Array]:
        """Return one array for each input, with the samples along its first axis. They map the files, read-only."""
        for file in self._files:
            file.flush()
        pairs = zip(self._files, self._first, strict=True)
        return [np.memmap(file, like.dtype, "r", shape=(len(self), *like.shape)) for file, like in pairs]
