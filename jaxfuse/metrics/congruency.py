"""Kovesi's phase congruency and its two moments, from log-Gabor filters over the whole spectrum."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxfuse.core.curves import divide
from jaxfuse.core.executor import Executor, Windows
from jaxfuse.core.storage import stored
from jaxfuse.metrics.planes import TILE, Plane, remembered

Run = Float[Array, " pixels"]

WAVELENGTHS = tuple(3 * 2.1**scale for scale in range(4))
ANGLES = tuple(math.pi * turn / 6 for turn in range(6))
# The filters' widths: as a ratio of frequencies, and in radians.
BANDWIDTH, ANGLE_SIGMA = 0.55, ANGLES[1] / 1.2
CUTOFF, CUTOFF_POWER = 0.45, 30
# Two deviations above the mean of a Rayleigh distribution, less Kovesi's empirical allowance.
NOISE_MARGIN = (math.sqrt(math.pi / 2) + 2 * math.sqrt(2 - math.pi / 2)) / 1.7
EPSILON = 1e-4
# Gains under e to this power would lead to denormal numbers, which are slow.
LEAST_LOG_GAIN = -25


class Bank(NamedTuple):
    """Each filter is one of the radial gains times one of the angular."""

    radial: list[Float[np.ndarray, "height width"]]
    angular: list[Float[np.ndarray, "height width"]]
    # For each angle: from the finest filter's median amplitude to the energy that noise reaches.
    noise_gains: list[float]


@remembered
def features(a: Plane, plane: Plane) -> Float[ArrayLike, "3 height width"]:
    """The congruency, and its larger and smaller moment."""
    on, bank, size = plane.on, _bank(a), plane.levels.size
    levels = plane.levels.astype(np.float32)
    # The filters ignore the mean, and without it a flat image leaves no rounding error.
    respond = _responder(on.fourier.fft2(levels - on.xp.round(levels.mean())), bank, on)
    runs = on.tiles((size,), Windows(), (2 * TILE**2,))

    def add(totals: list[Any], turn: tuple[Any, Any, Any]) -> list[Any]:
        angular, noise_gain, angle = turn
        responses = respond(angular)
        noise = noise_gain * _median_amplitude(responses[0], on)
        constants = on.xp.array([noise, on.xp.cos(angle), on.xp.sin(angle)], np.float32)
        # XLA takes four times as long to part complex numbers as pairs of floats.
        pairs = [response.view(np.float32).reshape(-1, 2) for response in responses]
        sums = runs.map(_add_angle, [constants] * len(totals), totals, runs.split(pairs))
        # Awaited on the host, as the next responses take the memory of these.
        return jax.block_until_ready(list(sums)) if on.xp is np else list(sums)

    totals = list(runs.split([np.zeros(size, np.float32)] * 5))
    turns = bank.angular, bank.noise_gains, ANGLES
    if on.xp is np:
        totals = functools.reduce(add, zip(*turns, strict=True), totals)
    else:
        # Written out, the six angles can take minutes to compile.
        stacked = tuple(np.array(one, np.float32) for one in turns)
        totals, _ = jax.lax.scan(lambda *step: (add(*step), None), totals, stacked)
    each = zip(*runs.map(_moments, totals), strict=True)
    return on.xp.stack([runs.join(feature).reshape(plane.shape) for feature in each])


def _responder(spectrum: Any, bank: Bank, on: Executor) -> Callable[[Any], list[Any]]:
    """From an angular gain to the image through each filter at that angle, flattened."""

    def traced(angular: Any) -> list[Any]:
        gains = ((angular * radial).astype(np.complex64) for radial in bank.radial)
        return [on.fourier.ifft2(spectrum * gain).ravel() for gain in gains]

    if on.xp is not np:
        return traced
    # Fresh memory for each would take as long as the transforms.
    turned, *buffers = np.empty((1 + len(bank.radial), *spectrum.shape), spectrum.dtype)

    def in_place(angular: Any) -> list[Any]:
        np.multiply(spectrum, angular, out=turned)
        pairs = zip(bank.radial, buffers, strict=True)
        products = (np.multiply(turned, radial, out=buffer) for radial, buffer in pairs)
        return [on.fourier.ifft2(x, overwrite_x=True).ravel() for x in products]

    return in_place


def _median_amplitude(response: Any, on: Executor) -> Any:
    xp, middle, ordered = on.xp, response.size // 2, abs(response)
    if xp is np:
        ordered.partition(middle)
    else:
        ordered = ordered.sort()
    lower = ordered[middle] if response.size % 2 else ordered[:middle].max()
    return xp.sqrt((lower**2 + ordered[middle] ** 2) / 2)


def _add_angle(
    constants: Float[Array, "3"], totals: list[Run], responses: list[Float[Array, "pixels 2"]]
) -> list[Run]:
    noise, cosine, sine = constants
    evens, odds = stored([[x.ravel()[start::2] for x in responses] for start in (0, 1)])
    amplitudes = [jnp.sqrt(e**2 + o**2) for e, o in zip(evens, odds, strict=True)]
    amplitude, even, odd = (functools.reduce(jnp.add, x) for x in (amplitudes, evens, odds))
    aligned = sum(
        e * even + o * odd - jnp.abs(e * odd - o * even) for e, o in zip(evens, odds, strict=True)
    )
    energy = jnp.maximum(aligned / (jnp.sqrt(even**2 + odd**2) + EPSILON) - noise, 0)
    # Congruency over few scales means little.
    width = amplitude / (functools.reduce(jnp.maximum, amplitudes) + EPSILON) / len(responses)
    energy, amplitude = stored((energy * jax.nn.sigmoid(10 * (width - 0.5)), amplitude))
    x, y = (divide(energy, amplitude) * part for part in (cosine, sine))
    return jax.tree.map(jnp.add, totals, [energy, amplitude, x * x, y * y, x * y])


def _moments(totals: list[Run]) -> list[Run]:
    energy, amplitude, *products = totals
    # The published scores take the mixed term at a quarter of its weight.
    xx, yy, xy = (n * x / len(ANGLES) for n, x in zip((2, 2, 1), products, strict=True))
    gap = jnp.sqrt(xy**2 + (xx - yy) ** 2) + EPSILON
    return [energy / (amplitude + EPSILON), (xx + yy + gap) / 2, (xx + yy - gap) / 2]


@remembered
def _bank(plane: Plane) -> Bank:
    cycles = [np.fft.fftfreq(side, 1 / side).astype(np.float32) for side in plane.shape]
    down, across = (x / max(len(x) - len(x) % 2, 1) for x in cycles)
    radius = np.sqrt(down[:, None] ** 2 + across**2)
    radius[0, 0] = 1
    # Along an odd side, the published low-pass filter lies one step off centre.
    y, x = (np.roll(one, -(len(one) % 2)) / (len(one) * CUTOFF) for one in cycles)
    low_pass = 1 / (1 + np.maximum(y[:, None] ** 2 + x**2, 0.1) ** (CUTOFF_POWER / 2))
    low_pass[0, 0] = 0
    octave, direction = np.log(radius), np.arctan2(-down[:, None], across)
    radial = [low_pass * _bell(octave + math.log(w), math.log(BANDWIDTH)) for w in WAVELENGTHS]
    angular = [_bell(math.pi - abs(math.pi - abs(direction - x)), ANGLE_SIGMA) for x in ANGLES]
    every = sum(radial)
    return Bank(radial, angular, [_noise_gain(radial[0] * x, every * x) for x in angular])


def _bell(offset: np.ndarray, sigma: float) -> np.ndarray:
    """It overwrites `offset`."""
    offset *= offset
    offset *= -0.5 / sigma**2
    return np.exp(np.maximum(offset, LEAST_LOG_GAIN, out=offset), out=offset)


def _noise_gain(finest: np.ndarray, every: np.ndarray) -> float:
    """From the power of the filters' even parts together, over that of the finest."""

    def inner(first: np.ndarray, second: np.ndarray) -> Any:
        return np.einsum("ij,ij->i", first, second).sum(dtype=float)

    even = (inner(every, every) + inner(every, np.roll(every[::-1, ::-1], 1, (0, 1)))) / 2
    return NOISE_MARGIN * math.sqrt(divide(even, inner(finest, finest)) / math.log(2))
