"""How models share their room, and what `max_arena` does."""

import random
from types import SimpleNamespace

import pytest

from build_rules.backends.tvm.codegen import generate
from build_rules.backends.tvm.plans import Plans, fits, share, total
from build_rules.base.errors import EdgeError
from build_rules.base.outline import read_code
from build_rules.base.signature import c_prefix
from tests.jobs.test_fit import turned


class Ladder(Plans):
    """A model with a few plans, each smaller and slower than the last. Any of them can be cut in two."""

    def __init__(self, dice):
        self.sizes = sorted(dice.sample(range(2, 60), 4), reverse=True)
        self.limit = dice.choice([None, dice.randint(self.sizes[-1], 60)])
        self._fitter = SimpleNamespace(within=self._planned)

    def _planned(self, *room):
        for rank, size in enumerate(self.sizes):
            for regions in ((size,), (size - size // 2, size // 2)):
                if not room or (len(regions) <= len(room) and all(map(int.__le__, regions, room))):
                    return SimpleNamespace(regions=regions, cycles=100 + 9 * rank)
        return SimpleNamespace(regions=(self.sizes[-1],), cycles=127)


def test_models_fit_whenever_their_least_arenas_do_and_a_smaller_room_that_holds_their_plans_keeps_them():
    for seed in range(300):
        dice = random.Random(seed)
        models = [Ladder(dice) for _ in range(dice.randint(1, 3))]
        room = dice.randint(0, 120), *[dice.randint(0, 40)] * dice.randint(0, 1)
        shares = share(models, room)
        assert all(sum(plan.regions) <= (model.limit or 60) for model, plan in shares.items()), seed
        if sum(model.sizes[-1] for model in models) <= room[0]:
            assert fits(shares, room), seed
        if sum(model.sizes[0] for model in models) <= room[0]:
            assert all(plan == model.fastest for model, plan in shares.items()), seed
        if fits(shares, room) and not total(shares)[1]:
            assert share(models, (dice.randint(total(shares)[0], room[0]), *room[1:])) == shares, seed


@pytest.mark.slow
def test_a_max_arena_that_no_plan_fits_is_refused_with_the_least_that_one_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.tflite").write_bytes(turned(32, channels=8))
    arguments = {"models": {"m": tmp_path / "m.tflite"}, "folder": tmp_path, "isa": "xtensa", "file": "t.toml"}
    with pytest.raises(
        EdgeError, match=r"(?s)t.toml: m does not fit .* 12,000 .*TRANSPOSE.*input of \d+ x \d+"
    ) as caught:
        generate(**arguments, max_arena=12_000)
    assert "int8" not in caught.value.fix
    least = int(caught.value.fix.split()[3])
    with pytest.raises(EdgeError):
        generate(**arguments, max_arena=least - 1)
    generate(**arguments, max_arena=least)
    assert read_code(tmp_path / f"{c_prefix('m')}.json").arena_bytes == least
