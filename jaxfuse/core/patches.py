"""Sliding windows, and their sum back into an image."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def window_count(length: int, size: int, stride: int) -> int:
    """Windows that cover `length` pixels. The last may overhang, into a reflected border."""
    return max(0, -(-(length - size) // stride)) + 1


def span(windows: int, size: int, stride: int) -> int:
    return (windows - 1) * stride + size


def _pixel_places(windows: int, size: int, stride: int) -> np.ndarray:
    return np.arange(windows)[:, None] * stride + np.arange(size)


def coverage(length: int, size: int, stride: int) -> Float[np.ndarray, " length"]:
    """How many windows hold each pixel along one axis."""
    places = _pixel_places(window_count(length, size, stride), size, stride)
    return np.bincount(places.ravel())[:length].astype(np.float32)


def windows_of(
    image: Float[np.ndarray | Array, "*batch height width"], size: int, stride: int
) -> Float[np.ndarray | Array, "*batch rows columns pixels"]:
    """Every window that lies wholly inside the image, flattened row by row."""
    rows, columns = (
        _pixel_places((length - size) // stride + 1, size, stride) for length in image.shape[-2:]
    )
    windows = image[..., columns][..., rows, :, :].swapaxes(-3, -2)
    return windows.reshape(*windows.shape[:-2], size * size)


extract = jax.jit(windows_of, static_argnames=("size", "stride"))


def _overlap_rows(strips: Float[Array, "windows size rest"], stride: int) -> Float[Array, "_ rest"]:
    # Shifted sums rather than a scatter, whose order of additions varies on a GPU.
    windows, size, rest = strips.shape
    parts = -(-size // stride)
    blocks = jnp.pad(strips, ((0, 0), (0, parts * stride - size), (0, 0)))
    blocks = blocks.reshape(windows, parts, stride, rest)
    shifted = [jnp.pad(blocks[:, i], ((i, parts - 1 - i), (0, 0), (0, 0))) for i in range(parts)]
    return functools.reduce(jnp.add, shifted).reshape(-1, rest)[: span(windows, size, stride)]


@functools.partial(jax.jit, static_argnames=("size", "stride"))
def overlap_add(
    patches: Float[Array, "rows columns pixels"], size: int, stride: int
) -> Float[Array, "height width"]:
    """The transpose of `extract`. Divide by `coverage` along both axes for the average."""
    rows, columns, _ = patches.shape
    strips = patches.reshape(rows, columns, size, size).swapaxes(1, 2).reshape(rows, size, -1)
    tall = _overlap_rows(strips, stride)
    return _overlap_rows(tall.T.reshape(columns, size, -1), stride).T
