"""Measures on a Linux board. A layer's data layout depends on its neighbours, so layers are timed in whole models.

Each build tries one candidate of every kernel.
"""

import math
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.base.text import counted, read_output
from build_rules.engine.step import Step
from build_rules.platforms.devices.device import Inference
from build_rules.platforms.devices.link import Say
from build_rules.platforms.linux.client import PATIENCE, serve
from build_rules.platforms.linux.device import launcher_at
from build_rules.platforms.linux.launcher import runs_here
from build_rules.platforms.linux.manifest import read_manifest
from build_rules.platforms.linux.site import Site, find_site
from build_rules.project.backends import BACKENDS
from build_rules.project.linux import LinuxTarget
from build_rules.tuning.bench import ModelCost, RejectedError, checked_runs, code_of
from build_rules.tuning.journal import Outcome, Trial
from build_rules.tuning.kernels import Kernel
from build_rules.tuning.log import Schedule, Unit
from build_rules.tuning.workbench import Workbench, steps_of, variant

_TRIAL_RUNS, _WHOLE_RUNS = 11, 31
# A run counts as hung after this many seconds, plus this multiple of the default schedules' time.
# The seconds allow for the first run, which also compiles a GPU's kernels.
_LEAST_SECONDS, _TIMES_THE_DEFAULT = 120, 50
_TIMES = re.compile(r"^edge: layers ([\d ]+)$", re.MULTILINE)


def board_at(target: LinuxTarget, port: str | None) -> Site:
    site = find_site(port, target.output("virtual")) if port else None
    if site is None or site.virtual or not (site.login or runs_here(target.platform)):
        raise EdgeError(
            "tuning needs the board: times under QEMU, or on a stand-in, say nothing about it",
            fix="give --port user@host:folder; or, on the board itself, --port FOLDER",
        )
    return site


class LinuxBench:
    unit: Unit = "nanoseconds"
    margin = 0.03

    def __init__(
        self, target: LinuxTarget, kernels: Sequence[Kernel], workbench: Workbench, site: Site, say: Say
    ) -> None:
        self._kernels, self._workbench, self._site, self._say = kernels, workbench, site, say
        self._whole = replace(variant(target, "whole"), app=None)
        self._timed = replace(self._whole, backend=BACKENDS[target.backend].timed_with or target.backend)
        self._patience = PATIENCE

    def check(self) -> str:
        self._time_layers({})
        return read_manifest(self._whole.output("bundle")).build_id

    def run_models(self, schedules: Mapping[str, Schedule]) -> dict[str, ModelCost]:
        self._workbench.make(steps_of(self._whole, schedules).values(), f"image:{self._whole.name}")
        try:
            runs = self._run(_WHOLE_RUNS)
        except EdgeError as error:
            if not schedules:
                raise
            self.run_models({})  # If this fails too, the schedules are not to blame.
            raise RejectedError(error.what) from None
        return {
            name: ModelCost(round(1000 * statistics.median(run.microseconds or 0 for run in each)))
            for name, each in runs.items()
        }

    def measure(self, trials: Sequence[Trial], known: Mapping[Trial, Outcome]) -> Iterator[tuple[Trial, Outcome]]:
        for candidate in sorted({trial.candidate for trial in trials}):
            yield from self._measure_together([trial for trial in trials if trial.candidate == candidate])

    def _measure_together(self, trials: Sequence[Trial]) -> Iterator[tuple[Trial, Outcome]]:
        """Measure the candidates in one build. If that fails, measure each half separately."""
        kernels = {trial: self._kernels[trial.kernel] for trial in trials}
        self._say(f"building and timing {counted(len(trials), 'candidate')}")
        try:
            times = self._time_layers({each.key: each.candidates[at.candidate] for at, each in kernels.items()})
        except EdgeError as error:
            if len(trials) == 1:
                self._time_layers({})  # If this fails too, the candidate is not to blame.
                yield trials[0], Outcome(fault=error.what)
            else:
                yield from self._measure_together(trials[: len(trials) // 2])
                yield from self._measure_together(trials[len(trials) // 2 :])
        else:
            for trial, kernel in kernels.items():
                yield trial, Outcome(times[kernel.key] // len(kernel.models))

    def _time_layers(self, schedules: Mapping[str, Schedule]) -> Counter[str]:
        """Return each kernel's time: the sum of the median times of the layers that use it."""
        target, printed = self._timed, self._workbench.folder / "printed.txt"
        steps, plain = steps_of(target, schedules), target.output("plain")
        codegen = steps[f"codegen:{target.name}"]
        steps[codegen.name] = replace(codegen, outputs={"folder": f"{plain}/"})
        timing = Step(
            name="timing",
            action="build_rules.tuning.programs:add_layer_times",
            inputs={"plain": plain},
            outputs=codegen.outputs,
            options={"models": [model.name for model in target.models]},
        )
        self._workbench.make([*steps.values(), timing], f"image:{target.name}")
        printed.write_bytes(b"")
        self._run(_TRIAL_RUNS, printed)

        lines = [list(map(int, line.split())) for line in _TIMES.findall(read_output(printed))]
        times: Counter[str] = Counter()
        for model in reversed(target.models):
            if layers := code_of(model, target.output("codegen")).layers:
                lines, runs = lines[:-_TRIAL_RUNS], lines[-_TRIAL_RUNS:]
                if [len(run) for run in runs] != [len(layers)] * _TRIAL_RUNS:
                    raise EdgeError(f"the program did not print the time of each layer of {model.name}")
                for layer, column in zip(layers, zip(*runs, strict=True), strict=True):
                    times[layer.key] += statistics.median_low(column)
        if not schedules:
            self._patience = _LEAST_SECONDS + math.ceil(_TIMES_THE_DEFAULT * times.total() / 1e9)
        return times

    def _run(self, count: int, printed: Path | None = None) -> dict[str, list[Inference]]:
        """Copy the latest bundle to the board without making it the current one, and run each model `count` times."""
        target, site = self._whole, self._site
        manifest = read_manifest(target.output("bundle"))
        site.receive(target.output("bundle"), manifest, lambda text: None)
        with (
            launcher_at(site, site.path_of(manifest), manifest) as launcher,
            serve(launcher, self._patience, printed) as device,
        ):
            return {
                model.name: checked_runs(device, index, model, code_of(model, target.output("codegen")), count)
                for index, model in enumerate(target.models)
            }
