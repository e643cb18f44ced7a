"""Tiles of one shape, so that one compiled kernel serves any image size in flat memory."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from jaxfuse.core.executor import ByTile, Kernel, Shape, Tiles, Windows
from jaxfuse.core.patches import span
from jaxfuse.execute.compiling import tuned_jit
from jaxfuse.execute.dispatch import ahead, dispatch

# XLA reads a NumPy array in place, rather than a copy, if it starts on such a boundary.
_ALIGNMENT = 64
# Light kernels that may be under way before the first one's result is awaited.
_STARTED = 64


class Tiling(Tiles):
    """Each tile has `tile` windows along each axis. Past the image's own border it holds zeros."""

    def __init__(self, shape: Shape, windows: Windows, tile: Shape, progress: bool = False) -> None:
        super().__init__(shape, windows)
        self.tile, self.progress = tile, progress
        starts = (range(0, count, step) for count, step in zip(self.grid, tile, strict=True))
        self.corners = list(itertools.product(*starts))

    def cut(self, planes: Any) -> ByTile:
        size, stride, border, _ = self.windows
        sides = [span(count, size, stride) + 2 * border for count in self.tile]
        axes = zip(
            planes.shape[-2:],
            self._margins(planes.shape[-2:]),
            sides,
            self.tile,
            self.grid,
            strict=True,
        )
        runs = [
            [self._runs(length, margins, first * stride, side) for first in range(0, count, step)]
            for length, margins, side, step, count in axes
        ]
        # Aligning pays only for a whole canvas.
        empty: Any = _aligned_empty if len(self.corners) == 1 else np.empty
        for down, across in itertools.product(*runs):
            tile = empty((*planes.shape[:-2], *sides), np.float32)
            top, left = (min(to.start or 0 for to, _ in x) for x in (down, across))
            bottom, right = (max(to.stop for to, _ in x) for x in (down, across))
            tile[..., :top, :] = tile[..., bottom:, :] = tile[..., :left] = tile[..., right:] = 0
            for (rows, from_rows), (columns, from_columns) in itertools.product(down, across):
                tile[..., rows, columns] = planes[..., from_rows, :][..., from_columns]
            yield tile

    def _runs(self, length: int, margins: tuple[int, int], start: int, side: int) -> list[Any]:
        """Along one axis, where in a tile each run of pixels goes, and where it comes from."""
        before = margins[0]
        first, stop = max(start, before), min(start + side, before + length)
        runs: list[Any] = [
            (slice(first - start, stop - start), slice(first - before, stop - before))
        ]
        if self.windows.mode != "constant" and stop - first < side:
            mode: Any = self.windows.mode
            origins = np.pad(np.arange(length), margins, mode)[start : start + side]
            ends = slice(first - start), slice(stop - start, len(origins))
            runs += [(end, origins[end]) for end in ends if len(origins[end])]
        return runs

    def split(self, values: Any) -> ByTile:
        def part(array: np.ndarray, corner: Shape) -> np.ndarray:
            found = array[tuple(slice(at, at + n) for at, n in zip(corner, self.tile, strict=True))]
            missing = [(0, n - m) for n, m in zip(self.tile, found.shape, strict=False)]
            if found.shape[: len(corner)] == self.tile:
                return found
            return np.pad(found, missing + [(0, 0)] * (found.ndim - len(missing)))

        return (jax.tree.map(lambda x, at=at: part(x, at), values) for at in self.corners)

    def extents(self) -> ByTile:
        return np.subtract(self.grid, self.corners).astype(np.int32)

    def compiled(self, kernel: Kernel) -> Kernel:
        return tuned_jit(kernel, one_core=True)

    def join(self, values: ByTile) -> Any:
        return self._assemble((None, np.asarray(part)) for part in ahead(values, _STARTED))[1]

    def total(self, sums: ByTile) -> Any:
        return np.sum([np.asarray(part) for part in ahead(sums, _STARTED)], 0, np.float64)

    def solve(self, kernel: Kernel, shared: Any, *parts: ByTile) -> tuple[Any, Any]:
        results: Any = dispatch(kernel, shared, zip(*parts, strict=True))
        if self.progress:
            results = tqdm(results, "patches", len(self.corners), False, unit="tile", delay=2)
        sums, values = self._assemble(iter(results))
        return jax.tree.map(self._averaged, sums), values

    def _assemble(self, results: Iterator[tuple[Any, Any]]) -> tuple[Any, Any]:
        """Values may be thinner than the windows, such as one for every second."""
        first, axes = next(results), len(self.grid)

        def for_values(part: np.ndarray) -> np.ndarray:
            grid = -(-np.multiply(self.grid, part.shape[:axes]) // self.tile)
            return np.empty((*grid, *part.shape[axes:]), part.dtype)

        sums = jax.tree.map(lambda x: np.zeros((*x.shape[:-2], *self.shape), x.dtype), first[0])
        values = jax.tree.map(for_values, first[1])
        for corner, result in zip(self.corners, itertools.chain([first], results), strict=True):
            for whole, part in zip(*map(jax.tree.leaves, (sums, result[0])), strict=True):
                top, left = (at * self.windows.stride for at in corner)
                place = whole[..., top : top + part.shape[-2], left : left + part.shape[-1]]
                place += part[..., : place.shape[-2], : place.shape[-1]]
            for whole, part in zip(*map(jax.tree.leaves, (values, result[1])), strict=True):
                spans = zip(corner, self.tile, part.shape, strict=False)
                place = whole[tuple(slice(at // n * m, (at // n + 1) * m) for at, n, m in spans)]
                place[:] = part[tuple(map(slice, place.shape))]
        return sums, values


def _aligned_empty(shape: Shape, dtype: Any) -> np.ndarray:
    size = np.dtype(dtype).itemsize * math.prod(shape)
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)
