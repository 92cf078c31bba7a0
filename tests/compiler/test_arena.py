"""The plan of the arena."""

import itertools
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from build_rules.compiler.lifetimes import Lifetime
from build_rules.compiler.plan.arena import plan_arena

lifetimes = st.builds(
    lambda size, first, length: Lifetime(size, first, first + length),
    st.integers(1, 300),
    st.integers(0, 8),
    st.integers(0, 4),
)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(lifetimes, max_size=14))
def test_buffers_in_use_together_are_aligned_apart_and_within_the_arena(buffers):
    plan = plan_arena(buffers)
    assert all(offset % 16 == 0 for offset in plan.offsets)
    for now in range(13):
        placed = zip(plan.offsets, buffers, strict=True)
        spans = sorted((at, at + life.size) for at, life in placed if life.first <= now <= life.last)
        for (_, end), (start, _) in itertools.pairwise([*spans, (plan.size, None)]):
            assert end <= start


def test_a_chain_needs_only_its_largest_pair_of_neighbours():
    sizes = [432, 288, 288, 576, 144, 288, 288, 64]
    assert plan_arena([Lifetime(size, step, step + 1) for step, size in enumerate(sizes)]).size == 288 + 576


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 300), st.booleans()), min_size=1, max_size=8), st.lists(lifetimes, max_size=5))
def test_only_a_buffer_that_may_cover_another_does_and_from_its_start(links, others):
    chain = [Lifetime(size, at, at + 1, over=at - 1 if at and over else None) for at, (size, over) in enumerate(links)]
    buffers = [*chain, *others]
    plan = plan_arena(buffers)
    for (i, a), (j, b) in itertools.combinations(enumerate(buffers), 2):
        apart = plan.offsets[i] + a.size <= plan.offsets[j] or plan.offsets[j] + b.size <= plan.offsets[i]
        assert apart or not a.meets(b) or (b.over == i and plan.offsets[i] == plan.offsets[j])
    assert plan.size <= plan_arena([replace(buffer, over=None) for buffer in buffers]).size
