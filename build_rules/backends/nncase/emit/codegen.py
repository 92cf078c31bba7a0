"""The action of `codegen:T` for the backend `nncase`. It writes each kmodel as C, a header and a file of weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from build_rules.backends.nncase.emit.kpu import Convolution, Transfer
from build_rules.backends.nncase.emit.loops import CpuLayer
from build_rules.backends.nncase.emit.program import Program, Work, build_program
from build_rules.backends.nncase.placement import Layer, Placement
from build_rules.backends.refusals import naming_users_file
from build_rules.base.errors import EdgeError
from build_rules.base.result import Result
from build_rules.base.signature import KmodelInterface, ModelCode
from build_rules.compiler.processing.table import processing_in_c
from build_rules.model.c_interface.model_files import check_names, write_model
from build_rules.model.c_interface.part import NO_PART, Part
from build_rules.model.convert.kmodel.container import read_kmodel
from build_rules.model.convert.kmodel.kpu_layer import ACTIVATION_ALIGNMENT
from build_rules.project.model import Preprocessing


class _Placements(msgspec.Struct):
    models: dict[str, Placement]


@dataclass(frozen=True)
class _NamedWork:
    work: Work
    name: str  # In C.
    title: str  # In the model.

    @property
    def kind(self) -> str:
        return type(self.work).__name__


def generate(
    *,
    kmodels: dict[str, Path],
    interfaces: dict[str, Path],
    placement: Path,
    sources: dict[str, Path],
    folder: Path,
    preprocessing: dict[str, Preprocessing],
) -> Result:
    """Each dict is by model name. `placement` has the names of the layers, which a kmodel does not keep."""
    check_names(kmodels)
    placed = msgspec.json.decode(placement.read_bytes(), type=_Placements).models
    lines = []
    for name, path in kmodels.items():
        interface = msgspec.json.decode(interfaces[name].read_bytes(), type=KmodelInterface)
        with naming_users_file(path, preprocessing[name]):
            program = build_program(read_kmodel(path.read_bytes()))
            code = describe(name, interface, program)
        processing = processing_in_c(code, sources[name], preprocessing[name])
        write_c(code, program, folder, placed[name].layers or (), processing)
        on_kpu, on_cpu = (sum(isinstance(work, kind) for work in program.work) for kind in (Convolution, CpuLayer))
        lines.append(
            f"{name}: {on_kpu} KPU and {on_cpu} CPU layers, arena {code.arena_bytes:,} bytes,"
            f" weights {code.weight_bytes:,} bytes, KPU RAM {program.memory.kpu_bytes:,} bytes"
        )
    return Result(summary="\n".join(lines))


def describe(name: str, interface: KmodelInterface, program: Program) -> ModelCode:
    described = [[(each.dtype, each.shape) for each in side] for side in (interface.inputs, interface.outputs)]
    if described != [[(each.dtype, each.shape) for each in side] for side in (program.inputs, program.outputs)]:
        raise EdgeError("the kmodel's inputs and outputs are not those of its description", fix="build it again")
    return ModelCode(name, interface.inputs, interface.outputs, program.memory.arena_bytes, len(program.memory.weights))


def write_c(
    code: ModelCode, program: Program, folder: Path, layers: Sequence[Layer] = (), processing: Part = NO_PART
) -> None:
    titles = _titles(program.work, layers)
    steps = [_NamedWork(work, f"{work.operator}_{at}", titles.get(at, "")) for at, work in enumerate(program.work)]
    statements = {loop.statement for work in program.work if isinstance(work, CpuLayer) for loop in work.loops}
    write_model(
        code,
        folder,
        templates=Path(__file__).with_name("templates"),
        context={"program": program, "steps": steps, "statements": statements},
        weights=bytes(program.memory.weights),
        weight_alignment=ACTIVATION_ALIGNMENT,
        processing=processing,
    )


def _titles(work: Sequence[Work], layers: Sequence[Layer]) -> Mapping[int, str]:
    """Return the layers' names by index in `work`. `layers` has the same order, but no transfers or copies."""
    listed = [at for at, each in enumerate(work) if not isinstance(each, Transfer) and each.operator != "kpu_copy"]
    if [isinstance(work[at], Convolution) for at in listed] != [layer.device == "KPU" for layer in layers]:
        return {}
    return {at: layer.title for at, layer in zip(listed, layers, strict=True)}
