"""Scans of one body: the one with most anatomy in grey, and the others' signal laid over it.

docs/alike.md gives the equations. Each scan's part is chosen once, for the whole picture. Pixels
are then fused one by one, so there is no halo or seam, and NumPy arrays need nothing compiled.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxfuse.core.curves import divide, ramp
from jaxfuse.core.thumbnails import SIDE, block_means, resampled
from jaxfuse.methods.shared.base import Call, Fused, Method, Stack, State

Scans = Float[ArrayLike, "sources rows columns"]

# A pixel that stands this far from its neighbours counts as half textured.
TEXTURE = 0.02
TEXTURE_POWER = 8
# Scans whose RMS difference is below this are near copies, and add little to each other.
COPY = 0.02
# Bone falls away from white within this many pixels of a thumbnail, and uptake does not.
EDGE = 3
SOFT_DROP, HARD_DROP = 0.25, 0.4
HIGHLIGHT_POWER = 8


@dataclass
class Medical(Method):
    name: str = "medical"
    overlay: float = 0.4

    def __post_init__(self) -> None:
        # Beyond a half, the brightest anatomy would turn negative under the brightest overlay.
        self._require_between("overlay", 0, 0.5)

    def fuse(self, stack: Stack, state: State, call: Call) -> Fused:
        whole = stack if state.overview is None else state.overview
        xp, shape = call.on.xp, whole.shape[1:]
        small = resampled(block_means(whole), *(-(-SIDE * side // max(shape)) for side in shape))
        leads = _anatomy_shares(small)
        difference = ((small - (leads[:, None, None] * small).sum(0)[None]) ** 2).mean((1, 2))
        opacities = (1 - leads) * difference / (difference + COPY**2)
        roles = xp.stack([leads, opacities, _hardness(small)], 1).astype(np.float32)

        anatomy, clear, bone = 0, 1, 0
        for scan, (lead, opacity, hardness) in zip(stack, roles, strict=True):
            anatomy += lead * scan
            clear *= 1 - opacity * scan
            bone = xp.maximum(bone, hardness * scan**2)
        glow = self.overlay * (1 - anatomy**2)
        fused = xp.maximum(anatomy + glow * (1 - clear), bone)
        if not call.parts:
            return Fused(fused)
        leads, opacities, hardness = roles.T[..., None, None]
        light = xp.maximum(
            (leads + xp.asarray(glow)[None] * opacities) * stack, hardness * stack**2
        )
        return Fused(fused, divide(light, light.sum(0, keepdims=True), 1 / len(stack)))


def _anatomy_shares(small: Scans) -> Any:
    """Nearly all goes to the scan with most texture. The rim of white bone does not count."""
    around = _neighbours(small, 1)
    bumps = abs(small - around.mean(0))
    texture = ((1 - around.max(0)) * bumps / (bumps + TEXTURE)).mean((1, 2)) + 1e-3
    weights = (texture / texture.max()) ** TEXTURE_POWER
    return weights / weights.sum()


def _hardness(small: Any) -> Any:
    """1 for a scan whose highlights have sharp edges, falling to 0 for one that glows."""
    weights = small**HIGHLIGHT_POWER
    fall = (weights * (small - _neighbours(small, EDGE).min(0))).mean((1, 2))
    drop = fall / ((weights * small).mean((1, 2)) + 1e-9)
    return ramp(drop, SOFT_DROP, HARD_DROP)


def _neighbours(small: Any, distance: int) -> Any:
    """(4, sources, rows, columns): the pixels this far up, down, left and right."""
    xp = small.__array_namespace__()
    padded = xp.pad(small, ((0, 0), (distance, distance), (distance, distance)), "edge")
    before, middle, after = (
        slice(-2 * distance),
        slice(distance, -distance),
        slice(2 * distance, None),
    )
    places = (before, middle), (after, middle), (middle, before), (middle, after)
    return xp.stack([padded[:, rows, columns] for rows, columns in places])
