"""Chooses schedules. A candidate that is fastest alone is kept only if it also helps the whole models."""

from collections.abc import Mapping, Sequence

from build_rules.base.text import counted
from build_rules.platforms.devices.link import Say
from build_rules.project.schema import Preference
from build_rules.tuning.bench import Bench, ModelCost, RejectedError
from build_rules.tuning.journal import Outcome, Trial
from build_rules.tuning.kernels import Kernel

# The most candidates of one kernel that are tried in the whole models. Each try builds the whole target.
_MOST_ATTEMPTS = 3


class Choice:
    """`chosen` changes only after the whole models have run with the new schedules, fit, and are no slower."""

    def __init__(self, bench: Bench, kernels: Sequence[Kernel], prefer: Preference, say: Say) -> None:
        self._bench, self._kernels, self._prefer, self._say = bench, kernels, prefer, say
        self.chosen: dict[int, int] = {}  # The candidate of each kernel that does not have its default.
        say("running the whole models with the default schedules")
        self.default = self.best = bench.run_models({})

    def keep(self, earlier: Sequence[Trial]) -> None:
        """Start from the schedules of an earlier search, if they are still no slower than the defaults."""
        if earlier:
            self._try(earlier, "of the log", must_gain=False)

    def improve(self, outcomes: Mapping[Trial, Outcome]) -> None:
        rankings = [self._ranking(kernel, outcomes) for kernel in range(len(self._kernels))]
        self._adopt([ranking for ranking in rankings if ranking])

    def _adopt(self, rankings: Sequence[Sequence[Trial]]) -> None:
        """Try all the winners together. If that fails, try each half. If one winner fails alone, try its runners-up."""
        if not rankings or self._try([ranking[0] for ranking in rankings], "that won"):
            return
        if len(rankings) > 1:
            self._adopt(rankings[: len(rankings) // 2])
            self._adopt(rankings[len(rankings) // 2 :])
        elif len(rankings[0]) > 1:
            self._adopt([rankings[0][1:]])

    def _ranking(self, kernel: int, outcomes: Mapping[Trial, Outcome]) -> list[Trial]:
        """Rank the candidates that beat the current choice. Drop one that is slower than another and no smaller."""
        passed = {trial: each for trial, each in outcomes.items() if trial.kernel == kernel and not each.fault}
        if (current := passed.get(Trial(kernel, self.chosen.get(kernel, 0)))) is None:
            return []
        ranking: list[Trial] = []
        for trial, each in sorted(passed.items(), key=lambda pair: (pair[1].cost, pair[0])):
            is_smaller = all(
                each.arena_bytes < passed[faster].arena_bytes or each.code_bytes < passed[faster].code_bytes
                for faster in ranking
            )
            if is_smaller and each.cost < current.cost * (1 - self._bench.margin):
                ranking.append(trial)
        return ranking[:_MOST_ATTEMPTS]

    def _try(self, trials: Sequence[Trial], which: str, *, must_gain: bool = True) -> bool:
        chosen = {kernel: candidate for kernel, candidate in (self.chosen | dict(trials)).items() if candidate}
        # Judge only the models that use these kernels. Timing noise could make another model seem slower.
        touched = {model for trial in trials for model in self._kernels[trial.kernel].models}
        self._say(f"running the whole models with {counted(len(trials), 'schedule')} {which}")
        try:
            found = {name: each for name, each in self._run_models(chosen).items() if name in touched}
            self._judge(found, must_gain=must_gain)
            if self._bench.margin and must_gain:
                self._measure_again()
                self._judge(found, must_gain=True)
        except RejectedError as error:
            self._say(f"  not kept: {error.what}")
            return False
        self.chosen, self.best = chosen, self.best | found
        return True

    def _measure_again(self) -> None:
        """Time the current choice again. If the board was busy or hot the first time, anything would seem a gain."""
        self._say("  and again without the new schedules")
        again = self._run_models(self.chosen)
        self.best = {name: min(old, again[name], key=lambda each: each.cost) for name, old in self.best.items()}
        if not self.chosen:
            self.default = self.best

    def _run_models(self, chosen: Mapping[int, int]) -> dict[str, ModelCost]:
        kernels = self._kernels
        return self._bench.run_models({kernels[at].key: kernels[at].candidates[each] for at, each in chosen.items()})

    def _judge(self, found: Mapping[str, ModelCost], *, must_gain: bool) -> None:
        for name, model in found.items():
            if model.cost > self.best[name].cost:
                raise RejectedError(f"{name} takes {model.cost:,} {self._bench.unit}, not {self.best[name].cost:,}")
            if self._prefer == "ram" and model.arena_bytes > self.default[name].arena_bytes:
                raise RejectedError(f'the arena of {name} grows, and the target has prefer = "ram"')
            if self._prefer == "size" and model.code_bytes > self.default[name].code_bytes:
                raise RejectedError(f'the code of {name} grows, and the target has prefer = "size"')
        gains = (model.cost < self.best[name].cost * (1 - self._bench.margin) for name, model in found.items())
        if must_gain and not any(gains):
            raise RejectedError("no model is measurably faster")
