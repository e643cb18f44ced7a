"""N^AB/F (Petrović and Xydeas, as Kumar revised it): edges that the fusion made up."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxfuse.core.executor import inside
from jaxfuse.core.storage import stored
from jaxfuse.metrics.edges import Edges, Sigmoid, find_edges, smaller_over_larger
from jaxfuse.metrics.planes import Plane, Tile, sums
from jaxfuse.metrics.registry import metric

STRENGTH_SIGMOID = Sigmoid(height=0.9999, steepness=19.0, midpoint=0.5)
ANGLE_SIGMOID = Sigmoid(height=0.9995, steepness=22.0, midpoint=0.5)
# Sobel's answer to a slope of one grey level a pixel.
SOBEL_GAIN = 8
# A gentler slope is no edge, and has the least weight.
LEAST_SLOPE, LEAST_WEIGHT = 2, 0.001


@metric("N^AB/F", higher_is_better=False)
def nabf(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    """The edge strength lost where the fused edge is stronger than any source's, 0 to 1."""
    tiles = a.tiles(border=1, mode="reflect")
    parts = (tiles.cut(plane.levels) for plane in (fused, a, b, *more))
    lost, weight = tiles.total(tiles.map(_sums, tiles.extents(), *parts))
    return lost / weight


def _sums(extent: Int[Array, "2"], *padded: Tile) -> Float[Array, "2"]:
    fused, *sources = stored([find_edges(tile) for tile in padded])
    kept = inside(extent, fused.strength.shape)
    weights = [jnp.where(kept, _weight(x.strength / SOBEL_GAIN), 0) for x in sources]
    lost = sum(w * (1 - _preserved(x, fused)) for w, x in zip(weights, sources, strict=True))
    is_made_up = fused.strength > functools.reduce(jnp.maximum, (x.strength for x in sources))
    return sums([jnp.where(is_made_up, lost, 0), sum(weights[1:], weights[0])])


def _weight(slope: Tile) -> Tile:
    return jnp.where(slope >= LEAST_SLOPE, slope * jnp.sqrt(slope), LEAST_WEIGHT)


def _preserved(source: Edges, fused: Edges) -> Tile:
    ratio = smaller_over_larger(source.strength, fused.strength)
    agreement = jnp.abs(jnp.abs(source.angle - fused.angle) / (jnp.pi / 2) - 1)
    return jax.lax.rsqrt(STRENGTH_SIGMOID.divisor(ratio) * ANGLE_SIGMOID.divisor(agreement))
