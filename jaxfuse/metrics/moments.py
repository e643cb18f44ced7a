"""Means, variances and covariances in a sliding Gaussian window, which SSIM and VIF compare."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxfuse.core.executor import ByTile, Kernel, Shape, Tiles, Windows, inside
from jaxfuse.core.filters import Taps, gaussian, slide
from jaxfuse.core.storage import on_device
from jaxfuse.metrics.planes import TILE, Plane, Tile, remembered

Mask = Bool[Array, "_rows _columns"]

# Squares are taken about mid-grey, where float32 loses the least.
MID_GREY = 128
# Windows are filled with zeros to one of these lengths, so that they share compiled kernels.
KERNEL_TAPS = (9, 17)


class Moments(NamedTuple):
    """In each window of one tile. The mean is measured from mid-grey."""

    mean: Tile
    variance: Tile


# Takes a source's moments, the fused image's, their covariance and the windows that count.
Comparison = Callable[[Moments, Moments, Tile, Mask], Float[Array, " terms"]]


class Window:
    """A Gaussian window, or an even one, that stays inside the image. A small image is mirrored."""

    def __init__(self, size: int, sigma: float | None = None, padded: bool = True) -> None:
        taps = gaussian(size, sigma) if sigma else np.ones(size)
        self.size, self.sigma, self.taps = size, sigma, (taps / taps.sum()).astype(np.float32)
        self._length = min(length for length in KERNEL_TAPS if length >= size) if padded else size

    def positions(self, plane: Plane) -> Shape:
        return tuple(max(side - self.size, 0) + 1 for side in plane.shape)

    def compare(self, comparison: Comparison, fused: Plane, *sources: Plane) -> Any:
        """(sources, terms): the comparison of each source with the fused image, summed."""
        tiles, taps = self.tiles(sources[0]), self._filled_taps
        compared = tiles.compiled(_kernel(comparison))
        parts = zip(*map(self._moments, (*sources, fused)), tiles.extents(), strict=True)
        sums = [
            [compared(taps, source, fused_tile, extent) for source in source_tiles]
            for *source_tiles, fused_tile, extent in parts
        ]
        return fused.on.xp.stack([tiles.total(of_source) for of_source in zip(*sums, strict=True)])

    @remembered
    def halved(self, plane: Plane) -> Plane:
        """The window's mean at every second position."""
        halve, taps = self.tiles(plane).compiled(_halve), self._filled_taps
        levels = self.tiles(plane).join(halve(tile, taps) for tile in self.cut(plane))
        return Plane(levels, plane.on, plane.reused)

    @remembered
    def _moments(self, plane: Plane) -> ByTile:
        moments, taps = self.tiles(plane).compiled(_moments), self._filled_taps
        return ((tile, moments(tile, taps)) for tile in self.cut(plane))

    @functools.cached_property
    def _filled_taps(self) -> Taps:
        return on_device(np.pad(self.taps, (0, self._length - self.size)))

    @remembered
    def tiles(self, plane: Plane) -> Tiles:
        reach = tuple(count + self._length - 1 for count in self.positions(plane))
        return plane.on.tiles(reach, Windows(self._length), (TILE, TILE))

    def cut(self, plane: Plane) -> ByTile:
        levels = plane.levels
        if min(plane.shape) < self.size:
            missing = [(0, max(self.size - side, 0)) for side in plane.shape]
            levels = plane.on.xp.pad(levels, missing, mode="symmetric")
        return self.tiles(plane).cut(levels)


def _moments(pixels: Tile, taps: Taps) -> Moments:
    centred = pixels - MID_GREY
    mean = slide(centred, taps)
    return Moments(mean, slide(centred**2, taps) - mean**2)


def _halve(pixels: Tile, taps: Taps) -> Tile:
    return slide(pixels, taps, step=2)


@functools.cache
def _kernel(comparison: Comparison) -> Kernel:
    return functools.partial(_compared, comparison)


def _compared(
    comparison: Comparison,
    taps: Taps,
    source_tile: tuple[Tile, Moments],
    fused_tile: tuple[Tile, Moments],
    extent: Int[Array, "2"],
) -> Float[Array, " terms"]:
    (source_pixels, source), (fused_pixels, fused) = source_tile, fused_tile
    products = slide((source_pixels - MID_GREY) * (fused_pixels - MID_GREY), taps)
    covariance = products - source.mean * fused.mean
    return comparison(source, fused, covariance, inside(extent, covariance.shape))
