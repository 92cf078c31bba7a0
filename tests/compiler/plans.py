"""Memory plans for tests, whose models are too small to need line buffers."""

import contextlib
import random
from itertools import takewhile
from unittest import mock

from build_rules.compiler.isa import isa_named
from build_rules.compiler.passes.channels_last import channels_last
from build_rules.compiler.passes.table import run_passes
from build_rules.compiler.plan import program
from build_rules.compiler.plan.alone import Alone
from build_rules.compiler.plan.built import Builder
from build_rules.compiler.plan.chained import Chained
from build_rules.compiler.plan.fit import fitted
from build_rules.compiler.plan.layout import lay_out

PLANS = ("roomy", "tight", "chained")


def tight(graph, isa, prefer, schedules, seed):
    """The plan for a `max_arena` between the least possible and what the fastest plan takes, nearer to the least."""
    (least,), (most,) = (fitted(graph, isa, prefer, schedules, room).regions for room in ((0,), ()))
    room = (least + int((most - least) * random.Random(seed).random() ** 2),)
    layout = fitted(graph, isa, prefer, schedules, room)
    assert layout.fits(room)
    return layout


def chained(graph, isa, prefer, schedules, seed):
    """Chains wherever they can run, even if they save nothing. Most are as long as they can be."""
    rng, builder = random.Random(seed), Builder(isa_named(isa))
    graph = run_passes(graph, builder.isa, prefer)
    alone = Alone(channels_last(graph) or graph, builder, prefer, schedules)
    chains, ways = Chained(alone), []
    while (start := ways[-1].calls.stop if ways else 0) < len(alone.calls):
        lasts = list(takewhile(chains.can_join, range(start, len(alone.calls))))[::-1]
        lasts = lasts[rng.randrange(len(lasts)) :] if lasts and rng.random() < 0.3 else lasts
        possible = next(filter(None, (chains.ways(range(start, last + 1), 2**31) for last in lasts)), None)
        way = rng.choice(possible[:6]) if possible else alone.defaults[start]
        # With less room, its layers get smaller bands of their own.
        ways.append((possible and rng.random() < 0.5 and chains.fastest(way.calls, way.peak - 1)) or way)
    return lay_out(alone.graph, ways, ())


def planned(plan, seed):
    """A context in which the compiler makes that kind of plan."""
    if plan == "roomy":
        return contextlib.nullcontext()
    make = {"tight": tight, "chained": chained}[plan]
    return mock.patch.object(program, "fitted", lambda *arguments: make(*arguments[:4], seed))
