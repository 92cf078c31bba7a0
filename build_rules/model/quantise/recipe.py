"""The entry point: chooses the grids and the weights of a float model, and writes the quantised one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from threadpoolctl import threadpool_limits

from build_rules.model.quantise import ranges, widening
from build_rules.model.quantise.formats import open_network
from build_rules.model.quantise.judge import Judge, Noise
from build_rules.model.quantise.network import Choice, Grid, Network, Sample
from build_rules.model.quantise.outcome import Join, Layer, Outcome
from build_rules.model.quantise.parts import outputs_of
from build_rules.model.quantise.refit import refit, with_nearest_weights
from build_rules.model.quantise.simulation import Simulation
from build_rules.model.quantise.subsets import subsets
from build_rules.model.quantise.tflite import by_tensorflow
from build_rules.model.quantise.tflite.graph import Unknown
from build_rules.project.schema import Quantise

_CLOSE = 1.5  # Weights are refitted for each choice of ranges whose noise is within this factor of the least.


class _Candidate(NamedTuple):
    choice: Choice
    steps: tuple[str, ...]
    noise: Noise  # On the samples that were held out.


def quantise(
    source: Path,
    samples: Sequence[Sample],
    settings: Quantise,
    model: Path,
    deployed: Path,
    *,
    where: str = "",
    passes: Callable[[Path], bool] | None = None,
) -> Outcome:
    """Write `model`, and `deployed`, which has the firmware's types of inputs and outputs.

    `samples` is read several times, a sample at a time. `where` is the file that has the settings. `passes` says
    whether a deployed file meets the gates of `[verify]`, if there are any.
    """
    # With one thread, the order of the additions is the same in every run. A model may overflow on purpose, in a mask.
    with threadpool_limits(1), np.errstate(all="ignore"):
        try:
            network = open_network(source, samples, settings, where)
        except Unknown as reason:
            return by_tensorflow.quantise(source, samples, settings, model, deployed, where, str(reason))
        named = widening.named(network, settings, where)
        recipe = _Recipe(network, samples)
        given = named | widening.for_ports(network, recipe.outputs, recipe.noises, settings)
        choices = []
        for wide in widening.attempts(network, recipe.noises, settings, given):
            choices.append(recipe.choose(wide))
            network.write(choices[-1].choice, model, deployed)
            if settings.int16 != "auto" or passes is None or passes(deployed):
                return recipe.outcome(choices[-1], settings)
        # No attempt meets the gates, so keep the first, which stays within `max_int16_macs`.
        network.write(choices[0].choice, model, deployed)
        return recipe.outcome(choices[0], settings)


class _Recipe:
    """Measures a network once, and then makes a choice for any set of wide scales."""

    def __init__(self, network: Network, samples: Sequence[Sample]) -> None:
        self._network, self._subsets = network, subsets(network, samples)
        extremes = ranges.extremes(network, self._subsets.every)
        self.outputs = outputs_of(network, extremes, self._subsets.fitted.at_most(32))
        self._judge = Judge(network, self.outputs, self._subsets.held_out)

        self._full, self._wide = (ranges.full_grids(network.scales, extremes, bits) for bits in (8, 16))
        self._clipped = (
            ranges.least_error_grids(network, extremes, self._subsets.counted) if self._subsets.held_out else {}
        )
        self.noises = self._rank()

    def _rank(self) -> dict[str, float]:
        """Round one tensor at a time. Where that does much harm, the cause may be its clipping, so try without it."""
        network, judge = self._network, Judge(self._network, self.outputs, self._subsets.probes)

        def noises(grids: Mapping[str, Grid], doing: str) -> dict[str, float]:
            alone = {x.name: dict.fromkeys(x.tensors, grids[x.name]) for x in network.scales if x.name in grids}
            found = judge.noises([Simulation(network, each) for each in alone.values()], doing)
            return {name: noise.total for name, noise in zip(alone, found, strict=True)}

        found = noises(self._full | self._clipped, "ranking tensors")
        worst = sorted(self._clipped, key=found.__getitem__)[-max(len(found) // 4, 8) :]
        for name, noise in noises({name: self._full[name] for name in worst}, "trying full ranges").items():
            if noise < found[name]:
                found[name] = noise
                del self._clipped[name]
        return found

    def choose(self, wide: frozenset[str]) -> _Candidate:
        network, folded = self._network, ("a folded normalisation",) * self._network.has_folded_normalisation
        plain = with_nearest_weights(network, Choice(self._full, self._wide, wide, {}))
        if not self._subsets.held_out:
            return _Candidate(plain, folded, Noise(np.zeros(0), np.zeros(0)))
        candidates = [self._judged(plain, folded)]
        if self._clipped.keys() - wide:
            clipped = with_nearest_weights(network, replace(plain, narrow=self._full | self._clipped))
            candidates.append(self._judged(clipped, (*folded, "least-error ranges")))
        # The ranges that do better with the nearest weights may do worse with fitted ones.
        least = min(each.noise.total for each in candidates)
        for choice, steps, _ in [each for each in candidates if plain.weights and each.noise.total <= _CLOSE * least]:
            candidates.append(self._judged(refit(network, choice, self._subsets.fitted), (*steps, "refitted weights")))
        return reduce(lambda best, each: each if each.noise.is_better_than(best.noise) else best, candidates)

    def _judged(self, choice: Choice, steps: tuple[str, ...]) -> _Candidate:
        (noise,) = self._judge.noises([Simulation.of(self._network, choice)], "checking on held-out data")
        print(f"noise {noise.total:.3g} with {', '.join(steps) or 'plain rounding'}", flush=True)
        return _Candidate(choice, steps, noise)

    def outcome(self, chosen: _Candidate, settings: Quantise) -> Outcome:
        network, wide, total = self._network, chosen.choice.widened, sum(self.noises.values()) or 1
        narrow = {name for name, scale in network.scale_of.items() if scale.name not in wide}
        best = msgspec.structs.replace(settings, inputs="auto", outputs="auto")
        lacking = widening.for_ports(network, self.outputs, self.noises, best) - wide

        def better(ports: Sequence[str]) -> dict[str, str]:
            scales = ((name, network.scale_of.get(name)) for name in ports)
            return {name: "int16" for name, scale in scales if scale and scale.port and scale.name in lacking}

        return Outcome(
            steps=chosen.steps,
            layers=tuple(
                Layer(x.name, x.operator, x.tensors[0], self.noises[x.name] / total, x.name in wide)
                for x in network.scales
            ),
            wide_macs=widening.share_of_macs(network, wide),
            joins=tuple(
                Join(join.node.name, output.name, join.small, join.whole, join.node.outputs[0] in narrow)
                for output in self.outputs
                for join in output.joins[:1]
            ),
            held_out=tuple(self._subsets.held_out.positions),
            better_inputs=better(network.inputs) | dict(network.better_inputs),
            better_outputs=better(network.outputs),
            network=network,
        )
