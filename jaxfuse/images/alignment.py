"""Bringing sources onto one pixel grid, once it is known how."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from jaxfuse.errors import require
from jaxfuse.images.arrays import Image, Mask, Pixels
from jaxfuse.images.registration.views import Homography, Shape, shift, zoom
from jaxfuse.images.settings import Input

REMEDIES = (
    "if they show the same view, resample to one of them with input.align_to=1 or 2; "
    "otherwise give input.homography"
)
# A homography looks transposed if one corner is this many times as far away as another.
STEEPEST = 3


def size_of(shape: Shape) -> str:
    return f"{shape[1]}×{shape[0]}"


def plan_alignment(
    images: Sequence[Image], settings: Input, names: Sequence[str]
) -> tuple[Shape, list[Homography | None]]:
    """The height and width of the result, and each source's homography if it has one."""
    shapes = [image.pixels.shape[:2] for image in images]
    reference = settings.reference(len(images))
    for name, shape in zip(names, shapes, strict=True):
        require(
            settings.is_placed or shape == shapes[0],
            f"the sources differ in size: {names[0]} is {size_of(shapes[0])} but {name} is "
            f"{size_of(shape)}; find their alignment with input.align=true, or {REMEDIES}",
        )
    if settings.homography is None:
        return shapes[reference], [None] * len(images)
    require(
        len(settings.homography) == len(images) - 1,
        f"input.homography needs a matrix for each source but number {reference + 1}",
    )
    found, saved = ", ".join(map(size_of, shapes)), settings.sizes
    made_for = found if saved is None else ", ".join(size_of(size[::-1]) for size in saved)
    require(found == made_for, f"the saved alignment is for sources of {made_for}, not {found}")
    matrices = list(np.array(settings.homography))
    matrices.insert(reference, np.eye(3))
    for matrix, shape in zip(matrices, shapes, strict=True):
        require(
            _is_gentle(matrix, shape) or not (_is_gentle(matrix.T, shape) and _is_flat(matrix)),
            "input.homography looks transposed, as MATLAB's are: its shift belongs in the last "
            "column, as in [[1,0,12],[0,1,-5],[0,0,1]]",
        )
    is_still = [
        shape == shapes[reference] and np.array_equal(matrix, np.eye(3))
        for matrix, shape in zip(matrices, shapes, strict=True)
    ]
    return shapes[reference], [None if s else x for x, s in zip(matrices, is_still, strict=True)]


def _is_gentle(homography: Homography, shape: Shape) -> bool:
    depths = (homography[2] * [*shape[::-1], 1]) @ np.array([[0, 0, 1, 1], [0, 1, 0, 1], [1] * 4])
    return bool(
        depths.min() * depths.max() > 0 and np.ptp(abs(depths)) < STEEPEST * abs(depths).min()
    )


def _is_flat(homography: Homography) -> bool:
    """Whether it shifts by next to nothing, which a steep view of the same scene never does."""
    return bool(abs(homography[:2, 2]).max() < abs(homography[2, 2]))


def warp(pixels: Pixels, homography: Homography, shape: Shape) -> Pixels:
    """Beyond its edges, the image repeats them. What shrinks is first averaged down."""
    size = np.array(pixels.shape[1::-1])
    if 0 < (factor := zoom(homography, size / 2)) < 0.8:
        smaller = [math.ceil(side * factor) for side in size]
        pixels = cv2.resize(pixels, smaller, interpolation=cv2.INTER_AREA)
        homography = (
            homography @ shift(-0.5, -0.5) @ np.diag([*size / smaller, 1]) @ shift(0.5, 0.5)
        )
    return cv2.warpPerspective(
        pixels, homography, shape[::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )


def uncovered(image: Image, homography: Homography, shape: Shape) -> Mask:
    present = np.ones(image.pixels.shape[:2], bool) if image.missing is None else ~image.missing
    flags = cv2.INTER_NEAREST
    return cv2.warpPerspective(present.view(np.uint8), homography, shape[::-1], flags=flags) == 0


def align(image: Image, shape: Shape, homography: Homography | None, name: str) -> Image:
    """Warp scaled pixels to `shape`, or without a homography resize them to it."""
    pixels, missing = image
    if homography is None and pixels.shape[:2] == shape:
        return image
    size, bounds = shape[::-1], (min(pixels.min(), 0), max(pixels.max(), 1))
    if homography is None:
        gaps = np.zeros(pixels.shape[:2], np.uint8) if missing is None else missing.astype(np.uint8)
        shrinks = shape[0] <= pixels.shape[0] and shape[1] <= pixels.shape[1]
        pixels = cv2.resize(
            pixels, size, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC
        )
        missing = cv2.resize(gaps, size, interpolation=cv2.INTER_NEAREST_EXACT) > 0
    else:
        pixels, missing = warp(pixels, homography, shape), uncovered(image, homography, shape)
        require(not missing.all(), f"input.homography puts all of {name} outside the picture")
    return Image(pixels.clip(*bounds, out=pixels), missing if missing.any() else None)
