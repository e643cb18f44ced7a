"""The derivative of a sparse code, from the condition that holds at its optimum.

On the atoms S that a code α uses, the lasso's gradient is zero:

    F = D_Sᵀ W² (x − Dα) − λ sign(α_S) = 0.

A small change of x, D, W or λ keeps S and the signs, so (D_Sᵀ W² D_S) dα_S = dF. Nothing of the
solver's steps is stored or replayed. With λ = 0, this is also the derivative of matching pursuit.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxfuse.core.basis import each_matrix, matmul

Codes = Float[Array, "count atoms"]

# In rounding errors of the mean atom's energy. Without it, dependent atoms have no inverse.
DAMPING = 10


@jax.custom_jvp
def at_optimum(
    codes: Codes,
    polish: Callable[[Codes], Codes] | None,
    patches: Float[Array, "count pixels"],
    dictionary: Float[Array, "pixels atoms"],
    lam: Float[Array, " count"],
    weights: Float[Array, "count pixels"] | None,
) -> Codes:
    """`codes`, with a derivative in the last four arguments.

    `polish` is a pytree that brings codes nearer to the optimum. Only a derivative calls it.
    """
    return codes


@at_optimum.defjvp
def _derivative(primals: Any, tangents: Any) -> tuple[Codes, Codes]:
    codes, polish, *problem = primals
    patches, dictionary, _, weights = problem
    optimum = polish(codes) if polish else codes

    def slope(patches: Array, dictionary: Array, lam: Array, weights: Array | None) -> Array:
        misfit = patches - matmul(optimum, dictionary.T)
        weighted = misfit if weights is None else weights**2 * misfit
        return matmul(weighted, dictionary) - lam[:, None] * jnp.sign(optimum)

    # An optimum uses no more atoms than a patch has pixels.
    sizes, used = jax.lax.top_k(jnp.abs(optimum), min(dictionary.shape))
    active = (sizes > 0).astype(optimum.dtype)
    scale = jnp.ones_like(patches) if weights is None else weights
    damping = DAMPING * jnp.finfo(optimum.dtype).eps * (dictionary**2).sum(0).mean()

    def normal(used: Array, active: Array, scale: Array) -> Array:
        atoms = dictionary.T[used] * jnp.outer(active, scale)
        return matmul(atoms, atoms.T) + jnp.diag(damping + 1 - active)

    def multiply(vector: Array, *patch: Array) -> Array:
        return matmul(normal(*patch), vector)

    def solve(vector: Array, *patch: Array) -> Array:
        return jax.scipy.linalg.solve(normal(*patch), vector, assume_a="pos")

    # The matrices are made when they are needed: to store them would take 16 kB a patch.
    change = jax.lax.custom_linear_solve(
        lambda vectors: each_matrix(multiply, vectors, used, active, scale),
        active * jnp.take_along_axis(jax.jvp(slope, problem, list(tangents[2:]))[1], used, 1),
        lambda _, vectors: each_matrix(solve, vectors, used, active, scale),
        symmetric=True,
    )
    rows = jnp.arange(len(used))[:, None]
    return at_optimum(*primals), jnp.zeros_like(optimum).at[rows, used].add(change)
