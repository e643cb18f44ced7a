"""The metrics that subtract one image from another, pixel by pixel."""

from typing import Any

import cv2
import numpy as np

from jaxfuse.metrics.planes import WHITE, Plane, remembered
from jaxfuse.metrics.registry import metric, variant

HIGHEST_PSNR = 100.0


@metric("PSNR", digits=2)
def psnr(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    """Peak signal-to-noise ratio in dB, at most 100."""
    return _decibels(_errors(a, b, *more, fused).mean(), fused)


@metric("PSNR to truth", digits=2, needs="truth")
def truth_psnr(a: Plane, b: Plane, fused: Plane, *more: Plane, truth: list[Plane]) -> Any:
    """Peak signal-to-noise ratio against the ground truth in dB, at most 100."""
    return _decibels(_errors(*truth, fused).mean(), fused)


@metric("RMSE", higher_is_better=False, digits=2)
def rmse(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    """The root of the mean squared error in grey levels, averaged over the sources."""
    return (_errors(a, b, *more, fused) ** 0.5).mean()


@variant("psnr", "cddfuse")
def _cddfuse_psnr(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    peak = fused.levels.max().astype(fused.on.precise).clip(1)
    return _decibels(_errors(a, b, *more, fused).mean(), fused, peak)


@variant("rmse", "vifb", digits=4)
def _vifb_rmse(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    """VIFB takes the root before it divides by the pixel count."""
    return rmse(a, b, fused, *more) / fused.levels.size**0.5


@variant("psnr", "vifb")
def _vifb_psnr(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    return _decibels(_vifb_rmse(a, b, fused, *more), fused)


def _decibels(squared_error: Any, fused: Plane, peak: Any = WHITE) -> Any:
    return -10 * fused.on.xp.log10((squared_error / peak**2).clip(10 ** (-HIGHEST_PSNR / 10)))


@remembered
def _errors(*planes: Plane) -> Any:
    """The mean squared error of the last plane against each of the others."""
    *others, fused = (plane.levels for plane in planes)
    if (xp := planes[-1].on.xp) is np:
        # It sums whole numbers without converting them, many times as fast as NumPy.
        return np.array([cv2.norm(x, fused, cv2.NORM_L2SQR) / fused.size for x in others])
    return xp.stack([((x.astype("float32") - fused.astype("float32")) ** 2).mean() for x in others])
