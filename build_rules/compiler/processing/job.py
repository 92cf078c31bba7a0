"""What each part of the processing is told about its model, and how it renders its templates."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from build_rules.base.signature import ModelCode, Signature, c_prefix
from build_rules.base.templates import environment
from build_rules.model.c_interface.model_files import C_TYPES, comment, float_literal
from build_rules.model.c_interface.part import Part
from build_rules.model.samples.feed import Feed
from build_rules.model.samples.streams import Stream
from build_rules.project.model import Preprocessing

_TEMPLATES = Path(__file__).with_name("templates")
_KERNELS = Path(__file__).parents[1] / "c" / "templates"


@dataclass(frozen=True)
class Job:
    code: ModelCode
    source: Signature  # Of the model before the build quantised it.
    declared: Preprocessing
    feeds: Sequence[Feed]
    stream: Stream | None
    keeps_state: bool  # Whether the model does, from one window of the stream to the next.

    def render(self, name: str, *folders: Path, **values: object) -> Part:
        """Render `NAME.h.j2` and `NAME.c.j2`. They get `code`, `prefix`, and that in capitals as `P`."""
        jinja = environment(
            *folders, _TEMPLATES, _KERNELS, comment=comment, c_type=C_TYPES.get, float_literal=float_literal
        )
        prefix = c_prefix(self.code.name)
        values |= {"code": self.code, "prefix": prefix, "P": prefix.upper()}
        return Part(*(jinja.get_template(f"{name}.{end}.j2").render(values) for end in "hc"))
