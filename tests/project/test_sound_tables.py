"""[audio], and a microWakeWord manifest in its place."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from build_rules.base.errors import EdgeError
from build_rules.model.convert.reference import read_signature
from build_rules.model.samples.dataset import Reader
from build_rules.model.samples.events import rule_of
from build_rules.project.models import load_models
from build_rules.project.schema import Audio, Trigger
from tests.compiler.host import tflite_micro
from tests.corpus import corpus

MICRO = {"probability_cutoff": 0.97, "feature_step_size": 10, "sliding_window_size": 5}
MANIFEST = {"type": "micro", "wake_word": "Hey", "model": "./hey.tflite", "version": 2, "micro": MICRO}
MEL = 'like = "tensorflow"\nwindow_ms = 30\nstep_ms = 10\nbands = 40\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models").mkdir()
    Path("models/hey.tflite").touch()


def loaded(manifest=MANIFEST, **files):
    Path("models/hey.json").write_text(manifest if isinstance(manifest, str) else json.dumps(manifest), "utf-8-sig")
    for name, text in files.items():
        Path(f"models/{name}.toml").write_text(text)
    return load_models((), strict=False)


def test_a_bare_manifest_takes_its_models_place():
    Path("models/notes.json").write_text('{"type": "micro"}')
    (model,) = loaded().values()
    assert (model.name, model.source.path, model.manifest) == (
        "hey",
        Path("models/hey.tflite"),
        Path("models/hey.json"),
    )
    assert model.audio == Audio(features="micro", step_ms=10, scaling="micro_speech")
    assert model.trigger == Trigger(threshold=247 / 256, window=5, pause=34)


def test_version_1_has_a_step_of_20_ms():
    model = loaded(MANIFEST | {"version": 1, "micro": {"probability_cutoff": 0.5, "sliding_window_average_size": 10}})
    assert model["hey"].audio.step_ms == 20
    assert model["hey"].trigger == Trigger(threshold=127 / 256, window=10, pause=100)


def test_editing_the_manifest_changes_what_the_firmware_is_made_from():
    before = loaded()["hey"]
    after = loaded(MANIFEST | {"micro": MICRO | {"probability_cutoff": "0.5"}})["hey"]  # ESPHome takes text too.
    assert after.processing != before.processing
    assert after.preprocessing == before.preprocessing


def test_the_toml_file_overrides_single_keys():
    (model,) = loaded(wake='source = "hey.json"\n[audio]\nstep_ms = 20\n[trigger]\nwindow = 3').values()
    assert (model.name, model.source.path, model.manifest) == (
        "wake",
        Path("models/hey.tflite"),
        Path("models/hey.json"),
    )
    assert model.audio == Audio(features="micro", step_ms=20, scaling="micro_speech")
    assert model.trigger == Trigger(threshold=247 / 256, window=3, pause=34)


@pytest.mark.parametrize("name", ["hey", "wake"])
def test_a_toml_file_that_names_the_model_itself_leaves_the_manifest_out(name):
    (model,) = loaded(**{name: 'source = "hey.tflite"'}).values()
    assert (model.name, model.audio, model.manifest) == (name, None, None)


@pytest.mark.parametrize("files", [{}, {"hey": 'source = "hey.json"'}])
@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (json.dumps(MANIFEST)[:-9], "truncated"),
        (MANIFEST | {"version": 3}, "$.version"),
        (MANIFEST | {"version": 1}, "needs sliding_window_average_size"),
        (MANIFEST | {"micro": MICRO | {"probability_cutoff": 97}}, "$.micro.probability_cutoff"),
        (MANIFEST | {"model": "https://example.com/hey.tflite"}, "not a local .tflite file"),
    ],
)
def test_a_faulty_manifest_is_named_and_hides_its_model(manifest, message, files):
    (error,) = loaded(manifest, **files).values()
    assert isinstance(error, EdgeError)
    assert error.where == "models/hey.json"
    assert message in error.what


@pytest.mark.parametrize(
    ("table", "line", "message"),
    [
        ('features = "mfc"', 3, 'did you mean "mfcc"'),
        ("bands = 40", 2, "needs like, window_ms, step_ms"),
        (f'features = "mfcc"\n{MEL}coefficients = 41', 8, "40 bands cannot give 41"),
        ('features = "micro"\ncenter = true', 4, "`center` has no meaning"),
        ('features = "micro"\nlike = "librosa"', 4, "librosa has no micro"),
        (f"{MEL}band_hz = [4000, 20]", 7, "end before they start"),
        (f"{MEL}band_hz = [20, inf]", 7, "must be finite"),
        (f"{MEL}top_db = 80", 7, "needs decibels"),
        (f'{MEL}pad_mode = "reflect"', 7, "not centred"),
    ],
)
def test_keys_that_do_not_go_together_are_refused(table, line, message):
    error = loaded(hey=f'source = "hey.tflite"\n[audio]\n{table}')["hey"]
    assert error.where == f"models/hey.toml:{line}"
    assert message in error.what


def test_okay_nabu_triggers_on_its_recordings_and_on_no_other():
    for suffix in ("json", "tflite"):
        shutil.copy(corpus(f"micro-wake-word/okay_nabu.{suffix}"), "models")
    model = load_models(())["okay_nabu"]
    signature = read_signature(model.source.path)
    stream = Reader(signature.inputs, model.preprocessing, operators=signature.operators).stream
    rule = rule_of(model.trigger, signature.outputs, (), False, model.file)
    files = [*corpus("micro-wake-word").glob("*/*.wav"), *corpus("tflite-micro/micro_speech").glob("*.wav")]
    assert len(files) == 8
    for file in files:
        run = tflite_micro(model.source.path)
        scores = np.array([run(window)[0] for window in stream.windows(stream.read(file))])
        assert bool(rule.events(scores)) == (file.parent.name == "okay_nabu"), file
