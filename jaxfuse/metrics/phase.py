"""QP (Zhao, Laganière and Liu): how well the sources' phase congruency is kept."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxfuse.core.curves import divide
from jaxfuse.core.filters import slide
from jaxfuse.core.storage import stored
from jaxfuse.core.tracing import each
from jaxfuse.metrics.congruency import features
from jaxfuse.metrics.planes import Plane, Tile, sums
from jaxfuse.metrics.registry import metric
from jaxfuse.metrics.similarity import WINDOW

BORDER = WINDOW.size // 2
# Pixels with less congruency hold no feature.
LEAST_CONGRUENCY = 0.1
STABILISER = 1e-4


@metric("QP")
def qp(a: Plane, b: Plane, fused: Plane) -> Any:
    """The product of the local correlations of phase congruency and its two moments, up to 1."""
    tiles, (first, second, result) = a.tiles(BORDER), (features(a, x) for x in (a, b, fused))
    congruencies = list(tiles.cut(first[0])), list(tiles.cut(second[0]))

    def agreement(index: Any) -> Any:
        parts = (tiles.cut(planes[index]) for planes in (first, second, result))
        return divide(*tiles.total(tiles.map(_correlation, *congruencies, *parts)))

    return each(agreement, a.on.xp.arange(len(result))).prod()


def _correlation(in_a: Tile, in_b: Tile, a: Tile, b: Tile, fused: Tile) -> Float[Array, "2"]:
    """The sum of the best correlations with A, B and the more congruent, and how many count."""
    candidates = (in_a, a), (in_b, b), (jnp.maximum(in_a, in_b), jnp.where(in_a > in_b, a, b))
    fused_mean = _mean(fused)
    fused_variance = _mean(fused**2) - fused_mean**2
    correlations = []
    for congruency, values in candidates:
        is_feature = congruency > LEAST_CONGRUENCY
        source, counts = (
            jnp.where(is_feature, values, 0),
            is_feature[BORDER:-BORDER, BORDER:-BORDER],
        )
        mean = _mean(source)
        deviations = jnp.sqrt(jnp.abs((_mean(source**2) - mean**2) * fused_variance))
        covariance = _mean(source * fused) - mean * fused_mean
        correlations += [
            jnp.where(counts, (covariance + STABILISER) / (deviations + STABILISER), 0)
        ]
    best = jnp.maximum(jnp.maximum(*correlations[:2]), correlations[2])
    return sums([best, counts.astype(best.dtype)])


def _mean(padded: Tile) -> Tile:
    return stored(slide(stored(padded), WINDOW.taps))
