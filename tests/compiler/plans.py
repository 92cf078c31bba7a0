"""Memory plans for tests, whose models are too small to need line buffers."""

import contextlib
import functools
import random
from itertools import takewhile
from unittest import mock

from build_rules.compiler.plan.fit import Fitter
from build_rules.compiler.plan.layout import lay_out

PLANS = ("roomy", "tight", "chained")
_WITHIN = Fitter.within


def tight(fitter, seed):
    """The plan for a `max_arena` between the least possible and what the fastest plan takes, nearer to the least."""
    (least,), (most,) = _WITHIN(fitter, 0).regions, _WITHIN(fitter).regions
    room = least + int((most - least) * random.Random(seed).random() ** 2)
    layout = _WITHIN(fitter, room)
    assert layout.fits([room])
    return layout


def chained(fitter, seed):
    """Chains wherever they can run, even if they save nothing. Most are as long as they can be."""
    rng, alone, chains, ways = random.Random(seed), fitter.planners[-1].alone, fitter.planners[-1].chained, []
    while (start := ways[-1].calls.stop if ways else 0) < len(alone.calls):
        lasts = list(takewhile(chains.can_join, range(start, len(alone.calls))))[::-1]
        lasts = lasts[rng.randrange(len(lasts)) :] if lasts and rng.random() < 0.3 else lasts
        possible = next(filter(None, (chains.ways(range(start, last + 1), 2**31) for last in lasts)), None)
        way = rng.choice(possible[:6]) if possible else alone.defaults[start]
        # With less room, its layers get smaller bands of their own.
        ways.append((possible and rng.random() < 0.5 and chains.fastest(way.calls, way.peak - 1)) or way)
    return lay_out(alone, ways, ())


def planned(plan, seed):
    """A context in which the compiler makes that kind of plan."""
    if plan == "roomy":
        return contextlib.nullcontext()
    make = {"tight": tight, "chained": chained}[plan]
    return mock.patch.object(Fitter, "within", functools.cache(lambda fitter: make(fitter, seed)))
