"""Recognising the palette of a false-colour thermal picture, and turning it back into heat."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float32, UInt8

from jaxfuse.core.curves import ramp
from jaxfuse.core.luma import WEIGHTS
from jaxfuse.core.tracing import each, is_traced, namespace, select, statistic, surely
from jaxfuse.errors import FusionWarning
from jaxfuse.images.arrays import STRIP_PIXELS, Image, Pixels
from jaxfuse.images.levels import quantise, scale
from jaxfuse.images.measuring import measure
from jaxfuse.images.missing import spread
from jaxfuse.images.palettes import GREY_PALETTES, RECOGNISED, curves

Colours = Float32[Any, "_colours 3"]

SAMPLES = 2048
# Colours are compared as luma and half their chroma, of which JPEG keeps less. Units are levels.
AXES = np.array([WEIGHTS, [-0.084, -0.166, 0.25], [0.25, -0.209, -0.041]], "f4").T
# Colours this far from a curve are on it. From twice as far they are overlays or blurred edges.
NEAR = 12
# Channels this far apart make a pixel coloured, and twice as far make it vivid.
COLOURED = 40
# The least shares of the frame that is coloured, of that which is on the curve, and of the whole
# frame which is. The last is halved for an inset, which must use a third of the palette.
LEAST_COLOURED, LEAST_FIT, LEAST_EXPLAINED = 0.01, 0.55, 0.5
# A coloured pixel may be off by this much of its saturation, so pale photos must fit closely.
TOLERANCE = 0.08
# Hues that vary less, as shares of a pixel's sum, are a tint.
TINT = 0.01


def decode_palette(image: Image, palette: str, heat: bool) -> tuple[Image, str | None]:
    """The image as 8-bit heat and its palette's name, or else as it came. Grey is left alone."""
    if palette in GREY_PALETTES:
        return image, palette
    if image.pixels.ndim == 2 or palette == "none" or (palette == "auto" and not heat):
        return image, None
    rgb = image.pixels
    if rgb.dtype != np.uint8:
        rgb = quantise(scale(rgb, measure(image)))
    if is_traced(rgb):
        return Image(_traced_heat(image.pixels, rgb, palette), None), None
    sample = _sample(rgb if image.missing is None else rgb[~image.missing])
    found, index = _fit(sample, palette)
    if found:
        name, curve = _candidates(palette)[int(index)]
        return Image(_heat(rgb, curve), image.missing), name
    if np.median(np.ptp(sample, axis=1)) > 2 * COLOURED and _has_hues(sample):
        message = (
            "the first source is vividly coloured but fits no known palette, so its brightness "
            "is taken for heat; name its palette with input.palette, or give input.palette=none"
        )
        warnings.warn(message, FusionWarning, stacklevel=4)
    return image, None


def _traced_heat(pixels: Pixels, rgb: UInt8[Any, "height width 3"], palette: str) -> Pixels:
    """Grey as RGB, since a shape cannot depend on values. Overlays are not painted out."""
    found, places = _traced_places(rgb, palette=palette)
    heat = places if pixels.dtype == np.uint8 else places / 255
    kind = np.uint8 if pixels.dtype == np.uint8 else np.float32
    return namespace(rgb).where(found, heat.astype(kind)[..., None], pixels.astype(kind))


@statistic
def _traced_places(rgb: UInt8[Any, "height width 3"], *, palette: str) -> tuple[Any, Any]:
    xp, (found, index) = namespace(rgb), _fit(_sample(rgb), palette)
    curve = xp.stack([curve for _, curve in _candidates(palette)])[index.astype(int)]

    def places() -> Any:
        return each(lambda row: _nearest(row, curve)[0], rgb.astype(np.float32))

    return found, select(found, places, lambda: xp.zeros(rgb.shape[:2]))


def _candidates(palette: str) -> list[tuple[str, Colours]]:
    names: Sequence[str] = RECOGNISED if palette == "auto" else [palette]
    return [(name, curve) for name in names for curve in curves(name)]


def _sample(rgb: Any) -> Colours:
    colours = rgb.reshape(-1, 3)
    return colours[np.random.default_rng(0).integers(len(colours), size=SAMPLES)].astype(np.float32)


def _fit(sample: Colours, palette: str) -> tuple[Any, Any]:
    """Whether the sample has the palette, and which of the candidates fits it best."""
    xp = namespace(sample)
    if palette != "auto":
        return xp.bool_(True), _best_fit(sample, xp.ones(SAMPLES, bool), palette)[0]
    return select(_has_hues(sample), lambda: _recognise(sample), lambda: (False, 0))


def _has_hues(sample: Colours) -> Any:
    """Whether enough of it is coloured, by more than a tint."""
    coloured = namespace(sample).ptp(sample, axis=1) > COLOURED
    enough = coloured.mean(dtype=float) >= LEAST_COLOURED
    if surely(~enough):
        return False
    hues = sample / sample.sum(axis=1, keepdims=True).clip(1)
    return enough & (hues.std(axis=0, where=coloured[:, None]).max() >= TINT)


def _recognise(sample: Colours) -> tuple[Any, Any]:
    xp = namespace(sample)
    saturation = xp.ptp(sample, axis=1)
    coloured = saturation > COLOURED
    index, curve = _best_fit(sample, coloured, "auto")
    places, distances = _nearest(sample, curve)
    on_curve = coloured & (distances < TOLERANCE * saturation)

    def explains() -> Any:
        used = xp.nanpercentile(
            xp.where(on_curve, places.astype(float), np.nan), xp.array([5.0, 95])
        )
        least = xp.where(used[1] - used[0] > 256 / 3, LEAST_EXPLAINED / 2, LEAST_EXPLAINED)
        return (distances < NEAR).mean(dtype=float) > least

    fits = on_curve.astype(float).mean(where=coloured) > LEAST_FIT
    return select(fits, explains, lambda: False), index


def _best_fit(sample: Colours, counted: Any, palette: str) -> tuple[Any, Colours]:
    def error(curve: Colours) -> Any:
        return _nearest(sample, curve)[1].clip(0, 2 * NEAR).mean(where=counted)

    lines = namespace(sample).stack([curve for _, curve in _candidates(palette)])
    errors = each(error, lines)
    index = (errors <= 1.1 * errors.min() + 0.1).argmax()
    return index, lines[index]


def _nearest(colours: Any, curve: Colours) -> tuple[Any, Float32[Any, " colours"]]:
    """Each colour's place on the curve, and its distance from there."""
    points, line = colours @ AXES, curve @ AXES
    places = ((line**2).sum(axis=1)[None] - points @ (2 * line.T)).argmin(axis=1)
    return places, namespace(points).linalg.norm(points - line[places], axis=1)


def _heat(rgb: UInt8[np.ndarray, "height width 3"], curve: Colours) -> UInt8[np.ndarray, "h w"]:
    """Pixels that are off the curve, such as text and crosshairs, take their neighbours' heat."""
    packed = rgb @ np.array([1, 1 << 8, 1 << 16], "<i4")
    distinct, where = np.unique(packed.ravel(), return_inverse=True)
    colours = distinct.astype("<i4").view(np.uint8).reshape(-1, 4)[:, :3]
    parts = [
        _nearest(part, curve) for part in np.array_split(colours, 1 + len(colours) // STRIP_PIXELS)
    ]
    places, distances = np.concatenate(parts, axis=1, dtype="f4")
    where = where.reshape(packed.shape)
    # A frame that is far from its named palette all over is still read by its nearest colours.
    limit = max(NEAR, 3 * np.median(distances[where]))
    # Overlays are mostly grey, while a small target keeps some colour through JPEG.
    leeway = 1 + ramp(np.ptp(colours, axis=1), 0, 2 * COLOURED)
    trust = ramp(distances / leeway, 2 * limit, limit).astype(np.float32) ** 2
    heat = spread((places * trust)[where], trust[where])
    return np.rint(heat).clip(0, 255).astype(np.uint8)
