"""Random training examples: crops of real pairs, with varied cameras and planted anomalies."""

from typing import NamedTuple

import cv2
import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from jaxfuse.methods.thermal.fusion import count_reductions
from jaxfuse.methods.thermal.normalization import (
    MEDIAN_KNOT,
    SCENE_CONTRAST,
    SOURCE_CONTRAST_LIMITS,
    ThermalStatistics,
    estimate_thermal_statistics,
    sample_thermal,
)

Plane = Float[np.ndarray, "height width"]
Crop = Float[ArrayLike, "size size"]

CROP_SIZE = 256


class TrainingPair(NamedTuple):
    """A pair at the network's working size."""

    # The thermal image, the photo, and a mask that is 1 in the boxes of people.
    planes: Float[np.ndarray, "height width 3"]
    statistics: ThermalStatistics


class Example(NamedTuple):
    """One crop. The thermal image is relative to its frame's median, in display units."""

    thermal: Crop
    photo: Crop
    person_mask: Crop
    statistics: ThermalStatistics
    # Another value of `statistics.source_contrast`, under which anomalies must look the same.
    other_source_contrast: Float[ArrayLike, ""]
    # 1 if the thermal image holds nothing but planted anomalies, and otherwise 0.
    is_blank: Float[ArrayLike, ""]


_estimate_statistics = jax.jit(estimate_thermal_statistics)


def prepare_pair(
    thermal: Plane,
    visible: Plane,
    boxes: Float[np.ndarray, "boxes 4"],
    has_display_range: bool = True,
) -> TrainingPair:
    """Measure a pair, and reduce it to the working size.

    Args:
        thermal: The thermal image.
        visible: The registered luma of the photo, in 0–1.
        boxes: The people, as `x0, y0, x1, y1` in pixels. It may be empty.
        has_display_range: Whether 0–1 is the display range of `thermal`, as for an 8-bit image.

    Returns:
        The pair, for `sample_example`.
    """
    samples = sample_thermal(thermal, display_prior=float(has_display_range))
    statistics = jax.device_get(_estimate_statistics(samples))
    mask = np.zeros_like(thermal)
    for left, top, right, bottom in np.round(boxes).astype(int).clip(0):
        mask[top:bottom, left:right] = 1
    median, factor = statistics.knots[MEDIAN_KNOT], 0.5 ** count_reductions(thermal.shape)
    planes = np.dstack([thermal - median, visible, mask])
    planes = cv2.resize(planes, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
    return TrainingPair(planes, statistics._replace(knots=statistics.knots - median))


def sample_example(pair: TrainingPair, rng: np.random.Generator) -> Example:
    """Draw an augmented crop of `CROP_SIZE` pixels.

    Args:
        pair: The result of `prepare_pair`.
        rng: The only source of randomness.

    Returns:
        The example, as float32 NumPy arrays.
    """
    thermal, photo, person_mask = cv2.split(_sample_crop(pair.planes, rng))
    knots, gain, threshold, log_contrast = map(np.asarray, pair.statistics[:4])

    # Other cameras: a lower thermal resolution, another display range, and another exposure.
    if rng.random() < 0.25:
        thermal = cv2.GaussianBlur(thermal, (0, 0), _sample_log_uniform(rng, 0.7, 4))
    contrast = float(np.exp(log_contrast))
    if rng.random() < 0.4:
        contrast = np.clip(contrast * _sample_log_uniform(rng, 0.35, 2.5), *SOURCE_CONTRAST_LIMITS)
    thermal, knots, threshold = (x * float(gain * contrast) for x in (thermal, knots, threshold))
    if rng.random() < 0.35:
        photo = rng.uniform(0.8, 1.6) * (photo + 1e-4) ** rng.uniform(0.5, 1.3)
    if rng.random() < 0.1:
        photo = rng.uniform(0, 1.05) + rng.uniform(0, 0.5) * (photo - photo.mean())

    is_blank = rng.random() < 0.12
    if is_blank:
        thermal, person_mask, knots = 0 * thermal, 0 * person_mask, 0 * knots
    elif rng.random() < 0.2:
        thermal = thermal + rng.uniform(0, 0.008) * rng.standard_normal(thermal.shape, np.float32)
    for _ in range(rng.binomial(2, 0.6 if is_blank else 0.3)):
        amplitude = _sample_log_uniform(rng, 0.1, 0.3)
        if is_blank or rng.random() < 0.55:
            amplitude = contrast * SCENE_CONTRAST * _sample_log_uniform(rng, 0.9, 15)
        offsets = np.float32(np.arange(CROP_SIZE) - rng.uniform(0, CROP_SIZE, (2, 1)))
        mask, is_warm = _sample_anomaly_mask(offsets, rng), rng.random() < 0.55
        thermal = thermal + float(amplitude if is_warm else -amplitude) * mask
        if mask.mean() > 0.1 and rng.random() < 0.5:
            # A wide anomaly moves the outermost knots of its frame's tone curve.
            shifts = amplitude * np.array([1, rng.random() ** 3, *[0] * (len(knots) - 2)])
            knots = knots + (shifts[::-1] if is_warm else -shifts)
        if is_warm and rng.random() < 0.15:
            # The object stands in the glare of a lamp.
            photo = photo + 3 * np.outer(*np.exp(-((offsets / rng.uniform(30, 120)) ** 2)))
        elif is_warm and rng.random() < 0.25:
            # The photo shows the object too, as a figure in dark or light clothes.
            texture = np.roll(photo, CROP_SIZE // 2, (0, 1))
            figure = rng.uniform(0.05, 0.6) + 0.5 * (texture - texture.mean())
            photo = photo + mask * (figure - photo)

    statistics = ThermalStatistics(knots, 1 / contrast, threshold, np.log(contrast))
    other_contrast = SOURCE_CONTRAST_LIMITS[0] if contrast > 0.4 else rng.uniform(0.7, 1.4)
    example = Example(
        thermal, photo.clip(0, 1), person_mask, statistics, np.log(other_contrast), is_blank
    )
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), example)


def _sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _sample_crop(
    planes: Float[np.ndarray, "height width 3"], rng: np.random.Generator
) -> Float[np.ndarray, "size size 3"]:
    """Return a crop, randomly rescaled and flipped. It is mirrored where the image is too small."""
    size = round(CROP_SIZE * (rng.uniform(0.75, 1.6) if rng.random() < 0.3 else 1))
    top, left = (rng.integers(max(side - size, 0) + 1) for side in planes.shape[:2])
    crop = planes[top : top + size, left : left + size]
    bottom, right = (size - side for side in crop.shape[:2])
    crop = cv2.copyMakeBorder(crop, 0, bottom, 0, right, cv2.BORDER_REFLECT)
    crop = cv2.resize(crop, (CROP_SIZE, CROP_SIZE), interpolation=cv2.INTER_AREA)
    return cv2.flip(crop, 1) if rng.random() < 0.5 else crop


def _sample_anomaly_mask(
    offsets: Float[np.ndarray, "2 size"], rng: np.random.Generator
) -> Float[np.ndarray, "size size"]:
    """Return a soft mask of an ellipse or a rectangle, given the offsets from its centre."""
    radii = _sample_log_uniform(rng, 5, 110) * rng.uniform(0.6, 1.4, (2, 1))
    dy, dx = np.float32(abs(offsets) / radii)
    norm = np.maximum if rng.random() < 0.3 else np.hypot
    depth = (1 - norm(dy[:, None], dx[None])) * float(radii.mean())
    return (0.5 + depth / _sample_log_uniform(rng, 1, 8)).clip(0, 1)
