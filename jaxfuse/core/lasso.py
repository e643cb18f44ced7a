"""The lasso of eq. 3, 4 and 13, by ADMM, with a certificate for each patch.

    minimise  ½ ‖w ∘ (x − Dα)‖² + λ ‖α‖₁

The splitting is α = z. With the scaled dual u, one vector s = z + u carries the whole state,
since u = clip(s, ±λ/ρ). By Woodbury's identity a step is

    c = (DDᵀ + ρI)⁻¹ (x − D(z − u)),    s ← s + relaxation · (Dᵀc − u),

where the inverse is diagonal in the dictionary's singular vectors. ρc estimates the dual
solution. Scaled to be feasible, it bounds the optimum from below, which gives the duality gap.

Boyd et al., "Distributed Optimization and Statistical Learning via the Alternating Direction
Method of Multipliers", 2011.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxfuse.core.basis import Basis, matmul
from jaxfuse.core.implicit import at_optimum
from jaxfuse.core.pool import solve_pooled
from jaxfuse.core.ridge import weighted_inverses

STEPS_PER_CHECK = 8
RELAXATION = 1.95
# Most of the gap is slack in the dual bound. The part by which the code's residual misses the
# dual estimate is mostly true error, so it is held to this share of the tolerance.
RESIDUAL_SHARE = 0.08
# About the least gap that float32 reaches. At 1e-4, derivatives on real patches are off by 3%.
DERIVATIVE_TOLERANCE = 3e-6


class Solution(NamedTuple):
    """Codes, and for each its proof: the objective is within `gap` (relative) of the optimum."""

    codes: Float[Any, "*patches atoms"]
    converged: Bool[Any, "*patches"]
    gap: Float[Any, "*patches"]
    steps: Int[Any, "*patches"]


class _Problem(NamedTuple):
    target: Float[Array, " rank"]
    lam: Float[Array, ""]
    rho: Float[Array, ""]
    inverse: Float[Array, "rank *rank"]
    weights: Float[Array, " rank"] | None


def _advance(
    synthesis: Float[Array, "atoms rank"],
    analysis: Float[Array, "rank atoms"],
    tolerance: Float[ArrayLike, ""],
    problem: _Problem,
    state: Float[Array, " atoms"],
) -> tuple[Float[Array, " atoms"], Float[Array, " atoms"], Float[Array, ""], Bool[Array, ""]]:
    """A few steps on one patch: the new state, the code, its relative gap, and whether to stop."""
    target, lam, rho, inverse, weights = problem
    threshold = lam / rho

    def weigh(vector: Array) -> Array:
        return vector if weights is None else weights * vector

    def residual(code: Array) -> Array:
        return target - weigh(matmul(code, synthesis))

    for _ in range(STEPS_PER_CHECK):
        scaled_dual = jax.lax.clamp(-threshold, state, threshold)
        misfit = residual(state - 2 * scaled_dual)
        dual = inverse * misfit if weights is None else matmul(inverse, misfit)
        correlation = matmul(weigh(dual), analysis)
        state = state + RELAXATION * (correlation - scaled_dual)

    code = state - jax.lax.clamp(-threshold, state, threshold)
    misfit = residual(code)
    objective = 0.5 * (misfit**2).sum() + lam * jnp.abs(code).sum()
    overlap, energy = (dual * target).sum(), (dual**2).sum()
    scale = jnp.minimum(lam / jnp.abs(correlation).max(), jnp.maximum(overlap, 0) / energy)
    bound = scale * overlap - 0.5 * scale**2 * energy
    gap = 1 - bound / objective
    mismatch = 0.5 * ((misfit - rho * dual) ** 2).sum() / objective
    # Written so that a NaN also stops.
    return state, code, gap, ~(jnp.maximum(gap, mismatch / RESIDUAL_SHARE) > tolerance)


def _rho(relative_lam: Float[Array, " count"], redundancy: float) -> Float[Array, " count"]:
    """For unit atoms, from λ/‖x‖ and atoms per dimension: fitted for the fewest steps."""
    return 9 * relative_lam**0.8 * (redundancy / 4) ** 0.35


@jax.jit
def lasso(
    patches: Float[Array, "count pixels"],
    basis: Basis,
    lam: Float[ArrayLike, "*#count"],
    tolerance: Float[ArrayLike, ""],
    max_steps: Int[ArrayLike, ""],
    weights: Float[Array, "count pixels"] | None = None,
    guess: Float[Array, "count atoms"] | None = None,
) -> Solution:
    """Code each patch until its relative duality gap is within `tolerance`.

    `lam` is one number, or one for each patch. `max_steps` is rounded up to a whole check.
    The codes are differentiable in the patches, the dictionary, `lam` and the weights.
    """
    lams = jnp.broadcast_to(jnp.asarray(lam, patches.dtype), (len(patches),))
    problem = patches, basis, lams, weights, jnp.asarray(tolerance), jnp.asarray(max_steps)
    problem, guess = jax.lax.stop_gradient((problem, guess))
    solved = _solve(*problem, guess)
    polish = jax.tree_util.Partial(_polished, *problem)
    codes = at_optimum(solved.codes, polish, patches, basis.dictionary, lams, weights)
    return solved._replace(codes=codes)


def _polished(*arguments: Any) -> Float[Array, "count atoms"]:
    """A derivative hangs on which atoms are in use, and loose codes get some of those wrong."""
    *problem, tolerance, max_steps, codes = arguments
    return _solve(*problem, jnp.minimum(tolerance, DERIVATIVE_TOLERANCE), max_steps, codes).codes


# A batched `while_loop` would copy all the codes in every round.
@jax.custom_batching.sequential_vmap
def _solve(
    patches: Float[Array, "count pixels"],
    basis: Basis,
    lam: Float[Array, " count"],
    weights: Float[Array, "count pixels"] | None,
    tolerance: Float[ArrayLike, ""],
    max_steps: Int[Array, ""],
    guess: Float[Array, "count atoms"] | None,
) -> Solution:
    count, atoms = len(patches), basis.dictionary.shape[1]
    if weights is None:
        targets, synthesis, analysis = (
            matmul(patches, basis.rotation),
            basis.rotated_t,
            basis.rotated,
        )
        correlation = matmul(targets, analysis)
    else:
        targets, synthesis, analysis = weights * patches, basis.dictionary_t, basis.dictionary
        correlation = matmul(weights * targets, analysis)

    # Where no atom correlates above λ, the zero code is exact. The rest go hardest first.
    strongest = jnp.abs(correlation).max(1)
    ease, order = jax.lax.sort_key_val(lam / strongest, jnp.arange(count, dtype=jnp.int32))
    queue = jnp.where(ease < 1, order, count)

    atom_energy = basis.spectrum.sum() / atoms
    size = jnp.sqrt(atom_energy * (targets**2).sum(1))
    rho = atom_energy * _rho(lam / jnp.maximum(size, lam), atoms / len(basis.spectrum))
    if weights is None:
        inverse = 1 / (basis.spectrum[None] + rho[:, None])
    else:
        inverse = weighted_inverses(basis, weights, rho)

    # The dual starts as the patch scaled to be feasible, and the code on the best-matching atoms.
    match = correlation / jnp.maximum(strongest, lam)[:, None]
    if guess is None:
        guess = match**9 * (0.3 * (strongest - lam) / atom_energy)[:, None]
    start = guess + match * (lam / rho)[:, None]

    codes, gap, rounds = solve_pooled(
        functools.partial(_advance, synthesis, analysis, tolerance),
        _Problem(targets, lam, rho, inverse, weights),
        start,
        queue,
        -(-max_steps // STEPS_PER_CHECK),
    )
    gap = jnp.where(jnp.isfinite(size), gap, jnp.nan)
    return Solution(codes, gap <= tolerance, gap, rounds * STEPS_PER_CHECK)
