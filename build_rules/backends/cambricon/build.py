"""Checks an offline model against its target's card, and writes it with its description."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from build_rules.backends.cambricon import interface
from build_rules.backends.cambricon.interface import OfflineModel
from build_rules.backends.cambricon.twins import Twins, read_twins
from build_rules.base.errors import EdgeError
from build_rules.base.json_file import json_bytes
from build_rules.base.result import Result
from build_rules.base.signature import Signature
from build_rules.model.sniff import refuse_placeholder
from build_rules.project.linux import Mlu
from build_rules.project.model import Preprocessing

_MAGIC = b"\x7fMEF"


@dataclass(frozen=True)
class Files:
    """The two files that the vendor's compiler writes."""

    model: Path
    twins: Path


def adopt(
    *, source: Path, twins: Path, card: Mlu, cores: int | None, preprocessing: Preprocessing, **outputs: Path
) -> Result:
    """Check and copy an offline model that the user compiled."""
    files = Files(source, twins)
    offline = interface.like_card(checked_twins(files, card, cores, source.as_posix()), preprocessing)
    summary = publish(files, offline, **outputs)
    if read_twins(twins).core_version:
        return Result(summary)
    warning = f"{twins.name} names no core version, so only the board can tell that the model is for the {card.version}"
    return Result(summary, (warning,))


def checked_twins(files: Files, card: Mlu, cores: int | None, where: str) -> Twins:
    """Read the twins file, and check it against the card. `cores` is the target's `mlu_cores`, if that is set."""
    if not refuse_placeholder(files.model).startswith(_MAGIC):
        raise EdgeError("this is not a Cambricon offline model", where=where, fix="copy or compile it again")
    refuse_placeholder(files.twins)
    twins = read_twins(files.twins)
    if twins.core_version and card.version not in twins.core_version.upper():
        what = f"the offline model is for the {twins.core_version}, and the board has an {card.version}"
        raise EdgeError(what, where=where, fix=f"compile it with the core version {card.version}")
    if twins.cores > card.cores:
        what = f"the offline model needs {twins.cores} cores, and the {card.version} has {card.cores}"
        raise EdgeError(what, where=where, fix=f"compile it with a core number of at most {card.cores}")
    if cores and twins.cores > cores:
        what = f"the offline model needs {twins.cores} cores, and the target has mlu_cores = {cores}"
        raise EdgeError(what, where=where, fix=f"compile it with a core number of {cores}, or remove `mlu_cores`")
    return replace(twins, core_version=card.version)


def publish(files: Files, offline: OfflineModel, *, model: Path, description: Path, signature: Path) -> str:
    """Write the step's outputs, and return a summary."""
    shutil.copyfile(files.model, model)
    description.write_bytes(json_bytes(offline))
    inputs, outputs = (tuple(port.app for port in ports) for ports in (offline.inputs, offline.outputs))
    signature.write_bytes(json_bytes(Signature(inputs, outputs, "int8", (), (0.0,) * len(outputs))))
    lines = [f"{model.name}: {model.stat().st_size:,} bytes, on {offline.cores} core{'s' * (offline.cores > 1)}"]
    for role, ports in (("input", offline.inputs), ("output", offline.outputs)):
        lines += [
            f"{role} {index}: {port.app.dtype} {list(port.app.shape)};"
            f" on the card {port.card.dtype} {list(port.card.shape)}"
            for index, port in enumerate(ports)
        ]
    return "\n".join(lines)
