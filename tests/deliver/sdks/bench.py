"""A project that builds with the stand-ins for ESP-IDF and Zephyr."""

import os
import sys
from pathlib import Path

from tests.projects import Project

STAND_INS = Path(__file__).with_name("stand_ins")
MAIN = """
    #include "digits.h"
    volatile char frame[{size}];
    int {entry}(void) {{ frame[0] = 1; return digits_run(); }}
"""


class Bench(Project):
    """A project with the digits model, and with the stand-ins in its environment."""

    installed = True

    def __init__(self, folder):
        super().__init__(folder)
        self.add_example()
        (self / "targets/esp32.toml").unlink()

    def environment(self, **extra):
        found = {
            "IDF_PATH": str(STAND_INS / "esp-idf"),
            "IDF_PYTHON_ENV_PATH": sys.prefix,
            "STAND_IN_PYTHON": sys.executable,
            "ZEPHYR_BASE": str(STAND_INS / "zephyr"),
            "PATH": f"{STAND_INS / 'zephyr/bin'}{os.pathsep}{os.environ['PATH']}",
        }
        return super().environment(**(found if self.installed else {"IDF_PATH": ""}) | extra)

    def target(self, sdk, more="", board="esp32"):
        self.write("targets/t.toml", f'board = "{board}"\nmodels = ["digits"]\nsdk = "{sdk}"\n{more}')

    def app(self, sdk, size, lines=""):
        """Write an application with `size` bytes of its own in RAM."""
        if sdk == "zephyr":
            build = "find_package(Zephyr REQUIRED HINTS $ENV{ZEPHYR_BASE})\nproject(mine)\n"
            build += "target_sources(app PRIVATE main/main.c)"
        else:
            build = "include($ENV{IDF_PATH}/tools/cmake/project.cmake)\nproject(mine)"
            self.write("my app/main/CMakeLists.txt", "idf_component_register(SRCS main.c)")
        self.write("my app/CMakeLists.txt", f"cmake_minimum_required(VERSION 3.20)\n{lines}\n{build}\n")
        self.write("my app/main/main.c", MAIN.format(size=size, entry="main" if sdk == "zephyr" else "app_main"))

    @property
    def log(self):
        return (self / "build/logs/firmware-t.log").read_text()

    @property
    def regions(self):
        return {region["name"]: region for region in self.json("build/t/memory.json")["regions"]}
