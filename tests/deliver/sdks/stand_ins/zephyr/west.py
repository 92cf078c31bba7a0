import argparse
import configparser
import shutil
import subprocess
import sys
from pathlib import Path

words = sys.argv[1:]
if words[0] in ("topdir", "config"):
    top = next((folder for folder in (Path.cwd(), *Path.cwd().parents) if (folder / ".west").is_dir()), None)
    config = configparser.ConfigParser()
    config.read([top / ".west/config"] if top else [])
    answer = top if words[0] == "topdir" else config.get(*words[1].split("."), fallback=None)
    sys.exit(print(answer) if answer else "ERROR: it is unset, or this is no workspace")

from elftools.elf.elffile import ELFFile  # noqa: E402 (it is slow to load)

end = words.index("--") if "--" in words else len(words)
parser = argparse.ArgumentParser()
parser.add_argument("command", choices=["build"])
parser.add_argument("-b", required=True)
parser.add_argument("-d", type=Path, required=True)
parser.add_argument("-p", choices=["auto", "always", "never"])
parser.add_argument("--sysbuild", action=argparse.BooleanOptionalAction)
parser.add_argument("source")
arguments = parser.parse_intermixed_args(words[:end])
build, out = arguments.d, arguments.d / "zephyr"

configure = words[end:] or not (build / "CMakeCache.txt").exists()
if configure and subprocess.call(["cmake", "-S", arguments.source, "-B", build, *words[end + 1 :]]):
    sys.exit(1)
(out / ".config").write_text(f'CONFIG_SOC="{arguments.b.partition("_")[0]}"\n')
(out / "runners.yaml").write_text(
    "config:\n  elf_file: zephyr.elf\n  bin_file: zephyr.bin\nargs:\n  esp32:\n    - --esp-app-address=0x1000\n"
)
if subprocess.call(["cmake", "--build", build]):
    sys.exit(1)
shutil.copyfile(out / "zephyr_pre0.map", out / "zephyr.map")
with open(out / "zephyr.elf", "rb") as stream:
    (out / "zephyr.bin").write_bytes(b"".join(each.data() for each in ELFFile(stream).iter_segments("PT_LOAD")))
