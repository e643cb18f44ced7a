"""The window of each source: its own, one shared with sources like it, or the user's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxfuse.core.curves import divide, ramp
from jaxfuse.core.likeness import likeness
from jaxfuse.core.tracing import choose, namespace, select, statistic
from jaxfuse.errors import require
from jaxfuse.images.arrays import Image, Pixels
from jaxfuse.images.levels import Window, blend, same_ends, union
from jaxfuse.images.measuring import heat_window, measure

# Sources are compared at no more than this many rows and columns.
COMPARED_SIDE = 512


def choose_windows(
    images: Sequence[Image],
    setting: Any,
    measured: Sequence[Window | None] | None = None,
    heat: bool = False,
) -> list[Window]:
    """One window for each source, following `input.window`.

    `measured` replaces the measurement of any source, to keep a window over many frames.
    With `heat`, the first source stands apart and the others are photos.
    """
    if isinstance(setting, list) and not isinstance(setting[0], float):
        count = len(images)
        require(
            len(setting) == count, f"input.window lists {len(setting)} windows for {count} sources"
        )
        if all(setting):
            return [Window.between(*ends) for ends in setting]
    pictures, known = images[heat:], (measured or [None] * len(images))[heat:]
    windows = [
        window or measure(image, photo=heat) for image, window in zip(pictures, known, strict=True)
    ]
    if len(windows) > 1:
        windows = select(
            same_ends(windows),
            lambda: windows,
            lambda: _joined(pictures, windows, always=setting == "shared"),
        )
    if heat:
        windows.insert(0, heat_window(images[0]))
    return windows if isinstance(setting, str) else _given_windows(setting, images, windows)


@statistic
def _joined(images: Sequence[Image], windows: list[Window], *, always: bool) -> list[Window]:
    """Separate windows would shift the levels of one picture apart."""
    xp = namespace(images, windows)
    nominal = xp.array([window.nominal for window in windows])
    own = union(windows, ~nominal)
    if always:
        windows = [choose(one.nominal, one, own) for one in windows]
    # A blurred slice may pass for a picture, whose range then says nothing about the others.
    widest = xp.where(nominal, xp.array([window.span for window in windows]), 0).max()
    common = blend(union(windows), own, ramp(divide(own.span, widest), 1, 2))
    alike = _likeness(images, common)
    return [blend(window, common, alike) for window in windows]


def _likeness(images: Sequence[Image], window: Window) -> Any:
    xp = namespace(images, window)
    shape = [min(COMPARED_SIDE, *(image.pixels.shape[axis] for image in images)) for axis in (0, 1)]

    def plane(pixels: Pixels, missing: Pixels | None) -> Pixels:
        grid = np.ix_(*(np.arange(n) * pixels.shape[axis] // n for axis, n in enumerate(shape)))
        values = xp.atleast_3d(pixels[grid]).astype(float).clip(window.low, window.high).mean(2)
        return values if missing is None else xp.where(missing[grid], np.nan, values)

    planes = (xp.stack([plane(*image) for image in images]) - window.low) / window.span
    gaps = xp.isnan(planes).any(axis=0, keepdims=True)

    def filled() -> Any:
        return xp.where(gaps, planes.mean((1, 2), where=~gaps, keepdims=True), planes)

    return select(gaps.all(), lambda: 0, lambda: likeness(list(filled())))


def _given_windows(setting: list, images: Sequence[Image], own: Sequence[Window]) -> list[Window]:
    """A single window is for the sources that are most like raw measurements."""
    if not isinstance(setting[0], float):
        return [Window.between(*ends) if ends else w for ends, w in zip(setting, own, strict=True)]
    xp, given = namespace(own), Window.between(*setting)

    def rawness(pixels: Pixels, window: Window) -> Any:
        deep, grey = int(pixels.dtype != np.uint8), pixels.ndim == 2
        wide = xp.where(window.high > 1, 2 * deep, 0)
        return deep + (xp.where(window.nominal, wide, 4) if grey else 0)

    ranks = xp.array([rawness(image.pixels, w) for image, w in zip(images, own, strict=True)])
    chosen = zip(ranks == ranks.max(), own, strict=True)
    return [choose(is_raw, given, window) for is_raw, window in chosen]
