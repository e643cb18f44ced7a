"""The table of how well a detector finds the people in each contender's pictures."""

from jaxfuse.pipeline.detection.precision import (
    Matches,
    average_precision,
    difference_interval,
    match,
)
from jaxfuse.reports.formats import Cell, Number, Table
from jaxfuse.reports.results import by_ground
from jaxfuse.reports.view import BEST, View, competing, mark_places, setting_cells

TITLE = "People found by a detector"

ByPair = dict[str, Matches]


def _precisions(pictures: ByPair) -> list[Number | None]:
    if not any(one.people for one in pictures.values()):
        return [None, None]
    return [Number(float(value), 3) for value in average_precision(list(pictures.values()))[0]]


def _differences(ours: ByPair, theirs: ByPair, resamples: int) -> list[Number | None]:
    """On the pairs that both have."""
    first, second = ([side[pair] for pair in ours if pair in theirs] for side in (ours, theirs))
    if not any(one.people for one in first):
        return [None, None]
    values = (average_precision(first) - average_precision(second))[0].tolist()
    intervals = difference_interval(first, second, resamples).tolist()
    return [
        Number(value, 3, interval=(low, high) if len(first) > 1 else None, signed=True)
        for value, (low, high) in zip(values, intervals, strict=True)
    ]


def detection_table(view: View) -> Table | None:
    """None if the run used no detector."""
    results = [r for r in view.ordered() if r.entry.settings.get("detection.detector")]
    if not results:
        return None
    matches = {
        r: {pair: match(**row["detection"]) for pair, row in r.rows.items() if "detection" in row}
        for r in {*results, *view.baselines.values()}
    }
    precisions = {result: _precisions(matches[result]) for result in results}
    planned: dict[str, set[str]] = {result.data: set() for result in results}
    for result in results:
        planned[result.data] |= result.entry.rows.keys()
    lacking = {result: len(planned[result.data]) - len(result.rows) for result in results}
    for rivals in by_ground([result for result in results if not lacking[result]]).values():
        for column in range(2):
            mark_places(competing((r, precisions[r][column]) for r in rivals), lowest=False)

    keys, has_gaps = view.keys, any(lacking.values())
    lines: list[list[Cell]] = []
    for result in results:
        baseline = view.baselines[result.ground]
        reference = None if baseline is result else baseline
        people = sum(one.people for one in matches[result].values())
        counts = [len(result.rows), *[lacking[result]] * has_gaps, people]
        theirs = matches[reference] if reference else {}
        lines.append(
            [
                result.name,
                *setting_cells(result.varied, keys),
                reference.label if reference else None,
                *(Number(count, 0) for count in counts),
                *precisions[result],
                *_differences(matches[result], theirs, view.report.resamples),
            ]
        )
    header = ["method", *keys, "minus", "pairs", *["missing"] * has_gaps, "people"]
    header += ["AP ↑", "AP50 ↑", "AP difference", "AP50 difference"]
    detectors = dict.fromkeys(result.entry.settings["detection.detector"] for result in results)
    notes = [
        f"COCO average precision for people in {', '.join(planned)}, by {', '.join(detectors)}. "
        f"Each difference has its 95% interval from {view.report.resamples} paired bootstrap "
        f"resamples of the pairs, not corrected for their number. {view.baseline_note()} {BEST}"
    ]
    if has_gaps:
        notes += ["A line that lacks pairs does not compete; differences use the pairs of both."]
    return Table(TITLE, header, lines, 2 + len(keys), notes, in_notes=1 + len(keys))
