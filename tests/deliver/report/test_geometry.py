"""The treemap's tiles and the graph's lanes."""

import itertools
import random

import pytest

from build_rules.deliver.report.lanes import lanes
from build_rules.deliver.report.treemap import ASPECT, Item, tiles


def overlap(a, b):
    across = min(a.x + a.width, b.x + b.width) - max(a.x, b.x)
    down = min(a.y + a.height, b.y + b.height) - max(a.y, b.y)
    return max(across, 0) * max(down, 0)


@pytest.mark.parametrize(("seed", "count"), list(enumerate([0, 1, 2, 7, 60, 5000])))
def test_tiles_fill_the_map_in_proportion_and_apart(seed, count):
    rng = random.Random(seed)
    items = [Item(str(n), int(rng.lognormvariate(5, 2.5)), rng.choice("abcd")) for n in range(count)]
    total, laid = sum(item.size for item in items), tiles(items)
    assert sum(tile.item.size for tile in laid) == total
    assert len(laid) < 210
    for tile in laid:
        box = tile.box
        assert box.width * box.height == pytest.approx(tile.item.size / total)
        assert min(box.x, box.y) >= 0
        assert max(box.x + box.width, box.y + box.height) < 1 + 1e-9
    assert all(overlap(a.box, b.box) < 1e-12 for a, b in itertools.combinations(laid, 2))


def test_equal_items_get_tiles_that_are_nearly_square():
    for tile in tiles([Item(str(n), 10, "") for n in range(100)]):
        assert 1 / 3 < tile.box.width * ASPECT / tile.box.height < 3


@pytest.mark.parametrize("seed", range(20))
def test_following_the_lines_gives_what_each_task_needs(seed):
    rng = random.Random(seed)
    needs = {str(n): [str(m) for m in range(n) if rng.random() < 0.2] for n in range(25)}

    def all_needs(name):
        return {far for need in needs[name] for far in (need, *all_needs(need))}

    carried = {}  # By lane: the task at its top, and all that leads to that.
    for name, row in zip(needs, lanes(needs), strict=True):
        reached = set().union(*(carried[lane] for lane in row.joining))
        assert reached == all_needs(name)
        assert row.lane not in row.passing
        carried = {lane: carried[lane] for lane in row.passing} | (
            {row.lane: {name, *reached}} if row.is_needed else {}
        )
    assert carried == {}
