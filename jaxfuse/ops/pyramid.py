"""Gaussian pyramids on the [1, 3, 3, 1] / 8 filter, with replicated borders.

Each coarse pixel lies at the centre of 2×2 fine pixels, so for even sizes the operations commute
with flips. The optimisation barriers stop XLA from recomputing a filter's input for every tap.
"""

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier, slice_in_dim
from jaxtyping import Array, Float

Images = Float[Array, "*batch _height _width"]


def pad_edges(images: Images, after: tuple[int, int] = (1, 1)) -> Images:
    """Replicate the border pixels. Unlike `jnp.pad`, this compiles to vectorised code on a CPU.

    Args:
        images: The images to pad. One row is added above, and one column to the left.
        after: The number of rows to add below, and of columns to the right.

    Returns:
        The padded images.
    """
    images = optimization_barrier(images)
    for axis, count in zip((-2, -1), after, strict=True):
        first, last = slice_in_dim(images, 0, 1, axis=axis), slice_in_dim(images, -1, None, 1, axis)
        images = jnp.concatenate([first, images, *[last] * count], axis)
    return optimization_barrier(images)


def downsample_image(images: Images) -> Images:
    """Low-pass filter the images and halve their size.

    Args:
        images: Images of any size.

    Returns:
        Images of `ceil(height / 2)` by `ceil(width / 2)` pixels.

    >>> downsample_image(jnp.array([[0.0, 0.0, 8.0, 8.0]])).tolist()
    [[1.0, 7.0]]
    """
    height, width = images.shape[-2:]
    images = pad_edges(images, (1 + height % 2, 1 + width % 2))
    for axis in (-2, -1):
        stop = images.shape[axis] - 3
        a, b, c, d = (slice_in_dim(images, tap, stop + tap, 2, axis) for tap in range(4))
        images = optimization_barrier(0.125 * (a + d) + 0.375 * (b + c))
    return images


def upsample_image(images: Images, shape: tuple[int, ...] | None = None) -> Images:
    """Double the size of the images by bilinear interpolation.

    Args:
        images: Images of any size.
        shape: A shape that ends in the height and width to crop to, if those are odd.

    Returns:
        The enlarged images.

    >>> upsample_image(jnp.array([[0.0, 4.0]]), (1, 4)).tolist()
    [[0.0, 1.0, 3.0, 4.0]]
    """
    padded = pad_edges(images)
    centre = 0.75 * padded[..., 1:-1]
    phases = jnp.stack([centre + 0.25 * padded[..., :-2], centre + 0.25 * padded[..., 2:]], -1)
    wide = optimization_barrier(jax.lax.collapse(phases, -2))[..., None, :]
    # Rows are interleaved by a broadcast, which XLA fuses with the consumer of the result.
    above = jnp.array([0.25, 0], images.dtype).reshape(*[1] * (wide.ndim - 2), 2, 1)
    tall = 0.75 * wide[..., 1:-1, :, :] + above * wide[..., :-2, :, :]
    tall = jax.lax.collapse(tall + (0.25 - above) * wide[..., 2:, :, :], -3, -1)
    return tall if shape is None else tall[..., : shape[-2], : shape[-1]]


def blur_image(images: Images) -> Images:
    """Filter the images with [1, 2, 1] / 4 along both axes.

    Args:
        images: Images of any size.

    Returns:
        Images of the same size.
    """
    padded = pad_edges(images)
    rows = padded[..., :-2, :] + 2 * padded[..., 1:-1, :] + padded[..., 2:, :]
    return (rows[..., :-2] + 2 * rows[..., 1:-1] + rows[..., 2:]) / 16


def build_gaussian_pyramid(images: Images, level_count: int) -> list[Array]:
    """Downsample the images repeatedly.

    Args:
        images: Images of any size.
        level_count: The number of times to halve them.

    Returns:
        `level_count + 1` arrays, of which the first is `images`.
    """
    pyramid = [images]
    for _ in range(level_count):
        pyramid.append(downsample_image(pyramid[-1]))
    return pyramid


def expand_level(images: Images, finer_levels: list[Array]) -> Images:
    """Upsample images through the finer levels of their pyramid.

    Args:
        images: Images with the size of one level.
        finer_levels: The consecutive levels above that one, finest first. Only their sizes count.

    Returns:
        Images with the size of `finer_levels[0]`.
    """
    for level in reversed(finer_levels):
        images = upsample_image(images, level.shape)
    return images
