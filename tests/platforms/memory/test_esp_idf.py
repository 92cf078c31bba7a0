"""ESP-IDF's real maps, against the results that esp-idf-size stores for them."""

import json

import pytest

from tests.corpus import corpus

pytestmark = pytest.mark.slow


def stored(chip, name):
    return json.loads(corpus(f"esp-idf-size/{chip}/{name}.json").read_text())


def listing(chip, name="mapfile"):
    return corpus(f"esp-idf-size/{chip}/{name}.map")


@pytest.mark.parametrize(("chip", "dram", "iram"), [("esp32", 11_320, 52_080), ("esp32c3", 55_248, 46_592)])
def test_regions_and_sections(memory, chip, dram, iram):
    said, theirs = memory(listing(chip), "--json"), stored(chip, "summary")
    assert (said.code, said.err, said.used["dram0_0_seg"], said.used["iram0_0_seg"]) == (0, "", dram, iram)
    ours = {section["name"]: section["size"] for region in said.json["regions"] for section in region["sections"]}
    assert [ours[name] for name in (".dram0.data", ".dram0.bss", ".iram0.text", ".flash.text", ".flash.rodata")] == [
        theirs["dram_data"] + theirs["diram_data"],
        theirs["dram_bss"] + theirs["diram_bss"],
        theirs["iram_text"] + theirs["diram_text"],
        theirs["flash_code"],
        theirs["flash_rodata"],
    ]
    assert ours.get(".iram0.vectors", 0) == theirs["iram_vectors"]


def test_ram_that_is_on_two_buses_counts_once(memory):
    said = memory(listing("esp32c3"), "--json")
    assert {"regions": ["iram0_0_seg", "dram0_0_seg"], "used": 55_248, "length": 321_296} in said.json["shared"]
    assert said.json["total"]["used"] == sum(said.used.values()) - said.used["iram0_0_seg"] - said.used["iram0_2_seg"]
    assert said.regions["dram0_0_seg"]["largest"][0] == {"name": "(used by iram0_0_seg)", "size": 46_592}


@pytest.mark.parametrize("chip", ["esp32", "esp32c3"])
def test_archives(memory, chip):
    regions = memory(listing(chip), "--json").regions
    theirs = stored(chip, "archives")
    for region, names in (("iram0_2_seg", [".flash.text"]), ("dram0_0_seg", [".dram0.data", ".dram0.bss"])):
        expected = {archive: sum(sizes.get(name, 0) for name in names) for archive, sizes in theirs.items()}
        assert {name: size for name, size in regions[region]["archives"].items() if name.endswith(".a")} == {
            name: size for name, size in expected.items() if size and name.endswith(".a")
        }


def test_diff(memory):
    said = memory(listing("esp32"), "--diff", listing("esp32", "mapfile_ref"), "--json")
    changes, theirs = (
        {each["name"]: each for each in said.json["diff"]["regions"]},
        stored("esp32", "summary_diff")["diff"],
    )
    assert changes["dram0_0_seg"]["used"] == theirs["used_dram"] == -96
    assert changes["iram0_0_seg"]["used"] == theirs["used_iram"] == 52
    assert changes["dram0_0_seg"]["by"]["section"] == {
        ".dram0.data": theirs["dram_data"],
        ".dram0.bss": theirs["dram_bss"],
    }


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_map_that_windows_saved(tmp_path, memory, encoding):
    (tmp_path / "固件 1.map").write_bytes(listing("esp32").read_text().replace("\n", "\r\n").encode(encoding))
    assert memory("固件 1.map", "--json").used["dram0_0_seg"] == 11_320


def test_a_map_that_is_cut_short_is_refused(tmp_path, memory):
    text = listing("esp32").read_text()
    (tmp_path / "a.map").write_text(text[: text.index("\n.flash.text")])
    assert "a.map: this map is cut short" in memory("a.map").err
