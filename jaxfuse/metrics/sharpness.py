"""Spatial frequency, average gradient and edge intensity, which look at the fused image alone."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxfuse.core.executor import inside
from jaxfuse.core.gradients import sobel_magnitude
from jaxfuse.metrics.planes import Plane, Tile, sums
from jaxfuse.metrics.registry import metric, variant


@metric("SF", digits=2)
def sf(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    """The spatial frequency of the fused image, in grey levels."""
    xp, levels = fused.on.xp, fused.levels.astype(np.float32)
    return xp.sqrt(
        sum((xp.diff(levels, axis=axis) ** 2).mean() for axis in _long_axes(fused)) + 0.0
    )


@metric("AG", digits=2)
def ag(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    """The average gradient of the fused image, in grey levels."""
    xp, levels = fused.on.xp, fused.levels.astype(np.float32)
    slopes = (xp.gradient(levels, axis=axis) ** 2 for axis in _long_axes(fused))
    return xp.sqrt(sum(slopes) / 2).mean()


@metric("EI", digits=2)
def ei(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    """Edge intensity: the mean Sobel strength of the fused image."""
    tiles = fused.tiles(border=1, mode="edge")
    total = tiles.total(tiles.map(_strength, tiles.cut(fused.levels), tiles.extents()))
    return total[0] / fused.levels.size


@variant("sf", "vifb", joins_channels=True)
def _vifb_sf(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    xp, levels = fused.on.xp, fused.levels.astype(np.float32)
    return xp.sqrt(sum((xp.diff(levels, axis=axis) ** 2).sum() for axis in (0, 1)) / levels.size)


@variant("ag", "vifb")
def _vifb_ag(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    return ag(a, b, fused) * math.prod(side / max(side - 1, 1) for side in fused.shape)


def _strength(padded: Tile, extent: Int[Array, "2"]) -> Float[Array, "1"]:
    strength = sobel_magnitude(padded)
    return sums([jnp.where(inside(extent, strength.shape), strength, 0)])


def _long_axes(plane: Plane) -> list[int]:
    return [axis for axis, side in enumerate(plane.shape) if side > 1]
