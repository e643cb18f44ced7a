"""Filling in where a source has no data, without drawing an edge that the scene does not have."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float32
from numpy.lib.stride_tricks import sliding_window_view

from jaxfuse.core.curves import smoothstep
from jaxfuse.images.arrays import Image, Mask, Pixels, in_strips
from jaxfuse.images.colour import TINY, Plane

# A source fades out over this fraction of the shorter side, and no fewer pixels than the least.
FADE_FRACTION = 0.05
LEAST_FADE = 12
# Its fine detail stays whole until its level has faded to this, so targets near a gap survive.
DETAIL_PRESENCE = 0.125
# A fill is smooth, so it is worked out on a grid with about this many pixels along its longer side.
FILL_SIDE = 512
# The background is a median over BACKGROUND_SPAN of BACKGROUND_CELLS along the longer side.
BACKGROUND_CELLS, BACKGROUND_SPAN = 32, 15
# What stands out from it by this many typical deviations is a target, and is not continued.
TARGET_DEVIATIONS = 6
# In pixels: a 4K frame, whose presence takes 33 MB.
MOST_REMEMBERED = 2**23


def mend_specks(image: Image) -> Image:
    """Fill gaps under 3 pixels wide, such as dead pixels and lines, from their own neighbours.

    Takes float32 pixels. The other sources' levels would show as specks in such gaps.
    """
    pixels, missing = image
    if missing is None:
        return image
    present = (~missing).astype(np.float32)
    wide = cv2.morphologyEx(missing.astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)) > 0
    coverage = cv2.blur(present, (3, 3))
    # The rim of a wide gap is filled too, so that resampling draws in no black.
    reached = missing & (coverage > 0.05)
    mended = pixels.copy()
    for channel in np.moveaxis(np.atleast_3d(mended), 2, 0):
        channel[reached] = cv2.blur(channel * present, (3, 3))[reached] / coverage[reached]
    return Image(mended, wide if wide.any() else None)


def presences(masks: Sequence[Mask | None]) -> list[Plane | None]:
    """For each source with gaps: 0 in them, rising smoothly to 1 away from those others fill."""
    complete = any(mask is None for mask in masks)
    nowhere = np.False_ if complete else np.logical_and.reduce(np.array(masks))

    def presence(missing: Mask) -> Plane:
        work = _recent_presence if missing.size <= MOST_REMEMBERED else _presence
        return work(
            missing.shape, *(np.packbits(x).tobytes() for x in (missing, ~missing | nowhere))
        )

    return [None if mask is None else presence(mask) for mask in masks]


def _presence(shape: tuple[int, ...], *packed: bytes) -> Plane:
    missing, kept = (
        np.unpackbits(np.frombuffer(x, np.uint8), count=math.prod(shape)).reshape(shape)
        for x in packed
    )
    distance = cv2.distanceTransform(kept, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    width = _fade_width(missing > 0)
    presence = in_strips(
        lambda rows: smoothstep(distance[rows], 0, width) * (missing[rows] == 0), distance
    )
    presence.flags.writeable = False
    return presence


# Every frame of a fixed rig has the same gaps.
_recent_presence = functools.lru_cache(1)(_presence)


def fill_from_others(
    stack: Float32[Any, "sources height width"], presence: Sequence[Plane | None]
) -> None:
    """Fade each source, in place, into the mean of those that are present."""
    if all(weight is None for weight in presence):
        return
    weights: list[Any] = [np.float32(1) if weight is None else weight for weight in presence]
    total = sum(weights)
    mean = sum(plane * weight for plane, weight in zip(stack, weights, strict=True))
    mean /= total + TINY
    for plane, weight in zip(stack, weights, strict=True):
        if weight.ndim:
            excess = (plane - mean) * total
            plane += (fade(excess, weight) - excess) / (total + TINY)
            plane.clip(0, 1, out=plane)


def fade(excess: Plane, presence: Plane) -> Plane:
    """Zero in a gap and whole far from it. In between, its level goes first and its detail last."""
    sums, coverage = _local_sums(excess, presence > 0)

    def strip(rows: slice) -> Plane:
        kept = np.minimum(presence[rows] / DETAIL_PRESENCE, 1) - presence[rows]
        detail = excess[rows] - sums[rows] / np.maximum(coverage[rows], TINY)
        return presence[rows] * excess[rows] + kept * detail

    return in_strips(strip, excess)


def fill_from_surroundings(plane: Plane, missing: Mask) -> None:
    """Continue the plane's background, but not its targets, smoothly across its gaps, in place."""
    small, present = _thinned(plane, FILL_SIDE), ~_thinned(missing, FILL_SIDE)
    if not present.any():
        plane[missing] = 0 if missing.all() else np.median(plane[~missing])
        return
    background = _background(small, present)
    rest = np.where(present, small - background, 0)
    limit = TARGET_DEVIATIONS * np.median(abs(rest[present])) + TINY
    rest *= (2 - abs(rest) / limit).clip(0, 1)
    filled = spread((background + rest) * present, present.astype(np.float32))
    np.copyto(plane, cv2.resize(filled, plane.shape[::-1]), where=missing)


def _thinned(plane: Pixels, side: int) -> Pixels:
    step = max(1, max(plane.shape) // side)
    return plane[::step, ::step]


def _background(plane: Plane, present: Mask) -> Plane:
    cells = _thinned(np.where(present, plane, np.nan), BACKGROUND_CELLS)
    padded = np.pad(cells, BACKGROUND_SPAN // 2, constant_values=np.nan)
    around = sliding_window_view(padded, (BACKGROUND_SPAN,) * 2).reshape(*cells.shape, -1)
    middle = np.isfinite(around).sum(axis=2, keepdims=True) // 2
    medians = np.take_along_axis(np.sort(around), middle, axis=2)[..., 0]  # NaN sorts last
    return cv2.resize(np.nan_to_num(medians, nan=np.median(plane[present])), plane.shape[::-1])


def spread(weighted: Plane, weight: Plane) -> Plane:
    """Push–pull interpolation: what a level of the pyramid lacks, it takes from the next."""
    mean = weighted / np.maximum(weight, TINY)
    if weight.size == 1:
        return mean
    coarse = spread(cv2.pyrDown(weighted), cv2.pyrDown(weight))
    trust = np.minimum(4 * weight, 1)
    return trust * mean + (1 - trust) * cv2.pyrUp(coarse, dstsize=weight.shape[::-1])


def _local_sums(plane: Plane, present: Mask) -> tuple[Plane, Plane]:
    """Their ratio is the local mean of the pixels that are present."""
    size, weight = _fade_width(present) | 1, present.astype(np.float32)
    coverage, values = cv2.blur(weight, (size, size)), plane * weight
    if isinstance(values, np.ndarray):
        return cv2.blur(values, (size, size)), coverage
    from jaxfuse.core.executor import WHOLE

    return WHOLE.blur(values, np.full(size, 1 / size)), coverage


def _fade_width(mask: Mask) -> int:
    return max(LEAST_FADE, round(FADE_FRACTION * min(mask.shape)))
