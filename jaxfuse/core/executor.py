"""How methods and metrics ask for their kernels to be run, and the plainest way to run them.

Here an image is one piece, and everything is JAX, so it can be traced. `jaxfuse.execute` runs the
same kernels tile by tile on arrays whose values are known.
"""

import functools
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.fft
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxfuse.core.patches import coverage, span, window_count

Shape = tuple[int, ...]
Kernel = Callable[..., Any]
# One item for each tile.
ByTile = Iterable[Any]


class Windows(NamedTuple):
    """Square windows that cover an image, and what they see beyond it."""

    size: int = 1
    stride: int = 1
    border: int = 0  # further pixels that a kernel reads on each side
    mode: str = "constant"  # as in `numpy.pad`


class Tiles:
    """The windows of an image, in groups that a kernel takes one at a time. Here there is one."""

    def __init__(self, shape: Shape, windows: Windows) -> None:
        self.shape, self.windows = shape, windows
        self.grid = tuple(window_count(side, windows.size, windows.stride) for side in shape)

    def cut(self, planes: Any) -> ByTile:
        """The pixels that each tile's windows read, as float32. The image's axes come last."""
        margins = [(0, 0)] * (planes.ndim - 2) + self._margins(planes.shape[-2:])
        return [jnp.pad(jnp.asarray(planes, jnp.float32), margins, self.windows.mode)]

    def split(self, values: Any) -> ByTile:
        """Each tile's part of arrays that begin with the grid's axes."""
        return [values]

    def extents(self) -> ByTile:
        """The rows and columns of windows that are left from each tile's corner on."""
        return [np.array(self.grid, np.int32)]

    def compiled(self, kernel: Kernel) -> Kernel:
        """A light kernel, ready to be called on one tile after another."""
        return _jit(kernel)

    def map(self, kernel: Kernel, *parts: ByTile) -> ByTile:
        return map(self.compiled(kernel), *parts)

    def join(self, values: ByTile) -> Any:
        """The inverse of `split`."""
        (whole,) = values
        return whole

    def total(self, sums: ByTile) -> Any:
        (whole,) = sums
        return jnp.asarray(whole)

    def solve(self, kernel: Kernel, shared: Any, *parts: ByTile) -> tuple[Any, Any]:
        """Run a heavy `kernel(shared, *part)`, which gives sums of overlapping windows, and values
        for each window. The first become the windows' mean at each pixel; the second are joined.
        """
        sums, values = self.join(self.map(kernel, [shared], *parts))
        crop = (..., *map(slice, self.shape))
        return jax.tree.map(lambda total: self._averaged(total[crop]), sums), values

    def _margins(self, shape: Shape) -> list[tuple[int, int]]:
        size, stride, border, _ = self.windows
        ends = (span(count, size, stride) + border for count in self.grid)
        return [(border, end - side) for end, side in zip(ends, shape, strict=True)]

    def _averaged(self, total: Any) -> Any:
        """In place, for a NumPy array."""
        down, across = (coverage(side, *self.windows[:2]) for side in self.shape)
        batch = (None,) * (total.ndim - 2)
        total /= down[*batch, :, None]
        total /= across[*batch, None]
        return total


def inside(extent: Int[ArrayLike, "2"], shape: Shape) -> Bool[Array, "rows columns"]:
    """Which windows of a tile belong to the image."""
    rows, columns = (jnp.arange(side, dtype=jnp.int32) for side in shape)
    return (rows[:, None] < jnp.asarray(extent)[0]) & (columns[None] < jnp.asarray(extent)[1])


class Executor:
    xp: Any = jnp
    fourier: Any = jnp.fft
    cosine: Any = jax.scipy.fft
    # The widest floats that it has.
    precise: Any = np.float32

    def compiled(self, kernel: Kernel) -> Kernel:
        return _jit(kernel)

    def tiles(self, shape: Shape, windows: Windows, tile: Shape | int) -> Tiles:
        """`tile` is the windows in a tile, by axis or in all, if the image is to be split."""
        return Tiles(shape, windows)

    def pixel_tiles(self, shape: Shape) -> Tiles:
        """For a kernel that takes each pixel on its own. They divide the usual sizes of frames."""
        return self.tiles(shape, Windows(), (120, 640))

    def chunk(self, floats_per_window: int) -> int:
        """How many windows make a good tile for a heavy kernel."""
        return 1

    def canvas(self, shape: Shape) -> Shape:
        """The shape that a kernel for whole images is given, with the image at the top left."""
        return shape

    def mount(self, planes: Any, canvas: Shape | None = None, border: int = 0) -> Any:
        """Planes on their canvas, in a mirrored border."""
        shape = planes.shape[-2:]
        windows = Windows(border=border, mode="reflect")
        (mounted,) = self.tiles(shape, windows, canvas or self.canvas(shape)).cut(planes)
        return mounted

    def crop(self, canvas: Any, shape: Shape) -> Any:
        return self.xp.asarray(canvas)[..., : shape[0], : shape[1]]

    def fetch(self, results: Any) -> Any:
        """As arrays of `xp`, for an executor that leaves them on a device."""
        return results

    def blur(self, plane: Any, taps: Float[np.ndarray, " taps"]) -> Any:
        """By the same symmetric taps along both axes, with a mirrored border."""
        rows = functools.partial(jnp.convolve, mode="valid", precision="highest")
        along = jax.vmap(rows, (0, None))
        padded = jnp.pad(plane, len(taps) // 2, "reflect")
        weights = taps.astype(plane.dtype)
        return along(along(padded, weights).T, weights).T

    def small_matrices(self) -> AbstractContextManager[None]:
        """A context for work that factorises them."""
        return nullcontext()


_jit = functools.cache(jax.jit)
WHOLE = Executor()
