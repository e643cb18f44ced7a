"""The one factorisation of a dictionary that serves every patch and every λ."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

# A GPU's default, TF32, keeps three digits: too few to certify a duality gap.
matmul = functools.partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)


class Basis(NamedTuple):
    """A dictionary `D` and its thin SVD, `D = rotation @ rotated`.

    The rows of `rotated` are orthogonal, with squared norms `spectrum`. Transposes are kept
    because XLA would otherwise rebuild them inside the solvers' loops. Gradients pass only
    through the first two fields: an SVD has none where singular values repeat.
    """

    dictionary: Float[Array, "pixels atoms"]
    dictionary_t: Float[Array, "atoms pixels"]
    rotation: Float[Array, "pixels rank"]
    rotated: Float[Array, "rank atoms"]
    rotated_t: Float[Array, "atoms rank"]
    spectrum: Float[Array, " rank"]


@jax.jit
def factorise(dictionary: Float[ArrayLike, "pixels atoms"]) -> Basis:
    atoms = jnp.asarray(dictionary)
    right, singular, left_t = jnp.linalg.svd(jax.lax.stop_gradient(atoms.T), full_matrices=False)
    rotated_t = right * singular[None]
    return Basis(atoms, atoms.T, left_t.T, rotated_t.T, rotated_t, singular**2)


def each_matrix(function: Callable[..., Array], *rows: Array) -> Array:
    """`vmap`, for a function that calls LAPACK."""
    if jax.default_backend() == "cpu":
        # A batched call waits on XLA's threads, and deadlocks when each core makes one.
        return jax.lax.map(lambda row: function(*row), rows)
    return jax.vmap(function)(*rows)
