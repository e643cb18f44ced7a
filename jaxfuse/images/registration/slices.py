"""Following the slices of a focus stack, whose magnification and place drift."""

import cv2
import numpy as np

from jaxfuse.images.registration.matching import SURE, distance
from jaxfuse.images.registration.refining import Fit, refine
from jaxfuse.images.registration.search import placements
from jaxfuse.images.registration.views import Homography, View, grid

# A stack breathes if a slice has moved by this part of a side.
BREATHING = 0.003
COARSE_SIDE, FINE_SIDE, SHEAR = 160, 720, 0.001
# From one slice to the next, beside any shift.
ZOOMS, TURNS = (0.96, 1, 1.04), (-0.045, 0, 0.045)
# A slice serves as the key until the evidence has fallen to this part of its best.
FADED = 0.6


class Follower:
    """Each slice is matched to a key slice, since steps between neighbours are too small to add."""

    def __init__(self, first: View) -> None:
        self._key, self._key_to_first, self._best = first, np.eye(3), 0.0
        self._last, self._last_to_key = first, np.eye(3)
        # For each slice so far: to the first.
        self.fits = [Fit(np.eye(3))]

    def add(self, view: View) -> None:
        rough = (x for zoom in ZOOMS for x in placements(view, self._last, 96, zoom, TURNS))
        step = max(rough, key=lambda guess: guess[0])[1]
        fit = _match(view, self._key, [self._last_to_key, self._last_to_key @ step])
        if fit.evidence < max(FADED * self._best, SURE) and self._key is not self._last:
            self._key, self._key_to_first, self._best = self._last, self.fits[-1].homography, 0.0
            fit = _match(view, self._key, [np.eye(3), step])
        self._last, self._last_to_key = view, fit.homography
        self._best = max(self._best, fit.evidence)
        self.fits.append(fit._replace(homography=self._key_to_first @ fit.homography))


def _match(view: View, key: View, starts: list[Homography]) -> Fit:
    """Where nothing matches, nothing has moved: that is the first start."""
    coarse = (refine(view, key, start, COARSE_SIDE, shear=SHEAR) for start in starts)
    fit = max(coarse, key=lambda x: x.evidence)
    if fit.evidence < SURE:
        return Fit(starts[0])
    return fit._replace(homography=_closer(view, key, fit.homography))


def _closer(view: View, key: View, start: Homography) -> Homography:
    """Slices have the same grey levels, which place them to a small part of a pixel."""
    shape = tuple(np.ceil(view.extent[::-1] * min(FINE_SIDE, view.side)).astype(int).tolist())
    moving, fixed = (
        cv2.resize(x.frames[0], shape[::-1], interpolation=cv2.INTER_AREA) for x in (view, key)
    )
    to_view = grid(shape, view.extent)
    matrix = np.linalg.solve(to_view, start @ to_view)
    stop = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-5
    try:
        affine = (matrix[:2] / matrix[2, 2]).astype(np.float32)
        affine = cv2.findTransformECC(moving, fixed, affine, cv2.MOTION_AFFINE, stop)[1]
    except cv2.error:  # It did not converge.
        return start
    found = to_view @ np.vstack([affine, [0, 0, 1]]) @ np.linalg.inv(to_view)
    return found if distance(view, key, start, found) < 2 / COARSE_SIDE else start
