"""The paper's equations, on one tile of an image or on all of it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxfuse.core.basis import Basis, matmul
from jaxfuse.core.executor import inside
from jaxfuse.core.gradients import sobel_magnitude
from jaxfuse.core.lasso import Solution, lasso
from jaxfuse.core.omp import omp
from jaxfuse.core.patches import extract, overlap_add
from jaxfuse.methods.paper.weights import shares_and_scale

Bordered = Float[Array, "sources rows columns"]
Extent = Int[Array, "2"]


@jax.tree_util.register_static
@dataclass(frozen=True)
class Form:
    """What changes the compiled program."""

    size: int
    stride: int
    most_atoms: int = 0  # zero for the lasso
    per_pixel: bool = False
    parts: bool = False


class Coder(NamedTuple):
    form: Form
    basis: Basis
    lam: Float[ArrayLike, ""]
    tolerance: Float[ArrayLike, ""]
    max_steps: Int[ArrayLike, ""]


class Target(NamedTuple):
    """Eq. 7 to 11 as one term, ½ ‖weights ∘ (patches − Dγ)‖², and a γ near its minimum."""

    patches: Float[Array, "count pixels"]
    weights: Float[Array, "count pixels"] | None
    guess: Float[Array, "count atoms"]


def fuse_tile(
    model: tuple[Coder, Any],
    pixels: Bordered,
    extent: Extent,
    known: Solution | None,
    saliency: Bordered | None,
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The whole method. It gives fields of `Fused`: sums of patches, and values for each patch."""
    coder, penalty = model
    form, grid = coder.form, _grid(coder.form, pixels)
    means = _patches(form, pixels[:, 1:-1, 1:-1], extent).mean(2, keepdims=True)

    coded = known or code_tile(coder, pixels, extent)[1]  # eq. 3: α and β
    codes = jnp.moveaxis(coded.codes, 2, 0)
    edges = sobel_magnitude(pixels) if saliency is None else saliency[:, 1:-1, 1:-1]  # eq. 5
    magnitudes = _patches(form, edges, extent)
    target, shares = aim(coder, codes.reshape(*means.shape[:2], -1), magnitudes)  # eq. 7 to 11
    fused = penalty(coder, target)  # eq. 12: γ
    patches = matmul(fused.codes, coder.basis.dictionary_t) + (shares * means).sum(0)

    def summed(patches: Array) -> Array:
        every = jnp.broadcast_to(patches, magnitudes.shape[1:]).reshape(*grid, -1)
        kept = jnp.where(inside(extent, grid)[..., None], every, 0)
        return overlap_add(kept, form.size, form.stride)

    fused = jax.tree.map(lambda rows: rows.reshape(*grid, *rows.shape[1:]), fused)
    sums, values = {"picture": summed(patches)}, _status(coded, fused)
    if form.parts:
        sums["shares"] = jax.vmap(summed)(shares)
        values |= {"codes": coded.codes, "fused_codes": fused.codes}
    return sums, values


def code_tile(coder: Coder, pixels: Bordered, extent: Extent) -> tuple[None, Solution]:
    """Each field begins with the axes (rows, columns, sources)."""
    patches = _patches(coder.form, pixels[:, 1:-1, 1:-1], extent)
    centred = patches - patches.mean(2, keepdims=True)
    solved = code(coder, centred.reshape(-1, centred.shape[2]))
    axes = len(pixels), *_grid(coder.form, pixels)
    return None, jax.tree.map(lambda x: jnp.moveaxis(x.reshape(*axes, *x.shape[1:]), 0, 2), solved)


def code(coder: Coder, patches: Float[Array, "count pixels"]) -> Solution:
    """Eq. 2, or eq. 3."""
    if coder.form.most_atoms:
        return without_iterations(omp(patches, coder.basis.dictionary, coder.form.most_atoms))
    return lasso(patches, coder.basis, coder.lam, coder.tolerance, coder.max_steps)


def aim(
    coder: Coder,
    codes: Float[Array, "sources count atoms"],
    magnitudes: Float[Array, "sources count pixels"],
) -> tuple[Target, Float[Array, "sources count #pixels"]]:
    """What the fused code is to match, and each source's share in that."""
    per_pixel, atoms = coder.form.per_pixel, coder.basis.dictionary_t
    shares, scale = shares_and_scale(magnitudes if per_pixel else magnitudes.mean(2, keepdims=True))
    blend = (shares.mean(2, keepdims=True) * codes).sum(0)
    if per_pixel:
        return Target((shares * matmul(codes, atoms)).sum(0), scale, blend), shares
    return Target(matmul(blend, atoms), None, blend), shares


def without_iterations(codes: Float[Array, "count atoms"]) -> Solution:
    count = len(codes)
    gap, steps = jnp.zeros(count, codes.dtype), jnp.zeros(count, jnp.int32)
    return Solution(codes, jnp.isfinite(codes.sum(1)), gap, steps)


def _status(coded: Solution, fused: Solution) -> dict[str, Array]:
    return {
        "nonzeros": (fused.codes != 0).sum(2, dtype=jnp.int32),
        "converged": coded.converged.all(2) & fused.converged,
        "gap": jnp.maximum(coded.gap.max(2), fused.gap),
        "steps": coded.steps.sum(2, dtype=jnp.int32) + fused.steps,
    }


def _grid(form: Form, pixels: Bordered) -> tuple[int, ...]:
    return tuple((side - 2 - form.size) // form.stride + 1 for side in pixels.shape[1:])


def _patches(
    form: Form, planes: Float[Array, "sources height width"], extent: Extent
) -> Float[Array, "sources count pixels"]:
    """Windows past the image's edge become zero, which the solvers pass over."""
    windows = extract(planes, form.size, form.stride)
    kept = jnp.where(inside(extent, windows.shape[1:3])[None, :, :, None], windows, 0)
    return kept.reshape(len(planes), -1, form.size**2)
