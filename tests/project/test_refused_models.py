"""A model or a file of samples that cannot be used still has its tasks, which say why."""

import struct

import pytest

from tests.project.test_broken_files import refusals, writer
from tests.projects import REPOSITORY
from tests.test_limits import hollow

TERABYTE = 1 << 40  # To hash this would take an hour.
TOO_LARGE = "the file has 4,294,967,297 bytes, and the limit is 4 GB"


@pytest.mark.slow
def test_what_is_too_large_says_so_and_is_never_read(project):
    hollow(project / "models/big.onnx", TERABYTE)
    hollow(project / "models/test/cat/all.npy", TERABYTE)
    project.write("models/kws.tflite", (REPOSITORY / "models/digits.tflite").read_bytes())
    project.write("models/kws.toml", 'source = "kws.tflite"\ndata.test = "test"')
    assert "models/big.onnx: the model has 1,099,511,627,776 bytes, and the limit is 2 GB" in project.fails("onnx:big")
    message = "models/test/cat/all.npy: the file has 1,099,511,627,776 bytes, and the limit is 4 GB"
    assert message in project.fails("_source:kws")


def test_a_name_that_two_files_have_says_so(project):
    project.write("models/twice.onnx", b"x")
    project.write("models/twice.tflite", b"x")
    assert 'the model "twice" could be' in refusals("int8:twice")


@pytest.mark.parametrize(
    ("key", "data", "file", "task"),
    [
        ("test", "x.npz", "x.npz", "verify:t"),
        ("calibration", "x.BIN", "x.BIN", "int8:kws"),
        ("calibration", "data", "data/a/x.npy", "int8:kws"),
    ],
)
def test_a_file_of_samples_over_the_limit_fails_the_tasks_that_read_it(project, key, data, file, task):
    project.write("models/kws.toml", f'source = "kws.tflite"\ndata.{key} = "{data}"')
    hollow(project / "models" / file, 4 << 30)
    assert refusals(task) == ""
    hollow(project / "models" / file, (4 << 30) + 1)
    assert refusals(task).startswith(f"models/{file}: {TOO_LARGE}")
    assert refusals("codegen:t") == ""
    assert refusals(task, [writer(f"models/{data}")]) == ""


@pytest.mark.parametrize(
    ("keys", "file", "most"),
    [
        ('data.test = "data"\nsensor.columns = [1]', "data/a/x.CSV", "128 MB"),
        ('data.test = "data"\naudio.features = "raw"', "data/x.flac", "4 GB"),
        ('labels = "labels.txt"', "labels.txt", "16 MB"),
    ],
)
def test_recordings_and_labels_are_refused_by_their_size(project, keys, file, most):
    project.write("models/kws.toml", f'source = "kws.tflite"\n{keys}')
    size = int(most[:-3]) << {"MB": 20, "GB": 30}[most[-2:]]
    hollow(project / "models" / file, size)
    assert refusals("verify:t") == ""
    hollow(project / "models" / file, size + 1)
    assert refusals("verify:t").startswith(f"models/{file}: the file has {size + 1:,} bytes, and the limit is {most}")


@pytest.mark.parametrize(("frames", "is_refused"), [(1 << 26, False), (1 << 28, True)])
def test_a_long_wav_file_is_refused_by_its_header(project, frames, is_refused):
    """It has two channels at 8 kHz. Its header states 2 GB, as that of a program that wrote to a pipe does."""
    project.write("models/kws.toml", 'source = "kws.tflite"\ndata.test = "x.wav"\naudio.features = "raw"')
    fields = b"RIFF", 0x7FFFFFFF, b"WAVEfmt ", 16, 1, 2, 8000, 32000, 4, 16, b"data", 0x7FFFFF00
    hollow(project / "models/x.wav", 4 * frames, struct.pack("<4sI8sIHHIIHH4sI", *fields))
    assert ("x.wav: at 16000 Hz the sound has 536,870,912 samples" in refusals("verify:t")) == is_refused


def test_a_large_file_that_is_no_sample_is_left_alone(project):
    project.write("models/kws.toml", 'source = "kws.tflite"\ndata.test = "data"')
    for name in ("download.tar", ".old/x.npy", "index.csv", "talk.wav"):
        hollow(project / "models/data" / name, TERABYTE)
    assert refusals("verify:t") == ""
