"""A paper's main table: a line for each method, and a group of columns for each data set."""

from statistics import fmean

from jaxfuse.metrics.registry import ANOMALY_METRICS
from jaxfuse.reports.formats import BETTER, Cell, Number, Table
from jaxfuse.reports.results import Result, by_ground
from jaxfuse.reports.significance import Family, paired_difference, ranks
from jaxfuse.reports.view import View, competing, mark_places, setting_cells

_NOTE = (
    "Means over each data set's pairs, with the best and second best marked. A rank is the mean "
    "over the metrics shown, among the fusions that have them all. Unchanged sources have none."
)

# By result, for one metric on one data set.
Column = dict[Result, Number | None]


def _column(view: View, results: list[Result], key: str, family: Family) -> Column:
    column = {result: view.mean(result, key, deviations=False) for result in results}
    mark_places(competing(column.items(), key), lowest=view.is_loss(key), places=2)
    baseline = view.baselines[results[0].ground]
    for result, number in column.items():
        is_tested = result is not baseline and result.entry.kind != "source"
        if number and is_tested and key not in ANOMALY_METRICS:
            difference = paired_difference(result.values(key), baseline.values(key))
            # Losing to a baseline on a score that it optimises is no finding, but beating it is.
            is_one_sided = key in baseline.entry.optimises
            family.add(
                number, difference, lower_is_better=view.is_loss(key), mark_worse=not is_one_sided
            )
    return column


def _mean_ranks(view: View, columns: list[tuple[str, Column]]) -> dict[str, Number]:
    """By contender. Columns in which none competes are passed over.

    So are the anomaly columns, which published results cannot have. A rank that includes a score
    that its method optimises is flagged.
    """
    ranked_columns = [
        (key, rivals)
        for key, column in columns
        if key not in ANOMALY_METRICS
        and (rivals := competing(column.items(), key, include_flagged=True))
    ]
    badness = [
        {r.contender: n.value if view.is_loss(key) else -n.value for r, n in rivals}
        for key, rivals in ranked_columns
    ]
    flagged = {r.contender for _, rivals in ranked_columns for r, n in rivals if n.flagged}
    names = [name for some in badness[:1] for name in some if all(name in b for b in badness)]
    if len(names) < 2:
        return {}
    each = zip(*(ranks([column[name] for name in names]) for column in badness), strict=True)
    numbers = {
        name: Number(fmean(own), 1, flagged=name in flagged)
        for name, own in zip(names, each, strict=True)
    }
    mark_places([item for item in numbers.items() if not item[1].flagged], lowest=True, places=2)
    return numbers


def _losses(view: View, ground: str, columns: list[tuple[str, Column]]) -> list[str]:
    """Where the baseline is beaten beyond chance, and by what most."""
    found = []
    for key, column in columns:
        if winners := {r: n.value for r, n in column.items() if n and n.verdict == BETTER}:
            best = (min if view.is_loss(key) else max)(winners, key=winners.__getitem__)
            others = f" and {len(winners) - 1} more" * (len(winners) > 1)
            found.append(f"{view.plan.heading(key).rstrip(' ↑↓')} to {best.contender}{others}")
    name = view.baselines[ground].contender
    return [f"On {ground}, {name} loses in {'; '.join(found)}."] if found else []


def comparison_table(view: View) -> Table:
    family, grounds = Family(), by_ground(view.results)
    scored = {
        ground: [
            (key, _column(view, results, key, family))
            for key in view.headline
            if any(result.values(key) for result in results)
        ]
        for ground, results in grounds.items()
    }
    note = " ".join([_NOTE, view.baseline_note(), *family.conclude()])
    notes = view.notes(note, *view.describe_anomaly_columns())
    # Each has its group, its heading and its numbers by contender.
    columns: list[tuple[str, str, dict[str, Number | None] | dict[str, Number]]] = []
    overall = _mean_ranks(view, [column for own in scored.values() for column in own])
    for ground, own in scored.items():
        for key, column in own:
            numbers = {result.contender: number for result, number in column.items()}
            columns.append((ground, view.plan.heading(key), numbers))
        # A data set has ranks of its own if it has rivals of its own.
        if len(own) > 1 and (ranked := _mean_ranks(view, own)).keys() != overall.keys():
            columns.append((ground, "rank", ranked))
        notes += _losses(view, ground, own)
    if overall and len(columns) > 1:
        columns.append(("", "mean rank", overall))

    shown = {result.contender: result for result in _ordered(view, overall, columns)}
    keys = view.own_keys
    lines: list[list[Cell]] = [
        [result.name, *setting_cells(result.own, keys), *(of.get(name) for *_, of in columns)]
        for name, result in shown.items()
    ]
    header = ["method", *keys, *(heading for _, heading, _ in columns)]
    groups = [""] * (1 + len(keys)) + [group for group, *_ in columns]
    title = view.report.title or "Comparison"
    return Table(title, header, lines, 1 + len(keys), notes, groups=groups)


def _ordered(view: View, overall: dict[str, Number], columns: list) -> list[Result]:
    if view.report.sort != "rank":
        return view.ordered() if view.report.sort else view.results
    by_rank = [overall, *(numbers for _, heading, numbers in columns if heading == "rank")]

    def place(result: Result) -> tuple[bool, list[float]]:
        found = (numbers.get(result.contender) for numbers in by_rank)
        return result.entry.kind == "source", [n.value if n else float("inf") for n in found]

    return sorted(view.results, key=place)
