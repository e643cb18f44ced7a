"""The anomaly test: how much of a synthetic warm or cold disc reaches the fused image."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped, UInt8

from jaxfuse.core.luma import luma
from jaxfuse.errors import require
from jaxfuse.images.results import as_levels

# In grey levels.
AMPLITUDE, MIN_CONTRAST = 50, 30
# In pixels.
RADII = (8, 24, 70)
# The (radius, amplitude) of consecutive trials.
DISC_TYPES = tuple(itertools.product(RADII, (AMPLITUDE, -AMPLITUDE)))
# In radii: where the disc's edge falls from 1 to 0, and the two regions that define its contrast.
EDGE_START, EDGE_END = 0.9, 1.1
CORE_END, RING_START, RING_END = 0.8, 1.2, 1.8


def measure_anomaly_responses(
    fuse: Callable[[Any, Any], Any],
    thermal: Shaped[np.ndarray, "*shape"],
    visible: Any,
    *,
    trial_count: int = len(DISC_TYPES),
    seed: int | Sequence[int] = 0,
) -> Float[np.ndarray, " responses"]:
    """Add discs to a thermal image, one per trial, and measure how the fused image changes.

    A disc has an amplitude of ±50 grey levels, a radius of 8, 24 or 70 pixels and a uniformly
    random centre. Its contrast is the mean within 0.8 radii minus the mean between 1.2 and 1.8
    radii. A trial is discarded, without calling `fuse`, if clipping to 0–255 leaves less than 30
    levels of contrast, or if the image is too small to contain any of the outer region.

    Args:
        fuse: A function `(thermal, visible) -> fused`. It returns a grey or RGB image of the size
            of `thermal`, as uint8, uint16 or floats in 0–1. It is called once per retained trial,
            and once on the unmodified pair.
        thermal: A uint8 thermal image of shape (height, width), or with three equal channels.
        visible: The second source, which is passed to `fuse` unchanged.
        trial_count: The number of trials. They cycle through the six combinations of radius and
            sign, and a larger count only appends trials.
        seed: The seed of the discs' positions.

    Returns:
        For each retained trial, the contrast of the change in the fused image's luma, divided by
        the contrast of the change in `thermal`. 1 is full contrast, and 0 is an invisible disc.

    >>> thermal = np.full((240, 320), 100, np.uint8)
    >>> measure_anomaly_responses(lambda a, b: (a / 255 + b / 255) / 2, thermal, thermal).round(1)
    array([0.5, 0.5, 0.5, 0.5, 0.5, 0.5])
    """
    thermal = np.asarray(thermal)
    require(
        thermal.dtype == np.uint8 and thermal.ndim >= 2 and thermal.shape[2:] in ((), (3,)),
        "thermal must be uint8 of shape (height, width) or (height, width, 3); "
        f"got {thermal.dtype} of shape {thermal.shape}",
    )
    require(trial_count >= 1, f"trial_count must be at least 1; got {trial_count}")
    shape = thermal.shape[:2]

    def compute_fused_luma(thermal_image: np.ndarray) -> Float[np.ndarray, "height width"]:
        levels, _ = as_levels(np.asarray(fuse(thermal_image.copy(), visible)), "the fused image")
        require(
            levels.shape[:2] == shape,
            f"fuse must return an image of the thermal image's shape {shape}; got {levels.shape}",
        )
        return _compute_luma(levels)

    thermal_baseline, fused_baseline = _compute_luma(thermal), compute_fused_luma(thermal)
    rng, (y, x) = np.random.default_rng(seed), np.ogrid[: shape[0], : shape[1]]
    responses = []
    for radius, amplitude in itertools.islice(itertools.cycle(DISC_TYPES), trial_count):
        centre_y, centre_x = rng.integers(shape)
        distance = np.hypot(y - centre_y, x - centre_x) / radius
        core, ring = distance < CORE_END, (distance > RING_START) & (distance < RING_END)
        if not ring.any():
            continue
        disc = np.interp(distance, (EDGE_START, EDGE_END), (amplitude, 0))
        modified = thermal + (disc if thermal.ndim == 2 else disc[..., None])
        modified = modified.round().clip(0, 255).astype(np.uint8)
        thermal_change = _compute_luma(modified) - thermal_baseline
        thermal_contrast = thermal_change[core].mean() - thermal_change[ring].mean()
        if abs(thermal_contrast) >= MIN_CONTRAST:
            change = compute_fused_luma(modified) - fused_baseline
            responses.append((change[core].mean() - change[ring].mean()) / thermal_contrast)
    return np.array(responses, np.float64)


def _compute_luma(
    image: UInt8[np.ndarray, "height width *channels"],
) -> Float[np.ndarray, "height width"]:
    levels = image.astype(np.float32)
    return luma(levels) if levels.ndim == 3 else levels
