"""Variances and covariances that are exactly zero in a flat window, and accurate near one.

A mean of squares less a squared mean is off by 0.001 in float32. Most metrics add a constant that
hides this; those that divide by the bare variance need these, which take twice as long.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxfuse.core.executor import Kernel, inside
from jaxfuse.core.filters import slide_along
from jaxfuse.core.storage import stored
from jaxfuse.metrics.moments import Window
from jaxfuse.metrics.planes import Plane, Tile


class Local:
    """One tile as its windows see it."""

    def __init__(self, pixels: Tile, taps: Float[np.ndarray, " taps"]) -> None:
        self._pixels, self._taps = pixels, taps
        self._column_mean = stored(self._mean(pixels, axis=0))
        self.mean = stored(self._mean(self._column_mean, axis=1))

    @functools.cached_property
    def variance(self) -> Tile:
        return self.covariance(self)

    def covariance(self, other: "Local") -> Tile:
        """That within the window's columns, and that between their means."""
        within = self._spread(
            (self._pixels, other._pixels), (self._column_mean, other._column_mean)
        )
        between = self._spread((self._column_mean, other._column_mean), (self.mean, other.mean), 1)
        return stored(slide_along(stored(within), self._taps, axis=1) + between)

    def _mean(self, values: Tile, axis: int) -> Tile:
        shifts = self._shifts(values, axis)
        centre = shifts[len(shifts) // 2]
        return centre + sum(tap * (x - centre) for tap, x in zip(self._taps, shifts, strict=True))

    def _spread(self, pair: tuple[Tile, Tile], means: tuple[Tile, Tile], axis: int = 0) -> Any:
        terms = zip(self._taps, *(self._shifts(x, axis) for x in pair), strict=True)
        return sum(tap * (x - means[0]) * (y - means[1]) for tap, x, y in terms)

    def _shifts(self, values: Tile, axis: int) -> list[Tile]:
        length = values.shape[axis] - len(self._taps) + 1
        starts = range(len(self._taps))
        return [jax.lax.slice_in_dim(values, at, at + length, axis=axis) for at in starts]


# Takes the windows that count, and a `Local` for each plane.
Measure = Callable[..., Float[Array, " terms"]]


class ExactWindow(Window):
    def __init__(self, size: int, sigma: float | None = None) -> None:
        super().__init__(size, sigma, padded=False)

    def total(self, measure: Measure, *planes: Plane) -> Any:
        """(terms,): the measure, summed over the image."""
        tiles = self.tiles(planes[0])
        parts = tiles.extents(), *map(self.cut, planes)
        return tiles.total(tiles.map(_kernel(measure, self), *parts))


@functools.cache
def _kernel(measure: Measure, window: Window) -> Kernel:
    def measured(extent: Int[Array, "2"], *tiles: Tile) -> Float[Array, " terms"]:
        seen = [Local(tile, window.taps) for tile in tiles]
        return measure(inside(extent, seen[0].mean.shape), *seen)

    return measured
