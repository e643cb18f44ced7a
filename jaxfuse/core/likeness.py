"""Whether sources show one picture, as the slices of a focus stack do, or different ones."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxfuse.core.curves import ramp
from jaxfuse.core.thumbnails import Planes, block_means, resampled

# Cells along each side. Defocus moves little light from one cell to another.
CELLS = 7
# Two slices' exposures may each be this far from their mean.
DRIFT = 0.1
# The quantile that stands for a plane's black.
GROUND = 0.05
# The least contrast, as a part of the highest value: below it, rounding would decide.
LEAST_CONTRAST = 1e-4
# Gaps at the ends of the ramp. docs/alike.md lists those of real sources.
SAME, DIFFERENT = 0.18, 0.24

# The ways in which the gain may drift: evenly, from top to bottom, and from side to side.
_LIGHTING = np.ones((CELLS, CELLS)), *(np.indices((CELLS, CELLS)) * 2 / (CELLS - 1) - 1)


def likeness(planes: Iterable[Planes]) -> Any:
    """1 for planes that agree once blurred, falling to 0. NumPy or JAX, in any common units.

    >>> slope = np.arange(600).reshape(20, 30)
    >>> float(likeness([slope, slope + 1])), float(likeness([slope, slope[::-1]]))
    (1.0, 0.0)
    """
    return ramp(gap(planes), DIFFERENT, SAME)


def gap(planes: Iterable[Planes]) -> Any:
    """The longest step that is needed to get from any plane to any other, over their contrast.

    A stack changes little from slice to slice, even if its ends differ in magnification.
    """
    thumbnails = [_finite_thumbnail(plane) for plane in planes]
    xp = thumbnails[0].__array_namespace__()
    peak = xp.stack([abs(small).max() for small in thumbnails]).max()
    thumbnails = [small / xp.where(peak > 0, peak, 1) for small in thumbnails]
    heights = [abs(small - xp.quantile(small, GROUND)).mean() for small in thumbnails]
    contrast = xp.stack(heights).mean() + LEAST_CONTRAST
    cells = xp.stack([resampled(small, CELLS, CELLS).ravel() for small in thumbnails]) / contrast

    differences, sums = cells[:, None] - cells[None], cells[:, None] + cells[None]
    for pattern in _LIGHTING:
        change = sums * np.resize(pattern, (1, 1, cells.shape[1]))
        drifts = (differences * change).mean(-1) / ((change**2).mean(-1) + 1e-12)
        differences -= drifts.clip(-DRIFT, DRIFT)[..., None] * change
    steps = (differences**2).mean(-1)
    for via in range(len(steps)):
        steps = xp.minimum(steps, xp.maximum(steps[:, via, None], steps[None, via]))
    return xp.sqrt(steps.max() + 1e-12)


def _finite_thumbnail(plane: Planes) -> Planes:
    """Blocks that hold NaN or infinity take the mean of the rest."""
    with np.errstate(invalid="ignore", over="ignore"):
        small = block_means(plane)
    xp = small.__array_namespace__()
    finite = xp.isfinite(small)
    return xp.where(
        finite, small, xp.where(finite, small, 0).sum() / finite.sum(dtype=float).clip(1)
    )
