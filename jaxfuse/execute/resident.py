"""For an accelerator: a frame goes up in one piece, and results stay there until fetched."""

import math
from typing import Any

import jax

from jaxfuse.core.executor import ByTile, Kernel, Shape, Tiles, Windows
from jaxfuse.execute.compiling import tuned_jit
from jaxfuse.execute.host import Host
from jaxfuse.execute.tiling import Tiling

# A frame of up to so many chunks is solved whole. 1080p has 9 at the default settings.
MOST_CHUNKS = 16


class _OneTile(Tiling):
    def solve(self, kernel: Kernel, shared: Any, *parts: ByTile) -> tuple[Any, Any]:
        (part,) = zip(*parts, strict=True)
        sums, values = tuned_jit(kernel)(shared, *part)
        image, grid = (..., *map(slice, self.shape)), tuple(map(slice, self.grid))
        means = jax.tree.map(lambda total: self._averaged(total[image]), sums)
        return means, jax.tree.map(lambda leaf: leaf[grid], values)


class OneCanvas(Host):
    """For the metrics' light kernels, where a call for each tile would cost more than the work."""

    def tiles(self, shape: Shape, windows: Windows, tile: Shape | int) -> Tiles:
        return super().tiles(shape, windows, self.canvas(shape))


class Resident(Host):
    """It keeps the host's canvases, so that a new size compiles no solver or pyramid."""

    def tiles(self, shape: Shape, windows: Windows, tile: Shape | int) -> Tiles:
        grid = Tiles(self.canvas(shape), windows).grid
        fits = isinstance(tile, int) and math.prod(grid) <= MOST_CHUNKS * tile
        if fits and jax.local_device_count() == 1:
            return _OneTile(shape, windows, grid)
        return super().tiles(shape, windows, tile)

    def pixel_tiles(self, shape: Shape) -> Tiles:
        return Tiles(shape, Windows())

    def crop(self, canvas: Any, shape: Shape) -> Any:
        return canvas[..., : shape[0], : shape[1]]

    def fetch(self, results: Any) -> Any:
        # What JAX hands over is read-only.
        return jax.tree.map(lambda leaf: leaf.copy(), jax.device_get(results))
