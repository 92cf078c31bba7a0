"""Measures on a microcontroller or its emulator. One firmware holds many candidates, each a one-kernel program."""

import itertools
import statistics
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.base.outline import read_code
from build_rules.base.text import counted
from build_rules.engine.step import Step
from build_rules.platforms import catalog
from build_rules.platforms.devices.device import Device, Inference
from build_rules.platforms.devices.link import Say
from build_rules.platforms.devices.ports import VIRTUAL, open_port
from build_rules.platforms.toolchain.elf_file import code_bytes
from build_rules.project.target import Target
from build_rules.rules.firmware import model_headers
from build_rules.rules.image import hardware, runnable_task
from build_rules.rules.memory import plain_check
from build_rules.rules.tune import space_of
from build_rules.tuning.bench import ModelCost, RejectedError, checked_runs, code_of
from build_rules.tuning.journal import Outcome, Trial
from build_rules.tuning.kernels import Kernel
from build_rules.tuning.log import Schedule, Unit
from build_rules.tuning.programs import TRIALS
from build_rules.tuning.workbench import CheckError, Workbench, steps_of, variant
from build_rules.verify import resources, served

_FILL, _RUN, _DIGEST = 1, 2, 3  # As in trials.c.j2.
_MOST_IN_A_BATCH = 32
_ANY_SIZE = 1 << 32
# A kernel counts as hung after this long. At 40 MHz and with no FPU, a multiply-accumulate takes about 5 us.
_LEAST_SECONDS, _SECONDS_FOR_A_MAC = 20, 20e-6
_FLOAT_TOLERANCE = 1e-4  # As a fraction of a digest's largest sum.


class ChipBench:
    def __init__(
        self, target: Target, kernels: Sequence[Kernel], workbench: Workbench, port: str | None, say: Say
    ) -> None:
        self._kernels, self._workbench, self._port, self._say = kernels, workbench, port, say
        self._is_emulated = port in (None, VIRTUAL)
        self.unit: Unit = "estimated cycles" if self._is_emulated else "cycles"
        self.margin = 0.0 if self._is_emulated else 0.002
        self._whole = variant(target, "whole")
        self._batch = replace(
            variant(target, "batch"),
            models=(replace(target.models[0], name=TRIALS),),
            app=None,
            sdk=None,
            memory=replace(target.memory, heap=0, budget={}, max_arena=_ANY_SIZE),  # A batch is never planned again.
        )

    def check(self) -> str:
        if self._port and self._port != VIRTUAL:
            with open_port(self._port, self._whole.baud):
                pass  # Report a wrong port now, and not after minutes of compiling.
        else:
            for program in catalog.emulator(self._whole.board).tools:
                program.path()
        steps = self._build_whole({})
        runtime = self._workbench.key(steps[f"_compile:{self._whole.name}:runtime"])
        if self._is_emulated:
            whole = self._whole
            with served.start_chip(hardware(whole), whole.output("runnable"), None, self._say, estimate=True) as device:
                if not device.estimator:
                    self.unit = "instructions"
                    self._say(f"{device.warnings[-1]}; tuning by instructions")
        return f"{runtime} {self._whole.board!r} {self._whole.memory!r} {self._whole.speed!r} {self.unit}"

    def run_models(self, schedules: Mapping[str, Schedule]) -> dict[str, ModelCost]:
        target, found = self._whole, {}
        try:
            self._build_whole(schedules)
        except CheckError as error:
            raise RejectedError(error.what) from None
        try:
            with self._open(target) as device:
                for index, model in enumerate(target.models):
                    code = code_of(model, target.output("codegen"))
                    runs = checked_runs(device, index, model, code, least=1 if self._is_emulated else 5)
                    cost = statistics.median_low(_cost(device, run) for run in runs)
                    size = code_bytes(target.output("objects") / "models" / model.prefix)
                    found[model.name] = ModelCost(cost, code.arena_bytes + code.second_arena_bytes, size)
                if too_small := resources.stack_fault(target.memory.stack, device.stack_peak, target.file):
                    raise too_small
        except EdgeError as error:
            if not schedules or isinstance(error, RejectedError):
                raise
            self.run_models({})  # If this fails too, the schedules are not to blame.
            raise RejectedError(error.what) from None
        return found

    def _build_whole(self, schedules: Mapping[str, Schedule]) -> dict[str, Step]:
        steps = steps_of(self._whole, schedules)
        self._workbench.make(steps.values(), f"memory:{self._whole.name}", runnable_task(self._whole))
        return steps

    def measure(self, trials: Sequence[Trial], known: Mapping[Trial, Outcome]) -> Iterator[tuple[Trial, Outcome]]:
        waiting, ready, batch_size = iter(trials), list[Trial](), _MOST_IN_A_BATCH
        while True:
            if fresh := list(itertools.islice(waiting, max(0, batch_size - len(ready)))):
                self._say(f"compiling {counted(len(fresh), 'candidate')}")
            elif not ready:
                return
            for trial in fresh:
                try:
                    self._workbench.run(self._trial_step(trial))
                    ready.append(trial)
                except EdgeError as error:
                    yield trial, Outcome(fault=f"it does not compile: {error.what}")
            if not (batch := ready[:batch_size]):
                continue
            try:
                self._link(batch)
            except CheckError as error:
                batch_size = max(1, len(batch) * 2 // 3)
                if len(batch) == 1:
                    yield ready.pop(0), Outcome(fault=f"it does not fit: {error.what}")
                    batch_size = _MOST_IN_A_BATCH // 4
                continue
            yield from self._run_batch(batch, known)
            del ready[: len(batch)]
            batch_size = min(batch_size + 2, _MOST_IN_A_BATCH)

    def _run_batch(self, batch: Sequence[Trial], known: Mapping[Trial, Outcome]) -> Iterator[tuple[Trial, Outcome]]:
        """A failure is blamed on a candidate only after the board has restarted. With a pulled cable, it will not."""
        patience = _LEAST_SECONDS + _SECONDS_FOR_A_MAC * max(self._kernels[trial.kernel].macs for trial in batch)
        left, failure = list(enumerate(batch)), None
        while left or failure:
            with self._open(self._batch, patience=patience) as device:
                if failure:
                    yield failure
                    failure = None
                while left and not failure:
                    number, trial = left.pop(0)
                    try:
                        outcome = self._run(device, number, trial, known.get(Trial(trial.kernel, 0)))
                    except EdgeError as error:
                        failure = trial, Outcome(fault=error.what)
                    else:
                        yield trial, outcome

    def _run(self, device: Device, number: int, trial: Trial, default: Outcome | None) -> Outcome:
        """Run the candidate only once, so that it reads its weights from flash and not the cache, as in the model."""
        _, run, summary = (
            device.run(0, [struct.pack("<II", action, number)], metered=action == _RUN)
            for action in (_FILL, _RUN, _DIGEST)
        )
        overran, digest = any(summary.outputs[0][:4]), summary.outputs[0][4:]
        code = read_code(self._folder(trial) / "trial.json")
        if overran:
            return Outcome(fault="it wrote past the end of its arena")
        if default and default.fault:
            return Outcome(fault="there is no default to compare it with")
        if default and not _agree(digest, default.digest, code.outputs[0].dtype):
            return Outcome(fault="its output is not the default schedule's")
        size = code_bytes(self._folder(trial) / "objects")
        return Outcome(_cost(device, run), "", code.arena_bytes, size, digest)

    def _open(self, target: Target, **patience: float) -> AbstractContextManager[Device]:
        return served.start_chip(
            hardware(target), target.output("runnable"), self._port, self._say, **patience, estimate=True
        )

    def _folder(self, trial: Trial) -> Path:
        return self._workbench.folder / trial.name

    def _trial_step(self, trial: Trial) -> Step:
        kernel, board = self._kernels[trial.kernel], self._whole.board
        model = next(model for model in self._whole.models if model.name == kernel.models[0])
        return Step(
            name=trial.name,
            action="build_rules.tuning.programs:compile_trial",
            inputs={"model": model.deployed, "headers": model_headers(self._whole)},
            outputs={"objects": f"{self._folder(trial)}/objects/", "description": self._folder(trial) / "trial.json"},
            options={
                "name": trial.name,
                "key": kernel.key,
                "schedule": kernel.candidates[trial.candidate],
                "space": space_of(self._whole),
                "toolchain": board.toolchain,
                "flags": board.flags,
                "model_flags": board.model_flags,
            },
            tools=catalog.build_tools(board),
        )

    def _link(self, batch: Sequence[Trial]) -> None:
        """Link a batch. It is built as a target with one model, whose code, sample and extra objects are replaced."""
        target, board = self._batch, self._batch.board
        steps, selftest = steps_of(target), target.output("selftest")
        del steps[f"_compile:{target.name}:model:{TRIALS}"]
        codegen, app, link = (
            steps[name.format(target.name)] for name in ("codegen:{}", "_compile:{}:builtin", "firmware:{}")
        )
        steps[codegen.name] = Step(
            name=codegen.name,
            action="build_rules.tuning.programs:compile_batch",
            inputs={"descriptions": [self._folder(trial) / "trial.json" for trial in batch]},
            outputs={
                "codegen": f"{target.output('codegen')}/",
                "selftest": f"{selftest}/",
                "objects": f"{target.output('objects')}/models/{TRIALS}/",
            },
            options={"toolchain": board.toolchain, "flags": board.flags},
            tools=catalog.build_tools(board),
        )
        steps[f"memory:{target.name}"] = plain_check(target)
        steps[app.name] = replace(app, inputs={**app.inputs, "selftests": [selftest]})
        own = link.inputs["objects"]
        assert isinstance(own, list)
        objects = [*own, *(self._folder(trial) / "objects" for trial in batch)]
        steps[link.name] = replace(link, inputs={**link.inputs, "objects": objects})
        self._workbench.make(steps.values(), f"memory:{target.name}", runnable_task(target))


def _cost(device: Device, run: Inference) -> int:
    if not device.estimator:
        return run.instructions or run.cycles or 0
    if not run.work:
        raise EdgeError("the emulator's meter has missed some instructions", fix="tune with the board's --port")
    return device.estimator.cycles(run.work)


def _agree(digest: bytes, expected: bytes, dtype: str) -> bool:
    if digest == expected or dtype != "float32":
        return digest == expected
    ours, theirs = (np.frombuffer(each, "<f4") for each in (digest, expected))
    return bool(np.abs(ours - theirs).max() <= _FLOAT_TOLERANCE * np.abs(theirs).max())
