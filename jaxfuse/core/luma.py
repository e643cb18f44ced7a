"""BT.601 luma."""

from typing import Any

import cv2
import numpy as np

WEIGHTS = (0.299, 0.587, 0.114)


def luma(rgb: Any) -> Any:
    """Of float32 whose last axis is R, G and B, or of NumPy's uint8 or uint16."""
    if isinstance(rgb, np.ndarray):
        return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)  # several times as fast as NumPy
    return sum(weight * rgb[..., channel] for channel, weight in enumerate(WEIGHTS))


def luma_levels(rgb: Any) -> Any:
    """Of uint8, in 16-bit fixed point, which rounds as Pillow's convert("L") does."""
    terms = (round(w * 2**16) * rgb[..., c].astype(np.uint32) for c, w in enumerate(WEIGHTS))
    total: Any = sum(terms, 2**15)
    return (total >> 16).astype(np.uint8)
