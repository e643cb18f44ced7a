"""The report of one or more runs: its tables, printed and written, and its plots."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from jaxfuse.keys import file_name
from jaxfuse.pipeline.released import adopt_run
from jaxfuse.pipeline.rows import Plan, read_plan
from jaxfuse.pipeline.runner import report_failures
from jaxfuse.pipeline.store import Store
from jaxfuse.reports import pictures, sweeps, tables
from jaxfuse.reports.comparison import comparison_table
from jaxfuse.reports.detection import detection_table
from jaxfuse.reports.figures import SUFFIXES, Plot, drawn
from jaxfuse.reports.formats import Table, to_csv, to_markdown, to_text
from jaxfuse.reports.latex import to_latex
from jaxfuse.reports.results import Result, load_results, missing
from jaxfuse.reports.text import one_line
from jaxfuse.reports.view import View

_MOST_FRAMES_PRINTED = 32

# Each run's plan, by its folder. The first says how all are shown.
Runs = Mapping[Path, Plan]


def open_run(folder: Path) -> Plan | None:
    """The folder's plan, if it has one. What an earlier release wrote there is put on record."""
    if plan := read_plan(folder):
        adopt_run(folder, plan)
    return plan


def claim_report(store: Store, runs: Runs) -> None:
    """Refuse, before any work, a report that cannot be made or would replace a user's file."""
    view = _view(runs, with_rows=False)
    _claim(store, view, _plots(view))


def _claim(store: Store, view: View, plots: dict[str, Plot]) -> None:
    detects = any(result.entry.settings.get("detection.detector") for result in view.results)
    names = ["comparison", "frames", "summary", "differences", *["detection"] * detects]
    texts = [f"{name}.{suffix}" for name in names for suffix in ("md", "tex", "csv")]
    for name in [*texts, "rows.csv", *(name + suffix for name in plots for suffix in SUFFIXES)]:
        store.claim(name)


def _view(runs: Runs, *, with_rows: bool = True) -> View:
    first, *_ = plans = runs.values()
    merged = {
        key: list(dict.fromkeys(item for plan in plans for item in getattr(plan, key)))
        for key in ("metrics", "lower_is_better", "problems", "notes")
    }
    return View(replace(first, **merged), load_results(runs, with_rows=with_rows))  # type: ignore[arg-type]


def report(store: Store, runs: Runs, *further_commands: str) -> int:
    """Return the exit status: non-zero if anything that was planned is missing."""
    view = _view(runs)
    plots = _plots(view)
    _claim(store, view, plots)
    made = {
        "comparison": comparison_table(view),
        "frames": tables.frames_table(view),
        "summary": tables.summary_table(view),
        "differences": tables.differences_table(view),
    }
    shown = [_shown(view)]
    if found := detection_table(view):
        made["detection"] = found
        shown.append("detection")
    notes = [*filter(None, [view.report.note]), *view.plan.notes, *_shortfalls(view.results)]
    gaps = [*view.plan.problems, *missing(view.everything)]

    def finished(table: Table, gaps: list[str]) -> Table:
        added = [*notes, *(f"Missing: {gap}" for gap in gaps)]
        return replace(table.for_reading(), notes=table.notes + added, caption=view.caption())

    # Printed first, so that a full disk cannot withhold it.
    print("\n".join(to_text(finished(made[name], [])) for name in shown), flush=True)
    status = report_failures({}, gaps)
    commands = [*(plan.command for plan in runs.values()), *further_commands]
    # An indented block shows any command as it is.
    credit = "\nMade by:\n\n" + "".join(f"    {one_line(command)}\n" for command in commands)
    texts = {"rows.csv": to_csv(tables.rows_table(view, store.folder))}
    printed = made | {"frames": tables.frames_table(view, for_print=True)}
    for name, table in made.items():
        label = f"tab:{view.report.label or file_name(store.folder.resolve().name)}-{name}"
        texts[f"{name}.md"] = to_markdown(finished(table, gaps)) + credit
        texts[f"{name}.tex"] = to_latex(
            finished(printed[name], gaps), label.encode("ascii", "ignore").decode()
        )
        texts[f"{name}.csv"] = to_csv(table)
    written = set(texts)
    for name, text in texts.items():
        store.write(name, text.encode())
    for name, plot in plots.items():
        for suffix, contents in drawn(plot).items():
            store.write(name + suffix, contents)
            written.add(name + suffix)
    # An earlier command's table or plot must not pass for one of these.
    store.remove_all_but(written)
    print(f"tables (Markdown, LaTeX, CSV) and figures are in {store.folder}", file=sys.stderr)
    return status


def _shown(view: View) -> str:
    if view.report.show != "auto":
        return view.report.show
    if len({result.ground for result in view.results}) > 1:
        return "comparison"
    is_small = max(len(result.entry.rows) for result in view.results) <= _MOST_FRAMES_PRINTED
    is_narrow = all(result.entry.kind != "published" for result in view.results)
    return "frames" if is_small and is_narrow else "summary"


def _shortfalls(results: list[Result]) -> list[str]:
    counts = {
        result.label: [int(sum(result.values(key).values())) for key in ("unconverged", "patches")]
        for result in results
    }
    return [
        f"{label}: {short} of {patches} patches fell short of coding.tolerance."
        for label, (short, patches) in counts.items()
        if short
    ]


def _plots(view: View) -> dict[str, Plot]:
    return sweeps.sweep_plots(view) | pictures.picture_plots(view) if view.report.figures else {}
