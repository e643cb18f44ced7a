"""Gaussian windows, slid over a plane."""

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxfuse.core.storage import stored

Taps = Float[np.ndarray | Array, " taps"]


def gaussian(size: int, sigma: float) -> Float[np.ndarray, " size"]:
    """Samples of the normal density; they sum to a little under one."""
    offsets = np.arange(size) - size // 2
    return np.exp(-0.5 * (offsets / sigma) ** 2) / (sigma * np.sqrt(2 * np.pi))


def slide(
    plane: Float[Array, "height width"], taps: Taps, step: int = 1
) -> Float[Array, "rows columns"]:
    """The weighted sum in every `step`-th window that lies wholly inside the plane."""
    down = stored(slide_along(plane, taps, axis=0, step=step))
    # Reading every second column is slower than computing them all.
    return slide_along(down, taps, axis=1)[:, ::step]


def slide_along(
    plane: Float[Array, "height width"], taps: Taps, axis: int, step: int = 1
) -> Float[Array, "rows columns"]:
    length = plane.shape[axis] - len(taps) + 1
    first, *rest = (
        tap * jax.lax.slice_in_dim(plane, at, at + length, step, axis)
        for at, tap in enumerate(taps)
    )
    return sum(rest, first)
