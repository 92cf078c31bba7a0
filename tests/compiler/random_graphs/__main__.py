"""Run random graphs on each instruction set, and print how many agree with the reference."""

import argparse
import contextlib
import dataclasses
import json
import os
import shutil
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from tests.compiler.plans import PLANS
from tests.compiler.random_graphs.machines import PREFERENCES, machines
from tests.compiler.random_graphs.trials import Trial, carry_out, trials_for

_SEEDS_AT_ONCE = 16


def parse(arguments):
    parser = argparse.ArgumentParser(prog="python -m tests.compiler.random_graphs", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="how many seeds")
    parser.add_argument("--on", nargs="+", choices=machines(), default=list(machines()), help="default: all")
    parser.add_argument("--prefer", nargs="+", choices=PREFERENCES, default=[], help="default: one, in rotation")
    parser.add_argument("--plan", nargs="+", choices=PLANS, default=[], help="default: one, at random")
    parser.add_argument("--log", type=Path, help="add each result to this file, and skip the trials that it has")
    parser.add_argument("--keep", type=Path, help="leave the models, the C and the programs in a new folder here")
    return parser.parse_args(arguments)


def main(arguments):
    options = parse(arguments)
    lines = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    known = {dataclasses.replace(trial, fault=""): trial for trial in (Trial(**json.loads(line)) for line in lines)}
    seeds, results = range(options.first, options.first + options.count), []
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        base = Path(tempfile.mkdtemp(prefix="graphs", dir=options.keep)).resolve()
        if not options.keep:
            stack.callback(shutil.rmtree, base)
        log = stack.enter_context(open(options.log or os.devnull, "a"))
        for start in range(0, len(seeds), _SEEDS_AT_ONCE):
            some = seeds[start : start + _SEEDS_AT_ONCE]
            for name in options.on:
                wanted = [trial for seed in some for trial in trials_for(seed, name, options.prefer, options.plan)]
                new = carry_out([trial for trial in wanted if trial not in known], base)
                log.writelines(json.dumps(dataclasses.asdict(trial)) + "\n" for trial in new)
                log.flush()
                for trial in (*new, *(known[trial] for trial in wanted if trial in known)):
                    results.append(trial)
                    if trial.fault:
                        print(trial, flush=True)
            if not options.keep:
                shutil.rmtree(base / "models", ignore_errors=True)
            print(f"seeds {seeds[0]} to {some[-1]} are done", file=sys.stderr, flush=True)
    print(summary(results))
    return int(any(trial.fault for trial in results))


def summary(results):
    groups = defaultdict(list)
    for trial in results:
        groups[trial.machine].append(trial)
    return "\n".join(
        f"{name} ({', '.join(sorted({trial.isa for trial in trials}))}): "
        f"{len({trial.seed for trial in trials})} graphs, {len(trials)} builds, "
        f"{sum(bool(trial.fault) for trial in trials)} failed"
        for name, trials in groups.items()
    )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
