"""`FLASHING.md`: how to put a release on a board with the vendor's tools alone."""

import shlex
from importlib import resources
from pathlib import Path

from build_rules.base.templates import environment
from build_rules.deliver.release.manifest import Manifest
from build_rules.platforms import catalog
from build_rules.platforms.devices.image import Image
from build_rules.project.linux import LinuxTarget
from build_rules.project.target import Target

FILE = "FLASHING.md"


def text_of(target: Target | LinuxTarget, manifest: Manifest, folder: Path) -> bytes:
    """`folder` holds the artifacts. The steps come from flashing.md.j2, in the package of the flasher's `write`."""
    package, image = "build_rules.platforms.linux", None
    if isinstance(target, Target):
        package = catalog.flasher(target.board).write.partition(":")[0].rpartition(".")[0]
        image = Image.among([folder / "image.json"]).manifest
    jinja = environment(Path(__file__).parent, Path(str(resources.files(package))), quote=shlex.quote, hex=hex)
    return jinja.get_template("page.md.j2").render(target=target, manifest=manifest, image=image).encode()
