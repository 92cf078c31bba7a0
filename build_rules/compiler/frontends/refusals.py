"""The errors for a model that cannot be compiled, or that is damaged."""

from collections.abc import Iterator

import numpy as np

from build_rules.base.errors import EdgeError
from build_rules.base.text import printable
from build_rules.compiler.graph import Array

_NODES_SHOWN = 6


class Unsupported(Exception):
    """A valid node that the backend cannot compute. The message follows the operator's name: "with int16 input"."""


class Malformed(Exception):
    """A part of a model that contradicts its format or another part."""


class Refusals:
    """Collects the refused nodes by operator, so that the user learns of them all at once."""

    def __init__(self) -> None:
        self._nodes: dict[str, list[str]] = {}

    def __bool__(self) -> bool:
        return bool(self._nodes)

    def __iter__(self) -> Iterator[str]:
        return iter(self._nodes)

    def add(self, operator: str, node: str, reason: str = "") -> None:
        self._nodes.setdefault(f"{operator} {reason}".strip(), []).append(node)

    def raise_any(self, fix: str, what: str = "") -> None:
        if not self._nodes:
            return
        details = []
        for operator, nodes in self._nodes.items():
            more = f" and {len(nodes) - _NODES_SHOWN} more" if len(nodes) > _NODES_SHOWN else ""
            details.append(f"{operator}: {', '.join(nodes[:_NODES_SHOWN])}{more}")
        count = "an operator" if len(details) == 1 else f"{len(details)} operators"
        raise EdgeError(what or f"the tvm backend cannot compile {count} of this model", details=details, fix=fix)


def node_label(index: int, name: str) -> str:
    """Name a node by its number in Netron and the end of its name. Of names joined by ";", keep the first."""
    text = printable(name.split(";")[0])
    text = text if len(text) <= 60 else f"...{text[-57:]}"
    return f'node {index} "{text}"' if text else f"node {index}"


def first_line(error: Exception) -> str:
    return printable(next(iter(str(error).strip().splitlines()), type(error).__name__))[:300]


def check_indices(node: str, indices: Array, lengths: Array | int, *, may_be_negative: bool) -> None:
    """Refuse a constant index that lies outside its axis. The generated code would read or write other memory."""
    indices, lengths = np.broadcast_arrays(indices.astype(np.int64), lengths)
    outside = (indices >= lengths) | (indices < -lengths * may_be_negative)
    if outside.any():
        raise EdgeError(
            f"{node} has the index {indices[outside][0]} for an axis of length {lengths[outside][0]}",
            fix="if the model's TOML file sets shape under [input], give the size that the model was made for; "
            "otherwise export the model again",
        )


def damaged(file_format: str, detail: object) -> EdgeError:
    return EdgeError(
        f"this is not a sound {file_format} model: {detail}",
        fix="the file may be cut short or damaged; copy or export it again",
    )
