"""What the tests of Cambricon's cards share."""

import shlex
import sys
from pathlib import Path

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
