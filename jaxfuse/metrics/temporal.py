"""Flicker: changes in a fused sequence that no source accounts for."""

import functools
from typing import Any

import numpy as np

from jaxfuse.core.filters import gaussian
from jaxfuse.metrics.planes import Plane
from jaxfuse.metrics.registry import metric

# Wide enough that noise and small movements cancel, and only changes of brightness are left.
TAPS = gaussian(65, sigma=8) / gaussian(65, sigma=8).sum()


@metric("Flicker", higher_is_better=False, needs="previous")
def flicker(a: Plane, b: Plane, fused: Plane, *more: Plane, previous: list[Plane]) -> Any:
    """By how many grey levels the fused frames change more than any source. Lower is better.

    Each image is a sequence of frames here, and the result is the mean over neighbouring ones.
    """
    xp, changes = fused.on.xp, list(map(_change, (a, b, fused, *more), previous))
    excess = changes.pop(2) - functools.reduce(xp.maximum, changes)
    return xp.maximum(excess, 0).mean()


def _change(now: Plane, before: Plane) -> Any:
    difference = now.levels.astype(np.int16) - before.levels.astype(np.int16)
    return abs(now.on.blur(difference.astype(np.float32), TAPS))
