"""The action of `codegen:T` for Cambricon cards. It writes the C that runs each offline model through CNRT."""

import shutil
from pathlib import Path

import msgspec
import numpy as np

from build_rules.backends.cambricon.interface import OfflineModel
from build_rules.base.signature import ModelCode, c_prefix
from build_rules.compiler.processing.table import processing_in_c
from build_rules.model.c_interface.model_files import check_names, write_model
from build_rules.platforms.linux.needs import BoardLibrary, Needs, write_needs
from build_rules.platforms.toolchain.configure import c_string
from build_rules.project.model import Preprocessing

_TEMPLATES = Path(__file__).with_name("templates")


def generate(
    *,
    models: dict[str, Path],
    descriptions: dict[str, Path],
    signatures: dict[str, Path],
    folder: Path,
    preprocessing: dict[str, Preprocessing],
    kit: str,
) -> None:
    check_names(models)
    (folder / "models").mkdir()
    for name, model in models.items():
        offline = msgspec.json.decode(descriptions[name].read_bytes(), type=OfflineModel)
        inputs, outputs = (tuple(port.app for port in ports) for ports in (offline.inputs, offline.outputs))
        arena_bytes = sum(tensor.bytes for tensor in (*inputs, *outputs))
        code = ModelCode(name, inputs, outputs, arena_bytes, weight_bytes=model.stat().st_size)
        write_model(
            code,
            folder,
            templates=_TEMPLATES,
            context={"offline": offline},
            filters={"c_string": c_string, "item_bytes": lambda dtype: np.dtype(dtype).itemsize},
            weights=b"",
            processing=processing_in_c(code, signatures[name], preprocessing[name]),
        )
        shutil.copyfile(model, folder / "models" / f"{c_prefix(name)}.cambricon")
    for file in ("edge_cnrt.h", "edge_cnrt.c"):
        shutil.copyfile(_TEMPLATES / file, folder / file)
    write_needs(Needs(board_libraries=(BoardLibrary("libcnrt.so", kit=kit),)), folder)
