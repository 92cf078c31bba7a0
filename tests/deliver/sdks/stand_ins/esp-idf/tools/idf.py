import argparse
import hashlib
import json
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

from elftools.elf.elffile import ELFFile

if not sys.flags.utf8_mode and sys.getfilesystemencoding() != "utf-8":
    os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.argv])  # ESP-IDF's files are UTF-8 in any locale.

parser = argparse.ArgumentParser()
parser.add_argument("-C", type=Path, required=True)
parser.add_argument("-B", type=Path, required=True)
parser.add_argument("-D", action="append")
parser.add_argument("action", choices=["build"])
arguments = parser.parse_args()
build, given = arguments.B, dict(each.split("=", 1) for each in arguments.D)

config = Path(given.get("SDKCONFIG", arguments.C / "sdkconfig"))
if not (build / "CMakeCache.txt").exists():
    (build / "config").mkdir(parents=True, exist_ok=True)
    if not config.exists():
        config.write_text("".join(Path(file).read_text() for file in given["SDKCONFIG_DEFAULTS"].split(";")))
    chosen = [f"CONFIG_IDF_TARGET_{given['IDF_TARGET'].upper()}", *re.findall(r"(\w+)=y", config.read_text())]
    (build / "config/sdkconfig.h").write_text("".join(f"#define {name} 1\n" for name in chosen))
    definitions = [f"-D{each}" for each in ("ESP_PLATFORM=1", *arguments.D)]
    if subprocess.call(["cmake", "-S", arguments.C, "-B", build, *definitions]):
        sys.exit(2)
if subprocess.call(["cmake", "--build", build]):
    sys.exit(2)

elf = build / json.loads((build / "project_description.json").read_text())["app_elf"]
with open(elf, "rb") as stream:
    app = b"\xe9" + b"".join(segment.data() for segment in ELFFile(stream).iter_segments("PT_LOAD"))
size = 1 << 20
if custom := re.search(r'CUSTOM_FILENAME="(.*)"', config.read_text()):
    size = int(re.search(r"(\d+)K", Path(custom[1]).read_text())[1]) << 10
entry = struct.pack("<2sBBLL16sL", b"\xaa\x50", 0, 0, 0x10000, size, b"factory", 0)
table = (entry + b"\xeb\xeb".ljust(16, b"\xff") + hashlib.md5(entry).digest()).ljust(0xC00, b"\xff")
boot_offset = "0x1000" if given["IDF_TARGET"] == "esp32" else "0x0"
files = {
    "bootloader": (boot_offset, "bootloader/bootloader.bin", b"a stand-in for the bootloader..."),
    "app": ("0x10000", f"{elf.stem}.bin", app),
    "partition-table": ("0x8000", "partition_table/partition-table.bin", table),
}
listed = {role: {"offset": offset, "file": file, "encrypted": "false"} for role, (offset, file, _) in files.items()}
for _, file, content in files.values():
    (build / file).parent.mkdir(exist_ok=True)
    (build / file).write_bytes(content)
flash_files = {offset: file for offset, file, _ in files.values()}
(build / "flasher_args.json").write_text(json.dumps({"flash_files": flash_files, **listed}))
if len(app) > size:
    sys.exit(f"Error: app partition is too small for binary {elf.stem}.bin size {len(app):#x}:")
