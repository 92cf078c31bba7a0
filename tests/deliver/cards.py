"""A project for a Cambricon card. Its model and the vendor's kit are mocks."""

import shutil
import subprocess

import numpy as np

from tests.backends.cambricon.cards import MOCKS
from tests.backends.cambricon.mocks import offline_model
from tests.projects import Project


def project_for_a_card(tmp_path):
    """Return the project, whose target is `card`, and the folder for NEUWARE_HOME."""
    project, neuware = Project(tmp_path / "project"), tmp_path / "neuware"
    project.write("targets/card.toml", 'board = "mlu270"\nmodels = ["m"]')
    (project / "models").mkdir()
    tensors = [("FLOAT32", [1, 1, 1, 2])]
    offline_model.write(project / "models/m", "MLU270", 4, tensors, tensors, np.ones((2, 3)))
    shutil.copytree(MOCKS / "neuware", neuware / "include")
    (neuware / "lib64").mkdir()
    library = [MOCKS / "neuware/cnrt.c", "-o", neuware / "lib64/libcnrt.so"]
    subprocess.run(["cc", "-shared", "-fPIC", "-Wl,-soname,libcnrt.so", *library], check=True)
    return project, neuware
