"""Draws a recording's features and scores, and a detector's samples."""

import base64
import io
from collections.abc import Sequence

from PIL import Image, ImageOps

from build_rules.base.detection import Scene
from build_rules.base.recording import Sketch


def features_picture(sketch: Sketch) -> str:
    """Return a data URL. A spectrogram has its lowest band at the bottom, and a sensor its first column at the top."""
    grey = Image.frombytes("L", (sketch.width, len(sketch.features) // sketch.width), sketch.features)
    picture = ImageOps.colorize(ImageOps.flip(grey) if sketch.is_sound else grey, "#10103a", "#fff3b0", mid="#c0407a")
    picture.save(file := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def scene_picture(scene: Scene) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(scene.jpeg).decode()}"


def depths(values: Sequence[float], sketch: Sketch) -> list[float]:
    """How far from the top of the plot each score lies, from 0 to 1. The plot includes the scores 0 and 1."""
    shown = (0, 1, sketch.threshold or 0, *sketch.scores)
    return [round((max(shown) - value) / (max(shown) - min(shown)), 3) for value in values]
