"""VIFF (Han, Cai, Cao and Xu): visual information fidelity, with one source for each window."""

import math
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxfuse.metrics import fidelity
from jaxfuse.metrics.exact_moments import ExactWindow, Local
from jaxfuse.metrics.moments import Mask
from jaxfuse.metrics.planes import WHITE, Plane, Tile, sums
from jaxfuse.metrics.registry import metric

# The choice of a source turns on which windows are flat.
WINDOWS = [ExactWindow(window.size, window.sigma) for window in fidelity.WINDOWS]
SCALE_WEIGHTS = 1, 0, 0.15, 1
VISUAL_NOISE = 0.005 * WHITE**2
FLAT_VARIANCE = 1e-10
# The information in nats that every window is granted, so that flat images score 1.
LEAST_INFORMATION = 1e-7 * math.log(10)


@metric("VIFF")
def viff(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    """Han's visual information fidelity for fusion; 1 for a copy of identical sources."""
    scales = zip(SCALE_WEIGHTS, WINDOWS, fidelity.scales(fused, a, b, *more), strict=False)
    totals = [(w, window.total(_information, *planes)) for w, window, planes in scales if w]
    return sum(w * kept / offered for w, (kept, offered) in totals) / sum(w for w, _ in totals)


def _information(kept: Mask, fused: Local, *sources: Local) -> Float[Array, "2"]:
    """What the fused image tells of the source with the least gain, and what that source does."""
    gain, variance = _gain(sources[0], fused), sources[0].variance
    for source in sources[1:]:
        other = _gain(source, fused)
        gain, variance = (
            jnp.minimum(gain, other),
            jnp.where(gain < other, variance, source.variance),
        )
    explained = gain**2 * variance
    noise = jnp.maximum(fused.variance - explained, 0) + VISUAL_NOISE
    ratios = explained / noise, variance / VISUAL_NOISE
    return sums(jnp.where(kept, jnp.log1p(ratio) + LEAST_INFORMATION, 0) for ratio in ratios)


def _gain(source: Local, fused: Local) -> Tile:
    gain = jnp.maximum(source.covariance(fused), 0) / (source.variance + FLAT_VARIANCE)
    return jnp.where(jnp.minimum(source.variance, fused.variance) < FLAT_VARIANCE, 0, gain)
