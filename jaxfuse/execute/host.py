"""Running kernels on NumPy arrays of any size, with few programs to compile."""

import importlib
from contextlib import AbstractContextManager
from typing import Any

import cv2
import jax
import numpy as np
from jaxtyping import Float

from jaxfuse.core.executor import Executor, Kernel, Shape, Tiles, Windows
from jaxfuse.execute.blas import one_blas_thread
from jaxfuse.execute.compiling import tuned_jit
from jaxfuse.execute.tiling import Tiling

# Work on a canvas this small takes far less time than compiling for a smaller one.
SHARED_CANVAS = (480, 640)


class Host(Executor):
    xp = np
    precise = np.float64
    # Padding would change a whole image's spectrum, so JAX would compile anew for every size.
    fourier = cosine = property(lambda _: importlib.import_module("scipy.fft"))

    def __init__(self, progress: bool = False) -> None:
        self.progress = progress

    def compiled(self, kernel: Kernel) -> Kernel:
        return tuned_jit(kernel)

    def tiles(self, shape: Shape, windows: Windows, tile: Shape | int) -> Tiles:
        if isinstance(tile, int):
            rows = 1 << (tile.bit_length() - 1) // 2
            tile = rows, tile // rows
        return Tiling(shape, windows, tile, self.progress)

    def chunk(self, floats_per_window: int) -> int:
        """A power of two whose working set suits a cache, or a GPU."""
        budget = 2**19 if jax.default_backend() == "cpu" else 2**24
        return max(64, 1 << (max(1, budget // floats_per_window).bit_length() - 1))

    def canvas(self, shape: Shape) -> Shape:
        """Above 1024 pixels, a side grows by less than an eighth."""
        if all(side <= limit for side, limit in zip(shape, SHARED_CANVAS, strict=True)):
            return SHARED_CANVAS
        octaves = (1 << (side - 1).bit_length() for side in shape)
        steps = (min(octave, max(128, octave // 16)) for octave in octaves)
        return tuple(-(-side // step) * step for side, step in zip(shape, steps, strict=True))

    def blur(self, plane: Any, taps: Float[np.ndarray, " taps"]) -> Any:
        if np.ptp(taps):
            return cv2.sepFilter2D(plane, -1, taps, taps)
        return cv2.blur(plane, (len(taps),) * 2)

    def small_matrices(self) -> AbstractContextManager[None]:
        return one_blas_thread()
