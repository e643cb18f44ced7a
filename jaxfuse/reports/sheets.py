"""Pictures in rows and columns across a page, each with its enlarged crop below it."""

import itertools
import textwrap
from typing import Any, NamedTuple

import cv2
import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from jaxfuse.images.arrays import Pixels
from jaxfuse.reports.figures import PAGE
from jaxfuse.reports.text import one_line

_MOST_ACROSS = 6
_DPI = 200
# In the sheet's pixels: between pictures, a line of text, one of its letters, and a colour bar.
_GAP, _LINE, _LETTER, _BAR = 6, 25, 12, 100
# A picture is drawn no taller than this many times the width of its column.
_TALLEST = 1.5
_RED = 255, 0, 0

# Left, top, width and height, in pixels.
Crop = tuple[int, int, int, int]


class Scene(NamedTuple):
    name: str
    # By title, all of one size: 8-bit grey or RGB, or floats for the sheet's scale.
    pictures: dict[str, np.ndarray]
    crop: Crop | None = None


class Scale(NamedTuple):
    """For values from 0 to 1."""

    colours: str
    label: str


def resized(image: np.ndarray, zoom: float) -> np.ndarray:
    size = [max(1, round(length * zoom)) for length in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def _fitted(picture: np.ndarray, width: int, scale: Scale | None) -> tuple[Pixels, float]:
    zoom = min(width / picture.shape[1], _TALLEST * width / len(picture))
    small = resized(picture, zoom)
    if scale:
        small = matplotlib.colormaps[scale.colours](small, bytes=True)[..., :3]
    return (np.dstack([small] * 3) if small.ndim == 2 else small), zoom


def _panel(picture: np.ndarray, crop: Crop | None, width: int, scale: Scale | None) -> list[Pixels]:
    whole, zoom = _fitted(picture, width, scale)
    if not crop:
        return [whole]
    left, top, wide, high = crop
    part, _ = _fitted(picture[top : top + high, left : left + wide], width, scale)
    cv2.rectangle(whole, [round(zoom * length) for length in crop], _RED, 2)
    return [whole, cv2.rectangle(part, (0, 0, *part.shape[1::-1]), _RED, 2)]


def sheet(scenes: list[Scene], scale: Scale | None = None) -> Figure:
    """A row for each scene. More pictures than fit across go on in further bands of rows."""
    titles = list(dict.fromkeys(title for scene in scenes for title in scene.pictures))
    across = -(-len(titles) // -(-len(titles) // _MOST_ACROSS))
    left = (_LINE + _GAP) * any(scene.name for scene in scenes)
    width = int((PAGE * _DPI - left) / max(across, 3)) - _GAP
    # Each with its place from the top left.
    texts: list[tuple[float, float, str, dict[str, Any]]] = []
    pasted: list[tuple[int, int, Pixels]] = []
    top = 0
    for first in range(0, len(titles), across):
        band = dict(zip(titles[first : first + across], itertools.count(left, width + _GAP)))
        lines = {title: textwrap.wrap(one_line(title), width // _LETTER) for title in band}
        top += _LINE * max(map(len, lines.values())) + 2 * _GAP
        for title, x in band.items():
            texts.append((x + width / 2, top - _GAP, "\n".join(lines[title]), {"va": "bottom"}))
        for scene in scenes:
            start = top
            for title in filter(scene.pictures.__contains__, band):
                top = start
                for part in _panel(scene.pictures[title], scene.crop, width, scale):
                    pasted.append((band[title] + (width - part.shape[1]) // 2, top, part))
                    top += len(part) + _GAP
            name = one_line(scene.name)[::-1][: (top - start) // _LETTER][::-1]
            texts.append((left / 2, (start + top) / 2, name, {"va": "center", "rotation": 90}))
            top += _GAP

    width, height = left + across * (width + _GAP), top + _BAR * bool(scale)
    canvas = Figure((width / _DPI, height / _DPI), _DPI)
    for x, y, part in pasted:
        canvas.add_artist(_Pasted(x, height - y - len(part), part))
    for right, down, text, options in texts:
        canvas.text(right / width, 1 - down / height, text, ha="center", size=7, **options)
    if scale:
        bar = canvas.add_axes((0.2, 0.76 * _BAR / height, 0.6, 0.16 * _BAR / height))
        colours = ScalarMappable(cmap=scale.colours)
        canvas.colorbar(colours, bar, orientation="horizontal", label=one_line(scale.label))
    return canvas


class _Pasted(Artist):
    """Pixels as they are. Axes, and Matplotlib's resampling, would take most of the time."""

    def __init__(self, left: int, bottom: int, picture: Pixels) -> None:
        super().__init__()
        self.corner, self.pixels = (left, bottom), cv2.cvtColor(picture[::-1], cv2.COLOR_RGB2RGBA)

    def draw(self, renderer: Any) -> None:
        x, y = (at / renderer.get_image_magnification() for at in self.corner)
        renderer.draw_image(renderer.new_gc(), x, y, self.pixels)
