"""The tables of a run: by frame, in summary, as paired differences, and row by row."""

import os
import statistics
from pathlib import Path
from typing import Any

from jaxfuse.pipeline.rows import UNCHANGED
from jaxfuse.reports.formats import Cell, Number, Table
from jaxfuse.reports.results import Result, by_ground, swept_keys
from jaxfuse.reports.significance import Family, paired_difference
from jaxfuse.reports.view import BEST, View, competing, mark_places, setting_cells


def _settings(results: list[Result]) -> list[dict[str, Any]]:
    """The distinct settings, less those that are only part of another."""
    distinct = list({repr(result.varied): result.varied for result in results}.values())
    return [
        setting
        for setting in distinct
        if not any(len(other) > len(setting) and other | setting == other for other in distinct)
    ]


def frames_table(view: View, *, for_print: bool = False) -> Table:
    """Table I's shape: a line for each frame and setting, and a column for each method.

    A paper's own figures are further columns or, in print, further lines.
    """
    results, keys, key, report = view.results, view.keys, view.main_metric, view.report
    names = list(dict.fromkeys(result.name for result in results))
    lines: list[list[Cell]] = []
    means: list[list[Cell]] = []

    def cells(values: dict[Result, float], *, marked: bool, of: str | None = None) -> list[Cell]:
        numbers = {result: view.number(result, key, x, finer=1) for result, x in values.items()}
        mark_places(competing(numbers.items(), of) * marked, lowest=view.is_loss(key))
        return list(map({result.name: number for result, number in numbers.items()}.get, names))

    for setting in _settings(results):
        fitting = [r for r in results if r.varied.keys() <= setting.keys() and r.fits(setting)]
        scores = {result: result.values(key) for result in fitting}
        pairs = list(dict.fromkeys(pair for result in fitting for pair in result.entry.rows))
        labels = setting_cells(setting, keys)
        for pair in [pair for pair in report.frames if pair in pairs] or pairs:
            found = {result: values[pair] for result, values in scores.items() if pair in values}
            lines.append([pair, *labels, *cells(found, marked=True)])
        reductions: Any = {"mean": statistics.fmean, "lowest": min, "highest": max}
        for title, reduce in reductions.items() if len(pairs) > 2 else ():
            found = {result: reduce(values.values()) for result, values in scores.items() if values}
            means.append(
                [f"{title} of {len(pairs)}", *labels, *cells(found, marked=title == "mean", of=key)]
            )

    order = {pair: at for at, pair in enumerate(dict.fromkeys(line[0] for line in lines))}
    lines = sorted(lines, key=lambda line: order[line[0]]) + means
    header = ["frame", *keys, *names]
    paper: dict[str, dict[Any, Number]] = {
        name: dict(zip(report.frames, map(Number, figures), strict=False))
        for name, figures in (report.paper.items() if key == view.plan.main_metric else ())
    }
    groups: list[str] = []
    if for_print and paper.keys() <= set(names):
        groups = [UNCHANGED * name.endswith(f" {UNCHANGED}") for name in header]
        header = [name.removesuffix(f" {UNCHANGED}") for name in header]
        for number, pair in enumerate(report.frames if paper else [], 1):
            figures = (paper.get(name, {}).get(pair) for name in names)
            lines.append([f"paper, no. {number}", *[""] * len(keys), *figures])
    else:
        header += [f"paper: {name}" for name in paper]
        lines = [[*line, *(figures.get(line[0]) for figures in paper.values())] for line in lines]
    title = ": ".join(filter(None, [report.title, view.plan.heading(key)]))
    return Table(title, header, lines, 1 + len(keys), view.notes(BEST), groups=groups)


def summary_table(view: View) -> Table:
    results = view.ordered()
    columns: dict[str, list[Number | None]] = {}
    for key in view.metrics:
        means = {result: view.mean(result, key, deviations=True) for result in results}
        columns[view.plan.heading(key)] = list(means.values())
        for rivals in by_ground(results).values():
            mark_places(competing(((r, means[r]) for r in rivals), key), lowest=view.is_loss(key))
    extras: Any = ("nonzeros", statistics.fmean, 1), ("seconds", statistics.median, 3)
    for key, reduce, digits in (*extras, ("unconverged", sum, 0)):
        found = [list(result.values(key).values()) for result in results]
        if any(map(any, found)):
            columns[key] = [Number(reduce(values), digits) if values else None for values in found]

    lines: list[list[Cell]] = [
        [result.name, *setting_cells(result.varied, view.keys), Number(len(result.rows), 0), *cells]
        for result, *cells in zip(results, *columns.values(), strict=True)
    ]
    sets = ", ".join(dict.fromkeys(result.data for result in results))
    kind = "Mean" if view.report.deviations is False else "Mean ± standard deviation"
    notes = view.notes(f"{kind} over the pairs of {sets}. {BEST}", *view.describe_anomaly_columns())
    header = ["method", *view.keys, "pairs", *columns]
    return Table(view.report.title or "Summary", header, lines, 1 + len(view.keys), notes)


def differences_table(view: View) -> Table:
    lines: list[list[Cell]] = []
    family = Family()
    for result in view.ordered():
        if (baseline := view.baselines[result.ground]) is result:
            continue
        line: list[Cell] = [result.name, *setting_cells(result.varied, view.keys), baseline.label]
        for key in view.metrics:
            number = None
            if found := paired_difference(result.values(key), baseline.values(key)):
                number = view.number(result, key, found.mean, 1, interval=found.interval)
                number.signed = True
                number.flagged |= key in baseline.entry.optimises
                family.add(number, found, lower_is_better=view.is_loss(key))
            line.append(number)
        lines.append(line)
    header = ["method", *view.keys, "minus", *map(view.plan.heading, view.metrics)]
    note = "Mean difference over the pairs, with its own paired 95% interval (Student's t)."
    notes = view.notes(" ".join([note, view.baseline_note(), *family.conclude()]))
    labels = 2 + len(view.keys)
    return Table("Differences from the baseline", header, lines, labels, notes, in_notes=labels - 1)


def rows_table(view: View, folder: Path) -> Table:
    """All of them, whatever the other tables show. Pictures are named from the folder."""
    keys = swept_keys(view.everything)
    numbers = [*view.plan.metrics, "nonzeros", "unconverged", "seconds"]
    lines: list[list[Cell]] = []
    for result in view.everything:
        columns = {key: result.values(key) for key in numbers}
        for pair, row in result.rows.items():
            cells = [
                view.number(result, k, v[pair]) if pair in v else None for k, v in columns.items()
            ]
            picture = row["picture"] and os.path.relpath(row["folder"] / row["picture"], folder)
            lines.append([pair, result.name, *setting_cells(result.varied, keys), *cells, picture])
    return Table("Rows", ["pair", "method", *keys, *numbers, "picture"], lines, 2 + len(keys))
