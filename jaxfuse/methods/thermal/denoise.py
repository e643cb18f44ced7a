"""Sensor noise out of a source's finest bands, by the paper's lasso (eq. 3).

λ follows the source's estimated noise, so a clean source is left almost as it is. The lasso
shrinks what it keeps, so its answer only steers a Wiener filter of the noisy patch.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int
from scipy.fft import dct

from jaxfuse.core.basis import Basis, factorise, matmul
from jaxfuse.core.executor import Executor, Windows, inside
from jaxfuse.core.lasso import lasso
from jaxfuse.core.patches import extract, overlap_add, windows_of
from jaxfuse.core.pyramids import join_bands, pyramid_steps, split_bands
from jaxfuse.core.tracing import namespace, select, statistic
from jaxfuse.methods.paper.learning import cosine_atoms
from jaxfuse.methods.paper.settings import Coding
from jaxfuse.methods.shared.base import Plane

SIZE, STRIDE, ATOMS = 8, 4, 128
# λ for each band, finest first, in standard deviations of an atom's answer to the noise.
THRESHOLDS = (2.8, 2.0, 2.0)
# The Wiener filter takes the signal to be this many times the lasso's shrunken estimate of it.
UNSHRINK = 2.0
# Noise below one 16-bit level is rounding.
NOISELESS = 2**-16
# Enough windows to place the noise within about 1%.
NOISE_WINDOWS = 2**14

_WAVES = dct(np.eye(SIZE, dtype=np.float32), norm="ortho", axis=0)
_COSINES = np.kron(_WAVES, _WAVES).T


class _BandModel(NamedTuple):
    """How white noise of unit deviation looks in one band, where it is no longer white."""

    basis: Basis  # atoms scaled so that each answers that noise with unit deviation
    cosine_noise: Float[ArrayLike, " pixels"]


def denoise(source: Plane, strength: Any, on: Executor) -> Plane:
    """The source without its noise. `strength` scales the estimate of that noise."""
    with on.small_matrices():
        noise, models = strength * estimate_noise(source), _band_models()
    return select(noise < NOISELESS, lambda: source, lambda: _clean(source, noise, models, on))


def _clean(source: Plane, noise: Any, models: list[_BandModel], on: Executor) -> Plane:
    steps = pyramid_steps(source.shape, on.canvas(source.shape), len(models))
    bands = on.compiled(split_bands)(on.mount(source), steps)
    for level, (model, threshold) in enumerate(zip(models, THRESHOLDS, strict=True)):
        shape = tuple(-(-side // 2**level) for side in source.shape)
        tiles = on.tiles(shape, Windows(SIZE, STRIDE, mode="symmetric"), on.chunk(4 * ATOMS))
        parts = tiles.cut(on.crop(bands[level], shape)), tiles.extents()
        band, _ = tiles.solve(_clean_tile, (model, noise, threshold), *parts)
        bands[level] = on.mount(band, bands[level].shape)
    cleaned = on.crop(on.compiled(join_bands)(bands, steps), source.shape)
    # Heat may reach beyond 0–1.
    return cleaned.clip(source.min(initial=0), source.max(initial=1))


@statistic
def estimate_noise(source: Plane) -> Any:
    """The deviation of white noise in the source; zero if it has too few pixels to tell.

    Image structure fills few directions of patch space, and noise fills all alike. So the noise
    is the mean of the smallest eigenvalues, taking as many as keep it below their median:
    Chen, Zhu and Heng, "An Efficient Statistical Method for Image Noise Level Estimation", 2015.
    """
    xp, stride = namespace(source), max(1, math.isqrt(source.size // NOISE_WINDOWS))
    if min(source.shape) < SIZE:
        return xp.float32(0)
    windows = windows_of(source, SIZE, stride).reshape(-1, SIZE**2)
    # Blank and saturated areas hold no noise, and would water it down.
    varied = (windows != windows[:, :1]).any(1).astype(float)
    count, centred = varied.sum().clip(2), windows.astype(float)
    with jax.default_matmul_precision("highest"):
        centred -= (varied @ centred / count)[None]
        centred *= varied[:, None]
        variances = xp.linalg.eigvalsh(centred.T @ centred / (count - 1))
    last = np.arange(SIZE**2)
    means = variances.cumsum() / (last + 1.0)
    medians = (variances[last // 2] + variances[(last + 1) // 2]) / 2
    noise = means[xp.where(means <= medians, last, 0).max()]
    return xp.where(count < 4 * SIZE**2, 0, xp.sqrt(noise.clip(0))).astype(np.float32)


@functools.cache
def _band_models() -> list[_BandModel]:
    white = np.random.default_rng(0).standard_normal((480, 640), np.float32)
    atoms = np.vstack([_COSINES[:, 0], cosine_atoms(SIZE, ATOMS - 1)]).T
    steps, models = pyramid_steps(white.shape, white.shape, len(THRESHOLDS)), []
    # The cache must hold arrays, even if it is filled under a caller's jit.
    with jax.core.eval_context():
        for band in jax.jit(split_bands)(white, steps)[:-1]:
            windows = windows_of(np.asarray(band), SIZE, stride=3).reshape(-1, SIZE**2)
            basis = factorise(atoms / (windows @ atoms).std(axis=0))
            models.append(_BandModel(basis, (windows @ _COSINES).std(axis=0)))
    return models


def _clean_tile(
    shared: tuple[_BandModel, Any, Any], band: Float[Array, "rows columns"], extent: Int[Array, "2"]
) -> tuple[Float[Array, "rows columns"], None]:
    (basis, cosine_noise), noise, threshold = shared
    windows = extract(band, SIZE, STRIDE)
    kept = inside(extent, windows.shape[:2])[:, :, None]
    patches = jnp.where(kept, windows, 0).reshape(-1, SIZE**2)
    codes = lasso(patches, basis, threshold * noise, Coding.tolerance, Coding.max_steps).codes
    signal = (UNSHRINK * matmul(matmul(codes, basis.dictionary_t), _COSINES)) ** 2
    passed = signal / (signal + (noise * cosine_noise)[None] ** 2)
    cleaned = matmul(passed * matmul(patches, _COSINES), _COSINES.T)
    return overlap_add(cleaned.reshape(windows.shape), SIZE, STRIDE), None
