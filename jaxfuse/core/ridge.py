"""The linear solve of eq. 16: minimise ½ ‖w ∘ (x − Dγ)‖² + ½ λ ‖γ‖²."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxfuse.core.basis import Basis, each_matrix, matmul

Patches = Float[Array, "count pixels"]
Codes = Float[Array, "count atoms"]


def weighted_inverses(
    basis: Basis, weights: Patches, shifts: Float[Array, " count"]
) -> Float[Array, "count pixels pixels"]:
    """`(W D Dᵀ W + shift · I)⁻¹`, which by Woodbury's identity replaces an atoms × atoms one."""
    gram = matmul(basis.dictionary, basis.dictionary_t)
    identity = jnp.eye(len(gram), dtype=gram.dtype)

    def invert(diagonal: Array, shift: Array) -> Array:
        return jnp.linalg.inv(jnp.outer(diagonal, diagonal) * gram + shift * identity)

    return each_matrix(invert, weights, shifts)


@jax.custom_jvp
def ridge(
    patches: Patches, basis: Basis, lam: Float[ArrayLike, ""], weights: Patches | None = None
) -> Codes:
    if weights is None:
        return matmul(matmul(patches, basis.rotation) / (basis.spectrum + lam)[None], basis.rotated)
    return _weighted(weights * patches, basis, lam, weights)[0]


def _weighted(
    targets: Patches, basis: Basis, lam: Float[ArrayLike, ""], weights: Patches
) -> tuple[Codes, Patches]:
    """γ = Dᵀ W u, and the u for which (W D Dᵀ W + λ) u is the target."""
    # The system is ill-conditioned for float32. So it is inverted with a shift no smaller than
    # its rounding error, and the solution is refined against the true residual.
    floor = 1e-6 * basis.spectrum[0] * (weights**2).mean(1)
    inverses = weighted_inverses(basis, weights, jnp.maximum(lam, floor))
    dual = jnp.zeros_like(targets)
    codes = jnp.zeros((len(targets), basis.dictionary.shape[1]), targets.dtype)
    for _ in range(3):
        misfit = targets - weights * matmul(codes, basis.dictionary_t) - lam * dual
        step = matmul(inverses, misfit[..., None])[..., 0]
        dual += step
        codes += matmul(weights * step, basis.dictionary)
    return codes, dual


def _by_dual(patches: Patches, basis: Basis, lam: Any, weights: Patches | None) -> Codes:
    """The same codes, less exactly, in a form that JAX differentiates without the SVD."""

    def weigh(vectors: Patches) -> Patches:
        return vectors if weights is None else weights * vectors

    def multiply(dual: Patches) -> Patches:
        return weigh(matmul(matmul(weigh(dual), basis.dictionary), basis.dictionary_t)) + lam * dual

    def solve(_: Any, targets: Patches) -> Patches:
        if weights is not None:
            return _weighted(targets, basis, lam, weights)[1]
        along = matmul(targets, basis.rotation)
        dual = matmul(along / (basis.spectrum + lam)[None], basis.rotation.T)
        if along.shape == targets.shape:
            return dual
        return dual + (targets - matmul(along, basis.rotation.T)) / lam

    dual = jax.lax.custom_linear_solve(multiply, weigh(patches), solve, symmetric=True)
    return matmul(weigh(dual), basis.dictionary)


ridge.defjvp(lambda at, change: (ridge(*at), jax.jvp(_by_dual, at, change)[1]))
