"""Sobel gradients."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxfuse.core.curves import divide


def sobel(
    padded: Float[Array, "*batch rows columns"],
) -> tuple[Float[Array, "*batch rows-2 columns-2"], Float[Array, "*batch rows-2 columns-2"]]:
    """Left minus right, and below minus above, of an image that carries a one-pixel border."""
    across = padded[..., :-2] - padded[..., 2:]
    down = padded[..., 2:, :] - padded[..., :-2, :]
    return (
        across[..., :-2, :] + 2 * across[..., 1:-1, :] + across[..., 2:, :],
        down[..., :-2] + 2 * down[..., 1:-1] + down[..., 2:],
    )


def sobel_magnitude(
    padded: Float[Array, "*batch rows columns"],
) -> Float[Array, "*batch rows-2 columns-2"]:
    across, down = sobel(padded)
    return root(across**2 + down**2)


@jax.custom_jvp
def root(square: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The square root, with a slope of zero at zero."""
    return jnp.sqrt(square)


root.defjvps(lambda change, result, _: change * divide(0.5, result))
