"""Times a build that has nothing to do, for ever more targets, beside plain doit and SCons on the same graph.

.venv/bin/python benchmarks/many_targets.py [--rounds N] [TARGETS ...]

The targets are ESP32 targets of the example's model. Only the first is compiled: the others get files of the same names
and receipts for them, since a build with nothing to do opens no output.
"""

import argparse
import compileall
import contextlib
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import build_rules
from build_rules.base.result import Result
from build_rules.engine.files import inside, read_tree, sha256
from build_rules.engine.graph import Graph
from build_rules.engine.job import Entry
from build_rules.engine.resolve import Resolver
from build_rules.engine.state import Receipt, State
from build_rules.rules.all import project_nodes

FIRST = "t0000"
DOIT = """
import json

DOIT_CONFIG = {"backend": "sqlite3"}

def task_step():
    for number, (inputs, outputs) in enumerate(json.load(open("graph.json"))):
        yield {"name": str(number), "actions": [lambda: True], "file_dep": inputs, "targets": outputs}
"""
SCONS = """
import json

def write(target, source, env):
    for file in target:
        open(str(file), "w").close()

DefaultEnvironment(tools=[])
env = Environment(tools=[], BUILDERS={"Step": Builder(action=write)})
env.Decider("content-timestamp")
for inputs, outputs in json.load(open("graph.json")):
    env.Step(outputs, inputs)
"""


def run(folder: Path, *words: str) -> tuple[float, float, str]:
    """The CPU seconds, the seconds by the clock, and the output."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    output = subprocess.check_output([sys.executable, "-m", *words], cwd=folder, text=True)
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, seconds, output


def add_targets(count: int) -> list[tuple[list[str], list[str]]]:
    """Give the project in the current folder `count` built targets. Return what each step reads and writes."""
    names = [f"t{number:04}" for number in range(count)]
    for name in names[1:]:
        shutil.copy(f"targets/{FIRST}.toml", f"targets/{name}.toml")
    graph, state, resolver = Graph(project_nodes([])), State.load(), Resolver()
    originals, files = dict(state.receipts), {}
    for name in names:
        for original, receipt in originals.items():
            step = original.replace(FIRST, name)
            if step in files:
                continue
            trees = {path.replace(FIRST, name): tree for path, tree in receipt.entry.outputs.items()}
            outputs = [Path(inside(path, member)) for path, tree in trees.items() for member in tree]
            for output in outputs:
                if not output.exists():
                    output.parent.mkdir(parents=True, exist_ok=True)
                    output.write_text(name)
            resolved = resolver.resolve(graph.steps[step], state.digests)
            entry = Entry({path: read_tree(path, sha256) for path in trees}, Result())
            state.receipts[step] = Receipt(resolved.job, entry)
            files[step] = sorted(set(resolved.sources.values())), list(map(str, outputs))
    state.save()
    return list(files.values())


def measure(folder: Path, start: Path, count: int, rounds: int) -> None:
    ours, plain, scons = folder / "ours", folder / "plain", folder / "scons"
    shutil.copytree(start, ours)
    with contextlib.chdir(ours):
        graph = add_targets(count)
    for other, name, text in ((plain, "dodo.py", DOIT), (scons, "SConstruct", SCONS)):
        shutil.copytree(ours, other, ignore=shutil.ignore_patterns(".*"))
        (other / name).write_text(text)
        (other / "graph.json").write_text(json.dumps(graph))
    commands = [(ours, "doit"), (plain, "doit"), (scons, "SCons", "-Q")]
    time.sleep(2)  # The digest of a younger file is not remembered.
    for command in commands:
        run(*command)
    # They take turns, so that a change in the machine's load falls on all.
    runs = list(zip(*([run(*command) for command in commands] for _ in range(rounds)), strict=True))
    for *_, output in runs[0] + runs[1]:
        assert sum(line.startswith("-- ") for line in output.splitlines()) >= count, output
        assert not any(line.startswith((".  ", "<- ")) for line in output.splitlines()), output
    assert all(output.strip() == "scons: `.' is up to date." for *_, output in runs[2])
    for column, clock in enumerate(("CPU", "wall")):
        medians = [statistics.median(each[column] for each in tool) for tool in runs]
        times = " | ".join(f"{median:.2f} s" for median in medians)
        print(f"| {count:,} | {len(graph):,} | {clock} | {times} | {medians[0] / medians[1]:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("targets", type=int, nargs="*", default=[10, 100, 1000])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    compileall.compile_dir(build_rules.__path__[0], quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        start = Path(folder, "start")
        run(Path(folder), "build_rules", "init", str(start))
        os.rename(start / "targets/esp32.toml", start / f"targets/{FIRST}.toml")
        run(start, "doit")
        print("| Targets | Steps | Time | doit-edge | Plain doit | SCons | doit-edge to plain doit |")
        for count in arguments.targets:
            measure(Path(folder, str(count)), start, count, arguments.rounds)


if __name__ == "__main__":
    main()
