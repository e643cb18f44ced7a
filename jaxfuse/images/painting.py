"""Colouring a result by its heat, and drawing the scale of that."""

import math

import cv2
import numpy as np
import PIL.Image
from jaxtyping import Float32

from jaxfuse.core.curves import mix
from jaxfuse.images.arrays import Pixels, in_strips
from jaxfuse.images.colour import Plane, Rgb, brightness
from jaxfuse.images.levels import Window, quantise, scale
from jaxfuse.images.palettes import curves

# The result's detail is what a box of this part of its side would blur away.
DETAIL_SIDE, DETAIL_GAIN = 1 / 40, 0.8
# The height of the scale's text, as a part of the picture's, and in pixels at least.
TEXT, LEAST_TEXT = 1 / 32, 11
MOST_TICKS = 7


def paint(
    picture: Pixels, heat: Plane, presence: Plane | None, palette: str, depth: int | str
) -> Pixels:
    """Flat areas have just the palette's colour. Beyond the thermal view, the picture is grey."""
    plane = brightness(picture)
    size = (max(round(DETAIL_SIDE * math.sqrt(plane.size)), 3) | 1,) * 2
    detail = DETAIL_GAIN * (plane - cv2.blur(cv2.blur(plane, size), size))
    # Where the heat is only fading out, its colour is still true.
    covered = None if presence is None else cv2.blur((presence > 0).astype(np.float32), (3, 3))

    def strip(rows: slice) -> Pixels:
        rgb = _colours(heat[rows], palette) + detail[rows, :, None]
        if covered is not None:
            rgb = mix(plane[rows, :, None], rgb, covered[rows, :, None])
        return quantise(rgb, depth)

    return in_strips(strip, plane)


def _colours(heat: Plane, palette: str) -> Rgb:
    return (curves(palette)[0] / 255)[np.rint(255 * heat.clip(0, 1)).astype(np.intp)]


def draw_scale(picture: Pixels, palette: str, window: Window, unit: str) -> None:
    """In place, at the right edge. Ticks follow the window, so a bent tail shows as such."""
    from PIL import ImageDraw, ImageFont

    text = max(round(TEXT * len(picture)), LEAST_TEXT)
    height, width = min(16 * text, len(picture)), 5 * text
    if height < 6 * text or picture.shape[1] < 2 * width:
        return
    top, length = 2 * text, height - 3 * text
    panel = PIL.Image.new("RGBA", (width, height), (0, 0, 0, 150))
    heat = np.broadcast_to(np.linspace(1, 0, length, dtype="f4")[:, None], (length, text))
    panel.paste(
        PIL.Image.fromarray(quantise(_colours(heat, palette))), (width - 3 * text // 2, top)
    )
    pen, font = ImageDraw.Draw(panel), ImageFont.load_default(text)
    pen.text((width - text // 2, text), unit, "white", font, "rm")
    drawn: list[float] = []
    for value in _ticks(window):
        row = top + (length - 1) * (1 - float(scale(np.array([[value]]), window)[0, 0]))
        if all(abs(row - other) > 1.1 * text for other in drawn):
            drawn.append(row)
            edge = width - 3 * text // 2
            pen.line([(edge - text // 4, row), (edge, row)], "white", max(text // 12, 1))
            pen.text((edge - text // 3, row), f"{value:g}", "white", font, "rm")

    overlay = np.asarray(panel, np.float32) / 255
    white = 1 if picture.dtype.kind == "f" else np.iinfo(picture.dtype).max
    place = picture[(len(picture) - height) // 2 :][:height, -width:]
    place[:] = mix(place, white * overlay[..., :3], overlay[..., 3:])


def _ticks(window: Window) -> Float32[np.ndarray, " _ticks"]:
    """The ends, and then round values in the body and in the tails."""
    from matplotlib.ticker import MaxNLocator

    locator = MaxNLocator(MOST_TICKS, steps=[1, 2, 5, 10])
    inner = np.concatenate([locator.tick_values(*x) for x in (window[1:3], window[:4:3])])
    inner = inner[(window.low < inner) & (inner < window.high)]
    return np.array([round(window.high, 1), round(window.low, 1), *inner], np.float32)
