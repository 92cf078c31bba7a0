"""Which inputs count as uncommitted."""

from pathlib import Path

import pytest

from build_rules.base.errors import EdgeError
from build_rules.deliver.release.git import Repository
from tests.deliver.release.repositories import COMMIT_TIME, commit_all, git


@pytest.fixture
def top(tmp_path, monkeypatch):
    """A repository in which the project is a sub-folder, and the current one."""
    for name in ("p/app/main.c", "p/app/旧 file.c", "p/notes.txt", "lib/lib.c"):
        (tmp_path / "top" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "top" / name).write_text(name)
    (tmp_path / "top/.gitignore").write_text("*.pth\n")
    commit_all(tmp_path / "top")
    monkeypatch.chdir(tmp_path / "top/p")
    return tmp_path / "top"


def uncommitted(*more):
    files = [*map(str, Path("app").iterdir()), "../lib/lib.c", *more]
    return Repository.around_project().uncommitted(files, ["app", "../lib"])


def test_changes_to_other_files_do_not_count(top):
    Path("notes.txt").write_text("more")
    Path("new.txt").write_text("new")
    Path("app/main.c").touch()
    assert uncommitted() == {}
    assert Repository.around_project().time() == COMMIT_TIME


def test_every_kind_of_change_to_an_input_counts(top):
    Path("app/旧 file.c").unlink()
    Path("../lib/lib.c").write_text("edited")
    for name in ("staged.c", "new.c", "ignored.pth"):
        Path("app", name).write_text(name)
    git(".", "add", "app/staged.c")
    assert uncommitted() == {
        "../lib/lib.c": "is changed",
        "app/ignored.pth": "is not in git",
        "app/new.c": "is not in git",
        "app/staged.c": "is changed",
        "app/旧 file.c": "is deleted",
    }


@pytest.mark.parametrize("mark", ["--assume-unchanged", "--skip-worktree"])
def test_a_change_that_git_was_told_to_overlook_counts(top, mark):
    git(".", "update-index", mark, "app/main.c")
    assert uncommitted() == {}
    Path("app/main.c").write_text("edited")
    assert uncommitted() == {"app/main.c": "is changed"}


def test_a_link_is_followed(top):
    Path("app/link.c").symlink_to("../notes.txt")
    commit_all(top)
    Path("notes.txt").write_text("edited")
    assert uncommitted() == {"notes.txt": "is changed"}


def test_a_submodule_is_looked_into(top, tmp_path):
    (tmp_path / "vendor").mkdir()
    (tmp_path / "vendor/v.c").write_text("v")
    commit_all(tmp_path / "vendor")
    git(".", "submodule", "add", tmp_path / "vendor")
    commit_all(top)
    assert uncommitted("vendor/v.c") == {}
    Path("vendor/new.c").write_text("new")
    assert uncommitted("vendor/new.c") == {"vendor/new.c": "is not in git"}
    Path("vendor/v.c").write_text("edited")
    assert uncommitted("vendor/v.c") == {"vendor": "is changed"}


def test_before_the_first_commit_nothing_is_committed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.c").write_text("a")
    git(".", "init")
    git(".", "add", "a.c")
    repository = Repository.around_project()
    assert (repository.commit, repository.time(), repository.tag()) == (None, None, None)
    assert list(repository.uncommitted(["a.c"], [])) == ["a.c"]


def test_the_highest_tag_of_the_commit_is_taken(top):
    git(top, "tag", "v1.9")
    git(top, "tag", "v1.10-rc1")
    git(top, "tag", "-a", "-m", "A tag", "v1.10")
    assert Repository.around_project().tag() == "v1.10"
    Path("notes.txt").write_text("more")
    commit_all(top)
    assert Repository.around_project().tag() is None


def test_a_git_that_is_absent_or_fails_does_not_pass_for_no_repository(top, monkeypatch):
    (top / ".git/HEAD").write_text("rubbish")
    with pytest.raises(EdgeError, match="git cannot read the repository"):
        Repository.around_project()
    monkeypatch.setenv("PATH", "")
    with pytest.raises(EdgeError, match="git is not installed"):
        Repository.around_project()
