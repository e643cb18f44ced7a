"""Reading a finished picture, which unlike a source is never stretched."""

from typing import Any

import numpy as np

from jaxfuse.core.tracing import is_traced
from jaxfuse.errors import require
from jaxfuse.images.arrays import Pixels, as_image
from jaxfuse.images.levels import quantise

# Fusion may overshoot 0–1 a little. Further out than this, the scale is more likely wrong.
OVERSHOOT = 0.5


def as_levels(image: Any, name: str) -> tuple[Pixels, Any]:
    """In 8 bits, and whether it is valid. Only a traced one may not be: others are refused."""
    has_alpha = is_traced(image) and image.ndim == 3 and image.shape[2] in (2, 4)
    pixels = as_image(image[..., :-1] if has_alpha else image, name).pixels
    if pixels.dtype == np.uint8:
        return pixels, True
    if pixels.dtype == np.uint16:
        return quantise(pixels.astype(np.float32) / 65535), True
    require(
        pixels.dtype.kind == "f",
        f"{name} has type {pixels.dtype}; give uint8, uint16, or floats in 0–1",
    )
    low, high = pixels.min(), pixels.max()
    is_valid = (low >= -OVERSHOOT) & (high <= 1 + OVERSHOOT)
    if not is_traced(is_valid):
        require(np.isfinite([low, high]).all(), f"{name} holds NaN or infinity")
        require(is_valid, f"{name} runs from {low:g} to {high:g}, but floats must lie in 0–1")
    return quantise(pixels), is_valid
