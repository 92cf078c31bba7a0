"""Finds which model, layer or sample of a release corresponds to which of a build."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

Item = TypeVar("Item")


@dataclass(frozen=True)
class Pairs(Generic[Item]):
    both: list[tuple[Item, Item]]  # In the build's order.
    removed: list[Item]
    added: list[Item]


def pair(before: Sequence[Item], after: Sequence[Item], *keys: Callable[[Item], Hashable]) -> Pairs[Item]:
    """Pair the items that are equal in the first key, in order. Pair the rest by the next key, and so on."""
    left, partners = dict(enumerate(before)), dict[int, Item]()
    for key in keys:
        waiting = defaultdict[Hashable, deque[int]](deque)
        for at, item in left.items():
            waiting[key(item)].append(at)
        for at, item in enumerate(after):
            if at not in partners and (queue := waiting.get(key(item))):
                partners[at] = left.pop(queue.popleft())
    both = [(partners[at], item) for at, item in enumerate(after) if at in partners]
    return Pairs(both, list(left.values()), [item for at, item in enumerate(after) if at not in partners])
