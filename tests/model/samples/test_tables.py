"""CSV files as loggers and spreadsheets save them."""

import numpy as np
import pytest

from build_rules.base.errors import EdgeError
from build_rules.model.samples import tables
from build_rules.model.samples.tables import read_columns
from build_rules.project.schema import Sensor
from tests.test_limits import with_peak

ROWS = np.float32([[0.5, -9.81], [1250.25, 0.001], [-3, 2]])
CLEAN = "t,ax,ay\n0,0.5,-9.81\n1,1250.25,0.001\n2,-3,2\n"
BARE = "0.5,-9.81\n1250.25,0.001\n-3,2\n"


def read(tmp_path, content, columns=("ax", "ay"), warnings=None, **keys):
    file = tmp_path / "log.csv"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_columns(file, Sensor(columns, **keys), "m.toml", ([] if warnings is None else warnings).append)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", ",\t"),
        CLEAN.replace(",", ", ").replace("\n", ",,\n\n"),
        CLEAN.replace("-", "\u2212").replace("1250.25", '"1,250.25"').replace("0.001", "1E-03"),
        CLEAN.replace("ax,ay", "AX (m/s²),Ay [m/s²]").encode("cp1252"),
        CLEAN.replace("ay\n", "ay\ns,g,g\n"),
        CLEAN.replace("1,1250", "# the logger restarts\nt,ax,ay\n1,1250"),
        "sep=,\nLogger 7,,\nrate,100,Hz\n,,\n" + CLEAN + "\nExported by LogIt\n",
        "# " + CLEAN,
        CLEAN.replace("\n", ";\n"),
        CLEAN + "\0\0\0",
        'ay,note,ax\n-9.81,"up,\nthen down",0.5\n0.001,,1250.25\n2,x,-3',
    ],
)
def test_a_file_gives_the_same_rows_however_it_was_saved(tmp_path, content):
    np.testing.assert_array_equal(read(tmp_path, content), ROWS, strict=True)


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (BARE, (1, 2)),
        ("ax,ay\n" + BARE, (1, 2)),
        ("A title\n\nax;ay\n" + BARE.replace(",", ";").replace(".", ","), (1, 2)),
        (CLEAN, (2, 3)),
        (CLEAN.removeprefix("t,ax,ay\n"), (2, 3)),
        (CLEAN, ("ax", 3)),
    ],
)
def test_columns_need_no_names(tmp_path, content, columns):
    np.testing.assert_array_equal(read(tmp_path, content, columns), ROWS, strict=True)


@pytest.mark.parametrize(
    ("content", "name", "wanted"),
    [
        ("Acceleration x (m/s^2),Acceleration y (m/s^2)\n1,2\n", "Acceleration x", 1),
        ("x [g],x [m]\n1,2\n", "x [m]", 2),
        (",x\n0,5\n", "x", 5),
        ("x\n1.250\n", "x", 1.25),
        ("x (g)\n1 234,5\n", "x", 1234.5),
    ],
)
def test_one_column_is_not_taken_for_the_whole_row(tmp_path, content, name, wanted):
    assert read(tmp_path, content, (name,)).tolist() == [[wanted]]


def test_a_name_with_a_unit_does_not_match_another_unit(tmp_path):
    with pytest.raises(EdgeError, match="unknown column"):
        read(tmp_path, "x [g],y [g]\n1,2\n", ("x [m/s2]", "y [m/s2]"))


@pytest.mark.parametrize(
    ("start", "words"), [("0,1,2\n", "as pandas does"), (",0,1\n", "as pandas does"), ("7,8\n", "it has 2 cells")]
)
def test_a_first_row_that_is_no_sample_is_left_out_with_a_warning(tmp_path, start, words):
    np.testing.assert_array_equal(read(tmp_path, CLEAN.replace("t,ax,ay\n", start), (2, 3), warnings := []), ROWS)
    assert ["log.csv:1" in each and words in each for each in warnings] == [True]


@pytest.mark.parametrize(("row", "count"), [("2,3", 1), ("1,2,", 0)])
def test_a_row_that_has_lost_a_cell_gets_a_warning(tmp_path, row, count):
    read(tmp_path, f"ax,ay,az\n1,2,3\n{row}\n1,2,3\n", warnings=(warnings := []))
    assert ["log.csv:3: the row lacks cells" in each for each in warnings] == [True] * count


@pytest.mark.parametrize(
    ("end", "words"),
    [
        ("Total,1247.75,-7.8\n", 'a row of "Total"'),
        ("Max,1250.25,2\n", 'a row of "Max"'),
        ("3,0.2", "cut short"),
        ("nan,nan,nan\n", "no reading"),
    ],
)
def test_a_last_row_that_is_no_sample_is_left_out_with_a_warning(tmp_path, end, words):
    np.testing.assert_array_equal(read(tmp_path, CLEAN + end, warnings=(warnings := [])), ROWS)
    assert ["log.csv:5" in each and words in each for each in warnings] == [True]


def test_a_number_that_can_be_read_both_ways_needs_the_decimal_mark(tmp_path):
    content = "ax;ay\n1,250;3\n"
    with pytest.raises(EdgeError, match=r"log.csv:2.*could be 1250 or 1.25"):
        read(tmp_path, content)
    assert [read(tmp_path, content, decimal=mark)[0, 0] for mark in ".,"] == [1250, 1.25]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN.replace("1250.25", ""), 'log.csv:3: column "ax" is ""'),
        ("ax,ay\n1,2\n#DIV/0!,3\n", 'log.csv:3: column "ax" is "#DIV/0!"'),
        (CLEAN.replace("0.001", "NaN"), 'log.csv:3: column "ay" is "NaN"'),
        (CLEAN.replace("0.001", "1e99"), 'log.csv:3: column "ay" is "1e99"'),
        (CLEAN.replace("1,1250.25,0.001", "error,error,error"), 'log.csv:3: column "ax" is "error"'),
        (CLEAN.replace(".", ","), "log.csv:2: the row has 5 cells, and the header has 3"),
        (CLEAN.replace("ay", "a_z"), 'unknown column "ay"'),
        (CLEAN.replace("t,", "ax,"), '"ax" could be column 1 or 2'),
        (BARE, 'no row names the column "ax"'),
        ("t,ax,ay\n", "no rows of numbers"),
        ("", "no rows of numbers"),
        (b"PK\x03\x04\0\0x", "save it as CSV"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, content, words):
    with pytest.raises(EdgeError) as raised:
        read(tmp_path, content)
    assert words in str(raised.value)


def test_a_long_file_needs_a_few_times_its_size_and_a_late_fault_has_its_line(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_BLOCK_ROWS", 64)
    content = "t;ax;ay\n" + "".join(f"{at};{at};{-at}{' ' * 50}\n" for at in range(3000))
    rows, peak = with_peak(read, tmp_path, content)
    np.testing.assert_array_equal(rows, np.arange(3000)[:, None] * [1, -1])
    assert peak < 4 * len(content)
    for cell, words in [("1,250", "could be 1250 or 1.25"), ("x", "not a number like the others")]:
        with pytest.raises(EdgeError, match=f'log.csv:3002: column "ay" is "{cell}".*{words}'):
            read(tmp_path, f"{content}0;0;{cell}\n")


def test_numbers_that_pick_some_named_columns_get_a_warning(tmp_path):
    read(tmp_path, CLEAN, (1, 2), warnings := [])
    assert ["pick t, ax;" in each for each in warnings] == [True]
