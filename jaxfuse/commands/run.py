"""`jaxfuse run`: plan every job, let Hydra launch them, and report on whatever they finished."""

import shlex
from collections.abc import Callable
from contextlib import ExitStack, chdir
from pathlib import Path
from typing import Any, ClassVar

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from jaxfuse.commands import launching
from jaxfuse.commands.config import keep_names, one_line_errors, quoted
from jaxfuse.commands.hydra_app import only_shows, start_hydra
from jaxfuse.commands.planning import Command, Planned, is_search, job_settings, plan_sweep
from jaxfuse.evaluation.work import do_job
from jaxfuse.execute.compiling import enable_cache_checksums
from jaxfuse.keys import digest
from jaxfuse.pipeline.datasets import AbsentError
from jaxfuse.pipeline.jobs import plan_job
from jaxfuse.pipeline.rows import UNFINISHED, read_failure, read_plan, read_row, write_failure
from jaxfuse.pipeline.runner import describe, report_failures
from jaxfuse.pipeline.sweeps import add_trial, trial_score
from jaxfuse.reports.build import report

# These change where or how a run is made and shown, not which rows it holds.
_NOT_IN_TAG = ("hydra", "experiment=", "shard", "report.", "out=", "name=", "cache.")


class _Refusal(SystemExit):
    """Carries an error out of a callback, where Hydra would turn an Exception into a warning."""


class Planner(Callback):
    """Hydra makes this itself, so the command hands it its work through the class."""

    on_start: ClassVar[Callable[[DictConfig], None]]

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        try:
            with one_line_errors():
                Planner.on_start(config)
        except Exception as error:
            raise _Refusal from error


def _job(config: DictConfig) -> float | None:
    """A trial of a search returns its score."""
    # A launcher's worker process does not run `cli.main`.
    enable_cache_checksums()
    runtime = HydraConfig.get()
    folder, number, searches = Path(runtime.sweep.dir), runtime.job.num, is_search(runtime)  # type: ignore[arg-type]
    # Paths mean what they meant to the planner, even with hydra.job.chdir.
    with chdir(runtime.runtime.cwd):
        try:
            launching.stop_at_the_time_limit()
            job = plan_job(job_settings(config), folder)
            if searches:
                add_trial(folder, job)
            do_job(job, folder, f"job {number + 1}: {job.run.method.name}")
            return trial_score(folder, job) if searches else None
        except (Exception, launching.Stopped) as error:
            cause = f"job {number + 1}{launching.place()} failed: {describe(error)}"
            launching.note_ending(folder, number, cause)
            # Hydra would catch an Exception, and the scheduler would call the job a success.
            if launching.is_submitted() and not isinstance(error, AbsentError):
                raise SystemExit(cause) from error
    return None


def _per_job(word: str) -> str:
    """A method's key as a sweep that may add it, because only some methods have it.

    Hydra first composes a config without the sweeps, and then one for each job.
    """
    if not word.lstrip("+").startswith("method."):
        return word
    key, _, value = word.lstrip("+").partition("=")
    is_sweep = OverridesParser.create().parse_override(word).is_sweep_override()
    return f"++{key}={value}" if is_sweep else f"++{key}=choice({value})"


def run(
    settings: list[str],
    hydra_flags: list[str],
    *,
    is_sweep: bool,
    output: str | None,
    sources: list[str] | None,
    published: list[str],
    overwrite: bool,
) -> int:
    """Return the exit status: non-zero if any row is missing."""
    flags = ["--sources", *sources] if sources else []
    flags += [word for folder in published for word in ("--published", folder)]
    text = shlex.join(["jaxfuse", "run", *["-m"] * is_sweep, *hydra_flags, *settings, *flags])
    command = Command(text, is_sweep, {word.lstrip("+").partition("=")[0] for word in settings})

    if sources:
        a, b = (quoted(Path(source).absolute()) for source in sources)
        settings = ["data=folders", f"data.a={a}", f"data.b={b}", *settings]
    if folders := ",".join(quoted(Path(folder).absolute()) for folder in published):
        settings = [*settings, f"data.published={f'[{folders}]' if published[1:] else folders}"]
    if tagged := sorted(word for word in settings if not word.lstrip("+").startswith(_NOT_IN_TAG)):
        settings = [f"tag={quoted('-' + digest(tagged)[:8])}", *settings]
    settings = [keep_names(word) for word in settings]
    settings += [f"out={quoted(output)}"] * bool(output) + ["output.overwrite=true"] * overwrite
    if only_shows(hydra_flags):
        return start_hydra(_job, settings, hydra_flags)
    with one_line_errors():
        settings = [_per_job(word) for word in settings]
    return _conclude(*_launch(command, settings, hydra_flags))


def _launch(command: Command, settings: list[str], flags: list[str]) -> tuple[Planned, list[str]]:
    """Also gives a line for a launcher that broke down."""
    made: list[Planned] = []

    def on_start(config: DictConfig) -> None:
        made.append(plan_sweep(config, command))
        if "submitit" in config.hydra.launcher._target_:
            waiting.enter_context(launching.awaiting_every_job(made[0].store.folder))

    Planner.on_start = on_start
    try:
        with ExitStack() as waiting:
            start_hydra(_job, settings, flags)
    except _Refusal as refusal:
        raise refusal.__cause__ or refusal from None
    except Exception as error:
        if not made:
            raise
        return made[0], [f"a job failed: {describe(error)}"]
    return made[0], []


def _conclude(planned: Planned, crashes: list[str]) -> int:
    store, plan, jobs, kept = planned
    folder = store.folder
    for job in kept:
        do_job(job, folder, f"earlier job: {job.run.method.name}")
    endings = launching.endings(folder)
    if jobs is None:
        plan, crashes = read_plan(folder) or plan, [*endings.values(), *crashes]
    for number, job in (jobs or {}).items():
        for row_id in job.own_rows() if number in endings else ():
            if not read_row(folder, row_id) and read_failure(folder, row_id) == UNFINISHED:
                write_failure(folder, row_id, endings[number])
    plan.problems += crashes
    return report(store, {folder: plan}) if plan.entries else report_failures({}, plan.problems)
