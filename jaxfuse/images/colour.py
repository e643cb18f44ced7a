"""Taking luma out of RGB, and putting colour back onto a fused plane."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float32

from jaxfuse.core.luma import luma
from jaxfuse.core.tracing import namespace, surely
from jaxfuse.images.arrays import Pixels, strips
from jaxfuse.images.levels import Window, scale

Plane = Float32[Any, "height width"]
Rgb = Float32[Any, "height width 3"]
Chroma = Float32[Any, "3 height width"]

# Scanners and lossy formats leave about this much tint in a grey picture.
GREY_TOLERANCE = 5.5 / 255
TINY = np.float32(1e-12)


def brightness(image: Pixels) -> Plane:
    return image if image.ndim == 2 else luma(image)


def has_colour(pixels: Pixels, window: Window) -> Any:
    tinted: Any = False
    for rows in strips(pixels) if pixels.ndim == 3 else ():
        channels = _channels_first(scale(pixels[rows], window))
        tinted |= (channels.max(0) - channels.min(0)).max() > GREY_TOLERANCE
        if surely(tinted):
            break
    return tinted


def chroma(rgb: Rgb) -> Chroma:
    """What each channel adds to the luma. Any mix or multiple of it has no luma of its own."""
    return rgb.transpose(2, 0, 1) - luma(rgb)[None]


def mix(chromas: Sequence[Chroma]) -> Chroma:
    """The mean weighted by saturation, so that a pale source does not wash out a vivid one."""
    if len(chromas) == 1:
        return chromas[0]
    return weighted_mean(chromas, abs(namespace(chromas).stack(chromas)).sum(axis=1, keepdims=True))


def weighted_mean(
    chromas: Sequence[Chroma], weights: Float32[Any, "sources 1 height width"]
) -> Chroma:
    weights = weights + TINY
    return (namespace(chromas).stack(chromas) * weights).sum(axis=0) / weights.sum(axis=0)


def colourise(plane: Plane, colour: Chroma) -> Rgb:
    """RGB whose luma is `plane`. Colour that does not fit is paled: clipping would change luma."""
    xp, (red, green, blue) = namespace(plane, colour), colour
    room_above = (1 - plane) / (abs(xp.maximum(xp.maximum(red, green), blue)) + TINY)
    room_below = plane / (abs(xp.minimum(xp.minimum(red, green), blue)) + TINY)
    kept = xp.minimum(room_above, room_below).clip(0, 1)
    return plane[..., None] + kept[..., None] * colour.transpose(1, 2, 0)


def _channels_first(rgb: Rgb) -> Chroma:
    if not isinstance(rgb, np.ndarray):
        return rgb.transpose(2, 0, 1)
    channels = np.empty((3, *rgb.shape[:2]), rgb.dtype)
    cv2.split(rgb, list(channels))  # several times as fast as NumPy
    return channels
