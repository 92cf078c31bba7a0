"""The option `--draw` of `infer`: draws a detector's boxes on copies of the user's pictures."""

from collections.abc import Callable, Sequence
from pathlib import Path

from PIL import ImageDraw, ImageFont

from build_rules.base.errors import EdgeError
from build_rules.base.text import counted
from build_rules.model.samples import images
from build_rules.model.samples.values import Array
from build_rules.project.model import Model

_COLOURS = ("#ffd60a", "#4cc9f0", "#ff70a6", "#80ed99", "#ff9f1c", "#c8b6ff")
_DRAWN_AS = (".png", ".jpg", ".jpeg", ".bmp")


def drawings(asked: Path, source: Path, files: Sequence[Path], model: Model) -> dict[Path, Path]:
    """Return the file to draw for each picture of `--input`. `asked` is that file, or a folder for them."""
    if not model.detect:
        raise EdgeError(f"{model.name} gives no boxes to draw", where="--draw", fix=f"add [detect] to {model.file}")
    if not (pictures := [file for file in files if file.suffix.lower() in images.SUFFIXES]):
        raise EdgeError("there is no picture to draw on", where="--draw", fix="give --input a picture")
    if asked.suffix.lower() not in images.SUFFIXES:
        root = source if source.is_dir() else source.parent
        names = {file: file.relative_to(root) for file in pictures}
        made = {
            file: asked / (name if name.suffix.lower() in _DRAWN_AS else f"{name}.png") for file, name in names.items()
        }
    elif len(pictures) == 1 and asked.suffix.lower() in _DRAWN_AS:
        made = {pictures[0]: asked}
    else:
        fix = f"name a folder; or for one picture, a file that ends in {', '.join(_DRAWN_AS)}"
        raise EdgeError(f"cannot draw {counted(len(pictures), 'picture')} as {asked}", where="--draw", fix=fix)
    if any(each.resolve().is_relative_to(source.resolve()) for each in made.values()):
        raise EdgeError("this would overwrite the input, or add to it", where="--draw", fix="choose another name")
    return made


def draw_boxes(picture: Path, boxes: Array, title: Callable[[Array], str], made: Path) -> None:
    image = images.read_image(picture).convert("RGB")
    pen, line = ImageDraw.Draw(image), max(max(image.size) // 300, 1)
    font = ImageFont.load_default(6 * line + 6)
    for box in boxes[::-1]:  # The best ends up on top.
        colour, (x0, x1), (y0, y1) = _COLOURS[int(box[5]) % len(_COLOURS)], sorted(box[0:4:2]), sorted(box[1:4:2])
        pen.rectangle((x0, y0, x1, y1), outline=colour, width=line)
        *_, right, bottom = pen.textbbox((x0 + line, y0), title(box), font)
        pen.rectangle((x0, y0, right + line, bottom + line), colour)
        pen.text((x0 + line, y0), title(box), "black", font)
    try:
        made.parent.mkdir(parents=True, exist_ok=True)
        image.save(made)
    except OSError as error:
        raise EdgeError(f"cannot write {made}: {error.strerror or error}", where="--draw") from None
