"""Three ways to improve atoms (rows here) on unit-norm patches: online, MOD and K-SVD."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxfuse.core.basis import factorise, matmul
from jaxfuse.core.lasso import lasso
from jaxfuse.core.omp import omp

Atoms = Float[Array, "atoms pixels"]
Patches = Float[Array, "count pixels"]
Codes = Float[Array, "count atoms"]

# Codes this rough give as low a held-out objective as exact ones, in half the time.
_TOLERANCE, _MAX_STEPS = 0.15, 200
# Batch t keeps (1 − 1/t)^4 of the past, whose codes came from a worse dictionary.
_FORGETTING = 4
# An atom is dead when its codes hold less than this share of the mean atom's energy.
_DEAD = 1e-3
_TINY = 1e-12


def _unit(rows: Array) -> Array:
    return rows / jnp.maximum(jnp.linalg.norm(rows, axis=-1, keepdims=True), _TINY)


def replace_dead(
    atoms: Atoms, usage: Float[Array, " atoms"], patches: Patches, codes: Codes
) -> tuple[Atoms, Bool[Array, " atoms"]]:
    """Put the worst-fitted patches, each at most once, in place of the unused atoms."""
    dead = usage <= _DEAD * usage.mean()

    def replace() -> tuple[Array, Array]:
        misfit = ((patches - matmul(codes, atoms)) ** 2).sum(1)
        turn = jnp.cumsum(dead) - 1
        worst = jnp.take(jnp.argsort(-misfit), turn, mode="clip")
        # A patch that an atom already matches would only duplicate that atom.
        novel = jnp.abs(matmul(patches[worst], atoms.T)).max(1) < 0.99
        replaced = dead & novel & (turn < len(patches))
        return jnp.where(replaced[:, None], patches[worst], atoms), replaced

    return jax.lax.cond(dead.any(), replace, lambda: (atoms, dead))


@jax.jit
def online(
    atoms: Atoms, batches: Float[Array, "batches count pixels"], lam: Float[ArrayLike, ""]
) -> Atoms:
    """Eq. 4, by algorithms 1 and 2 of Mairal, Bach, Ponce and Sapiro (JMLR, 2010)."""

    def step(carry: Any, numbered: Any) -> Any:
        (atoms, gram, cross), (number, patches) = carry, numbered
        codes = lasso(patches, factorise(atoms.T), lam, _TOLERANCE, _MAX_STEPS).codes
        memory = (number / (number + 1)) ** _FORGETTING
        gram = memory * gram + matmul(codes.T, codes)
        cross = memory * cross + matmul(codes.T, patches)
        usage = jnp.diag(gram)

        def update(j: Array, atoms: Atoms) -> Atoms:
            pull = usage[j] * atoms[j] + cross[j] - matmul(gram[j], atoms)
            in_ball = pull / jnp.maximum(jnp.linalg.norm(pull), usage[j])
            return atoms.at[j].set(jnp.where(usage[j] > _TINY, in_ball, atoms[j]))

        atoms = jax.lax.fori_loop(0, len(atoms), update, atoms)
        atoms, replaced = replace_dead(atoms, usage, patches, codes)
        kept = (~replaced).astype(atoms.dtype)[:, None]
        return (atoms, gram * kept * kept.T, cross * kept), None

    start = atoms, jnp.zeros((len(atoms), len(atoms)), atoms.dtype), jnp.zeros_like(atoms)
    numbers = jnp.arange(len(batches), dtype=atoms.dtype)
    return jax.lax.scan(step, start, (numbers, batches))[0][0]


def mod(atoms: Atoms, patches: Patches, codes: Codes) -> tuple[Atoms, Codes]:
    """The method of optimal directions (Engan et al., 2000): all atoms by least squares."""
    gram = matmul(codes.T, codes)
    # The damping holds unused atoms where they are.
    damping = 1e-4 * jnp.diag(gram).mean() * jnp.eye(len(atoms), dtype=atoms.dtype)
    atoms += jnp.linalg.solve(gram + damping, matmul(codes.T, patches - matmul(codes, atoms)))
    return _unit(atoms), codes * jnp.linalg.norm(atoms, axis=1)[None]


def ksvd(atoms: Atoms, patches: Patches, codes: Codes) -> tuple[Atoms, Codes]:
    """K-SVD (Aharon et al., 2006), with one power step for each rank-one fit."""

    def update(residual: Patches, pair: Any) -> Any:
        atom, code = pair
        pull = matmul(code, residual) + atom * (code**2).sum()
        new_atom = jnp.where(code.any(), _unit(pull), atom)
        fit = matmul(residual, new_atom) + code * (atom * new_atom).sum()
        new_code = jnp.where(code != 0, fit, 0)
        residual += jnp.outer(code, atom) - jnp.outer(new_code, new_atom)
        return residual, (new_atom, new_code)

    _, (atoms, codes_t) = jax.lax.scan(update, patches - matmul(codes, atoms), (atoms, codes.T))
    return atoms, codes_t.T


@functools.partial(jax.jit, static_argnames=("update", "nonzeros"))
def alternate(
    update: Callable[[Atoms, Patches, Codes], tuple[Atoms, Codes]],
    atoms: Atoms,
    patches: Patches,
    nonzeros: int,
    passes: int,
) -> Atoms:
    """Code all the patches by matching pursuit, `update` the atoms, and repeat."""

    def one_pass(_: Array, atoms: Atoms) -> Atoms:
        atoms, codes = update(atoms, patches, omp(patches, atoms.T, nonzeros))
        return replace_dead(atoms, (codes != 0).mean(0, atoms.dtype), patches, codes)[0]

    return jax.lax.fori_loop(0, passes, one_pass, atoms)
