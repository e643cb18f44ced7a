"""One interface to every learner of eq. 4: images and settings in, a dictionary out."""

import math
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from jaxfuse.core.executor import Executor
from jaxfuse.core.tracing import is_traced, namespace, select, surely
from jaxfuse.errors import InputError, require
from jaxfuse.methods.paper import updates
from jaxfuse.methods.paper.settings import Dictionary, Paper, Patch

Atoms = Float[ArrayLike, "pixels atoms"]
# Centred and of unit norm. Rows of zeros follow them, where the images hold too few.
Patches = Float[ArrayLike, "count pixels"]

# Under one 16-bit level in one pixel: what is left is the rounding of the mean.
_FLAT = 1e-5
# Mostly flat images are searched this many times over the wanted number of patches.
_SEARCH = 64


def learn_dictionary(
    stack: Float[Any, "sources height width"], paper: Paper, on: Executor
) -> Atoms:
    """For centred patches of these images. The same seed gives the same one. It has no gradient."""
    planes = jax.lax.stop_gradient(stack) if is_traced(stack) else stack
    patches = training_patches(planes, paper.patch, paper.dictionary.patches, paper.seed)
    return learn_from_patches(patches, paper.dictionary, on)


def learn_from_pictures(planes: Iterable[Any], paper: Paper, on: Executor) -> Atoms:
    """From any number of planes of any sizes, holding one at a time. Each counts alike.

    Patches that hold NaN are left out.
    """
    count, random = paper.dictionary.patches, np.random.default_rng(paper.seed)
    kept, lots = np.zeros((count, paper.patch.size**2), np.float32), np.full(count, np.inf)
    for plane in (plane for plane in planes if min(plane.shape) >= paper.patch.size):
        drawn = np.asarray(training_patches(plane[None], paper.patch, count, random))
        # The patches with the lowest lots so far are a fair sample of all that were drawn.
        lots = np.append(lots, np.where(drawn.any(axis=1), random.random(count), np.inf))
        lowest = np.argsort(lots)[:count]
        kept, lots = np.concatenate([kept, drawn])[lowest], lots[lowest]
    require(kept.any(), "no image is both as large as a patch and not flat")
    return learn_from_patches(kept, paper.dictionary, on)


def training_patches(
    stack: Float[Any, "sources height width"], patch: Patch, count: int, seed: Any
) -> Patches:
    """A sample of all the sources' windows that are not flat."""
    xp, (sources, height, width) = namespace(stack), stack.shape
    grid = sources, *((side - patch.size) // patch.stride + 1 for side in (height, width))
    total = math.prod(grid)
    drawn = np.random.default_rng(seed).choice(total, min(total, _SEARCH * count), replace=False)
    offsets = np.add.outer(np.arange(patch.size) * width, np.arange(patch.size)).reshape(1, -1)
    blocks, step = [], len(drawn) if is_traced(stack) else count
    for first in range(0, len(drawn), step):
        source, row, column = np.unravel_index(drawn[first : first + step], grid)
        corners = (source * height + row * patch.stride) * width + column * patch.stride
        block = stack.ravel().take(xp.asarray(corners)[:, None] + offsets)
        block -= block.mean(1, keepdims=True)
        norms = xp.sqrt(xp.einsum("ij,ij->i", block, block, optimize=False))[:, None]
        block = xp.where(norms > _FLAT, block / norms.clip(_FLAT), 0)
        blocks.append(_in_front(block, norms[:, 0] > _FLAT)[:count])
        if surely(sum(part.any(1).sum() for part in blocks) >= count):
            break
    found = xp.concatenate(blocks)
    return xp.pad(_in_front(found, found.any(1))[:count], ((0, max(count - len(found), 0)), (0, 0)))


def _in_front(rows: Any, chosen: Any) -> Any:
    return rows if surely(chosen.all()) else rows[namespace(rows).argsort(~chosen, stable=True)]


def cosine_atoms(size: int, atoms: int) -> Float[np.ndarray, "atoms pixels"]:
    """An overcomplete DCT without the constant atom, lowest frequencies first."""
    frequencies = np.arange(max(size, math.isqrt(atoms - 1) + 1) + 1)
    waves = np.cos(np.pi * np.outer(frequencies / len(frequencies), np.arange(size) + 0.5))
    waves[1:] -= waves[1:].mean(1, keepdims=True)
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    order = np.argsort(np.maximum.outer(frequencies, frequencies).ravel(), kind="stable")
    return np.kron(waves, waves)[order[1 : atoms + 1]].astype(np.float32)


def _first_atoms(patches: Any, cosines: Any) -> Float[ArrayLike, "atoms pixels"]:
    """Distinct patches, made up with cosines where the images hold too few."""
    xp, (atoms, pixels) = namespace(patches), cosines.shape
    pool = (patches[: 16 * atoms] * 1000).round()
    factors = np.random.default_rng(0).integers(2**31, size=(1, pixels), dtype=np.int32) | 1
    hashes = (pool.astype(np.int32) * factors).sum(1, dtype=np.int32)
    order = xp.argsort(hashes, stable=True)
    is_new = xp.append(True, hashes[order][1:] != hashes[order][:-1])[xp.argsort(order)]
    pool -= pool.mean(1, keepdims=True)
    pool /= xp.linalg.norm(pool, axis=1, keepdims=True).clip(1)
    usable = xp.append(is_new & pool.any(1), np.ones(atoms, bool))
    return _in_front(xp.concatenate([pool, cosines]), usable)[:atoms]


def learn_from_patches(patches: Any, settings: Dictionary, on: Executor) -> Atoms:
    cosines = cosine_atoms(math.isqrt(patches.shape[1]), settings.atoms)
    if settings.learner == "dct":
        return cosines.T
    atoms, found = _first_atoms(patches, cosines), patches.any(1).sum()
    lam = _refuse_gradient(settings.lam) if is_traced(settings.lam) else np.float32(settings.lam)

    def improved() -> Any:
        # Always this many, so that no image size compiles anything. Reversed, so that the first
        # batch is not the atoms themselves.
        every = patches[found - 1 - np.arange(settings.batches * settings.batch_size) % found]
        if settings.learner == "online":
            batches = every.reshape(settings.batches, settings.batch_size, -1)
            return updates.online(atoms, batches, lam)
        update = {"mod": updates.mod, "ksvd": updates.ksvd}[settings.learner]
        return updates.alternate(update, atoms, every, settings.nonzeros, settings.passes)

    with on.small_matrices():
        learns = settings.learner != "patches" and found > 0
        return on.xp.asarray(select(learns, improved, lambda: atoms)).T


@jax.custom_jvp
def _refuse_gradient(lam: Any) -> Any:
    return lam


@_refuse_gradient.defjvp
def _(*_: Any) -> Any:
    raise InputError("learning has no gradient in dictionary_lam; differentiate dictionary= itself")
