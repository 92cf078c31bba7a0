import random

import pytest

from build_rules.backends.cambricon.twins import CardTensor, Twins, read_twins
from build_rules.base.errors import EdgeError
from tests.corpus import corpus

YOLO = Twins("subnet0", (CardTensor("float32", (1, 640, 640, 3)),), (CardTensor("float16", (1, 1, 1, 7232)),), 4, "")


@pytest.fixture
def text():
    return corpus("cambricon/yolov5s.cambricon_twins").read_text()


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "m.cambricon_twins").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_twins(tmp_path / "m.cambricon_twins")

    return read


def test_a_real_file_is_read_however_it_was_saved(text, read):
    assert read(text) == read("\ufeff" + text.replace("\n", "\r\n")) == read(text.replace("    ", "\t")) == YOLO


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Function number: 1", "Function number: 3", "has 3 functions"),
        ("Output number: 1", "Output number: 2", '"Output number" is not the number of outputs'),
        ("1 640 640 3", "1 0 640 3", "input 0 has no usable shape"),
        ("CNRT_FLOAT16", "CNRT_INT8", 'output 0 has the type "CNRT_INT8"'),
        ("CNRT_NHWC", "CNRT_NCHW", 'input 0 has the order "CNRT_NCHW"'),
        ("Model Parallelism: 4", "", '"Model Parallelism" is missing'),
    ],
)
def test_what_cannot_be_run_is_named(text, read, old, new, cause):
    with pytest.raises(EdgeError, match=cause) as caught:
        read(text.replace(old, new))
    assert caught.value.where.endswith("m.cambricon_twins")


def test_a_damaged_file_gives_only_our_error(text, read):
    chance, refused = random.Random(0), 0
    for _ in range(1000):
        data = bytearray(text.encode())
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(data))
            data[at : at + chance.choice([0, 1, 20])] = chance.choice(
                [b"", b"9" * 30, b"-", b"\n", chance.randbytes(2)]
            )
        try:
            assert read(bytes(data)).inputs
        except EdgeError:
            refused += 1
    assert 100 < refused < 1000
