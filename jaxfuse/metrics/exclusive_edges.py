"""Preservation of the edges that only one source has, which the other source cannot supply."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxfuse.core.curves import divide
from jaxfuse.core.executor import inside
from jaxfuse.metrics.edges import find_edges, preservation, smaller_over_larger
from jaxfuse.metrics.planes import Plane, Tile, remembered, sums
from jaxfuse.metrics.registry import metric

# An edge is exclusive where its Sobel magnitude exceeds this multiple of the other source's.
EXCLUSIVITY_FACTOR = 2


@metric("Exclusive A")
def exclusive_a(a: Plane, b: Plane, fused: Plane) -> Any:
    """Measure how well the fused image preserves the edges that only the first source has.

    Args:
        a: The first source, usually thermal.
        b: The second source.
        fused: The fused image.

    Returns:
        The mean of Q^AB/F's per-pixel preservation of `a`, weighted by `max(g_a - 2 g_b, 0)`,
        where `g` is the Sobel magnitude. From 0 to 0.975, and 0 if all weights are 0.
    """
    return _compute_scores(a, b, fused)[0]


@metric("Exclusive B")
def exclusive_b(a: Plane, b: Plane, fused: Plane) -> Any:
    """Measure how well the fused image preserves the edges that only the second source has.

    Args:
        a: The first source, usually thermal.
        b: The second source.
        fused: The fused image.

    Returns:
        `exclusive_a` with the sources swapped.
    """
    return _compute_scores(a, b, fused)[1]


@remembered
def _compute_scores(a: Plane, b: Plane, fused: Plane) -> Float[Any, "2"]:
    tiles = a.tiles(border=1, mode="edge")
    padded_tiles = (tiles.cut(plane.levels) for plane in (a, b, fused))
    totals = tiles.total(tiles.map(_sum_tile, tiles.extents(), *padded_tiles))
    return divide(totals[:2], totals[2:])


def _sum_tile(extent: Int[Array, "2"], a: Tile, b: Tile, fused: Tile) -> Float[Array, "4"]:
    """Return the weighted preservation of each source, then the weight of each source."""
    sources, fused_edges = (find_edges(a), find_edges(b)), find_edges(fused)
    is_inside = inside(extent, fused_edges.strength.shape)
    weighted_scores, weights = [], []
    for source, other in (sources, sources[::-1]):
        excess = source.strength - EXCLUSIVITY_FACTOR * other.strength
        weight = jnp.where(is_inside, jnp.maximum(excess, 0), 0)
        turn = jnp.abs(source.angle - fused_edges.angle)
        angle_agreement = 1 - jnp.minimum(turn, jnp.pi - turn) / (jnp.pi / 2)
        strength_ratio = smaller_over_larger(source.strength, fused_edges.strength)
        weighted_scores.append(weight * preservation(strength_ratio, angle_agreement))
        weights.append(weight)
    return sums([*weighted_scores, *weights])
