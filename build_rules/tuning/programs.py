"""The actions that build the programs which tuning measures."""

import hashlib
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from build_rules.base.outline import OutlinedCode, read_code
from build_rules.base.signature import SelfTest, Tensor, c_prefix
from build_rules.platforms.toolchain import configure
from build_rules.platforms.toolchain.compile import compile_model
from build_rules.rules.tune import Space

if TYPE_CHECKING:
    from build_rules.compiler.plan.schedules import Tunable

TRIALS = "trials"  # The name of the model that holds a batch of one-kernel programs.
DIGEST_WORDS = 24  # These words and the overrun flag fit in one frame of the serial protocol.

_TEMPLATES = Path(__file__).with_name("templates")
# A worker process gets hundreds of trials of one model, so it keeps the model's kernels between them.
_tunables: dict[tuple[bytes, Space], dict[str, "Tunable"]] = {}


def compile_trial(
    *,
    model: Path,
    headers: list[Path],
    objects: Path,
    description: Path,
    name: str,
    key: str,
    schedule: dict[str, int],
    space: Space,
    toolchain: str,
    flags: str,
    model_flags: str,
) -> None:
    """Compile one kernel of a model with one schedule. The result is a model called `name`."""
    # Imported here, since the tuner's own process reads this module's constants and needs no TVM.
    from build_rules.backends.tvm.codegen import generate_trial
    from build_rules.tuning.codegen import tunables_of

    identity = (hashlib.sha256(model.read_bytes()).digest(), space)
    if identity not in _tunables:
        _tunables[identity] = {each.key: each for each in tunables_of(model, space)}
    folder = Path("generated")
    folder.mkdir()
    code = generate_trial(name, _tunables[identity][key], schedule, folder, space.isa, space.prefer)
    description.write_bytes(msgspec.json.encode(code))
    sharing = f"-D{name}_arena={TRIALS}_arena -D{name.upper()}_ARENA_PLACE=__attribute__((weak))"
    files = [folder / f"{name}.c", folder / f"{name}_weights.S", *headers]
    compile_model(
        files=files, objects=objects, toolchain=toolchain, flags=flags, model_flags=f"{model_flags} {sharing}"
    )


def compile_batch(
    *, descriptions: list[Path], codegen: Path, selftest: Path, objects: Path, toolchain: str, flags: str
) -> None:
    """Build a model that runs any of these programs on request, and the description that the built-in app needs."""
    codes = [read_code(each) for each in descriptions]
    source = codegen / f"{TRIALS}.c"
    configure.render(_TEMPLATES / "trials.c.j2", source, codes=codes, digest_words=DIGEST_WORDS)
    shutil.copy(_TEMPLATES / "trials.h", codegen)
    compile_model(files=[source], objects=objects, toolchain=toolchain, flags=flags, model_flags="-O2")

    request, digest = Tensor("request", "int32", (2,)), Tensor("digest", "int32", (1 + DIGEST_WORDS,))
    (codegen / f"{TRIALS}.json").write_bytes(msgspec.json.encode(OutlinedCode(TRIALS, (request,), (digest,), 0, 0)))
    (selftest / "selftest.json").write_bytes(msgspec.json.encode(SelfTest((0,), "zeros", classifier=False)))
    (selftest / "input_0.bin").write_bytes(bytes(request.bytes))
    (selftest / "output_0.bin").write_bytes(bytes(digest.bytes))


def add_layer_times(*, plain: Path, folder: Path, models: list[str]) -> None:
    """Copy a Linux target's generated code, and make it print the time of each layer."""
    shutil.copytree(plain, folder, dirs_exist_ok=True)
    most = 1
    for prefix in map(c_prefix, models):
        source = folder / f"{prefix}.c"
        source.write_bytes(b"#define EDGE_LAYER_HOOK edge_layer_passed\n" + source.read_bytes())
        most = max(most, len(read_code(folder / f"{prefix}.json").layers))
    hook = _TEMPLATES / "edge_layer_times.c"
    (folder / hook.name).write_bytes(f"#define EDGE_MOST_LAYERS {most}\n".encode() + hook.read_bytes())
