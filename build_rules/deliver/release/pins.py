"""Describes a tool for the lock and for a manifest. Such a pin is a name, a version and a hash."""

import hashlib
import re
import sys
import tomllib
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from build_rules.engine.job import Job
from build_rules.engine.step import Step
from build_rules.tools.environments import LOCKS
from build_rules.tools.identity import Tool
from build_rules.tools.interpreter import TorchInterpreter
from build_rules.tools.programs import Package

PLUGIN = "doit-edge"
# These packages write the SBOM and FLASHING.md. No step declares them as its tools.
_WRITERS = (Package("cyclonedx-python-lib"), Package("jinja2"))
_HASH = re.compile(r"\b[0-9a-f]{64}\b")


class Pin(Struct, frozen=True, order=True, forbid_unknown_fields=True):
    name: str
    version: str
    sha256: str


def pins_of(used: Iterable[tuple[Step, Job]]) -> list[Pin]:
    """Return the pins of these steps' tools, from the steps' keys alone. A Python package's pin then has no hash."""
    return sorted({_pin(name, identity, tool) for (name, identity), tool in _identities(used).items()})


def hashed_pins(used: Iterable[tuple[Step, Job]]) -> list[Pin]:
    """Return the pins of all the tools that a release of these steps needs, each with a hash."""
    writers = {(package.name, package.version() or "absent"): package for package in _WRITERS}
    pins = set()
    for (name, identity), tool in (_identities(used) | writers).items():
        pin = _pin(name, identity, tool)
        pins.add(pin if pin.sha256 else replace(pin, sha256=_hash_of_files(pin, tool)))
    return sorted(pins)


def plugin_version() -> str:
    if version := Package(PLUGIN).version():
        return version
    checkout = Path(__file__).parents[3] / "pyproject.toml"
    return str(tomllib.loads(checkout.read_text("utf-8"))["project"]["version"]) if checkout.is_file() else "unknown"


def managed_version(name: str) -> str:
    """Return the version of the first package that a tool environment pins, or "" if `name` is no such environment."""
    wanted = LOCKS / f"{name}.in"
    first = re.search(r"^[\w.-]+==([^\s;]+)", wanted.read_text("utf-8"), re.M) if wanted.is_file() else None
    return first[1] if first else ""


def _identities(used: Iterable[tuple[Step, Job]]) -> dict[tuple[str, str], Tool | None]:
    found: dict[tuple[str, str], Tool | None] = {}
    for step, job in used:
        found[PLUGIN, job.plugin] = None
        for named in job.tools.items():
            if named not in found:
                found[named] = next((t for t in step.tools if not isinstance(t, str) and t.name == named[0]), None)
    return found


def _pin(name: str, identity: str, tool: Tool | None) -> Pin:
    digests = _HASH.findall(identity)
    digest = hashlib.sha256(identity.encode()).hexdigest() if len(digests) > 1 else "".join(digests)
    # A tool that has several parts repeats its version beside each part's hash.
    phrases = dict.fromkeys(phrase.strip() for phrase in _HASH.split(identity))
    version = " ".join(filter(None, phrases)).removeprefix(f"{name} ")
    if isinstance(declared := getattr(tool, "version", None), str):
        return Pin(name, declared, digest)
    if name == PLUGIN:
        return Pin(name, plugin_version(), digest)
    if isinstance(tool, TorchInterpreter):
        # Leave out its hash, which covers every package of the user's Python and so differs between colleagues.
        return Pin(name, version.replace(" ", " on Python ", 1), "")
    if digest and (managed := managed_version(name)):
        return Pin(name, f"{managed} on Python {version}", digest)
    return Pin(name, version, digest)


def _hash_of_files(pin: Pin, tool: Tool | None) -> str:
    """Hash a Python package's RECORD, which lists its files and their hashes. For any other tool, hash the version."""
    import importlib.metadata

    search = tool.search_path() if isinstance(tool, TorchInterpreter) else sys.path if isinstance(tool, Package) else []
    package = next(iter(importlib.metadata.distributions(name=pin.name, path=search)), None)
    record = (package.read_text("RECORD") or "") if package else ""
    # Skip what each installer adds in its own way: scripts, which name the interpreter, byte code and metadata.
    lines = [line for line in record.splitlines() if not re.match(r'"?\.\./|[^/]*\.dist-info/|.*\.pyc"?,', line)]
    return hashlib.sha256("\n".join(sorted(lines) or [pin.version]).encode()).hexdigest()
