"""QE (Piella and Heijmans) and QY (Yang et al.): similarity to the source that has the detail."""

import functools
import math
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxfuse.core.curves import divide
from jaxfuse.metrics.exact_moments import ExactWindow, Local
from jaxfuse.metrics.moments import Mask
from jaxfuse.metrics.planes import WHITE, Plane, Tile, remembered, sums
from jaxfuse.metrics.registry import metric
from jaxfuse.metrics.similarity import exact_similarity

PIELLA_WINDOW, PIELLA_STABILISER = ExactWindow(8), (1e-6 * WHITE) ** 2
YANG_WINDOW, YANG_STABILISER = ExactWindow(7, sigma=1.5), 2e-16
# Sources at least this similar count as showing the same thing.
REDUNDANT = 0.75
# Stands for each source's variance where all are flat.
FLAT_SALIENCY = 0.5


@metric("QE")
def qe(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    """Piella's quality index of the images, times that of their edges, -1 to 1."""
    planes = fused, a, b, *more
    totals = (PIELLA_WINDOW.total(_piella, *x) for x in (planes, map(_edge_image, planes)))
    return math.prod(quality / weight for quality, weight in totals)


@metric("QY")
def qy(a: Plane, b: Plane, fused: Plane) -> Any:
    """Yang's similarity: to both sources where they agree, and else to the nearer, -1 to 1."""
    return YANG_WINDOW.total(_yang, fused, a, b)[0] / math.prod(YANG_WINDOW.positions(a))


def _saliencies(*sources: Local) -> list[Tile]:
    is_flat = sum(source.variance for source in sources) == 0
    return [jnp.where(is_flat, FLAT_SALIENCY, source.variance) for source in sources]


def _blend(values: list[Tile], weights: list[Tile]) -> Tile:
    return divide(sum(x * weight for x, weight in zip(values, weights, strict=True)), sum(weights))


def _piella(kept: Mask, fused: Local, *sources: Local) -> Float[Array, "2"]:
    similar = [exact_similarity(x, fused, PIELLA_STABILISER, PIELLA_STABILISER) for x in sources]
    saliencies = _saliencies(*sources)
    weight = jnp.where(kept, functools.reduce(jnp.maximum, saliencies), 0)
    return sums([weight * _blend(similar, saliencies), weight])


def _yang(kept: Mask, fused: Local, a: Local, b: Local) -> Float[Array, "1"]:
    between, *similar = (
        exact_similarity(*pair, YANG_STABILISER, YANG_STABILISER)
        for pair in ((a, b), (a, fused), (b, fused))
    )
    blended = _blend(similar, _saliencies(a, b))
    return sums(
        [jnp.where(kept, jnp.where(between >= REDUNDANT, blended, jnp.maximum(*similar)), 0)]
    )


@remembered
def _edge_image(plane: Plane) -> Plane:
    tiles = plane.tiles(border=1)
    return Plane(tiles.join(tiles.map(_prewitt, tiles.cut(plane.levels))), plane.on)


def _prewitt(padded: Tile) -> Tile:
    across, down = padded[:, 2:] - padded[:, :-2], padded[2:] - padded[:-2]
    across = across[:-2] + across[1:-1] + across[2:]
    down = down[:, :-2] + down[:, 1:-1] + down[:, 2:]
    return jnp.sqrt(across**2 + down**2)
