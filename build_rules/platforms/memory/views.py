"""Finds regions that are two views of one memory, such as a RAM that is on both the instruction and the data bus."""

from collections.abc import Iterable, Sequence
from itertools import permutations

from msgspec import Struct

from build_rules.platforms.memory.placement import Account

_SLACK, _WIDEST_SLACK = 16, 0x1000  # A script may align what it keeps free.
_PAGE = 0x10000  # Of the ESP32 family's flash cache.


class Sum(Struct, frozen=True):
    """Regions taken together, with each byte counted once."""

    regions: tuple[str, ...]
    used: int
    length: int


def views(accounts: Sequence[Account]) -> list[tuple[Account, Account]]:
    """The pairs of regions that are one memory at two addresses. The second begins with room for the first."""
    used = [account for account in accounts if account.charges]
    return [(first, second) for first, second in permutations(used, 2) if _makes_room_for(second, first)]


def memories(accounts: Sequence[Account], pairs: Iterable[tuple[Account, Account]]) -> list[Sum]:
    """Group the regions by the memory that they show. Most are alone in their group."""
    origins = {account.bounds.name: account.bounds.origin for account in accounts}
    for first, second in pairs:
        origins[second.bounds.name] = first.bounds.end - second.bounds.length
    groups: list[list[Account]] = []
    end = -1
    for account in sorted(accounts, key=lambda each: origins[each.bounds.name]):
        origin = origins[account.bounds.name]
        if origin >= end:
            groups.append([])
        groups[-1].append(account)
        end = max(end, origin + account.bounds.length)
    return [
        Sum(
            tuple(each.bounds.name for each in group),
            used=_covered((origins[each.bounds.name], each.used) for each in group),
            length=_covered((origins[each.bounds.name], each.bounds.length) for each in group),
        )
        for group in groups
    ]


def _makes_room_for(second: Account, first: Account) -> bool:
    """Whether `second` begins with a hollow section that just covers what `first` has put in the same memory.

    The linker knows nothing of views, so that is how scripts keep them apart (ESP-IDF's .dram0.dummy). The two end
    together, but the first may begin earlier, as on the ESP32-S3.
    """
    section, address = second.charges[0]
    if address != second.bounds.origin or section.stored or section.pieces or any(s.size for s in section.symbols):
        return False
    head_start = first.bounds.length - second.bounds.length
    excess = section.size - (first.used - head_start)
    if head_start == 0 and all(
        each.bounds.attributes and "w" not in each.bounds.attributes for each in (first, second)
    ):
        return 0 <= excess <= _PAGE
    slack = _SLACK if head_start else max(_SLACK, min(section.size & -section.size, _WIDEST_SLACK))
    return head_start >= 0 and first.used > head_start and 0 <= excess < slack and first.charges[0][0].stored


def _covered(spans: Iterable[tuple[int, int]]) -> int:
    total, end = 0, 0
    for start, size in sorted(spans):
        total += max(0, start + size - max(start, end))
        end = max(end, start + size)
    return total
