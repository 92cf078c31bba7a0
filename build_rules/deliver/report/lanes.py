"""Lays out a graph beside a list of its nodes, as `git log --graph` does. Long names do not widen the drawing."""

from collections.abc import Mapping, Sequence

from msgspec import Struct


class Row(Struct, frozen=True):
    """One node. A lane is a column, in which a line runs down from a node to the last node that needs it."""

    lane: int
    joining: tuple[int, ...]  # The lanes of the nodes that this node needs.
    passing: tuple[int, ...]  # The lanes that continue below this row.
    is_needed: bool


def lanes(needs: Mapping[str, Sequence[str]]) -> list[Row]:
    """Each node must come after the nodes that it needs. An edge that other edges imply is left out."""
    above: dict[str, set[str]] = {}
    direct: dict[str, list[str]] = {}
    for name, its_needs in needs.items():
        implied = {far for need in its_needs for far in above[need]}
        above[name], direct[name] = implied | set(its_needs), [need for need in its_needs if need not in implied]
    last_user = {need: name for name, its_needs in direct.items() for need in its_needs}
    open_lanes: dict[str, int] = {}
    rows = []
    for name, its_needs in direct.items():
        joining = tuple(open_lanes[need] for need in its_needs)
        open_lanes = {need: lane for need, lane in open_lanes.items() if last_user[need] != name}
        passing = tuple(open_lanes.values())
        lane = min(set(joining) - set(passing) or set(range(len(passing) + 1)) - set(passing))
        rows.append(Row(lane, joining, passing, name in last_user))
        if name in last_user:
            open_lanes[name] = lane
    return rows
