"""From every scale and turn down to one homography, or to none if it is not sure."""

import math
from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from jaxfuse.images.registration.refining import LEAST_SIDE, Fit, refine, support
from jaxfuse.images.registration.search import guesses
from jaxfuse.images.registration.views import Homography, Points, View, carry

# In each round, so many of the best fits are refined with so many pixels to a side.
ROUNDS = ((18, 112), (5, 144), (2, 200), (1, 280))
# The evidence that is sure; the support that bears out a homography, and what it is worth at most.
SURE, SUPPORT = 13.0, 26.0
PEAK_WORTH = 0.6
# Two fits are one within this part of a side.
SAME = 0.03
# Parallax, lenses and play move the frames of one rig this far from their mean.
LOOSE = 0.05
# A fit is in doubt if one that is this far from it has this part of its evidence.
OTHER, RIVAL = 0.1, 0.8
# A camera's own offsets are not out by more than this.
NEAR = 0.25


def confidence(fit: Fit) -> float:
    return 1 - 0.5 ** (max(fit.evidence, 0) / SURE)


def distance(moving: View, fixed: View, first: Homography, second: Homography) -> float:
    """The mean over the narrower view, as a part of its side."""
    points = _common(moving, fixed, first)
    back = carry(np.linalg.solve(first, second), points)
    return float(np.hypot(*(back - points).T).mean() / np.sqrt(np.prod(np.ptp(points, axis=0))))


def search(
    moving: View,
    fixed: View,
    turns: Sequence[Sequence[int]] = ((0,), (1, 2, 3)),
    starts: Sequence[Homography] = (),
) -> Fit | None:
    """`turns` are groups of right angles, each of which is tried only if those before fail.

    Several frames give the mean of most of the sure ones. If none is sure, their edges are pooled.
    """
    if min(moving.side, fixed.side) < LEAST_SIDE:
        return None
    if len(moving.frames) > 1 and (fits := _each_frame(moving, fixed, turns[0], starts)):
        groups = (
            [x for x in fits if distance(moving, fixed, one.homography, x.homography) < 1.5 * LOOSE]
            for one in fits
        )
        most = max(groups, key=len)
        return _mean(moving, fixed, most) if len(most) > len(fits) / 2 else None
    # A camera may stretch the same view to another format.
    starts = [*starts, np.diag([*fixed.extent / moving.extent, 1])]
    for quarters in turns:
        fit = best(moving, fixed, [*starts, *(x for _, x in guesses(moving, fixed, quarters))])
        if fit.evidence >= SURE:
            return fit
        starts = []
    return None


def _each_frame(
    moving: View, fixed: View, quarters: Sequence[int], starts: Sequence[Homography]
) -> list[Fit]:
    fits: list[Fit] = []
    for pair in zip(moving.split(), fixed.split(), strict=True):
        near = best(*pair, [fits[-1].homography]) if fits else None
        fit = near if near and near.evidence >= 2 * SURE else search(*pair, [quarters], starts)
        fits += [fit] if fit else []
    return fits


def _mean(moving: View, fixed: View, fits: Sequence[Fit]) -> Fit:
    points, weights = _common(moving, fixed, fits[0].homography), [x.evidence for x in fits]
    targets = np.average([carry(fit.homography, points) for fit in fits], 0, weights)
    return Fit(cv2.findHomography(points, targets)[0], sum(weights))


def _common(moving: View, fixed: View, homography: Homography) -> Points:
    """Spread over the narrower view, in the moving one's coordinates."""
    both = moving.points(), carry(np.linalg.inv(homography), fixed.points())
    return min(both, key=lambda x: np.prod(np.ptp(x, axis=0)))


def best(moving: View, fixed: View, starts: Iterable[Homography]) -> Fit:
    """Its evidence is the mean over the rounds, or none if a rival has nearly as much."""

    def gap(first: Fit, second: Fit) -> float:
        return distance(moving, fixed, first.homography, second.homography)

    fits, is_rivalled = [Fit(start) for start in starts], False
    for done, (count, side) in enumerate(ROUNDS):
        kept = fits[:1]
        for fit in fits[1:]:
            is_hopeful = len(kept) < count and fit.evidence >= kept[0].evidence / 2
            kept += [fit] if is_hopeful and all(gap(x, fit) > SAME for x in kept) else []
        fits = []
        for homography, so_far in kept:
            homography, evidence = refine(moving, fixed, homography, side)
            fits.append(Fit(homography, (done * so_far + evidence) / (done + 1)))
        winner, *others = fits = sorted(fits, key=lambda x: -x.evidence)
        if count > 1:
            rivals = (x for x in others if x.evidence > RIVAL * winner.evidence)
            is_rivalled = any(gap(winner, x) > OTHER for x in rivals)
    # Long lines can be made to meet in unrelated scenes too, but they give no peaks.
    most = PEAK_WORTH * support(moving, fixed, winner.homography, 160, whole=False)
    return winner._replace(evidence=0 if is_rivalled else min(winner.evidence, most))


def well_apart(view: View) -> float:
    """As a part of a side: 14 pixels at 640×480, and 35 at 12 megapixels."""
    return 0.6 / math.prod(view.shape) ** 0.25


def supports(moving: View, fixed: View, homography: Homography) -> bool:
    return support(moving, fixed, homography, max(3.2 / well_apart(moving), 112)) >= SUPPORT


def search_near(moving: View, fixed: View, start: Homography) -> Fit | None:
    fit = search(moving, fixed, [(0,)], [start])
    return fit if fit and distance(moving, fixed, start, fit.homography) < NEAR else None


def elsewhere(moving: View, fixed: View, expected: Homography, least: float) -> Fit | None:
    """The fit, if it is sure and at least that far from a homography that nothing bears out."""
    if supports(moving, fixed, expected):
        return None
    fit = search(moving, fixed, [(0,), (2,)], [expected])
    return fit if fit and distance(moving, fixed, expected, fit.homography) > least else None
