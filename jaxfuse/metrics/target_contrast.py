"""Target contrast: how much of the infrared image's brightest spots still stands out."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxfuse.core.curves import divide
from jaxfuse.metrics.planes import Plane, remembered
from jaxfuse.metrics.registry import metric

SPOT_SIGMA = 2
SURROUND_SIGMA = 16
TARGET_FRACTION = 0.01
# In grey levels: above the transform's rounding error, far below anything visible.
FAINTEST_TARGET = 1e-3


@metric("Target")
def target(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    """The contrast kept by the infrared image's brightest spots, 0 to 1."""
    full, count = _targets(a)
    kept = (_contrast(fused, _gain(a)) / full).clip(0, 1).sum(dtype=a.on.precise)
    return divide(kept, count, otherwise=1)


@remembered
def _targets(a: Plane) -> tuple[Any, Any]:
    """Each target's contrast, with infinity elsewhere, and their number."""
    xp, contrast = a.on.xp, _contrast(a, _gain(a))
    rank = math.ceil(TARGET_FRACTION * contrast.size) - 1
    is_target = contrast >= (-xp.partition(-contrast, rank)[rank]).clip(FAINTEST_TARGET)
    return xp.where(is_target, contrast, np.inf), xp.asarray(xp.count_nonzero(is_target), float)


def _contrast(plane: Plane, gain: Any) -> Any:
    # A blur with a reflected border is a product in the cosine transform, however wide it is.
    spectrum = plane.on.cosine.dctn(plane.levels.astype(np.float32))
    spectrum *= gain
    return plane.on.cosine.idctn(spectrum).ravel()


@remembered
def _gain(plane: Plane) -> Float[np.ndarray, "height width"]:
    return _blur_gain(plane, SPOT_SIGMA) - _blur_gain(plane, SURROUND_SIGMA)


def _blur_gain(plane: Plane, sigma: float) -> Float[np.ndarray, "height width"]:
    down, across = (np.exp(-0.5 * (sigma * np.pi * np.arange(n) / n) ** 2) for n in plane.shape)
    # Gains too small to matter would become denormal numbers, which are slow.
    return np.outer(*(np.where(gain > 1e-9, gain, 0).astype(np.float32) for gain in (down, across)))
