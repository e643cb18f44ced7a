"""The metrics that depend only on how often grey levels occur, alone and in pairs."""

import functools
import itertools
import math
from typing import Any

import cv2
import numpy as np

from jaxfuse.core.curves import divide
from jaxfuse.metrics.planes import WHITE, Plane, remembered
from jaxfuse.metrics.registry import metric

LEVELS = np.arange(WHITE + 1.0)


class Joint:
    """The histogram of two planes' levels, and what follows from it."""

    def __init__(self, first: Plane, second: Plane) -> None:
        self.xp = xp = first.on.xp
        counts = _counts(first, second)
        self.counts, self.margins = counts, (counts.sum(1), counts.sum(0))
        self.pixels = float(first.levels.size)
        self.means = [(margin * LEVELS).sum() / self.pixels for margin in self.margins]
        down, across = (LEVELS - mean for mean in self.means)
        self.variances = [
            self._mean(m * x**2) for m, x in zip(self.margins, (down, across), strict=True)
        ]
        self.covariance = self._mean(down * xp.einsum("ij,j->i", counts, across))
        self.gap = self.means[1] - self.means[0]

    @functools.cached_property
    def gap_variance(self) -> Any:
        """Taken about a whole number, so that for a constant difference it is exactly zero."""
        whole = self.xp.round(self.gap)
        gaps = (LEVELS - whole)[None] - LEVELS[:, None]
        squares = self.xp.einsum("ij,ij,ij->", self.counts, gaps, gaps)
        return (self._mean(squares) - (self.gap - whole) ** 2).clip(0)

    @functools.cached_property
    def entropies(self) -> Any:
        """The sum of the two planes' own, in nats."""
        return sum(map(self.nats, self.margins))

    @functools.cached_property
    def information(self) -> Any:
        """Mutual, in nats."""
        return (self.entropies - self.nats(self.counts)).clip(0)

    def nats(self, counts: Any) -> Any:
        return self._mean(counts * self.xp.log(self.pixels / counts.clip(1)))

    def _mean(self, totals: Any) -> Any:
        return totals.sum() / self.pixels


_joint = remembered(Joint)


def _counts(*planes: Plane) -> Any:
    """The histogram of one plane or two, with an axis for each."""
    on, levels, shape = planes[0].on, [x.levels for x in planes], (LEVELS.size,) * len(planes)
    # OpenCV is several times as fast, but gives float32, which cannot hold larger counts.
    if on.xp is np and levels[0].size <= 2**24:
        counts = cv2.calcHist(levels, range(len(shape)), None, shape, (0, LEVELS.size) * len(shape))
    else:
        codes = functools.reduce(lambda x, y: x << 8 | y, (x.astype(np.uint16) for x in levels))
        length = {"minlength" if on.xp is np else "length": math.prod(shape)}
        counts = on.xp.bincount(codes.ravel(), **length)
    return counts.reshape(shape).astype(on.precise)


@remembered
def _frequencies(plane: Plane) -> Any:
    return _counts(plane) / plane.levels.size


def _correlation(covariance: Any, first_variance: Any, second_variance: Any) -> Any:
    return divide(covariance, (first_variance * second_variance) ** 0.5)


@metric("MI")
def mi(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    """Mutual information in nats, summed over the sources."""
    return sum(_joint(source, fused).information for source in (a, b, *more))


@metric("QMI")
def qmi(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    """Hossny's normalised mutual information, summed over the sources, 0 to 2."""
    joints = (_joint(source, fused) for source in (a, b, *more))
    return sum(divide(2 * joint.information, joint.entropies) for joint in joints)


@metric("QNCIE", digits=4)
def qncie(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    """Wang's nonlinear correlation information entropy of all the images, up to 1."""
    xp, planes, base = a.on.xp, (a, b, *more, fused), math.log(LEVELS.size)
    rows: list[list[Any]] = [[1.0] * len(planes) for _ in planes]
    for i, j in itertools.combinations(range(len(planes)), 2):
        rows[i][j] = rows[j][i] = _joint(planes[i], planes[j]).information / base
    parts = (xp.linalg.eigvalsh(xp.array(rows)) / len(planes)).clip(1e-30)
    return 1 + (parts * xp.log(parts)).sum() / base


@metric("CE", higher_is_better=False)
def ce(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    """Cross entropy in bits, over the levels that both images have, averaged over the sources."""
    xp, sources, found = a.on.xp, (a, b, *more), _frequencies(fused)
    expected = xp.stack([_frequencies(source) for source in sources])
    ratios = divide(expected, found[None])
    return (expected * xp.log2(xp.where(ratios > 0, ratios, 1))).sum() / len(sources)


@metric("SCD")
def scd(a: Plane, b: Plane, fused: Plane) -> Any:
    """The sum of the correlations of each source with the fused image less the other, -2 to 2."""
    joints, between = (_joint(a, fused), _joint(b, fused)), _joint(a, b).covariance
    return sum(
        _correlation(own.covariance - between, own.variances[0], other.gap_variance)
        for own, other in (joints, joints[::-1])
    )


@metric("CC")
def cc(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    """Pearson's correlation, averaged over the sources."""
    joints = [_joint(source, fused) for source in (a, b, *more)]
    return sum(_correlation(joint.covariance, *joint.variances) for joint in joints) / len(joints)


@metric("Entropy")
def entropy(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    """The entropy of the fused image's grey levels, in bits."""
    joint = _joint(a, fused)
    return joint.nats(joint.margins[1]) / math.log(2)


@metric("SD", digits=2)
def sd(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    """The standard deviation of the fused image, in grey levels."""
    return _joint(a, fused).variances[1] ** 0.5
