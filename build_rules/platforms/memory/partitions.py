"""ESP-IDF's partition tables, and their rules (ESP-IDF 5.5.1, components/partition_table/gen_esp32part.py)."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from msgspec import Struct

from build_rules.base.errors import EdgeError
from build_rules.project.sizes import show_size

SECTOR = 0x1000
APP_ALIGNMENT = 0x10000
TYPES = {"app": 0, "data": 1, "bootloader": 2, "partition_table": 3}
SUBTYPES = {
    "app": {"factory": 0, "test": 0x20, "tee_0": 0x30, "tee_1": 0x31} | {f"ota_{at}": 0x10 + at for at in range(16)},
    "data": {"ota": 0, "phy": 1, "nvs": 2, "coredump": 3, "nvs_keys": 4, "efuse": 5, "undefined": 6}
    | {"esphttpd": 0x80, "fat": 0x81, "spiffs": 0x82, "littlefs": 0x83, "tee_ota": 0x90},
    "bootloader": {"primary": 0, "ota": 1, "recovery": 2},
    "partition_table": {"primary": 0, "ota": 1},
}
FLAGS = ("encrypted", "readonly")  # In the order of their bits.
_MOST_PARTITIONS = 94  # With the checksum and the end marker, these fill the table's 3K.
_LARGEST_APP = 16 << 20  # The bootloader refuses more (bootloader_support/src/esp_image_format.c).
_SMALLEST_WRITABLE_NVS = 3 * SECTOR
_OTA_DATA_SIZE = 2 * SECTOR
_ADDRESS_SPACE = 1 << 32


class Partition(Struct, frozen=True):
    name: str
    type: str  # The type's keyword, or else its number in hexadecimal.
    subtype: str  # In the same form as `type`.
    offset: int
    size: int
    flags: tuple[str, ...]
    where: str  # The file and line.

    @property
    def end(self) -> int:
        return self.offset + self.size


class PartitionTable(Struct, frozen=True):
    file: str
    partitions: tuple[Partition, ...]
    warnings: tuple[str, ...]

    @property
    def apps(self) -> list[Partition]:
        return [each for each in self.partitions if each.type == "app"]


def keyword(number: int, keywords: dict[str, int]) -> str:
    return next((word for word, value in keywords.items() if value == number), f"{number:#04x}")


def checked_table(file: str, partitions: Sequence[Partition], warnings: Sequence[str] = ()) -> PartitionTable:
    """Refuse what ESP-IDF refuses. Warn about a table that it accepts, but that will not boot as intended."""
    if not partitions:
        raise EdgeError("this table has no partitions", where=file)
    if len(partitions) > _MOST_PARTITIONS:
        raise EdgeError(f"a table holds {_MOST_PARTITIONS} partitions at most, not {len(partitions)}", where=file)
    for partition in partitions:
        for what, fix in _faults_of(partition):
            raise EdgeError(f"{partition.name} {what}", where=partition.where, fix=fix)
    _check_together(partitions)
    return PartitionTable(file, tuple(partitions), (*warnings, *_warnings(file, partitions)))


def _faults_of(partition: Partition) -> Iterator[tuple[str, str]]:
    is_app, size = partition.type == "app", partition.size
    alignment = APP_ALIGNMENT if is_app else SECTOR
    if partition.end > _ADDRESS_SPACE:
        yield "ends beyond 4 GB", "check its offset and size"
    if excess := partition.offset % alignment:
        what = f"begins at {partition.offset:#x}, which is not aligned to {alignment:#x}"
        yield what, f"move it to {partition.offset - excess + alignment:#x}, or leave its offset empty"
    if is_app and size > _LARGEST_APP:
        yield f"is too large for an app, at {size:,} bytes", f"make it {show_size(_LARGEST_APP)} or less"
    if is_app and size % SECTOR:
        yield f"has a size of {size:#x}, which is not aligned to {SECTOR:#x}", f"make it {size - size % SECTOR:#x}"
    if partition.type != "data":
        return
    if partition.subtype in ("ota", "tee_ota") and size != _OTA_DATA_SIZE:
        yield f"is an otadata partition, whose size must be {_OTA_DATA_SIZE:#x}, not {size:#x}", ""
    if partition.subtype in ("ota", "coredump") and "readonly" in partition.flags:
        yield "cannot be read-only, since ESP-IDF writes to it", "remove the flag"
    if partition.subtype == "nvs" and size < _SMALLEST_WRITABLE_NVS and "readonly" not in partition.flags:
        yield "is too small for NVS to write to", f"make it {_SMALLEST_WRITABLE_NVS:#x} or more, or flag it readonly"


def _check_together(partitions: Sequence[Partition]) -> None:
    for at, partition in enumerate(partitions):
        is_otadata = partition.type == "data" and partition.subtype in ("ota", "tee_ota")
        for earlier in partitions[:at]:
            if earlier.name == partition.name:
                what = f"the name {partition.name} is used twice"
                raise EdgeError(what, where=partition.where, fix="give each partition a unique name")
            if is_otadata and (earlier.type, earlier.subtype) == (partition.type, partition.subtype):
                what = f"{partition.name} is a second otadata partition, after {earlier.name}"
                raise EdgeError(what, where=partition.where, fix="keep one")
    for first, second in pairwise(sorted(partitions, key=lambda each: each.offset)):
        if second.offset < first.end:
            raise overlap(second, first.name, first.end)


def overlap(partition: Partition, other: str, end: int) -> EdgeError:
    what = f"{partition.name} at {partition.offset:#x} overlaps {other}, which ends at {end:#x}"
    return EdgeError(what, where=partition.where, fix="move it, or leave its offset empty")


def _warnings(file: str, partitions: Sequence[Partition]) -> Iterator[str]:
    apps = Counter(each.subtype for each in partitions if each.type == "app")
    if not apps:
        yield f"{file}: there is no app partition, so nothing can boot"
    for subtype, count in apps.items():
        if count > 1:
            yield f"{file}: there are {count} {subtype} app partitions, and the bootloader knows only the last"


def flash_faults(table: PartitionTable, flash_size: int, fix: str = "shrink the partitions") -> list[EdgeError]:
    last = max(table.partitions, key=lambda each: each.end)
    what = f"{last.name} ends at {last.end:#x}, beyond the {show_size(flash_size)} of flash"
    return [EdgeError(what, where=last.where, fix=fix)] if last.end > flash_size else []


def fit(table: PartitionTable, size: int, exact: bool) -> tuple[list[EdgeError], list[str]]:
    """Return the errors and warnings for an image. As in ESP-IDF's check_sizes.py, it must fit one app partition."""
    image = f"the image ({'' if exact else 'about '}{size:,} bytes)"
    small = [each for each in table.apps if each.size < size]
    if small and len(small) == len(table.apps):
        best = max(small, key=lambda each: each.size)
        what = f"{image} is {size - best.size:,} bytes too large for the partition {best.name} ({best.size:,})"
        fix = f"enlarge {best.name} to {show_size(size + -size % APP_ALIGNMENT)}, or shrink the firmware"
        return [EdgeError(what, where=best.where, fix=fix)], []
    warnings = [f"{each.where}: {image} does not fit the partition {each.name} ({each.size:,})" for each in small]
    if not exact and any(0 <= each.size - size < APP_ALIGNMENT for each in table.apps):
        warnings.append(f"{image} is an estimate without padding, and may not fit; name the .bin file with --image")
    return [], warnings
