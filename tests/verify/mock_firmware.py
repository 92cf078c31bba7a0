"""Plays long recordings to a mock of the firmware, which costs neither time nor memory."""

from types import SimpleNamespace

import numpy as np

from build_rules.base.signature import ModelCode, Tensor
from build_rules.model.accuracy.expected import About, Expected
from build_rules.model.samples.dataset import Reader
from build_rules.model.samples.events import rule_of
from build_rules.platforms.devices.device import Inference
from build_rules.project.model import Preprocessing
from build_rules.project.schema import Audio, Trigger
from build_rules.verify.playing import Player
from build_rules.verify.run_checker import RunChecker
from build_rules.verify.saved_runs import SavedRuns

CODE = ModelCode("net", (Tensor("x", "float32", (1, 2000)),), (Tensor("y", "float32", (1, 4)),), 0, 0)
READER = Reader(CODE.inputs, Preprocessing({}, "net.toml", Audio(features="raw")))  # It runs ten times a second.


class MockFirmware:
    """It takes raw sound, and its scores are all 0. In the run `spoils`, its first feature is too large by 1."""

    def __init__(self, spoils=None):
        self._spoils = spoils

    def reset(self, index):
        self._window, self._runs = np.empty(0, np.int16), 0

    def feed(self, index, data, count, metered):
        self._window = np.append(self._window, np.frombuffer(data, np.int16))[-CODE.inputs[0].elements :]
        features = self._window / np.float32(32768)
        features[0] += self._runs == self._spoils
        self._runs += 1
        return Inference([bytes(16), features.tobytes()], result=1)

    def run(self, index, data, reset):
        return Inference([bytes(16)])

    def event(self, index):
        return None


def verify_stream(samples, spoils=None):
    """Return the faults that `verify` finds."""
    device, about = MockFirmware(spoils), About("mock", CODE.outputs, [0], False, [], [])
    tested = SimpleNamespace(device=device, index=0, code=CODE, expected=Expected(about, [], []))
    checker = RunChecker(tested, READER, rule_of(Trigger(0.5), CODE.outputs, (), False, "net.toml"))
    checker.follow("a.wav", samples, Player(device, 0, CODE, True).recording(READER.stream, samples))
    return checker.wrong


def infer_stream(samples):
    """Return the arrays of `infer --stream --output`."""
    answers = SavedRuns(CODE, is_saved=True)
    for _ in answers.noting(Player(MockFirmware(), 0, CODE, True).recording(READER.stream, samples)):
        pass
    return answers.arrays(has_label=False, has_trigger=True)
