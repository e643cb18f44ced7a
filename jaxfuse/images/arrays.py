"""Which arrays count as images, and which of their pixels hold data."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Shaped

from jaxfuse.core.tracing import holder, is_traced, namespace
from jaxfuse.errors import InputError, require

MAX_PIXELS = 150_000_000
STRIP_PIXELS = 1 << 15
SAMPLE_TYPES: dict[int | str, type] = {8: np.uint8, 16: np.uint16, "float": np.float32}

# Any, because to name JAX's array would import JAX.
Pixels = Shaped[Any, "_height _width *_channels"]
Mask = Bool[np.ndarray, "height width"]


class Image(NamedTuple):
    pixels: Pixels  # grey or RGB, in the type and units it came in
    missing: Mask | None  # None when no pixel is


def check_size(height: int, width: int, name: object) -> None:
    require(height and width, f"{name} has no pixels")
    require(
        height * width <= MAX_PIXELS,
        f"{name} is {width}×{height}, above the limit of {MAX_PIXELS // 10**6} megapixels",
    )


def strips(image: Pixels) -> Iterator[slice]:
    """Runs of rows so small that work on them stays in the cache and needs no large copies."""
    rows = len(image) if is_traced(image) else max(1, STRIP_PIXELS // image.shape[1])
    return (slice(top, top + rows) for top in range(0, len(image), rows))


def in_strips(work: Callable[[slice], Any], image: Pixels, *inputs: Any) -> Any:
    """The rows that `work` gives for each strip of the image; all at once, if an input is JAX's."""
    if namespace(image, inputs) is not np:
        return work(slice(None))
    result = None
    for rows in strips(image):
        part = work(rows)
        if result is None:
            result = np.empty((len(image), *part.shape[1:]), part.dtype)
        result[rows] = part
    return result


def split_alpha(pixels: Pixels) -> tuple[Pixels, Mask | None]:
    """Grey or RGB, and where it is fully transparent. An alpha that is all zero is padding."""
    if pixels.ndim == 2 or pixels.shape[2] == 3:
        return pixels, None
    if pixels.shape[2] == 1:
        return pixels[..., 0], None
    transparent = pixels[..., -1] == 0
    visible = pixels[..., 0] if pixels.shape[2] == 2 else pixels[..., :3]
    return visible, transparent if transparent.any() and not transparent.all() else None


def as_image(
    array: Any, name: str, nodata: float | None = None, *, may_be_empty: bool = False
) -> Image:
    """Check an array. Masked, transparent, infinite, NaN and `nodata` pixels are missing.

    A traced image cannot be searched for them, so it turns to NaN if it has any.
    """
    pixels = _as_pixels(array, name)
    if is_traced(pixels):
        return Image(_spoiled_by_gaps(pixels, nodata), None)
    pixels, transparent = split_alpha(pixels)
    marks = [] if transparent is None else [transparent]
    if np.ma.is_masked(array):
        marks.append(_over_channels(np.logical_or, array.mask))
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        marks.append(_over_channels(np.logical_or, ~np.isfinite(pixels)))
    if nodata is not None:
        marks.append(equals_nodata(pixels, nodata))
    missing = np.logical_or.reduce(marks) if any(mark.any() for mark in marks) else None
    require(
        missing is None or may_be_empty or not missing.all(),
        f"{name} holds no data: every pixel is NaN, infinite or marked as missing",
    )
    if pixels.ndim == 3 and all(_has_equal_channels(pixels[rows]) for rows in strips(pixels)):
        pixels = pixels[..., 0]
    return Image(np.ascontiguousarray(pixels), missing)


def _spoiled_by_gaps(pixels: Pixels, nodata: float | None) -> Pixels:
    xp, bands = namespace(pixels), pixels.reshape(*pixels.shape[:2], -1)
    visible = bands[..., 0] if bands.shape[2] < 3 else bands[..., :3]
    gaps = [~xp.isfinite(visible).all()] if pixels.dtype.kind == "f" else []
    if bands.shape[2] % 2 == 0:
        gaps.append(bands[..., -1].any() & ~bands[..., -1].all())
    if nodata is not None:
        gaps.append((bands[..., :3].astype(np.float32) == nodata).all(2).any())
    return xp.where(xp.any(xp.array(gaps)), np.nan, visible.astype(np.float32)) if gaps else visible


def equals_nodata(pixels: Pixels, nodata: float) -> Mask:
    """A huge marker is written with fewer digits than it has, so near enough counts."""
    if pixels.dtype.kind == "f" and abs(nodata) > 1e30:
        with np.errstate(over="ignore"):
            return _over_channels(np.logical_and, np.isclose(pixels, np.float64(nodata), 1e-5))
    return _over_channels(np.logical_and, pixels == nodata)


def _as_pixels(array: Any, name: str) -> Pixels:
    # As arrays, these Pillow images would be palette indices or inks.
    if getattr(array, "mode", None) in ("P", "CMYK"):
        array = array.convert("RGB")
    try:
        pixels = holder(array).asarray(array)
    except ValueError as error:
        raise InputError(f"{name} is not a rectangular array") from error
    if pixels.dtype.name in ("float16", "bfloat16"):
        pixels = pixels.astype(np.float32)
    require(
        pixels.dtype.kind in "buif",
        f"{name} must be an array of real numbers, not {type(array).__name__} of {pixels.dtype}",
    )
    if not (pixels.ndim == 2 or (pixels.ndim == 3 and 1 <= pixels.shape[2] <= 4)):
        channel_first = pixels.ndim == 3 and len(pixels) <= 4
        advice = "; it looks channel-first, so use np.moveaxis(image, 0, -1)" * channel_first
        raise InputError(
            f"{name} has shape {pixels.shape}, not (height, width) or (height, width, 1 to 4)"
            + advice
        )
    check_size(pixels.shape[0], pixels.shape[1], name)
    if pixels.dtype == bool:
        return pixels.astype(np.uint8) * np.uint8(255)
    return pixels if pixels.dtype.isnative else pixels.astype(pixels.dtype.newbyteorder("="))


def _over_channels(combine: np.ufunc, marks: Pixels) -> Mask:
    return combine.reduce(marks, axis=2) if marks.ndim == 3 else marks


def _has_equal_channels(rgb: Pixels) -> bool:
    equal_nan = rgb.dtype.kind == "f"
    return all(np.array_equal(rgb[..., 0], rgb[..., other], equal_nan) for other in (1, 2))
