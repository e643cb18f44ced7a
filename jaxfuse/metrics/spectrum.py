"""Filters that Qcb and Qcv define over the spectrum of the whole image."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxfuse.metrics.planes import Plane, stretched

Gain = Float[np.ndarray, "height frequencies"]


def gain_of(response: Callable[[np.ndarray], np.ndarray], plane: Plane, dtype: Any) -> Gain:
    """From a response in cycles per image."""
    down, across = (np.arange(length // 2 + 1, dtype=dtype) for length in plane.shape)
    quadrant = response(np.sqrt(down[:, None] ** 2 + across**2))
    rows = np.arange(plane.shape[0])
    return quadrant[np.minimum(rows, len(rows) - rows)]


def filtered(plane: Plane, gain: Gain) -> Float[ArrayLike, "height width"]:
    """The plane is stretched to 0–255 first."""
    spectrum = plane.on.fourier.rfft2(stretched(plane).astype(gain.dtype))
    # JAX's strict promotion wants equal types, but a complex product is slower.
    spectrum *= gain if plane.on.xp is np else gain.astype(spectrum.dtype)
    return plane.on.fourier.irfft2(spectrum, plane.shape)
