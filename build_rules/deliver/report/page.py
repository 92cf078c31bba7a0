"""Renders the report as HTML.

All data is in the markup, where it is escaped. The script holds no data, and only adds sorting and filtering.
"""

import base64
import hashlib
import itertools
from pathlib import Path

from markupsafe import Markup
from msgspec import Struct

from build_rules.base.duration import milliseconds
from build_rules.base.templates import environment
from build_rules.base.text import printable
from build_rules.deliver.compare.tables import View
from build_rules.deliver.report import sketches, treemap
from build_rules.deliver.report.lanes import lanes
from build_rules.deliver.report.memory import Memory
from build_rules.deliver.report.models import Model
from build_rules.deliver.report.verified import Verified
from build_rules.deliver.tasks import Task

_TEMPLATES = Path(__file__).with_name("templates")


class Page(Struct, frozen=True, kw_only=True):
    target: str
    about: list[str]  # The board, the clock and the like.
    written: str
    is_linux: bool = False
    memory: Memory
    models: list[Model]
    tasks: list[Task]
    verified: Verified | None = None
    on_board: Verified | None = None
    compared: View | None = None
    warnings: list[str] = []


def render(page: Page) -> str:
    jinja = environment(_TEMPLATES, n=_number, share=_share, css="{:.4%}".format, size=_size, ms=milliseconds)
    jinja = jinja.overlay(autoescape=True, finalize=_visible, keep_trailing_newline=False)
    jinja.globals |= {"tiles": treemap.tiles, "aspect": treemap.ASPECT, "ticks": _ticks}
    jinja.globals |= {"features_picture": sketches.features_picture, "depths": sketches.depths}
    jinja.globals["scene_picture"] = sketches.scene_picture
    style, script = ((_TEMPLATES / name).read_text(encoding="utf-8") for name in ("page.css", "page.js"))
    return jinja.get_template("page.html.j2").render(
        page=page,
        lanes=lanes({task.name: task.needs for task in page.tasks}),
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _visible(value: object) -> object:
    """Escape the characters of a name that are invisible, or that would reverse the direction of the text."""
    return "\n".join(map(printable, value.split("\n"))) if type(value) is str else value


def _number(value: int | None) -> str:
    return "" if value is None else f"{value:,}"


def _share(value: float) -> str:
    """Format a percentage. Only an exact 0 or 1 is shown as 0.0% or 100.0%."""
    text = f"{value:.1%}"
    if text == "100.0%" and value != 1:
        return ">99.9%" if value < 1 else ">100%"
    return "<0.1%" if text == "0.0%" and value else text


def _size(count: int) -> str:
    for unit, name in ((1 << 20, "MiB"), (1 << 10, "KiB")):
        if count >= unit:
            return f"{count / unit:,.1f}".removesuffix(".0") + f" {name}"
    return f"{count} B"


def _ticks(end: int, most: int, binary: bool = False) -> range:
    """Return at most `most` round numbers below `end`, for an axis."""
    gaps = (gap for n in itertools.count() for gap in ([2**n] if binary else [10**n, 2 * 10**n, 5 * 10**n]))
    return range(0, end, next(gap for gap in gaps if gap * most >= end))
