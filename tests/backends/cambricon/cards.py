"""What the tests of Cambricon's cards share."""

import shlex
import shutil
import sys
from pathlib import Path

from build_rules.tools import zig

MOCKS = Path(__file__).with_name("mocks")


def entering(folder, python=sys.executable, packages=""):
    """The settings that make the mocks the vendor's environment. Its entry, like docker, must be told the folder."""
    (folder / "tools").mkdir(parents=True)
    settings = f'PATH="{folder}:$PATH" PYTHONPATH="{MOCKS}:{packages}" CAFFE_HOME="{folder}"'
    scripts = {"python3": f'exec {shlex.quote(python)} -B "$@"', "enter": f'cd "$1" && shift && {settings} exec "$@"'}
    for name in ("caffe", "generate_quantized_pt"):
        scripts[f"tools/{name}"] = f'exec python3 "{MOCKS}/caffe/tool.py" {name} "$@"'
    for name, line in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{line}\n")
        (folder / name).chmod(0o755)
    return {"DOIT_EDGE_CAMBRICON": shlex.join([str(folder / "enter"), "{folder}"])}


def neuware(folder, arch):
    """The mock of libcnrt as the vendor's kit is laid out, and the settings that build with it and then find it."""
    for name in ("include", "lib64"):
        (folder / name).mkdir(parents=True)
    shutil.copy(MOCKS / "neuware/cnrt.h", folder / "include")
    library = ["-shared", "-fPIC", "-O1", "-s", "-Wl,-soname,libcnrt.so", "-o", folder / "lib64/libcnrt.so"]
    code, output = zig.run(["cc", "-target", f"{arch}-linux-gnu.2.23", MOCKS / "neuware/cnrt.c", *library])
    assert code == 0, output
    return {"NEUWARE_HOME": str(folder), "LD_LIBRARY_PATH": str(folder / "lib64")}
