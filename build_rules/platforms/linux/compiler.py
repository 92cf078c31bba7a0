"""Runs Zig's Clang for a board's CPU and glibc."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.platforms.toolchain.families import take_prerequisites
from build_rules.platforms.toolchain.gcc import CXX_SUFFIXES, failure, refuse_undeclared, warnings_in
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
    """Compile one file, and return its warnings. C++ uses LLVM's libc++, unless `cxx_headers` names libstdc++'s."""
    made.parent.mkdir(parents=True, exist_ok=True)
    if source.suffix not in CXX_SUFFIXES:
        language = ["cc", *["-std=gnu17"] * (source.suffix == ".c")]
    elif cxx_headers:
        language = ["cc", "-std=gnu++17", *search("-I", cxx_headers)]
    else:
        language = ["c++", "-std=gnu++17"]
    # Keep this machine's paths out of __FILE__ and the debug information.
    tool_folders = {name: Path(where[0]) for name, where in identity.prepared.items() if where}
    tool_folders |= {zig.ZIG.name: tool_folders[zig.ZIG.name].parent} if zig.ZIG.name in tool_folders else {}
    rule = made.with_suffix(".d")
    code, output = zig.run(
        [
            *language,
            *target_flags(platform),
            f"-mcpu={platform.cpu.replace('-', '_')}",
            *("-O2", "-g0", "-fPIC", "-ffunction-sections", "-fdata-sections", "-fdebug-compilation-dir=."),
            *(f"-ffile-prefix-map={home}={name}" for name, home in tool_folders.items()),
            *flags,
            *("-MMD", "-MF", rule),
            # Without "./", a name that starts with - or @ would be read as an option or as a file of options.
            *("-c", f"./{source}" if str(source).startswith(("-", "@")) else source, "-o", made),
        ]
    )
    if code != 0:
        raise _failure(platform, source, output)
    refuse_undeclared(source, take_prerequisites(rule), [Path(), *tool_folders.values()])
    return warnings_in(output)


def _failure(platform: Platform, source: Path, output: str) -> EdgeError:
    if any(line.startswith("error: unknown CPU") for line in output.splitlines()):
        fix = "set `cpu` in the target's file to LLVM's name for it, such as cortex-a53 or x86-64"
        return EdgeError(f'the compiler knows no {platform.arch} CPU "{platform.cpu}"', fix=fix)
    return failure(source, output, {"file not found$": _NO_HEADER})
