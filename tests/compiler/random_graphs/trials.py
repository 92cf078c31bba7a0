"""Run graphs on a machine, and judge what they give."""

import random
import re
import tempfile
import traceback
from dataclasses import dataclass, replace
from pathlib import Path

from tests.compiler.random_graphs.draft import RUNS
from tests.compiler.random_graphs.graphs import graph_of
from tests.compiler.random_graphs.machines import machines


@dataclass(frozen=True)
class Trial:
    seed: int
    machine: str
    isa: str
    prefer: str
    plan: str
    fault: str = ""

    def __str__(self):
        rerun = f"--first {self.seed} --count 1 --on {self.machine} --prefer {self.prefer} --plan {self.plan}"
        return (
            f"seed {self.seed} on {self.machine} ({self.isa}, prefer = {self.prefer}, {self.plan}): {self.fault}\n"
            f"  to run it again: python -m tests.compiler.random_graphs {rerun} --keep /tmp/graph"
        )


def trials_for(seed, name, preferences=(), plans=()):
    """By default a graph has one `prefer` and one plan on each machine. They change with the seed and the machine."""
    machine = machines()[name]
    in_rotation = machine.preferences[(seed + list(machines()).index(name)) % len(machine.preferences)]
    chosen = [prefer for prefer in machine.preferences if prefer in preferences] or [in_rotation]
    plans = [plan for plan in machine.plans if plan in plans] or [random.Random(f"{seed} {name}").choice(machine.plans)]
    return [Trial(seed, name, machine.isa_for(seed), prefer, plan) for prefer in chosen for plan in plans]


def carry_out(trials, base):
    """The same trials, all of one machine, with their faults. A graph that the compiler refuses is one."""
    finished, built = [], {}
    for trial in trials:
        try:
            built[trial] = machines()[trial.machine].build(graph_of(trial.seed), trial.prefer, trial.plan, base)
        except Exception:
            finished.append(replace(trial, fault=traceback.format_exc(limit=-3)))
    return finished + _run(list(built.items()), base)


def _run(built, base):
    if not built:
        return []
    machine = machines()[built[0][0].machine]
    try:
        printed = machine.run([model for _, model in built], Path(tempfile.mkdtemp(prefix="runner", dir=base)), base)
    except Exception:  # The models may only be too large together. If one cannot be linked, halving finds it.
        if len(built) == 1:
            return [replace(built[0][0], fault=traceback.format_exc(limit=-1, chain=False))]
        return _run(built[::2], base) + _run(built[1::2], base)

    lines, finished = re.findall(r"^outputs ([0-9a-f ]+)\r?\n", printed, re.MULTILINE), []
    for at, (trial, model) in enumerate(built):
        if len(runs := lines[at * RUNS :][:RUNS]) < RUNS:  # This model has stopped the program.
            words = re.sub(r"(?m)^outputs .*\n", "", printed)[:1500]
            return [*finished, replace(trial, fault=f"it stopped:\n{words}"), *_run(built[at + 1 :], base)]
        try:
            fault = graph_of(trial.seed).difference(model.outputs(runs))
        except Exception:  # onnxruntime has no common error type, and one seed must not end a long run.
            fault = f"the reference failed:\n{traceback.format_exc(limit=-1)}"
        finished.append(replace(trial, fault=fault))
    return finished
