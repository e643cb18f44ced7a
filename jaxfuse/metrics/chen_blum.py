"""Qcb (Chen and Blum): how much of the sources' perceived local contrast is kept."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxfuse.core.basis import matmul
from jaxfuse.core.executor import ByTile, inside
from jaxfuse.core.filters import gaussian, slide
from jaxfuse.metrics.edges import smaller_over_larger
from jaxfuse.metrics.planes import Plane, Tile, remembered, stretched, sums
from jaxfuse.metrics.registry import metric
from jaxfuse.metrics.spectrum import Gain, filtered, gain_of

WINDOW = 31
# Left unnormalised: their unequal sums set the contrast of flat areas in the published scores.
CENTRE_TAPS = gaussian(WINDOW, sigma=2).astype(np.float32)
SURROUND_TAPS = gaussian(WINDOW, sigma=4).astype(np.float32)
MASKING = 1e-4
# The eye's response is a sum of Gaussians: the height of each, and its width in cycles per image.
SENSITIVITY = (1, 15 * 15.3870), (-0.7622, 15 * 1.3456)


@metric("Qcb")
def qcb(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    """Chen and Blum's preservation of perceived contrast, 0 to 1."""
    tiles, contrasts = a.tiles(), (_contrast(a, plane) for plane in (fused, a, b, *more))
    return tiles.total(tiles.map(_quality, tiles.extents(), *contrasts)) / a.levels.size


@remembered
def _contrast(a: Plane, plane: Plane) -> ByTile:
    # Contrast divides by the filtered image, so black areas need its relative accuracy. An FFT has
    # that only in float64.
    if plane.on.precise != np.float64:
        return [_masked(*(_convolved(plane, taps) for taps in (CENTRE_TAPS, SURROUND_TAPS)))]
    tiles = plane.tiles(border=WINDOW // 2)
    return tiles.map(_masked_contrast, tiles.cut(filtered(plane, _gain(a))))


@remembered
def _gain(plane: Plane) -> Gain:
    def response(cycles: np.ndarray) -> Any:
        return sum(height * np.exp(-((cycles / width) ** 2)) for height, width in SENSITIVITY)

    return gain_of(response, plane, np.float64)


def _convolved(plane: Plane, taps: Float[np.ndarray, " taps"]) -> Any:
    """The same filter and then a blur, as one matrix down and one across for each Gaussian."""
    from scipy.ndimage import correlate1d

    def matrix(length: int, width: float) -> np.ndarray:
        kernel = np.fft.irfft(np.exp(-((np.arange(length // 2 + 1) / width) ** 2)), length)
        circular = kernel[np.subtract.outer(np.arange(length), np.arange(length))]
        return correlate1d(circular, taps, axis=0, mode="constant").astype(np.float32)

    levels, (rows, columns) = stretched(plane).astype(np.float32), plane.shape
    return sum(
        height * matmul(matmul(matrix(rows, width), levels), matrix(columns, width).T)
        for height, width in SENSITIVITY
    )


def _masked_contrast(padded: Tile) -> Tile:
    return _masked(slide(padded, CENTRE_TAPS), slide(padded, SURROUND_TAPS))


def _masked(centre: Tile, surround: Tile) -> Tile:
    contrast = jnp.where(surround == 0, 0, jnp.abs((centre - surround) / surround))
    return contrast * (contrast**2 / (contrast**2 + MASKING))


def _quality(extent: Int[Array, "2"], fused: Tile, *sources: Tile) -> Float[Array, ""]:
    # Weights go with contrast squared; scaled by the strongest source, they cannot underflow.
    strongest = functools.reduce(jnp.maximum, sources)
    weights = [smaller_over_larger(source, strongest) ** 2 for source in sources]
    kept = sum(w * smaller_over_larger(x, fused) for w, x in zip(weights, sources, strict=True))
    return sums([jnp.where(inside(extent, fused.shape), kept / sum(weights), 0)])[0]
