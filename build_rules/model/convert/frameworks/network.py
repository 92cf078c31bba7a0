"""The interface that every framework implements: to export a network, and to run the network itself."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from build_rules.base.errors import EdgeError

Array = NDArray[Any]


@dataclass(frozen=True)
class Port:
    name: str
    shape: tuple[int, ...]
    dtype: str = "float32"


class Network(Protocol):
    inputs: list[Port]
    warnings: list[str]

    def run(self, arrays: Sequence[Array]) -> list[Array]: ...

    def export(self, path: str) -> None: ...


def export(loader: str, source: dict[str, Any], model: str, samples: str, answers: str) -> list[str]:
    """Write the model, some seeded samples, and the network's answers to them, with which the model is then checked."""
    network: Network = pkgutil.resolve_name(loader)(**source)
    columns = probes(network.inputs)
    np.savez(samples, *columns)
    np.savez(answers, *run_each(network.run, columns))
    network.export(model)
    return network.warnings


def without_lists_path(model: str | Path) -> Path:
    """Return where `export` may write a second model, which avoids tensor lists by guessing their shapes."""
    return Path(model).with_suffix(".second.tflite")


def answer(loader: str, source: dict[str, Any], samples: str, answers: str) -> None:
    np.savez(answers, *run_each(pkgutil.resolve_name(loader)(**source).run, load_columns(samples)))


def probes(inputs: Sequence[Port]) -> list[Array]:
    """Return samples of several scales and signs for each input. At any one scale, a softmax may hide a fault."""
    generator = np.random.default_rng(0)

    def column(port: Port) -> Array:
        shape = port.shape
        if np.dtype(port.dtype).kind == "f":
            return np.stack([generator.random(shape), generator.normal(0, 1, shape), generator.normal(0, 0.1, shape)])
        if port.dtype in ("int8", "uint8"):
            return generator.integers(0, 256, (3, *shape))
        return generator.integers(0, 2, (3, *shape))  # These may be indices.

    return [column(port).astype(port.dtype) for port in inputs]


def load_columns(archive: str | Path) -> list[Array]:
    with np.load(archive) as arrays:
        return list(arrays.values())


def run_each(run: Callable[[Sequence[Array]], Sequence[Array]], columns: Sequence[Array]) -> list[Array]:
    """Run each sample, and stack the outputs. Each array, in and out, has the samples along its first axis."""
    return stack_outputs([run([np.array(column[at]) for column in columns]) for at in range(len(columns[0]))])


def stack_outputs(rows: Sequence[Sequence[Array]]) -> list[Array]:
    """Turn the outputs of each sample into one array for each output."""
    for index, arrays in enumerate(zip(*rows, strict=True)):
        if len(shapes := sorted({array.shape for array in arrays})) > 1:
            what = f"the shape of output {index} depends on the input: it was {list(shapes[0])} and {list(shapes[-1])}"
            raise EdgeError(what, fix="pad it to a fixed size within the model, and return a count beside it")
    return [np.stack(column) for column in zip(*rows, strict=True)]
