"""`jaxfuse report`: the tables and figures of finished runs, merged and restyled."""

import shlex
from dataclasses import replace
from pathlib import Path

from jaxfuse.commands.config import restyled
from jaxfuse.errors import InputError, require
from jaxfuse.pipeline.rows import read_plan
from jaxfuse.pipeline.store import Store
from jaxfuse.reports.build import open_run, report

MERGED = Path("outputs", "merged")


def report_folders(
    folders: list[Path], settings: list[str], output: Path | None, *, overwrite: bool
) -> int:
    runs = {}
    for folder in {folder.resolve(): folder for folder in folders}.values():
        if not (plan := open_run(folder)):
            raise InputError(f"{folder} is not the folder of a run: it has no readable plan.json")
        runs[folder] = plan
    first, *others = runs
    output = output or (MERGED if others else first)
    require(
        not read_plan(output) or (output.samefile(first) and not others),
        f"{output} holds a run, whose tables this would replace: give another -o",
    )
    runs[first] = replace(runs[first], report=restyled(runs[first].report, settings))
    command = shlex.join(["jaxfuse", "report", *map(str, runs), *settings])
    return report(Store(output, overwrite=overwrite), runs, *[command] * bool(settings or others))
