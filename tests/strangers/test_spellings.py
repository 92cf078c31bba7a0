"""Names that look the same and are not, and text that comes with what it was pasted from."""

import unicodedata
from pathlib import Path

import pytest

from build_rules.base.errors import EdgeError
from build_rules.base.signature import Tensor
from build_rules.model.samples.labels import class_numbers, read_labels
from build_rules.project.load import load_project
from tests.projects import Project

COMPOSED, DECOMPOSED = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))
either_way = pytest.mark.parametrize(("typed", "on_disk"), [(COMPOSED, DECOMPOSED), (DECOMPOSED, COMPOSED)])


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path / "project")
    monkeypatch.chdir(project.folder)
    return project


@either_way
def test_an_accent_typed_one_way_finds_the_file_and_the_model_named_the_other(project, typed, on_disk):
    project.write(f"models/{on_disk}/{typed}.tflite", "the model")
    project.write(f"models/{on_disk}.toml", f'source = "{typed}/{typed}.tflite"')
    project.write("targets/t.toml", f'board = "esp32"\nmodels = ["{typed}"]')
    assert load_project().targets[0].models[0].source.path.read_text() == "the model"


@either_way
def test_a_label_finds_its_folder_likewise(typed, on_disk):
    assert class_numbers([Path(on_disk)], ["tea", typed], 2) == {Path(on_disk): 1}


@pytest.mark.parametrize("space", ["\u3000", "\u00a0", "\u202f"])
def test_a_path_may_hold_any_kind_of_space(project, space):
    project.write(f"models/a{space}b.tflite", "the model")
    project.write("models/m.toml", f'source = "a{space}b.tflite"')
    assert [model.source.path.read_text() for model in load_project().models] == ["the model"]


def test_the_mark_that_windows_copies_along_with_a_path_is_named(project):
    project.write("models/m.toml", 'source = "\u202am.tflite"')
    with pytest.raises(EdgeError, match=r"m.toml:1: the path holds the invisible U\+202A"):
        load_project()


def test_a_locale_that_cannot_spell_a_path_is_named(project):
    project.write("models/m.toml", 'source = "模型/m.tflite"')
    output = project.fails("tflite:m", env={"LC_ALL": "C", "PYTHONUTF8": "0"})
    assert "models/m.toml:1: this locale has file names in ascii" in output


def test_a_pasted_code_fence_is_named(project):
    project.write("targets/t.toml", '```toml\nboard = "esp32"\n```')
    with pytest.raises(EdgeError, match=r"t.toml:1: (?s:.*)Markdown"):
        load_project()


def test_an_empty_file_of_labels_is_named(project):
    with pytest.raises(EdgeError, match=r"labels.txt: the file is empty"):
        read_labels(project.write("labels.txt", "\r\n"), [Tensor("y", "float32", (1, 2))])
