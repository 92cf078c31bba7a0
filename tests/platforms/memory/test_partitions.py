"""ESP-IDF's partition tables."""

import pytest

from tests.corpus import corpus

REFUSED = {
    "err_conflicting_names": ":5: the name ota_0 is used twice",
    "err_factory_too_large": ":3: factory is too large for an app",
    "err_multiple_otadata": ":5: otadata2 is a second otadata partition",
    "err_otadata_invalid_size": ":4: otadata1 is an otadata partition, whose size must be 0x2000",
    "err_overlapping_partitions": ":8: ota_1 at 0x200000 overlaps ota_0, which ends at 0x210000",
    "err_unaligned_app_partition": ":5: factory begins at 0x10010, which is not aligned to 0x10000",
}
WARNED = {"err_multiple_factory": "2 factory app partitions", "err_no_app_partition": "no app partition"}
TABLE = "nvs, data, nvs, , 24K\nfactory, app, factory, , 128K\nota_0, app, ota_0, , 256K\n"


def test_each_table_of_the_corpus_is_read_or_refused_with_its_cause(memory):
    tables = sorted(corpus("partitions").glob("*.csv"))
    assert {table.stem for table in tables if table.stem.startswith("err_")} == {*REFUSED, *WARNED}
    for table in tables:
        said = memory(table, "--json")
        assert said.code == (table.stem in REFUSED), said.err
        assert (REFUSED | WARNED)[table.stem] in said.err if table.stem.startswith("err_") else not said.err
        if not said.code:
            rows = [line for line in table.read_text().splitlines() if line and not line.startswith("#")]
            assert [each["name"] for each in said.json["partitions"]] == [row.partition(",")[0] for row in rows]


@pytest.mark.parametrize("name", ["factory_app_two_ota", "single_factory_no_ota"])
def test_a_table_equals_the_binary_that_esp_idf_made_of_it(tmp_path, memory, name):
    binary = corpus(f"partitions/{name}.bin")
    assert (
        memory(binary, "--json").json["partitions"] == memory(binary.with_suffix(".csv"), "--json").json["partitions"]
    )
    (tmp_path / "t.bin").write_bytes(binary.read_bytes().replace(b"nvs", b"nvx"))
    assert "MD5 checksum is wrong" in memory("t.bin").err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_empty_offsets_follow_on_and_a_negative_size_is_an_end(tmp_path, memory, encoding):
    text = "bootloader, bootloader, primary, N/A, N/A\n" + TABLE + "数据, 0x40, 7, , -1M, encrypted:readonly\n"
    (tmp_path / "t.csv").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    rows = memory("t.csv", "--json", "--table-offset", "0xA000").json["partitions"]
    assert [(row["offset"], row["size"]) for row in rows] == [
        (0xB000, 0x6000),
        (0x20000, 0x20000),
        (0x40000, 0x40000),
        (0x80000, 0x80000),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TABLE.replace(",", ";"), ":1: the columns are not separated by commas"),
        (TABLE.replace(",", "，"), ":1: the columns are not separated by commas"),  # noqa: RUF001
        ('"nvs","data","nvs","","24K"', ":1: ESP-IDF does not read quotes"),
        ("Name,Type,SubType,Offset,Size\n" + TABLE, ":1: this heading is read as a partition"),
        (TABLE + ",,,,\n", ":4: this row has only commas"),
        (TABLE.replace("128K", "1.5M"), ':2: "1.5M" is not a valid size'),
        (TABLE.replace("app, ota_0", "app, ota0"), 'unknown subtype "ota0"; did you mean "ota_0"?'),
        (TABLE.replace("24K", "8K"), "too small for NVS"),
        ("nvs, data, nvs, 0x8000, 24K", "overlaps the table itself"),
        ("My table,,,,\n" + TABLE, ":1: this is not a row of Name, Type"),
        ("# nothing\n", "has no partitions"),
    ],
)
def test_a_table_that_esp_idf_would_refuse_is_refused_with_its_cause(tmp_path, memory, text, cause):
    (tmp_path / "t.csv").write_text(text, encoding="utf-8")
    said = memory("t.csv")
    assert said.code == 1
    assert cause in said.err


@pytest.mark.parametrize(
    ("size", "code", "words"),
    [
        (128 << 10, 0, ""),
        ((128 << 10) + 1, 0, "does not fit the partition factory"),
        ((256 << 10) + 1, 1, "is 1 bytes too large for the partition ota_0 (262,144)\n  fix: enlarge ota_0 to 320K"),
    ],
)
def test_an_image_must_fit_an_app_partition(tmp_path, memory, size, code, words):
    (tmp_path / "t.csv").write_text(TABLE)
    (tmp_path / "app.bin").write_bytes(b"\xe9".ljust(size))
    said = memory("t.csv", "--image", "app.bin")
    assert (said.code, bool(said.err)) == (code, bool(words))
    assert words in said.err


def test_without_an_image_its_size_is_estimated_and_the_flash_is_checked(memory):
    listing, table = corpus("esp-idf-size/esp32/mapfile.map"), corpus("partitions/partitions-8MB.csv")
    said = memory(listing, "--partitions", table, "--flash-size", "8M", "--json")
    assert (said.code, said.json["image"]["exact"]) == (0, False)
    assert said.json["image"]["size"] == pytest.approx(179_208, abs=64)  # esp-idf-size's figure.
    assert "user_fs ends at 0x800000, beyond the 4M of flash" in memory(table, "--flash-size", "4M").err
