"""`FLASHING.md`: how to put a release on a board with the vendor's tools alone."""

import shlex
from pathlib import Path

from build_rules.base.templates import environment
from build_rules.deliver.release.manifest import Manifest
from build_rules.platforms.devices.image import Image
from build_rules.project.linux import LinuxTarget
from build_rules.project.model import Target

FILE = "FLASHING.md"


def text_of(target: Target | LinuxTarget, manifest: Manifest, folder: Path) -> bytes:
    """`folder` holds the artifacts. Each flasher has a template of its name."""
    templates = environment(Path(__file__).with_name("templates"), quote=shlex.quote, hex=hex)
    is_flashed = isinstance(target, Target)
    template = templates.get_template(f"{target.board.flasher if isinstance(target, Target) else 'bundle'}.md.j2")
    image = Image.among([folder / "image.json"]).manifest if is_flashed else None
    return template.render(target=target, manifest=manifest, image=image).encode()
