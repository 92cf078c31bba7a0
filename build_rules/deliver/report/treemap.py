"""Lays out a treemap: nearly square tiles whose areas are proportional to the items' sizes.

The method is that of Bruls, Huizing and van Wijk, "Squarified Treemaps".
"""

import itertools
from collections.abc import Iterator, Sequence

from msgspec import Struct

ASPECT = 1.6  # The width of a map over its height. The page's style uses it too.
_MOST_TILES = 200
_LEAST_SHARE = 1 / 2000


class Box(Struct, frozen=True):
    x: float
    y: float
    width: float
    height: float


class Item(Struct, frozen=True):
    name: str
    size: int
    group: str  # Such as a symbol's section.
    source: str = ""


class Tile(Struct, frozen=True):
    item: Item
    box: Box  # In fractions of the map's width and height.


def tiles(items: Sequence[Item]) -> list[Tile]:
    """Keep each group's tiles together. A group's items that are too small to see share one tile."""
    ranked = sorted((item for item in items if item.size), key=lambda item: -item.size)
    least = sum(item.size for item in ranked) * _LEAST_SHARE
    groups: dict[str, tuple[list[Item], list[Item]]] = {}
    for rank, item in enumerate(ranked):
        groups.setdefault(item.group, ([], []))[rank >= _MOST_TILES or item.size < least].append(item)
    shown = [sorted([*large, *_merged(small)], key=lambda item: -item.size) for large, small in groups.values()]
    shown.sort(key=_total, reverse=True)
    return [
        Tile(item, Box(box.x / ASPECT, box.y, box.width / ASPECT, box.height))
        for group, frame in zip(shown, _squarify(list(map(_total, shown)), Box(0, 0, ASPECT, 1)), strict=True)
        for item, box in zip(group, _squarify([item.size for item in group], frame), strict=True)
    ]


def _total(items: Sequence[Item]) -> int:
    return sum(item.size for item in items)


def _merged(items: list[Item]) -> list[Item]:
    return [Item(f"({len(items):,} smaller)", _total(items), items[0].group)] if len(items) > 1 else items


def _squarify(sizes: Sequence[int], box: Box) -> Iterator[Box]:
    """Lay strips along the box's shorter side. `sizes` are positive, and the largest comes first."""
    while sizes:
        total = sum(sizes)
        short, long = sorted((box.width, box.height))
        count = 1
        while count < len(sizes) and (
            _worst(sizes[: count + 1], total, long / short) <= _worst(sizes[:count], total, long / short)
        ):
            count += 1
        strip, sizes = sizes[:count], sizes[count:]
        depth, rest = long * sum(strip) / total, long * sum(sizes) / total
        edges = [short * size / sum(strip) for size in itertools.accumulate(strip, initial=0)]
        if box.width >= box.height:
            yield from (Box(box.x, box.y + start, depth, end - start) for start, end in itertools.pairwise(edges))
            box = Box(box.x + depth, box.y, rest, box.height)
        else:
            yield from (Box(box.x + start, box.y, end - start, depth) for start, end in itertools.pairwise(edges))
            box = Box(box.x, box.y + depth, box.width, rest)


def _worst(strip: Sequence[int], total: int, aspect: float) -> float:
    """Return the aspect ratio of a strip's least square tile."""
    depth = aspect * sum(strip) / total
    return max(strip[0] / sum(strip) / depth, depth * sum(strip) / strip[-1])
