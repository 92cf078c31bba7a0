"""What is kept, on a mock of a bench whose whole models need not follow their kernels."""

import random

import pytest

from build_rules.tuning.bench import ModelCost, RejectedError
from build_rules.tuning.choice import Choice
from build_rules.tuning.journal import Journal, Outcome, Trial
from build_rules.tuning.kernels import Kernel


class MockBench:
    """Each table has a row for each kernel, and a column for each candidate. Kernel n is in model n % 2."""

    unit = "cycles"

    def __init__(self, alone, within=None, ram=None, room=10**9, margin=0.0):
        self.within, self.room, self.margin = within or alone, room, margin
        self.ram = ram or [[0] * len(row) for row in alone]
        self.kernels = [
            Kernel(str(at), ("ab"[at % 2],), 1, tuple({"n": n} for n in range(len(row))))
            for at, row in enumerate(alone)
        ]
        self.outcomes = {
            Trial(at, n): Outcome(cost, arena_bytes=self.ram[at][n], code_bytes=self.ram[at][n])
            for at, row in enumerate(alone)
            for n, cost in enumerate(row)
        }

    def run_models(self, schedules):
        picks = [(at, schedules.get(str(at), {"n": 0})["n"]) for at in range(len(self.kernels))]
        if (ram := sum(self.ram[at][n] for at, n in picks)) > self.room:
            raise RejectedError("it overflows")
        return {
            name: ModelCost(sum(self.within[at][n] for at, n in picks[first::2]), ram, ram)
            for first, name in enumerate("ab")
        }

    def choose(self, prefer="speed", earlier=()):
        choice = Choice(self, self.kernels, prefer, lambda text: None)
        choice.keep(earlier)
        choice.improve(self.outcomes)
        return choice.chosen


def test_the_fastest_sound_candidate_wins_and_a_tie_goes_to_the_default():
    bench = MockBench([[10, 8, 1, 7], [10, 10]])
    bench.outcomes[Trial(0, 2)] = Outcome(fault="it crashed")
    assert bench.choose() == {0: 3}


def test_a_winner_that_slows_its_model_is_dropped_however_much_another_model_gains():
    assert MockBench([[10, 5], [100, 5]], within=[[10, 11], [100, 5]]).choose() == {1: 1}


def test_a_winner_that_does_not_fit_gives_way_to_a_smaller_one():
    assert MockBench([[10, 5, 6, 7], [10, 9]], ram=[[1, 9, 9, 2], [1, 1]], room=5).choose() == {0: 3, 1: 1}


@pytest.mark.parametrize(("prefer", "chosen"), [("speed", 1), ("ram", 2), ("size", 2)])
def test_what_the_target_prefers_does_not_grow(prefer, chosen):
    assert MockBench([[10, 5, 6]], ram=[[2, 3, 2]]).choose(prefer) == {0: chosen}


def test_a_gain_within_the_noise_is_no_gain():
    assert MockBench([[100, 98], [100, 90]], within=[[100, 50], [100, 99]], margin=0.03).choose() == {}


def test_a_board_that_was_busy_while_the_defaults_ran_makes_no_winner():
    bench = MockBench([[100, 50]], within=[[200, 120]], margin=0.03)
    choice = Choice(bench, bench.kernels, "speed", lambda text: None)
    bench.within = [[100, 120]]
    choice.improve(bench.outcomes)
    assert (choice.chosen, choice.best["a"].cost, choice.default["a"].cost) == ({}, 100, 100)


def test_an_earlier_log_is_given_up_only_for_something_faster():
    assert MockBench([[10, 8, 7]], within=[[10, 8, 9]]).choose(earlier=[Trial(0, 1)]) == {0: 1}
    assert MockBench([[10, 8, 7]]).choose(earlier=[Trial(0, 1)]) == {0: 2}
    assert MockBench([[10, 12]]).choose(earlier=[Trial(0, 1)]) == {}


def test_whatever_is_measured_no_model_is_slower_and_all_fit():
    for seed in range(200):
        draw = random.Random(seed).randint
        alone, within, ram = ([[draw(1, 20) for _ in range(4)] for _ in range(5)] for _ in range(3))
        bench = MockBench(alone, within, ram, room=sum(row[0] for row in ram) + draw(0, 10))
        tuned = bench.run_models({str(at): {"n": n} for at, n in bench.choose().items()})
        assert all(tuned[name].cost <= default.cost for name, default in bench.run_models({}).items()), seed


def test_a_journal_serves_only_its_own_setting_and_damage_costs_no_more_than_time(tmp_path):
    file, outcome = tmp_path / "journal.json", Outcome(5, digest=b"\0\xff")
    Journal(file, "one").add(Trial(1, 2), outcome)
    assert Journal(file, "one").outcomes == {Trial(1, 2): outcome}
    assert Journal(file, "another").outcomes == {}
    file.write_bytes(file.read_bytes()[:-5])
    assert Journal(file, "one").outcomes == {}
