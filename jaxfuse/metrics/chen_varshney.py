"""Qcv (Chen and Varshney): perceived error, weighted towards blocks with strong edges."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxfuse.core.curves import divide
from jaxfuse.core.executor import ByTile, inside
from jaxfuse.core.gradients import sobel_magnitude
from jaxfuse.metrics.planes import Plane, Tile, remembered, stretched
from jaxfuse.metrics.registry import metric
from jaxfuse.metrics.spectrum import Gain, filtered, gain_of

BLOCK = 16
SALIENCY_POWER = 5


@metric("Qcv", higher_is_better=False, digits=1)
def qcv(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    """Chen and Varshney's perceived error. Lower is better."""
    tiles, seen = a.tiles(), list(_seen(a, fused))
    error, saliency = sum(
        tiles.total(tiles.map(_weighted_error, _saliency(source), _seen(a, source), seen))
        for source in (a, b, *more)
    )  # type: ignore[misc]
    return divide(error, saliency)


@remembered
def _seen(a: Plane, plane: Plane) -> ByTile:
    return plane.tiles().cut(filtered(plane, _gain(a)))


@remembered
def _gain(plane: Plane) -> Gain:
    return gain_of(_mannos_sakrison, plane, np.float32)


@remembered
def _saliency(plane: Plane) -> ByTile:
    tiles = plane.tiles(border=1)
    return tiles.map(_block_saliency, tiles.cut(stretched(plane)), tiles.extents())


def _mannos_sakrison(cycles: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    frequency = 0.144 * cycles / 4
    return 2.6 * (0.0192 + frequency) * np.exp(-(frequency**1.1))


def _block_sums(tile: Tile) -> Tile:
    whole = jnp.pad(tile, [(0, -side % BLOCK) for side in tile.shape])
    strips = whole.reshape(-1, BLOCK, whole.shape[1]).sum(1)
    return strips.reshape(len(strips), -1, BLOCK).sum(2)


def _block_saliency(padded: Tile, extent: Int[Array, "2"]) -> Tile:
    strength = sobel_magnitude(padded)
    return _block_sums(jnp.where(inside(extent, strength.shape), strength**SALIENCY_POWER, 0))


def _weighted_error(saliency: Tile, source: Tile, fused: Tile) -> Float[Array, "2"]:
    error = _block_sums((source - fused) ** 2) / BLOCK**2
    return jnp.stack([(saliency * error).sum(), saliency.sum()])
