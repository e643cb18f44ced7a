"""Small copies of planes, to take statistics from. For NumPy and JAX arrays, compiling nothing."""

from typing import Any

import numpy as np
from jaxtyping import Float, Real

# Any, because to name JAX's array would import JAX.
Planes = Real[Any, "*batch _height _width"]

SIDE = 256


def block_means(planes: Planes) -> Planes:
    """One pass over planes of any type, which leaves each side under twice `SIDE`."""
    *batch, height, width = planes.shape
    tall, wide = max(height // SIDE, 1), max(width // SIDE, 1)
    rows, columns = height // tall, width // wide
    blocks = planes[..., : rows * tall, : columns * wide]
    short = blocks.reshape(*batch, rows, tall, -1).mean(-2, dtype=float)
    return short.reshape(*batch, rows, columns, wide).mean(-1)


def resampled(planes: Planes, rows: int, columns: int) -> Planes:
    """Linear resampling, with the filter widened where it shrinks."""
    height, width = planes.shape[-2:]
    return _tents(height, rows) @ planes @ _tents(width, columns).T


def _tents(inputs: int, outputs: int) -> Float[np.ndarray, "outputs inputs"]:
    stride = inputs / outputs
    distances = np.arange(inputs) + 0.5 - stride * (np.arange(outputs)[:, None] + 0.5)
    weights = np.maximum(max(stride, 1) - np.abs(distances), 0)
    return weights / weights.sum(1, keepdims=True)
