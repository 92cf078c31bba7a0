"""Releases the example targets from two clones of this repository's HEAD, with empty caches, and compares the bytes.

.venv/bin/python benchmarks/two_clones.py [TARGET...]

A target whose tools this machine lacks is reported, and does not fail the run unless it was named.
"""

import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
CLONES = ("first", "somewhere/else/第二 clone")


def doit(clone: Path, *words: str) -> subprocess.CompletedProcess[str]:
    caches = {"DOIT_EDGE_CACHE": f"{clone}-cache", "DOIT_EDGE_REMOTE_CACHE": "", "DOIT_EDGE_DASK": ""}
    env = os.environ | caches | {"PYTHONPATH": str(clone)}
    command = [sys.executable, "-m", "doit", *words]
    return subprocess.run(command, cwd=clone, env=env, capture_output=True, text=True, check=False)


def digests(folder: Path) -> dict[Path, str]:
    files = filter(Path.is_file, folder.rglob("*"))
    return {file.relative_to(folder): hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


def compare(clones: list[Path], target: str, *, required: bool) -> tuple[bool, str]:
    if (built := doit(clones[0], f"build:{target}")).returncode:
        return not required, f"does not build here: {built.stderr.strip()}"
    for clone in clones:
        if (released := doit(clone, f"release:{target}")).returncode:
            return False, f"FAILED in {clone.name}: {released.stderr.strip()}"
    first, second = (digests(clone / "dist" / target) for clone in clones)
    if differing := sorted({str(path) for path, _ in first.items() ^ second.items()}):
        return False, f"DIFFERS in {', '.join(differing)}"
    return True, f"{len(first)} files are the same; {target}.tar is {first[Path(f'{target}.tar')][:16]}"


def main(named: list[str]) -> int:
    faults = 0
    with tempfile.TemporaryDirectory() as home:
        clones = [Path(home, name) for name in CLONES]
        for clone in clones:
            subprocess.run(["git", "clone", "--quiet", REPOSITORY, clone], check=True)
        for target in named or sorted(file.stem for file in clones[0].glob("targets/*.toml")):
            passed, words = compare(clones, target, required=bool(named))
            print(f"{target}: {words}", flush=True)
            faults += not passed
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
