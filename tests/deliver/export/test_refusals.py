"""Targets that have no export."""

from build_rules.project.load import load_project
from build_rules.rules.export import export_nodes
from tests.projects import Project


def test_each_says_what_to_do_and_a_bare_export_passes_them_over(tmp_path, monkeypatch):
    project = Project(tmp_path)
    project.write("models/m.tflite", "")
    for board in ("esp32", "k210", "rk3399"):
        project.write(f"targets/{board}.toml", f'board = "{board}"\nmodels = ["m"]')
    monkeypatch.chdir(tmp_path)
    nodes = {node.name: node for node in export_nodes(load_project([]).targets)}
    assert 'set sdk = "kendryte" in targets/k210.toml' in nodes["export:k210"].refusal
    assert "set `app` in targets/rk3399.toml" in nodes["export:rk3399"].refusal
    assert (nodes["export"].members, nodes["export"].refusal) == (["export:esp32"], "")
