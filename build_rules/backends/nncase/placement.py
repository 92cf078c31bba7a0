"""Describes which layers run on the KPU and which on the CPU, for `placement.json` and for a printed table."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from msgspec import Struct

from build_rules.backends.nncase import kpu
from build_rules.backends.nncase.dump import Operation
from build_rules.backends.nncase.source import Names

# The operations that nncase inserts between layers.
_CONVERSIONS = {"Quantize", "Dequantize", "Pad", "Copy", "Transpose", "Slice", "Convert"}
# The suffixes that nncase adds to a layer's name. They are removed when the source's names are unknown.
_SUFFIX = re.compile(r"(\(\w+\)(_\d+)?|/(conv|fc|binary|matmul))$")
_WIDEST_NAME = 44


class Layer(Struct, frozen=True):
    name: str
    operator: str
    device: Literal["KPU", "CPU"]
    output: tuple[int, ...]
    module: str | None = None  # Its name in PyTorch.
    reason: str | None = None  # For a convolution on the CPU.
    fix: str | None = None

    @property
    def title(self) -> str:
        # TFLite's converter joins the names of all that it fused.
        name = self.name.partition(";")[0]
        return f"{self.module} ({name})" if self.module and self.module != name else name


class Placement(Struct, frozen=True):
    input: str  # How the model is fed, in words.
    layers: list[Layer] | None  # None for a ready kmodel, which keeps no names.


def layer_name(operation: Operation, names: Names) -> str:
    """Return a layer's name in the source, without the suffix that nncase's importers add."""
    name = operation.name
    stems = (name[: match.start()] for match in reversed(list(re.finditer(r"[./(]|$", name))))
    return next((stem for stem in stems if stem in names), _SUFFIX.sub("", name))


def place(operations: Iterable[Operation], names: Names) -> list[Layer]:
    layers = []
    for each in operations:
        name, reason, fix = layer_name(each, names), None, None
        if each.kind == "Conv2D":
            reasons, fixes = zip(*kpu.obstacles(*each.inputs[:2]), strict=True)
            reason, fix = "; ".join(reasons), "; ".join(dict.fromkeys(fixes))
        kind = each.kind.removeprefix("KPU")
        module = names.get(name)
        layers.append(Layer(name, kind, "KPU" if each.on_kpu else "CPU", each.output, module, reason, fix))
    return layers


def table(layers: Sequence[Layer]) -> Iterator[str]:
    """Yield a row for each layer, and one row for each group of conversions between two layers."""
    rows = [("on", "layer", "operator", "output")]
    for is_conversion, run in itertools.groupby(layers, lambda layer: layer.operator in _CONVERSIONS):
        if is_conversion:
            rows.append(("CPU", f"  {_counted([layer.operator.lower() for layer in run])}", "", ""))
        else:
            rows += [(each.device, _fitted(each.title), each.operator, "x".join(map(str, each.output))) for each in run]
    names = max(len(name) for _, name, operator, _ in rows if operator)
    operators = max(len(row[2]) for row in rows)
    for device, name, operator, output in rows:
        yield f"{device:3}  {name:{names}}  {operator:{operators}}  {output}".rstrip()


def _counted(words: list[str]) -> str:
    return ", ".join(word + f" x{words.count(word)}" * (words.count(word) > 1) for word in dict.fromkeys(words))


def _fitted(name: str) -> str:
    return name if len(name) <= _WIDEST_NAME else f"...{name[3 - _WIDEST_NAME :]}"
