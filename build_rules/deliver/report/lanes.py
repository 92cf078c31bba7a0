"""Draws a graph beside a list of its nodes, as `git log --graph` does. That stays narrow however long the names are."""

from collections.abc import Mapping, Sequence

from msgspec import Struct


class Row(Struct, frozen=True):
    """Lines run down from a node, in its lane, to the last node that needs it."""

    lane: int
    joining: tuple[int, ...]  # The lanes of what this node needs.
    passing: tuple[int, ...]  # Those that go on below.
    is_needed: bool


def lanes(needs: Mapping[str, Sequence[str]]) -> list[Row]:
    """Each node must come after those that it needs. An edge that others imply is left out."""
    above: dict[str, set[str]] = {}
    direct: dict[str, list[str]] = {}
    for name, its in needs.items():
        implied = {far for need in its for far in above[need]}
        above[name], direct[name] = implied | set(its), [need for need in its if need not in implied]
    last_user = {need: name for name, its in direct.items() for need in its}
    open_lanes: dict[str, int] = {}
    rows = []
    for name, its in direct.items():
        joining = tuple(open_lanes[need] for need in its)
        open_lanes = {need: lane for need, lane in open_lanes.items() if last_user[need] != name}
        passing = tuple(open_lanes.values())
        lane = min(set(joining) - set(passing) or set(range(len(passing) + 1)) - set(passing))
        rows.append(Row(lane, joining, passing, name in last_user))
        if name in last_user:
            open_lanes[name] = lane
    return rows
