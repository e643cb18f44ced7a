"""COCO's average precision for one class, and its paired bootstrap over pictures.

A picture's detections are matched once. A resample only changes how often each picture counts.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

# Computed as COCO computes them, so that a value on a threshold falls on the same side.
OVERLAPS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
MOST_DETECTIONS = 100


class Matches(NamedTuple):
    """A picture's detections, best first, and whether each finds a person at each overlap."""

    scores: Float[np.ndarray, " detections"]
    hits: Bool[np.ndarray, "overlaps detections"]
    people: int


def _overlap(
    first: Float[np.ndarray, "m 4"], second: Float[np.ndarray, "n 4"]
) -> Float[np.ndarray, "m n"]:
    """Intersection over union of boxes given as left, top, right and bottom."""
    a, b = first[:, None], second[None]
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    shared = sides.clip(0).prod(-1)
    union = sum((box[..., 2:] - box[..., :2]).prod(-1) for box in (a, b)) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=shared > 0)


def match(boxes: Any, scores: Any, people: Any) -> Matches:
    """Best score first, each box takes the free person whom it overlaps most."""
    scores = np.asarray(scores, float)
    order = np.argsort(-scores, kind="stable")[:MOST_DETECTIONS]
    boxes, people = (np.asarray(some, float).reshape(-1, 4) for some in (boxes, people))
    # Reversed, because COCO gives a tie to the last person.
    overlaps = _overlap(boxes[order], people[::-1])
    hits = np.zeros((len(OVERLAPS), len(order)), bool)
    free = np.ones((len(OVERLAPS), len(people)), bool)
    for detection in np.flatnonzero((overlaps >= OVERLAPS[0]).any(1)):
        offered = overlaps[detection] * free
        hits[:, detection] = found = offered.max(1) >= OVERLAPS
        free[found, offered.argmax(1)[found]] = False
    return Matches(scores[order], hits, len(people))


def average_precision(
    pictures: Sequence[Matches], counts: Int[np.ndarray, "samples pictures"] | None = None
) -> Float[np.ndarray, "samples 2"]:
    """AP and AP50, with each picture counted so many times, or once. NaN where there is nobody."""
    counts = np.ones((1, len(pictures)), int) if counts is None else counts
    order = np.argsort(-np.concatenate([one.scores for one in pictures]), kind="stable")
    owner = np.repeat(np.arange(len(pictures)), [len(one.scores) for one in pictures])[order]
    hits = np.concatenate([one.hits for one in pictures], axis=1)[:, order]
    # Recall only rises at a hit, so the curves need no other point.
    rising = np.flatnonzero(hits.any(0))
    hits = hits[:, rising]
    totals = counts @ [one.people for one in pictures]

    result = np.full((len(counts), 2), np.nan)
    for sample in np.flatnonzero(totals):
        weights = counts[sample, owner]
        found = np.cumsum(hits * weights[rising], axis=1)
        precision = found / np.cumsum(weights)[rising].clip(1)
        best_from_here = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
        reached = np.searchsorted(RECALLS, found / totals[sample], side="right")
        by_overlap = (best_from_here * np.diff(reached, prepend=0)).sum(1) / len(RECALLS)
        result[sample] = by_overlap.mean(), by_overlap[0]
    return result


def difference_interval(
    ours: Sequence[Matches], theirs: Sequence[Matches], resamples: int
) -> Float[np.ndarray, "2 ends"]:
    """The 95% percentile intervals of AP and AP50, ours less theirs, on the same resamples."""
    size = len(ours)
    counts = np.random.default_rng(0).multinomial(size, np.full(size, 1 / size), resamples)
    differences = average_precision(ours, counts) - average_precision(theirs, counts)
    return np.nanpercentile(differences, [2.5, 97.5], axis=0).T
