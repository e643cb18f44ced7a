"""Visual information fidelity (Sheikh and Bovik), in the pixel domain."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxfuse.core.curves import divide
from jaxfuse.metrics.moments import Mask, Moments, Window
from jaxfuse.metrics.planes import Plane, Tile, sums
from jaxfuse.metrics.registry import metric

WINDOWS = [Window(size, sigma=size / 5) for size in (17, 9, 5, 3)]
VISUAL_NOISE = 2.0
# A variance under this part of the squared mean cannot be told from float32 rounding.
ROUNDING_ERROR = 6e-7


@metric("VIF")
def vif(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    """Visual information fidelity, summed over the sources."""
    levels = zip(WINDOWS, scales(fused, a, b, *more), strict=False)
    totals: Any = sum(window.compare(_information, *planes) for window, planes in levels)
    return divide(totals[:, 0], totals[:, 1], otherwise=1).sum()


def scales(*planes: Plane) -> Iterator[Sequence[Plane]]:
    """The planes as each window in turn sees them, for as long as they hold it."""
    yield planes
    for window in WINDOWS[1:]:
        planes = tuple(map(window.halved, planes))
        if min(planes[0].shape) < window.size:
            return
        yield planes


def _information(
    source: Moments, fused: Moments, covariance: Tile, kept: Mask
) -> Float[Array, "2"]:
    """What the fused image tells the eye about the source, and what the source itself does."""
    textured = kept & (source.variance > ROUNDING_ERROR * (1 + source.mean**2))
    # Both parts of the fused image's variance are kept times the source's, to save a division.
    whole = source.variance * jnp.maximum(fused.variance, 0)
    explained = jnp.minimum(jnp.maximum(covariance, 0) ** 2, whole)
    noise = jnp.where(textured, whole - explained + VISUAL_NOISE * source.variance, 1)
    signal_to_noise = explained / noise, source.variance / VISUAL_NOISE
    return sums(_folded_log(jnp.where(textured, 1 + ratio, 1)) for ratio in signal_to_noise)


def _folded_log(factors: Tile) -> Tile:
    """Sums to the same as `log(factors)`, with a quarter of the logarithms."""
    even = jnp.pad(factors, ((0, -len(factors) % 4), (0, 0)), constant_values=1)
    first, second, third, fourth = jnp.split(even, 4)
    return jnp.log(first * second * third * fourth)
