"""Reads a file of `targets/` whose board runs Linux."""

import re
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.project.backends import BACKENDS, Backend, backend_named
from build_rules.project.document import Document
from build_rules.project.linux import FORMS, OLDEST_GLIBC, LinuxBoard, LinuxTarget, Platform
from build_rules.project.model import Model
from build_rules.project.schema import LinuxTargetFile
from build_rules.project.target_models import check_precision, common_fields


def load_linux_target(
    document: Document, board_name: str, board: LinuxBoard, models: Mapping[str, Model | EdgeError]
) -> LinuxTarget:
    file = replace(document.convert(LinuxTargetFile), board=board_name)
    typed = board.backend if file.backend is None else file.backend
    backend = document.choose(("backend",), f"{file.board} backend", typed, board.backends)
    _check_backend(document, file, board, backend)
    if file.libraries and (file.sysroot is None or file.app is None):
        fix = "set `app` and `sysroot`; or put the library's own file in the app's folder, and remove `libraries`"
        raise document.error(("libraries",), "`libraries` links an app of your own with those of a sysroot", fix)
    return LinuxTarget(
        **common_fields(document, file, backend, models),
        board=board,
        platform=_platform(document, file, board),
        sysroot=document.optional(file.sysroot, "sysroot"),
        libraries=file.libraries,
        backend=backend,
        flex=file.flex,
        mlu_cores=file.mlu_cores,
    )


def _check_backend(document: Document, file: LinuxTargetFile, board: LinuxBoard, backend: str) -> None:
    """Refuse the keys that the backend cannot honour, and name another backend of the board that can."""

    def advice(suits: Callable[[Backend], bool]) -> str:
        others = (name for name in board.backends if name in BACKENDS and suits(BACKENDS[name]))
        return next((f', or set backend = "{name}"' for name in others), "")

    record, subject = backend_named(backend, "linux"), f'backend "{backend}"'
    check_precision(document, file, backend, subject, advice(lambda other: file.precision in other.precisions))
    if file.flex and not record.flex:
        fix = "remove `flex`" + advice(lambda other: other.flex)
        raise document.error(("flex",), f"{subject} has no Flex operators", fix)
    if not record.uses_card or board.mlu is None:
        if file.mlu_cores:
            raise document.error(("mlu_cores",), f"{subject} uses no MLU", "remove `mlu_cores`")
    elif (file.mlu_cores or 0) > board.mlu.cores:
        what = f"the {board.mlu.version} has {board.mlu.cores} cores, not {file.mlu_cores}"
        raise document.error(("mlu_cores",), what, f"give at most {board.mlu.cores}")


def _platform(document: Document, file: LinuxTargetFile, board: LinuxBoard) -> Platform:
    given = {key: value for key in FORMS if (value := getattr(file, key)) is not None}
    for key, value in given.items():
        if key != "cpu" and file.sysroot is not None:
            raise document.error((key,), f"the sysroot tells the board's {key}", f"remove `{key}` or `sysroot`")
        form, example, command = FORMS[key]
        if not re.fullmatch(form, value):
            fix = f'write it like "{example}"; on the board, `{command}` prints it'
            raise document.error((key,), f'cannot read {key} = "{value}"', fix)
    if given.get("glibc", OLDEST_GLIBC) < OLDEST_GLIBC:
        raise document.error(("glibc",), f"cannot build for a glibc before {OLDEST_GLIBC}")
    return replace(board.linux, **given, cores=file.cores or board.linux.cores)
