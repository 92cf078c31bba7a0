"""A project with a K210 target, "k", and its firmware in this process's own emulator."""

import contextlib
import json

import numpy as np

from build_rules.platforms.devices import bench
from build_rules.platforms.devices.connection import open_device
from build_rules.platforms.devices.image import Image
from build_rules.project.load import load_project
from build_rules.rules.image import hardware, image_files
from tests.projects import Project


class K210Project(Project):
    def target(self, models, more="", name="k"):
        self.write(f"targets/{name}.toml", f'board = "k210"\nmodels = {json.dumps(models)}\n{more}')
        return self

    def infer(self, columns, *flags):
        """Through `infer:k`. Both sides have an array of samples for each tensor, and outputs are flat."""
        np.savez(self / "x.npz", **{f"input_{index}": column for index, column in enumerate(columns)})
        self.doit("infer:k", "--input", "x.npz", "--output", "y.npz", *flags)
        saved = np.load(self / "y.npz")
        return [saved[key].reshape(len(columns[0]), -1) for key in saved if key.startswith("output_")]

    def built(self, name="k"):
        """The target's Hardware, and the files of its image."""
        with contextlib.chdir(self.folder):
            target = next(each for each in load_project([]).targets if each.name == name)
        return hardware(target), [self / file for file in image_files(target)]

    def device(self, name="k", **options):
        return open_device(*self.built(name), None, print, **options)

    def boot(self, name="k", exact_uart=False):
        hardware, files = self.built(name)
        flash = bench.as_written(Image.among(files), hardware.board)
        return bench.boot(flash, hardware.board, exact_uart=exact_uart)
