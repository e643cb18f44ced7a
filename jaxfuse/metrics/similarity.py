"""Structural similarity (Wang, Bovik, Sheikh and Simoncelli), at one scale and at five."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxfuse.metrics.exact_moments import ExactWindow, Local
from jaxfuse.metrics.moments import MID_GREY, Comparison, Mask, Moments, Window
from jaxfuse.metrics.planes import WHITE, Plane, Tile, remembered, sums
from jaxfuse.metrics.registry import metric, variant

WINDOW = Window(11, sigma=1.5)
# Faster, but with kernels of its own to compile, which the usual metrics are spared.
OWN_WINDOW = Window(WINDOW.size, WINDOW.sigma, padded=False)
MEAN_STABILISER = (0.01 * WHITE) ** 2
VARIANCE_STABILISER = (0.03 * WHITE) ** 2
# scikit-image's defaults for floats: a range of 2, whatever the values, and sample variances.
CDDFUSE_WINDOW, CDDFUSE_STABILISERS = ExactWindow(7), ((0.01 * 2) ** 2, (0.03 * 2) ** 2 * 48 / 49)
# From the finest scale to the coarsest.
SCALE_POWERS = 0.0448, 0.2856, 0.3001, 0.2363, 0.1333


@metric("SSIM")
def ssim(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    """Structural similarity, summed over the sources."""
    return _mean(WINDOW, _similarity, fused, a, b, *more).sum()


@metric("SSIM to truth", needs="truth")
def truth_ssim(a: Plane, b: Plane, fused: Plane, *more: Plane, truth: list[Plane]) -> Any:
    """Structural similarity to the ground truth, -1 to 1."""
    return _mean(OWN_WINDOW, _similarity, fused, *truth).sum()


@metric("MS-SSIM")
def ms_ssim(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    """Multi-scale structural similarity, summed over the sources."""
    planes, product = [fused, a, b, *more], 1
    for power in SCALE_POWERS[:-1]:
        product *= _mean(OWN_WINDOW, _structure, *planes).clip(0) ** power
        planes = list(map(_halved, planes))
    coarsest = _mean(OWN_WINDOW, _similarity, *planes).clip(0)
    return (product * coarsest ** SCALE_POWERS[-1]).sum()


@variant("ssim", "cddfuse")
def _cddfuse_ssim(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    total = CDDFUSE_WINDOW.total(_cddfuse_similarity, fused, a, b, *more).sum()
    return total / math.prod(CDDFUSE_WINDOW.positions(a))


def _cddfuse_similarity(kept: Mask, fused: Local, *sources: Local) -> Float[Array, " sources"]:
    return sums(
        jnp.where(kept, exact_similarity(x, fused, *CDDFUSE_STABILISERS), 0) for x in sources
    )


def exact_similarity(x: Local, y: Local, for_means: float, for_variances: float) -> Tile:
    """With these two stabilisers."""
    brightness = _agreement(x.mean * y.mean, x.mean**2, y.mean**2, for_means)
    return brightness * _agreement(x.covariance(y), x.variance, y.variance, for_variances)


def _agreement(product: Tile, first: Tile, second: Tile, stabiliser: float) -> Tile:
    return (2 * product + stabiliser) / (first + second + stabiliser)


def _mean(window: Window, comparison: Comparison, fused: Plane, *sources: Plane) -> Any:
    return window.compare(comparison, fused, *sources) / math.prod(window.positions(fused))


def _similarity(source: Moments, fused: Moments, covariance: Tile, kept: Mask) -> Float[Array, "1"]:
    x, y = source.mean + MID_GREY, fused.mean + MID_GREY
    brightness = _agreement(x * y, x**2, y**2, MEAN_STABILISER)
    structure = _agreement(covariance, source.variance, fused.variance, VARIANCE_STABILISER)
    return sums([jnp.where(kept, brightness * structure, 0)])


def _structure(source: Moments, fused: Moments, covariance: Tile, kept: Mask) -> Float[Array, "1"]:
    structure = _agreement(covariance, source.variance, fused.variance, VARIANCE_STABILISER)
    return sums([jnp.where(kept, structure, 0)])


@remembered
def _halved(plane: Plane) -> Plane:
    """The means of 2×2 blocks. An odd last row or column is repeated."""
    levels, odd = plane.levels, [(0, side % 2) for side in plane.shape]
    levels = plane.on.xp.pad(levels, odd, mode="edge") if np.any(odd) else levels
    rows = levels[::2].astype(np.float32) + levels[1::2].astype(np.float32)
    return Plane((rows[:, ::2] + rows[:, 1::2]) / 4, plane.on, plane.reused)
