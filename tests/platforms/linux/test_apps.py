"""A user's own app: its libraries, its mistakes, and a sysroot."""

import shutil
import subprocess
from pathlib import Path

import pytest

from build_rules.base.errors import EdgeError
from build_rules.platforms.linux.compile import compile_app
from build_rules.platforms.linux.link import link
from build_rules.platforms.linux.manifest import read_manifest
from build_rules.project.firmware import SHIPPED
from build_rules.project.linux import host_arch
from build_rules.tools import identity
from build_rules.tools.zig import ZIG

pytestmark = pytest.mark.slow

APP = """
    #include <cstdio>
    #include "digits.h"
    #include "edge.h"
    extern "C" { int from_source(), from_library(); }

    int main() {
        char word[9] = "";
        std::scanf("%8s", word);
        std::printf("%s %d %d %d %d %s\\n", word, digits_run(), from_source(), from_library(), edge_threads(),
                    edge_build_id());
    }
"""
GREETER = """
    #include <string>
    std::string greeting(const std::string &name);
"""


def shared_library(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    compiler = ["c++", "-xc++"] if "std::" in source else ["cc", "-xc"]
    subprocess.run(
        [*compiler, "-", "-xnone", "-shared", "-fPIC", "-o", path, *flags], input=source.encode(), check=True
    )


def link_app(built, platform):
    """Compile app/ in the working folder, and link it with the runtime and the model in the folder `built`."""
    own, headers = Path("objects"), [built / "codegen/digits.h"]
    compile_app(
        app=Path("app"), include=[], runtime=SHIPPED / "linux/runtime", headers=headers, objects=own, platform=platform
    )
    objects = [built / "objects/runtime", built / "objects/models", own]
    link(objects=objects, elf=Path("elf"), map_file=Path("map"), platform=platform, runtimes=[], kits=[], libraries=[])


@pytest.fixture(scope="module")
def project(pc, tmp_path_factory):
    return pc.twin(tmp_path_factory.mktemp("apps") / "project")


@pytest.fixture(autouse=True)
def _no_app(project):
    shutil.rmtree(project / "app", ignore_errors=True)
    project.set_target('app = "../app"')


def test_an_app_ships_with_its_libraries_and_beside_the_built_in_program(project):
    project.write("app/main.cpp", APP)
    project.write("more/used.c", "int from_source(void) { return 4; }")
    project.write("more/unused.c", "int absent(void);\nint main(void) { return absent(); }")
    shared_library(project / "more/libmine.so", "int from_library(void) { return 5; }", "-Wl,-soname,libmine.so.1")
    # Nothing refers to this one, and it has no soname.
    shared_library(
        project / "app/libkept.so",
        'int puts(const char *);\n__attribute__((constructor)) static void f(void) { puts("kept"); }',
    )
    project.set_target('app = "../app"\ninclude = ["../more"]')

    assert "self-test passed" in project.doit("flash:t", "verify:t", "--port", "board")
    report, manifest = project.json("build/t/verify.json"), read_manifest(project.bundle)
    assert (report["ran_on"], report["firmware"]) == ("board", "harness")
    assert report["models"]["digits"]["microseconds"] is not None
    names = ["libjpeg-turbo", "libpng", "zlib", "libkept.so", "libmine.so.1"]
    assert [library.name for library in manifest.libraries] == names
    with open(project.write("typed", "hello\n")) as keyboard:
        output = project.doit("monitor:t", "--port", "board", stdin=keyboard)
    assert f"kept\n   hello 0 4 5 3 {manifest.build_id}\n" in output


def test_a_path_of_the_build_machine_fails_the_check_and_removes_the_bundle(project):
    project.write("app/main.c", "int main(void) { return 0; }")
    shared_library(project / "app/libmine.so", "int f(void) { return 5; }", "-Wl,-rpath,/home/me/lib")
    project.write("build/t/bundle/stale", "")
    assert "lib/libmine.so has /home/me/lib in its RPATH" in project.fails("image:t")
    assert not project.json("build/t/memory.json")["ok"]
    assert not project.bundle.exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("#include <zlib.h>", "app/main.c:1: 'zlib.h' file not found"),
        ('#include "/usr/include/alloca.h"\nint main(void) {}', "it reads /usr/include/alloca.h, whose changes"),
        ("int f(void);\nint main(void) { return f(); }", "app/main.c:2: `f` is used but not defined"),
        ("int digits_run(void) { return 0; }\nint main(void) {}", "app/main.c:1: `digits_run` is defined here and at"),
        ("int f;", "the app has no main function"),
    ],
)
def test_a_mistake_is_placed(pc, tmp_path, monkeypatch, source, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(identity.prepared, ZIG.name, ZIG.prepare(tmp_path / "log", print))
    Path("app").mkdir()
    Path("app/main.c").write_text(source)
    with pytest.raises(EdgeError) as caught:
        link_app(pc / "build/t", read_manifest(pc.bundle).platform)
    assert message in str(caught.value)


def test_a_library_for_another_machine_is_named(project, arm):
    project.write("app/main.c", "int main(void) { return 0; }")
    project.write("app/libother.so", (arm.bundle / "bin/edge").read_bytes())
    assert f"app/libother.so: this is built for aarch64, and the board is {host_arch()}" in project.fails("firmware:t")


def test_a_sysroot_gives_the_versions_the_headers_and_the_libraries(project, tmp_path):
    """It is made of this machine's glibc and libstdc++, with an absolute link such as a copied root has."""
    root, triplet = tmp_path / "root", f"{host_arch()}-linux-gnu"
    lib = root / "usr/lib" / triplet
    shared_library(
        lib / "libgreet.so.2",
        f'{GREETER}std::string greeting(const std::string &name) {{ throw "hi " + name; }}',
        "-Wl,-soname,libgreet.so.2",
    )
    (lib / "libgreet.so").symlink_to(f"/usr/lib/{triplet}/libgreet.so.2")
    for name in (
        "libc.so.6",
        "libm.so.6",
        "libstdc++.so.6",
        "libgcc_s.so.1",
        *(file.name for file in Path("/usr/lib", triplet).glob("ld-linux*")),
    ):
        shutil.copy(f"/usr/lib/{triplet}/{name}", lib)
    for folder in ("usr/include/c++", f"usr/include/{triplet}/c++"):
        shutil.copytree(f"/{folder}", root / folder)
    (root / "usr/include/greet.h").write_text(GREETER)
    body = 'try { greeting("you"); } catch (const std::string &thrown) { std::cout << thrown << NUMBER; }'
    project.write("app/main.cc", f"#include <iostream>\n#include <greet.h>\nint main() {{ {body} }}")
    project.set_target(f'app = "../app"\nsysroot = "{root}"\nlibraries = ["greet"]')

    assert "undeclared identifier 'NUMBER'" in project.fails("_compile:t:app")
    (root / "usr/include/greet.h").write_text(f"{GREETER}\n#define NUMBER 2\n")
    project.doit("image:t")
    manifest = read_manifest(project.bundle)
    assert f"glibc {manifest.platform.glibc}\n" == subprocess.check_output(["getconf", "GNU_LIBC_VERSION"], text=True)
    assert {"libgreet.so.2", "libstdc++.so.6"} < set(manifest.board_libraries)
    assert subprocess.check_output([project.bundle / "bin/app"], env={"LD_LIBRARY_PATH": lib}) == b"hi you2"

    project.set_target(f'app = "../app"\nsysroot = "{root}"\nlibraries = ["gret"]')
    assert 'unknown library "gret"; did you mean "greet"?' in project.fails("image:t")
