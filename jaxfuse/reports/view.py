"""What a report shows of its results, and the marks that all its tables share."""

import math
import statistics
from collections.abc import Iterable
from typing import Any

from jaxfuse.errors import require
from jaxfuse.metrics.conventions import CONVENTIONS
from jaxfuse.metrics.registry import ANOMALY_METRICS, METRICS, find_metric
from jaxfuse.pipeline.migrations import LEGACY_NOTE, is_legacy_entry
from jaxfuse.pipeline.rows import Plan
from jaxfuse.reports.formats import FLAGGED, Cell, Number
from jaxfuse.reports.results import (
    Result,
    baselines,
    by_ground,
    chosen,
    shown_value,
    some,
    swept_keys,
)

BEST = "The best fusion is marked; unchanged sources are shown, but do not compete."
_OPTIMISED = (
    f"{FLAGGED} This method optimises this score, in training or while it fuses, so the score is "
    f"not independent evidence and is never marked best. A rank or difference has {FLAGGED} if it "
    "includes such a score."
)
# They stand for the usual metrics where all those would be too many.
_HEADLINE = ["qabf", "qcb", "qcv", "vif", "ssim"]
_COLOUR = {"luma": "by its luma", "mean": "as the mean over R, G and B"}

Rivals = Iterable[tuple[Result, Number | None]]


class View:
    def __init__(self, plan: Plan, results: list[Result]) -> None:
        self.plan, self.report, self.everything = plan, plan.report, results
        for key in [*plan.report.metrics, *plan.report.digits_by_metric]:
            require(
                key in plan.metrics,
                f"{key} was not scored: the run's metrics are {', '.join(plan.metrics)}",
            )
        require(
            plan.report.sort in (None, "rank", *plan.metrics),
            f"report.sort must be rank or one of {', '.join(plan.metrics)}",
        )
        self.results = chosen(results, plan.report)
        self.baselines = baselines(results, plan.report.against)
        self.metrics = plan.report.metrics or plan.metrics
        is_usual = not plan.report.metrics and set(METRICS.usual) == set(plan.metrics)
        self.headline = _HEADLINE if is_usual else self.metrics
        self.main_metric = (plan.report.metrics or [plan.main_metric])[0]
        self.keys = swept_keys(self.results)
        # Without those of the ground.
        self.own_keys = list(dict.fromkeys(key for result in self.results for key in result.own))

    def is_loss(self, key: str) -> bool:
        return key in self.plan.lower_is_better

    def number(self, result: Result, key: str, value: float, finer: int = 0, **more: Any) -> Number:
        convention = result.entry.settings["convention"]
        is_builtin = key in METRICS or key in ANOMALY_METRICS
        usual = finer + (find_metric(key, convention).digits if is_builtin else 3)
        given = self.report.digits if isinstance(self.report.digits, int) else usual
        digits = self.report.digits_by_metric.get(key, given)
        return Number(value, digits, flagged=key in result.entry.optimises, **more)

    def mean(self, result: Result, key: str, *, deviations: bool) -> Number | None:
        """`deviations` holds unless the user has said. Anomaly responses are pooled instead."""
        if not (values := list(result.values(key).values())):
            return None
        if key in ANOMALY_METRICS:
            return self.number(result, key, result.aggregate_score(key))
        is_shown = deviations if self.report.deviations is None else self.report.deviations
        spread = statistics.stdev(values) if is_shown and len(values) > 1 else None
        return self.number(result, key, statistics.fmean(values), spread=spread)

    def ordered(self) -> list[Result]:
        """By data set; then as asked or, beside published results, by the first metric."""
        has_published = any(result.entry.kind == "published" for result in self.results)
        asked = None if self.report.sort == "rank" else self.report.sort
        key = asked or self.metrics[0]

        is_sorted = asked or (has_published and not self.report.rows)
        sign = 1 if self.is_loss(key) else -1

        def badness(result: Result) -> float:
            has_score = is_sorted and result.values(key)
            return sign * result.aggregate_score(key) if has_score else math.inf

        return [r for on in by_ground(self.results).values() for r in sorted(on, key=badness)]

    def caption(self) -> str:
        ways = {
            (r.entry.settings["convention"], r.entry.settings["channels"]) for r in self.results
        }
        if len(ways) > 1:
            return "Scores follow the convention and channels named beside them, or else jaxfuse's."
        ((name, channels),) = ways
        own = CONVENTIONS[name]
        return own.caption + f" Colour is scored {_COLOUR[channels]}." * (channels != own.channels)

    def baseline_note(self) -> str:
        grounds: dict[str, list[str]] = {}
        for ground in by_ground(self.results):
            grounds.setdefault(self.baselines[ground].contender, []).append(ground)
        parts = (name + f" on {some(on)}" * (len(grounds) > 1) for name, on in grounds.items())
        return f"The baseline is {'; '.join(parts)}."

    def notes(self, *notes: str) -> list[str]:
        optimised = {key for result in self.results for key in result.entry.optimises}
        has_legacy = any(is_legacy_entry(r.entry.method, r.entry.settings) for r in self.results)
        has_optimised = bool(optimised.intersection(self.metrics))
        return [*notes, *[_OPTIMISED] * has_optimised, *[LEGACY_NOTE] * has_legacy]

    def describe_anomaly_columns(self) -> list[str]:
        """Return the note for a table with pooled anomaly responses, or no note without them."""
        counts = sorted({len(result.get_anomaly_responses()) for result in self.results} - {0})
        if not (counts and ANOMALY_METRICS.keys() & self.metrics):
            return []
        count_range = f"{counts[0]} to {counts[-1]}" if counts[1:] else counts[0]
        return [
            "The anomaly columns are percentiles of the contrast that synthetic warm and cold "
            f"discs keep, pooled over {count_range} trials on each data set. They need the method "
            "itself, so they are left out of ranks and tests of the comparison."
        ]


def setting_cells(setting: dict[str, Any], keys: list[str]) -> list[Cell]:
    return [shown_value(setting.get(key, "")) for key in keys]


def competing(
    rivals: Rivals, key: str | None = None, *, include_flagged: bool = False
) -> list[tuple[Result, Number]]:
    """Given `key`, they are means. One over fewer pairs may have skipped the hard ones."""
    fusions = [(r, number) for r, number in rivals if number and r.entry.kind != "source"]
    counts = [result.values(key).keys() if key else () for result, _ in fusions]
    most = len(set().union(*counts))
    whole = (rival for rival, pairs in zip(fusions, counts, strict=True) if len(pairs) == most)
    return [(result, number) for result, number in whole if include_flagged or not number.flagged]


def mark_places(
    rivals: Iterable[tuple[Any, Number | None]], *, lowest: bool, places: int = 1
) -> None:
    """Numbers that read the same share a place. The last of all takes none."""
    numbers = [number for _, number in rivals if number]
    shown = [round(number.value, number.digits) for number in numbers]
    best = sorted(set(shown), reverse=not lowest)[: min(places, len(numbers) - 1)]
    for number, value in zip(numbers, shown, strict=True):
        number.place = best.index(value) + 1 if value in best else 0
