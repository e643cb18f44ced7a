"""Intervals, paired tests and ranks."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxfuse.reports.formats import BETTER, FLAGGED, WORSE, Number

LEVEL = 0.05


class Estimate(NamedTuple):
    """A mean, its 95% Student's t interval, and the p-value of its being zero."""

    mean: float
    interval: tuple[float, float] | None = None
    p: float | None = None


def estimate(values: Sequence[float]) -> Estimate:
    from scipy.special import stdtr, stdtrit

    mean, freedom = statistics.fmean(values), len(values) - 1
    if not freedom:
        return Estimate(mean)
    error = float(np.std(values, ddof=1)) / len(values) ** 0.5
    half = float(stdtrit(freedom, 1 - LEVEL / 2)) * error
    p = 2 * float(stdtr(freedom, -abs(mean) / error)) if error else float(mean == 0)
    return Estimate(mean, (mean - half, mean + half), p)


def paired_difference(ours: dict[str, float], theirs: dict[str, float]) -> Estimate | None:
    """On the pairs that both have."""
    differences = [value - theirs[pair] for pair, value in ours.items() if pair in theirs]
    return estimate(differences) if differences else None


def holm(p_values: Sequence[float]) -> list[float]:
    """Corrected so that the chance of any false finding among them all is at most the level.

    >>> holm([0.04, 0.01, 0.03])
    [0.06, 0.03, 0.06]
    """
    order, corrected = np.argsort(p_values), np.empty(len(p_values))
    scaled = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    corrected[order] = np.maximum.accumulate(scaled).clip(max=1)
    return corrected.tolist()


class Family:
    """The tests of one table."""

    def __init__(self) -> None:
        self._tests: list[tuple[Number, float, str]] = []

    def add(
        self,
        number: Number,
        difference: Estimate | None,
        *,
        lower_is_better: bool,
        mark_worse: bool = True,
    ) -> None:
        if difference and difference.p is not None and not number.flagged:
            is_better = (difference.mean < 0) == lower_is_better
            self._tests.append((number, difference.p, BETTER if is_better else WORSE * mark_worse))

    def conclude(self) -> list[str]:
        """Mark the numbers, and return the note that says how."""
        corrected = holm([p for _, p, _ in self._tests])
        for (number, _, verdict), p in zip(self._tests, corrected, strict=True):
            number.p, number.verdict = p, verdict * (p < LEVEL)
        note = (
            f"{BETTER} is better than the baseline and {WORSE} is worse, by paired t-tests at "
            f"{LEVEL:.0%} with Holm's correction for the {len(corrected)} tests of this table."
        )
        if not all(verdict for *_, verdict in self._tests):
            note += f" Where the baseline has {FLAGGED}, only {BETTER} is shown."
        return [note] if corrected else []


def ranks(values: Sequence[float]) -> list[float]:
    """From 1 for the lowest. Equal values share their ranks.

    >>> ranks([5, 2, 5])
    [2.5, 1.0, 2.5]
    """
    return [sum(x < value for x in values) + (values.count(value) + 1) / 2 for value in values]
