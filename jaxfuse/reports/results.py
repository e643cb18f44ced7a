"""The rows of runs, grouped by contender, with the settings that tell the contenders apart."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from jaxfuse.errors import require
from jaxfuse.metrics.conventions import OURS
from jaxfuse.metrics.registry import ANOMALY_METRICS
from jaxfuse.pipeline.rows import KINDS, Entry, Plan, Row, read_failure, read_row
from jaxfuse.settings.run import Report

_MOST_NAMED = 5
# Scores can be compared only where these agree. Earlier runs state no convention.
GROUND = {"data": "", "convention": OURS, "channels": "luma"}


@dataclass(eq=False)
class Result:
    entry: Entry
    folder: Path
    # Each also holds the "folder" of its run.
    rows: dict[str, Row]
    # Why each of the other pairs has no row.
    causes: dict[str, str]
    name: str = ""
    # The settings in which this method's entries differ from each other.
    varied: dict[str, Any] = field(default_factory=dict)

    @property
    def data(self) -> str:
        return self.entry.settings["data"]

    @property
    def ground(self) -> str:
        """The data set, and how it was scored if that varies."""
        return _joined(self.data, {k: self.varied[k] for k in [*GROUND][1:] if k in self.varied})

    @property
    def own(self) -> dict[str, Any]:
        return {key: value for key, value in self.varied.items() if key not in GROUND}

    @property
    def label(self) -> str:
        return _joined(self.name, self.varied)

    @property
    def contender(self) -> str:
        """Its label on any ground."""
        return _joined(self.name, self.own)

    def answers_to(self, name: str | None) -> bool:
        return name in (self.name, self.contender, self.label)

    def values(self, key: str) -> dict[str, float]:
        """A score, or another number of the rows, by pair."""
        found = {pair: row["scores"].get(key, row.get(key)) for pair, row in self.rows.items()}
        return {pair: value for pair, value in found.items() if value is not None}

    def get_anomaly_responses(self) -> list[float]:
        """Return the responses of the anomaly test's trials on all pairs."""
        return [value for row in self.rows.values() for value in row.get("anomaly_responses", ())]

    def aggregate_score(self, key: str) -> float:
        """Return the score of the whole data set.

        Args:
            key: A metric that at least one row has.

        Returns:
            The mean over the pairs or, for an anomaly metric, the percentile of all trials.
        """
        if key in ANOMALY_METRICS:
            return ANOMALY_METRICS[key].function(self.get_anomaly_responses())
        return fmean(self.values(key).values())

    def fits(self, setting: dict[str, Any]) -> bool:
        """Whether the setting agrees with this result's, wherever both have a say."""
        return all(setting.get(key, value) == value for key, value in self.varied.items())


def shown_value(value: Any) -> str:
    """A search gives numbers of seventeen digits."""
    return str(float(f"{value:.8g}") if isinstance(value, float) else value)


def _joined(name: str, setting: dict[str, Any]) -> str:
    return " ".join([name, *(f"{key}={shown_value(value)}" for key, value in setting.items())])


def load_results(runs: Mapping[Path, Plan], *, with_rows: bool = True) -> list[Result]:
    results: list[Result] = []
    for folder, plan in runs.items():
        loaded = [_loaded(folder, entry, with_rows) for entry in plan.entries]
        for data in dict.fromkeys(result.data for result in loaded):
            ours, earlier = ([r for r in some if r.data == data] for some in (loaded, results))
            for result in ours if earlier and _are_other_images(ours, earlier) else []:
                result.entry.settings["data"] = f"{data} ({folder})"
        results += loaded
    results.sort(key=lambda result: KINDS.index(result.entry.kind))
    _tell_apart(results)
    return _merged(results)


def _loaded(folder: Path, entry: Entry, with_rows: bool) -> Result:
    result = Result(replace(entry, settings=GROUND | entry.settings), folder, {}, {})
    for pair, row_id in entry.rows.items() if with_rows else ():
        if row := read_row(folder, row_id):
            result.rows[pair] = row | {"folder": folder}
        else:
            result.causes[pair] = read_failure(folder, row_id)
    return result


def _are_other_images(*sides: list[Result]) -> bool:
    """Of two data sets with one name. Any two folders have that of `--sources`."""
    first, second = (
        {pair: [*row.get("inputs", {}).values()][:2] for r in side for pair, row in r.rows.items()}
        for side in sides
    )
    if shared := first.keys() & second.keys():
        return any(first[pair] != second[pair] for pair in shared)
    return sides[0][0].data == "folders"


def _tell_apart(results: list[Result]) -> None:
    entries = [result.entry for result in results]
    kinds = Counter(method for method, _ in {(entry.method, entry.kind) for entry in entries})
    grounds = {key for key in GROUND if len({entry.settings[key] for entry in entries}) > 1}
    # Within each data set, so that a setting that only follows the data set splits no line.
    values: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for entry in entries:
        for key, value in entry.settings.items():
            values[entry.method, entry.kind, key, entry.settings["data"]].add(repr(value))
    swept = {where[:3] for where, found in values.items() if len(found) > 1}
    for result, entry in zip(results, entries, strict=True):
        is_namesake = kinds[entry.method] > 1 and entry.kind != "method"
        result.name = f"{entry.method} ({entry.kind})" if is_namesake else entry.method
        result.varied = {
            key: value
            for key, value in entry.settings.items()
            if key in grounds or (entry.method, entry.kind, key) in swept
        }


def _merged(results: list[Result]) -> list[Result]:
    """What several runs scored alike is one result. Otherwise each is named for its run."""
    alike: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        if twin := next((r for r in alike[result.label] if _agree(r, result)), None):
            for pair, row in result.rows.items():
                earlier = twin.rows.get(pair, row)
                twin.rows[pair] = row | earlier | {"scores": row["scores"] | earlier["scores"]}
            twin.entry.rows = twin.entry.rows | result.entry.rows
            twin.causes |= result.causes
        else:
            alike[result.label].append(result)
    for twins in alike.values():
        for result in twins if len({twin.folder for twin in twins}) > 1 else []:
            result.varied["run"] = str(result.folder)
    return [result for twins in alike.values() for result in twins]


def _agree(first: Result, second: Result) -> bool:
    return first.folder != second.folder and all(
        math.isclose(score, second.rows[pair]["scores"].get(key, score), rel_tol=1e-4, abs_tol=1e-6)
        for pair, row in first.rows.items()
        if pair in second.rows
        for key, score in row["scores"].items()
    )


def chosen(results: list[Result], report: Report) -> list[Result]:
    """The data sets and contenders that were asked for, in that order."""
    sets = list(dict.fromkeys(result.data for result in results))
    for name in report.data:
        require(name in sets, f"report.data: {name} is none of {', '.join(sets)}")
    names = ", ".join(dict.fromkeys(result.name for result in results))
    for name in filter(None, [report.against, *report.rows]):
        is_known = any(result.answers_to(name) for result in results)
        require(is_known, f"there is no result called {name}: choose from {names}")
    for pair in report.crops:
        is_known = any(pair in result.entry.rows for result in results)
        require(is_known, f"report.crops: there is no pair {pair!r}")
    asked = [r for name in report.rows for r in results if r.answers_to(name)] or results
    if report.data:
        asked = [result for name in report.data for result in asked if result.data == name]
    require(asked, "no result is in both report.rows and report.data")
    return list(dict.fromkeys(asked))


def baselines(results: list[Result], against: str | None) -> dict[str, Result]:
    """One for each ground: the named contender, or else the first method, at its first setting."""
    first = next((r.name for r in results if r.entry.kind == "method"), None)
    found: dict[str, Result] = {}
    for result in sorted(
        results, key=lambda r: (not r.answers_to(against or first), r.entry.kind != "method")
    ):
        found.setdefault(result.ground, result)
    return found


def by_ground(results: list[Result]) -> dict[str, list[Result]]:
    grouped = defaultdict(list)
    for result in results:
        grouped[result.ground].append(result)
    return grouped


def swept_keys(results: list[Result]) -> list[str]:
    return list(dict.fromkeys(key for result in results for key in result.varied))


def some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def missing(results: list[Result]) -> list[str]:
    """One line for each cause, naming the pairs and the contenders that it struck."""
    struck: dict[tuple[str, str], list[str]] = defaultdict(list)
    for result in results:
        pairs = defaultdict(list)
        for pair, cause in result.causes.items():
            if pair not in result.rows:
                pairs[cause].append(pair)
        for cause, names in pairs.items():
            struck[some(names), cause].append(result.label)
    return [f"{pairs} for {some(labels)}: {cause}" for (pairs, cause), labels in struck.items()]
