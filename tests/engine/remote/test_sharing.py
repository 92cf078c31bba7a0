"""Whole builds that share a remote cache."""

import shutil

import pytest

from tests.engine.remote.conftest import PASSWORD, S3_KEY, S3_SECRET, all_bytes, clone, free_port
from tests.projects import Project

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_workers")]

BOTH = {"shout", "reverse"}


@pytest.fixture(params=["folder", "http", "s3"])
def remote(request, tmp_path):
    if request.param == "folder":
        return {"DOIT_EDGE_REMOTE_CACHE": str(tmp_path / "共享 cache")}
    if request.param == "http":
        return {"DOIT_EDGE_REMOTE_CACHE": request.getfixturevalue("nginx").url("team")}
    return {"DOIT_EDGE_REMOTE_CACHE": "s3://team/a/prefix"} | request.getfixturevalue("moto")


def test_a_second_clone_runs_nothing_and_credentials_are_kept_nowhere(toy, remote, tmp_path):
    toy.workers = True  # They write the logs.
    output = toy.doit("reverse", env=remote)
    assert toy.runs() == ["shout", "reverse"]
    other = clone(toy, "other")
    output += other.doit("reverse", env=remote)
    assert other.runs() == []
    assert other.tasks_that("restored") == BOTH
    assert (other / "build/back.txt").read_text() == "CBA"
    assert "<- shout: restored from the remote cache" in output
    assert "warning" not in output
    kept = output.encode() + all_bytes(toy.folder, toy.cache, other.folder, other.cache, tmp_path / "nginx/files")
    assert not [secret for secret in (PASSWORD[5:], S3_KEY, S3_SECRET) if secret.encode() in kept]


def test_a_second_clone_installs_no_tool(toy, tmp_path):
    """The tool is a real environment, of no packages."""
    toy.write("converter.txt", "")
    toy.declare(
        'Step("shout", "actions:shout", {"source": "in.txt"}, {"result": "build/o"}, {"counter": COUNTER}, [TOOL])',
        dodo="""
        from pathlib import Path
        from build_rules.tools.environments import Environment
        TOOL = Environment("converter", Path("converter.txt").absolute(), "no size")
        """,
    )
    remote = {"DOIT_EDGE_REMOTE_CACHE": str(tmp_path / "remote")}
    assert "installing the converter" in toy.doit("shout", env=remote | {"DOIT_EDGE_TOOLS": str(tmp_path / "first")})
    clone(toy, "other").doit("shout", env=remote | {"DOIT_EDGE_TOOLS": str(tmp_path / "second")})
    assert toy.runs() == ["shout"]
    assert not (tmp_path / "second").exists()


def test_the_example_is_restored_whole_in_a_second_clone(tmp_path):
    remote = {"DOIT_EDGE_REMOTE_CACHE": str(tmp_path / "remote")}
    first = Project(tmp_path / "first").add_example()
    first.doit("build:esp32", env=remote)
    second = clone(first, "second")
    second.doit("build:esp32", env=remote)
    assert second.tasks_that("restored") == set(first.outcomes()) == set(second.outcomes())
    assert second.digests("build/esp32") == first.digests("build/esp32")


def test_a_read_only_build_takes_results_and_gives_none(toy, nginx):
    remote = {"DOIT_EDGE_REMOTE_CACHE": nginx.url("team")}
    toy.doit("shout", env=remote)
    before = len(nginx.requests())
    other = clone(toy, "other")
    assert "warning" not in other.doit("reverse", env=remote | {"DOIT_EDGE_REMOTE_CACHE_MODE": "read-only"})
    assert other.outcomes() == {"shout": "restored", "reverse": "ran"}
    assert {request.split()[0] for request in nginx.requests()[before:]} == {"GET"}


def test_what_was_built_during_an_outage_is_shared_later_and_then_a_build_asks_nothing(toy, nginx):
    output = toy.doit("reverse", env={"DOIT_EDGE_REMOTE_CACHE": f"http://ada:sesame@127.0.0.1:{free_port()}/team"})
    assert output.count("warning") == 1
    assert "Connection refused" in output
    assert "sesame" not in output
    assert toy.runs() == ["shout", "reverse"]

    remote = {"DOIT_EDGE_REMOTE_CACHE": nginx.url("team")}
    toy.doit("reverse", env=remote)
    before = nginx.requests()
    toy.doit("reverse", env=remote)
    assert nginx.requests() == before
    clone(toy, "other").doit("reverse", env=remote)
    assert toy.runs() == []


def test_a_corrupt_cache_costs_one_warning_and_a_build_that_mends_it(toy, tmp_path):
    remote = {"DOIT_EDGE_REMOTE_CACHE": str(tmp_path / "remote")}
    toy.doit("reverse", env=remote)
    for file in (tmp_path / "remote/cas").iterdir():
        if file.read_text() in ("ABC", "CBA"):
            file.write_text("rot")
    for warnings, outcome in ((1, "ran"), (0, "restored")):
        shutil.rmtree(toy / "build")
        shutil.rmtree(toy.cache)
        assert toy.doit("reverse", env=remote).count("warning") == warnings
        assert toy.tasks_that(outcome) == BOTH
        assert (toy / "build/back.txt").read_text() == "CBA"
