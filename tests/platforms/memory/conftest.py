import json
from dataclasses import dataclass

import pytest

from build_rules.cli.main import main


@dataclass
class Said:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def regions(self):
        return {region["name"]: region for region in self.json["regions"]}

    @property
    def used(self):
        return {name: region["used"] for name, region in self.regions.items()}


@pytest.fixture
def memory(capsys, tmp_path, monkeypatch):
    """Runs `doit-edge memory` in `tmp_path`."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        code = main(["memory", *map(str, words)])
        return Said(code, *capsys.readouterr())

    return run
