"""Normalisation of a thermal image in any unit to heat, which is 0 at the median temperature.

Gain and offset cancel, and every step is continuous. docs/multiscale.md gives the equations.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import optimization_barrier
from jaxtyping import Array, ArrayLike, Float

from jaxfuse.core.curves import ramp, smoothstep
from jaxfuse.core.tracing import namespace

Scalar = Float[ArrayLike, ""]
Samples = Float[Array, " samples"]

# A frame is sampled on this grid, and at four neighbours this fraction of its size away.
GRID_SHAPE, NEIGHBOUR_DISTANCE = (48, 64), 1 / 185
# The sorted samples are averaged into QUANTILE_COUNT bins. Some bins are knots of the tone curve.
QUANTILE_COUNT, KNOT_INDICES, MEDIAN_KNOT = 32, np.array([2, 7, 12, 16, 20, 24, 28], np.int32), 3
# An interval between quantiles is an empty range if it is this many times as wide as the typical
# ones, which are taken from this slice of the sorted intervals.
EMPTY_INTERVAL_RATIO, TYPICAL_INTERVALS = 5, slice(20, 26)
# The slice of the largest isolated deviations that measures noise. Larger ones are dead pixels.
NOISE_RANKS = slice(16, 64)
# The weight of constant areas such as padding, once this fraction of the frame is not constant.
CONSTANT_AREA_WEIGHT, TEXTURED_FRACTIONS = 0.005, (0.08, 0.2)
# Scenes have a roughness below the first limit, and pure noise above the second.
TYPICAL_ROUGHNESS, ROUGHNESS_LIMITS = 0.095, (0.205, 0.25)
# The noise of a blank frame stays within this multiple of its spread from the median.
NOISE_MARGIN = 1.3
# The heat that spans the scene's own range, and the limit of the heat beyond the nearest knot.
SCENE_CONTRAST, SATURATION = 0.3, 0.85
# From this much heat above the last knot, the curve is steeper by this factor, to show people.
WARM_ONSET, WARM_SLOPE = 0.15, 2.4
# The limits of the source's contrast relative to that of the heat.
SOURCE_CONTRAST_LIMITS = (0.3, 3.0)
# The fraction of the frame's edge, and the distance in scales below the scene, at which a constant
# lowest value starts to count as padding and fully counts as padding.
PADDING_FRACTIONS, PADDING_DISTANCES = (0.03, 0.08), (1, 2)
# A scene with a smaller range is rounding error.
MIN_SCALE = 1e-5
EPSILON, MAX_RATIO = 1e-12, 1e4


class ThermalSamples(NamedTuple):
    """A fixed-size sample of a thermal frame, so that one compiled estimator serves all sizes."""

    # The grid points, then their four neighbours.
    values: Float[Any, "5 samples"]
    # 1 where the frame has data, and almost 0 where it was only filled in.
    weights: Float[Any, " samples"]
    # 1 if the frame is known to be a scene, however much its samples resemble noise.
    scene_prior: Scalar
    # 1 if 0–1 is the frame's display range, and 0 if the frame is a measurement without one.
    display_prior: Scalar


class ThermalStatistics(NamedTuple):
    """The parameters of a frame's tone curve."""

    knots: Float[ArrayLike, " knots"]
    # The slope of the curve at the knots.
    gain: Scalar
    # Values this near to the median are noise. It is 0 unless the frame is blank.
    noise_threshold: Scalar
    # The logarithm of the displayed frame's contrast over the heat's. It is 0 for a measurement,
    # and it is the only input of the network that depends on the source's gain.
    source_contrast: Scalar
    # The frame's lowest value, and the confidence from 0 to 1 that this value is padding.
    minimum: Scalar = 0.0
    padding_confidence: Scalar = 0.0


def sample_thermal(
    thermal: Float[Any, "height width"],
    presence: Float[np.ndarray, "height width"] | None = None,
    scene_prior: float = 0,
    display_prior: ArrayLike = 1.0,
) -> ThermalSamples:
    """Sample a frame on a regular grid.

    Args:
        thermal: A NumPy or JAX array in any unit.
        presence: Positive where the frame has data. The grid covers the bounding box of that area.
        scene_prior: From 0 to 1, the confidence that the frame is not pure noise.
        display_prior: 1 if 0–1 may be the frame's display range, and otherwise 0.

    Returns:
        The samples, for `estimate_thermal_statistics`.
    """
    bounds = [(0, side - 1) for side in thermal.shape]
    if presence is not None:
        bounds = [np.flatnonzero(presence.max(axis))[[0, -1]].tolist() for axis in (1, 0)]
    area = math.prod(last - first + 1 for first, last in bounds)
    distance = max(1, round(NEIGHBOUR_DISTANCE * math.sqrt(area)))
    offsets = distance * np.array([[0, -1, 1, 0, 0], [0, 0, 0, -1, 1]])[..., None]
    rows, columns = (
        (np.int32((np.arange(count) + 0.5) / count * (last - first + 1)) + first + offset).clip(
            first, last
        )
        for count, (first, last), offset in zip(GRID_SHAPE, bounds, offsets, strict=True)
    )
    weights = np.ones(GRID_SHAPE, np.float32)
    if presence is not None:
        weights[presence[np.ix_(rows[0], columns[0])] <= 0] = 1 / MAX_RATIO
    values = thermal[rows[:, :, None], columns[:, None]].reshape(5, -1)
    display_prior = namespace(display_prior).asarray(display_prior, np.float32)
    return ThermalSamples(values, weights.ravel(), np.float32(scene_prior), display_prior)


def estimate_thermal_statistics(samples: ThermalSamples) -> ThermalStatistics:
    """Estimate a frame's tone curve, robustly to hot objects, dead pixels and constant borders.

    Args:
        samples: The result of `sample_thermal`.

    Returns:
        The statistics, for `normalize_thermal`.
    """
    centre, neighbours = jnp.asarray(samples.values[0]), jnp.asarray(samples.values[1:])
    lowest, highest = neighbours.min(0), neighbours.max(0)
    values = centre + (neighbours - centre[None]).sum(0) / 5
    weights, has_texture = _downweight_constant_areas(
        highest - lowest, jnp.asarray(samples.weights)
    )
    quantiles = _compute_quantile_means(values, weights)
    knots = quantiles[KNOT_INDICES]

    # The spread is the length of the populated part of the value range.
    intervals = jnp.maximum(jnp.diff(quantiles), 0)
    max_interval = EMPTY_INTERVAL_RATIO * jnp.sort(intervals)[TYPICAL_INTERVALS].mean() + EPSILON
    intervals = _suppress_outliers(intervals, max_interval)
    spread, inner_spread = intervals.sum(), intervals[KNOT_INDICES[0] : KNOT_INDICES[-1]].sum()

    # Noise lies outside the range of all four neighbours, which an edge does not.
    level = jnp.clip(centre, lowest, highest)
    deviations = jnp.abs(centre - level)
    distance = jnp.abs(level - knots[MEDIAN_KNOT]) / (spread + deviations / 10 + MIN_SCALE)
    deviations /= 1 + jnp.minimum(distance, MAX_RATIO) ** 2
    noise = jax.lax.top_k(deviations, NOISE_RANKS.stop)[0][NOISE_RANKS].mean()
    noise *= 1 - samples.scene_prior

    noisy_spread = jnp.maximum(jnp.maximum(spread, 2 * noise), MIN_SCALE)
    roughness = _compute_roughness(values, weights, spread)
    blankness = jnp.maximum(
        (1 - samples.scene_prior) * smoothstep(roughness, *ROUGHNESS_LIMITS),
        smoothstep(spread / noisy_spread, 1, 0.5),
    )
    # A sky or a vignette widens the spread without adding detail, so rough scenes get less gain.
    # A map is rough on the grid because of its extent, so that does not apply to it.
    inner_roughness = (1 - samples.scene_prior) * _compute_roughness(values, weights, inner_spread)
    scale = inner_spread * jnp.clip(inner_roughness / TYPICAL_ROUGHNESS, 1, 2)
    threshold = NOISE_MARGIN * noisy_spread * blankness
    scale = jnp.maximum(scale, jnp.maximum(noisy_spread / 3, 1.9 * threshold))
    contrast = samples.display_prior * _compute_source_contrast(scale / SCENE_CONTRAST)
    padding = has_texture * _detect_padding(centre, knots[0], scale)
    return optimization_barrier(
        ThermalStatistics(knots, SCENE_CONTRAST / scale, threshold, contrast, centre.min(), padding)
    )


def normalize_thermal(
    thermal: Float[Array, "height width"], statistics: ThermalStatistics
) -> Float[Array, "height width"]:
    """Apply a tone curve that is linear near its knots, and saturates away from them.

    An engine or a cold sky therefore adds one bounded step at any temperature. Padding maps to 0.

    Args:
        thermal: A frame, or a part of one, in any unit.
        statistics: The statistics of the whole frame.

    Returns:
        The heat: 0 at the median, positive where it is warmer, and negative where it is colder.
    """
    knots, gain, threshold, _, minimum, padding_confidence = map(jnp.asarray, statistics)
    padding_limit = minimum + jnp.maximum(knots[0] - minimum, MIN_SCALE) / 2
    padding = padding_confidence * ramp(
        thermal - padding_limit, 0, minimum - padding_limit - EPSILON
    )
    thermal, knots = (
        offsets - jnp.clip(offsets, -threshold, threshold)
        for offsets in (thermal - knots[MEDIAN_KNOT], knots - knots[MEDIAN_KNOT])
    )
    half_intervals = jnp.diff(knots) / 2
    heights = jnp.append(0, jnp.cumsum(2 * _saturate(gain * half_intervals)))
    midpoints, heights = optimization_barrier(
        (knots[:-1] + half_intervals, heights - heights[MEDIAN_KNOT])
    )
    nearest_knot, height = knots[0], heights[0]
    for index, midpoint in enumerate(midpoints, 1):
        nearest_knot = jnp.where(thermal > midpoint, knots[index], nearest_knot)
        height = jnp.where(thermal > midpoint, heights[index], height)
    rise = gain * (thermal - nearest_knot)
    rise += (WARM_SLOPE - 1) * jax.nn.relu(gain * (thermal - knots[-1]) - WARM_ONSET)
    return (1 - padding) * (height + _saturate(rise))


def _compute_source_contrast(ratio: Scalar) -> Float[Array, ""]:
    """Return the clipped logarithm of `ratio`, fading to 0 where no display has such a contrast."""
    low, high = SOURCE_CONTRAST_LIMITS
    is_plausible = ramp(ratio, low / 3, 2 * low / 3) * ramp(ratio, 3 * high, 1.5 * high)
    return is_plausible * jnp.log(jnp.clip(ratio, low, high))


def _detect_padding(values: Samples, lowest_knot: Scalar, scale: Scalar) -> Float[Array, ""]:
    """Return the confidence that the minimum is a constant border far below the scene."""
    grid = values.reshape(GRID_SHAPE) - values.min()
    edge = jnp.concatenate([grid[0], grid[-1], grid[:, 0], grid[:, -1]])
    fraction = ramp(edge, scale / 100, 0).mean()
    distance = (lowest_knot - values.min()) / scale
    return smoothstep(fraction, *PADDING_FRACTIONS) * smoothstep(distance, *PADDING_DISTANCES)


def _saturate(values: Array) -> Array:
    values = jnp.clip(values, -MAX_RATIO, MAX_RATIO)
    return values * jax.lax.rsqrt(1 + (values / SATURATION) ** 2)


def _suppress_outliers(values: Array, limit: Scalar) -> Array:
    """Return non-negative `values`, fading to zero where they exceed `limit`."""
    return values / (1 + jnp.minimum(values / limit, MAX_RATIO) ** 4)


def _compute_roughness(values: Samples, weights: Samples, spread: Scalar) -> Float[Array, ""]:
    """Return the mean difference between adjacent grid points, relative to `spread`."""
    dx, dy = (jnp.abs(values - jnp.roll(values, shift)) for shift in (1, GRID_SHAPE[1]))
    steps = (dx + dy) / 2 / (spread + MIN_SCALE)
    return jnp.average(_suppress_outliers(steps, 1.0), weights=weights)


def _downweight_constant_areas(local_range: Samples, weights: Samples) -> tuple[Samples, Scalar]:
    """Return the new weights, and the degree to which the rest of the frame has texture."""
    typical_range = jnp.average(jnp.sqrt(local_range + EPSILON**2), weights=weights) ** 2
    textured = local_range / (local_range + typical_range / 30 + EPSILON)
    has_texture = smoothstep(jnp.average(textured, weights=weights), *TEXTURED_FRACTIONS)
    return weights * (1 - (1 - CONSTANT_AREA_WEIGHT) * has_texture * (1 - textured)), has_texture


def _compute_quantile_means(values: Samples, weights: Samples) -> Float[Array, " quantiles"]:
    """Return the mean of each equal share of the weight, in ascending order of value."""
    values, weights = jax.lax.sort((values, weights), num_keys=1, is_stable=False)
    edges = optimization_barrier(
        jnp.cumsum(jnp.append(0, weights)) * (QUANTILE_COUNT / weights.sum())
    )
    bins = np.arange(QUANTILE_COUNT, dtype=np.float32)[:, None]
    overlaps = jnp.diff(jnp.clip(edges[None] - bins, 0, 1))
    median = values[len(values) // 2]
    return median + (overlaps * (values - median)[None]).sum(1)
