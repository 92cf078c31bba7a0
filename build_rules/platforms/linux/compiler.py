"""Zig's Clang, aimed at a board's CPU and glibc."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.platforms.toolchain.families import take_prerequisites
from build_rules.platforms.toolchain.gcc import CXX_SUFFIXES, failure, refuse_strays, warnings_in
from build_rules.project.linux import Platform
from build_rules.tools import identity, zig

_NO_HEADER = "put it in the app's folder, name its folder under `include`, or set `sysroot`, in the target's file"


def target_flags(platform: Platform) -> list[str]:
    return ["-target", f"{platform.arch}-linux-gnu.{platform.glibc}"]


def search(option: str, folders: Iterable[Path]) -> list[str]:
    return [word for folder in folders for word in (option, str(folder))]


def compile_file(
    platform: Platform, source: Path, made: Path, flags: Sequence[str], cxx_headers: Sequence[Path] = ()
) -> list[str]:
    """Compile one file, and return its warnings. C++ has LLVM's library, unless given the headers of another."""
    made.parent.mkdir(parents=True, exist_ok=True)
    if source.suffix not in CXX_SUFFIXES:
        language = ["cc", *["-std=gnu17"] * (source.suffix == ".c")]
    elif cxx_headers:
        language = ["cc", "-std=gnu++17", *search("-I", cxx_headers)]
    else:
        language = ["c++", "-std=gnu++17"]
    # Neither __FILE__ nor the debug information may tell where this machine keeps things.
    homes = {name: Path(where[0]) for name, where in identity.prepared.items() if where}
    homes |= {zig.ZIG.name: homes[zig.ZIG.name].parent} if zig.ZIG.name in homes else {}
    rule = made.with_suffix(".d")
    code, output = zig.run(
        [
            *language,
            *target_flags(platform),
            f"-mcpu={platform.cpu.replace('-', '_')}",
            *("-O2", "-g0", "-fPIC", "-ffunction-sections", "-fdata-sections", "-fdebug-compilation-dir=."),
            *(f"-ffile-prefix-map={home}={name}" for name, home in homes.items()),
            *flags,
            *("-MMD", "-MF", rule),
            # A bare name that starts with one of these would be taken for an option, or for a file of options.
            *("-c", f"./{source}" if str(source).startswith(("-", "@")) else source, "-o", made),
        ]
    )
    if code != 0:
        raise _failure(platform, source, output)
    refuse_strays(source, take_prerequisites(rule), [Path(), *homes.values()])
    return warnings_in(output)


def _failure(platform: Platform, source: Path, output: str) -> EdgeError:
    if any(line.startswith("error: unknown CPU") for line in output.splitlines()):
        fix = "set `cpu` in the target's file to LLVM's name for it, such as cortex-a53 or x86-64"
        return EdgeError(f'the compiler knows no {platform.arch} CPU "{platform.cpu}"', fix=fix)
    return failure(source, output, {"file not found$": _NO_HEADER})
