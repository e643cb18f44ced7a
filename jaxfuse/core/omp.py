"""Orthogonal matching pursuit: eq. 2 and 12 with at most `nonzeros` atoms, greedily.

Each step adds the atom that lowers the residual most once all coefficients are refitted. This
is the order-recursive variant (Cotter et al., 1999), which SPAMS's `omp` also uses.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxfuse.core.basis import matmul
from jaxfuse.core.implicit import at_optimum

# Below these shares, an atom's new direction, or its gain, is float32 rounding error.
_DEPENDENT, _NEGLIGIBLE = 1e-4, 1e-11
_CPU_BATCH = 64


def _largest(
    gain: Float[Array, "count atoms"],
) -> tuple[Float[Array, " count"], Int[Array, " count"]]:
    """Each row's maximum and its place, which rides in the float's last bits: argmax is slow."""
    mask, bits = (1 << (gain.shape[1] - 1).bit_length()) - 1, f"int{8 * gain.dtype.itemsize}"
    places = jnp.arange(gain.shape[1], dtype=bits)[None]
    best = ((gain.view(bits) & ~mask) | places).view(gain.dtype).max(1)
    return best, best.view(bits) & mask


def _pursue(
    dictionary: Float[Array, "pixels atoms"],
    dictionary_t: Float[Array, "atoms pixels"],
    nonzeros: int,
    patches: Float[Array, "count pixels"],
) -> Float[Array, "count atoms"]:
    (count, pixels), atoms = patches.shape, len(dictionary_t)
    energy = (dictionary_t**2).sum(1)[None]
    least_gain = _NEGLIGIBLE * (patches**2).sum(1)

    def add_atom(carry: Any, step: Array) -> Any:
        correlation, unexplained, directions = carry
        gain = jnp.where(unexplained > _DEPENDENT * energy, correlation**2 / unexplained, 0)
        best, chosen = _largest(gain)
        atom = jnp.take(dictionary_t, chosen, axis=0, mode="clip")

        overlaps = matmul(directions, atom[:, :, None])[:, :, 0]
        direction = atom - matmul(overlaps[:, None, :], directions)[:, 0]
        length = jnp.linalg.norm(direction, axis=1)
        inverse_length = jnp.where(best > least_gain, 1 / length, 0)
        direction *= inverse_length[:, None]

        along, projection = (direction * patches).sum(1), matmul(direction, dictionary)
        carry = (
            correlation - along[:, None] * projection,
            unexplained - projection**2,
            directions.at[:, step].set(direction),
        )
        return carry, (chosen, overlaps, inverse_length, along)

    carry = (
        matmul(patches, dictionary),
        jnp.broadcast_to(energy, (count, atoms)),
        jnp.zeros((count, nonzeros, pixels), patches.dtype),
    )
    _, (chosen, *triangle) = jax.lax.scan(add_atom, carry, jnp.arange(nonzeros))

    def substitute(explained: Array, column: Any) -> tuple[Array, Array]:
        step, overlaps, inverse_length, along = column
        coefficient = (along - explained[:, step]) * inverse_length
        return explained + overlaps * coefficient[:, None], coefficient

    explained = jnp.zeros((count, nonzeros), patches.dtype)
    _, values = jax.lax.scan(substitute, explained, (jnp.arange(nonzeros), *triangle), reverse=True)
    return jnp.zeros((count, atoms), patches.dtype).at[jnp.arange(count)[None], chosen].add(values)


@functools.partial(jax.jit, static_argnames="nonzeros")
def omp(
    patches: Float[Array, "count pixels"], dictionary: Float[Array, "pixels atoms"], nonzeros: int
) -> Float[Array, "count atoms"]:
    count = len(patches)
    batch = min(count, _CPU_BATCH) if jax.default_backend() == "cpu" else count
    batches = jnp.pad(patches, ((0, -count % batch), (0, 0))).reshape(-1, batch, patches.shape[1])
    atoms, batches = jax.lax.stop_gradient((dictionary, batches))
    pursue = functools.partial(_pursue, atoms, atoms.T, min(nonzeros, *atoms.shape))
    codes = jax.lax.map(pursue, batches).reshape(-1, atoms.shape[1])[:count]
    return at_optimum(codes, None, patches, dictionary, jnp.zeros(count, codes.dtype), None)
