"""The action of `tune:T`."""

import contextlib
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from build_rules.base.errors import EdgeError
from build_rules.base.progress import Count, working
from build_rules.base.result import Result
from build_rules.base.text import counted
from build_rules.engine.doit_tasks import Run
from build_rules.engine.state import write_whole
from build_rules.engine.step import Step
from build_rules.platforms.devices.link import Say
from build_rules.platforms.devices.ports import VIRTUAL
from build_rules.project.linux import LinuxTarget
from build_rules.project.target import Target
from build_rules.rules.codegen import generating_task
from build_rules.rules.tune import log_of, space_of
from build_rules.tuning.bench import Bench
from build_rules.tuning.choice import Choice
from build_rules.tuning.journal import Journal, Outcome, Trial
from build_rules.tuning.kernels import Kernel, review, schedules_in
from build_rules.tuning.log import Costs, Entry, Log, NewerLogError, encode, read_log
from build_rules.tuning.on_chip import ChipBench
from build_rules.tuning.on_linux import LinuxBench, board_at
from build_rules.tuning.workbench import CheckError, Workbench, steps_of


def tune(*, target: Target | LinuxTarget, port: str | None, trials: str | None, run: Run, say: Say) -> Result:
    if trials is not None and not (trials.isascii() and trials.isdigit() and trials.strip("0")):
        raise EdgeError(f'--trials takes a whole number from 1 up, not "{trials}"')
    if isinstance(target, LinuxTarget):
        board_at(target, port)
    task, file, space = f"tune:{target.name}", log_of(target), space_of(target)
    earlier = _earlier_log(target, port, say)
    workbench = Workbench(
        target.output("tuning"), run.builder.state.digests, Path("build", "logs", f"tune-{target.name}.log")
    )
    with contextlib.closing(workbench):
        kernels, listing_key = _list_kernels(target, workbench, earlier)
        bench: Bench = (
            LinuxBench(target, kernels, workbench, board_at(target, port), say)
            if isinstance(target, LinuxTarget)
            else ChipBench(target, kernels, workbench, port, say)
        )
        say(f"{counted(len(kernels), 'kernel')} to tune, by {bench.unit}; building with the default schedules")
        try:
            conditions = bench.check()
        except CheckError as error:
            what = "the target must build with the default schedules, which tuning measures against"
            raise EdgeError(what, details=[error.what, *error.details]) from None

        valid = review(earlier, kernels, space.board).schedules if earlier else {}
        kept = [
            Trial(at, each.candidates.index(valid[each.key])) for at, each in enumerate(kernels) if each.key in valid
        ]
        wanted = [
            Trial(at, candidate)
            for at, kernel in enumerate(kernels)
            for candidate in range(len(kernel.candidates))
            if trials is None or candidate <= int(trials) or (at, candidate) in kept
        ]
        journal = Journal(workbench.folder / "journal.json", f"{listing_key} {conditions} {port}")
        with working("candidates", len(wanted)) as count:
            _search(bench, kernels, wanted, journal, say, count)
        choice = Choice(bench, kernels, space.prefer, say)
        choice.keep(kept)
        choice.improve(journal.outcomes)

    log = Log(
        board=space.board,
        unit=bench.unit,
        models={name: Costs(choice.default[name].cost, best.cost) for name, best in choice.best.items()},
        kernels={
            kernel.key: _entry(kernel, Trial(at, choice.chosen.get(at, 0)), journal.outcomes)
            for at, kernel in enumerate(kernels)
        },
    )
    write_whole(file, encode(log))
    workbench.clear()

    lines = [f"{name}: {_gain(costs, log.unit)}" for name, costs in log.models.items()]
    lines.append(f"wrote {file.as_posix()}, with other schedules for {len(choice.chosen)} of the kernels: commit it")
    if log.unit == "cycles":
        lines.append(f"the board now holds test firmware: run `doit flash:{target.name}` to restore yours")
    warnings = []
    if failed := sum(bool(journal.outcomes[trial].fault) for trial in wanted):
        warnings.append(f"{counted(failed, 'candidate')} failed, and none of those was chosen")
    if any(name != task and name.partition(":")[2] in ("", target.name) for name in run.builder.named):
        warnings.append("the other tasks of this command were planned before the log was written: run them again")
    return Result("\n".join(lines), tuple(warnings))


def _earlier_log(target: Target | LinuxTarget, port: str | None, say: Say) -> Log | None:
    if not (file := log_of(target)).exists():
        return None
    try:
        log = read_log(file, f"tune:{target.name}")
    except NewerLogError:
        raise
    except EdgeError as error:
        copy = target.output("damaged.tuning.json")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
        say(f"{error.where}: {error.what}; it will be replaced, and {copy.as_posix()} is a copy")
        return None
    if log.unit == "cycles" and log.board == target.board_name and port in (None, VIRTUAL):
        what = "this log was measured on the board, and what the emulator prefers may be slower there"
        raise EdgeError(what, where=file.as_posix(), fix="give the board's --port, or delete the log")
    return log


def _list_kernels(target: Target | LinuxTarget, workbench: Workbench, earlier: Log | None) -> tuple[list[Kernel], str]:
    """Return the kernels, and a key that changes with the models, the compiler and doit-edge."""
    codegen, listing = steps_of(target)[generating_task(target)], workbench.folder / "kernels.json"
    step = Step(
        name="kernels",
        action="build_rules.tuning.codegen:list_kernels",
        inputs={"models": codegen.inputs["models"]},
        outputs={"listing": listing},
        options={"space": space_of(target), "logged": schedules_in(earlier)},
        tools=codegen.tools,
    )
    workbench.run(step)
    if not (kernels := msgspec.json.decode(listing.read_bytes(), type=list[Kernel])):
        raise EdgeError("there is nothing to tune: no model has a convolution or a dense layer", where=target.file)
    return kernels, workbench.key(step)


def _search(
    bench: Bench, kernels: Sequence[Kernel], wanted: Sequence[Trial], journal: Journal, say: Say, count: Count
) -> None:
    outcomes = journal.outcomes
    left = [trial for trial in wanted if trial not in outcomes]
    if done := len(wanted) - len(left):
        say(f"resuming: {done} of {len(wanted)} candidates were measured before")
    count.done = done
    for number, (trial, outcome) in enumerate(bench.measure(left, outcomes), done + 1):
        journal.add(trial, outcome)
        count.done = number
        progress = f"[{number}/{len(wanted)}] {kernels[trial.kernel].key}"
        own = [each for each in wanted if each.kernel == trial.kernel]
        if outcome.fault:
            say(f"{progress}: candidate {trial.candidate} failed: {outcome.fault}")
        if all(each in outcomes for each in own) and not (default := outcomes[own[0]]).fault:
            best = min(outcomes[each].cost for each in own if not outcomes[each].fault)
            say(f"{progress}: {_gain(Costs(default.cost, best), bench.unit)}")
        elif number % 16 == 0:
            say(f"[{number}/{len(wanted)}] candidates measured")


def _entry(kernel: Kernel, chosen: Trial, outcomes: Mapping[Trial, Outcome]) -> Entry:
    default, tuned = outcomes[Trial(chosen.kernel, 0)], outcomes[chosen]
    cost = None if default.fault or tuned.fault else Costs(default.cost, tuned.cost)
    return Entry(kernel.candidates[chosen.candidate], kernel.candidates[0], cost)


def _gain(costs: Costs, unit: str) -> str:
    if costs.tuned >= costs.default:
        return f"{costs.default:,} {unit}, as by default"
    return f"{costs.tuned:,} {unit}, {1 - costs.tuned / costs.default:.1%} fewer than the default's {costs.default:,}"
