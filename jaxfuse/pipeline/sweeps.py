"""The plan of a whole command: its jobs, and those of earlier ones that its tables keep."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean

from filelock import FileLock

from jaxfuse.errors import InputError, require
from jaxfuse.keys import digest, file_digests
from jaxfuse.methods import method_kind
from jaxfuse.metrics.registry import find_metric
from jaxfuse.pipeline import released
from jaxfuse.pipeline.jobs import Job, plan_job
from jaxfuse.pipeline.migrations import LEGACY_SUFFIX, is_legacy_entry
from jaxfuse.pipeline.rows import Entry, JobSettings, Plan, read_plan, read_row, write_plan
from jaxfuse.settings.parsing import flatten, parse
from jaxfuse.settings.run import Run

# These say how a command is carried out and shown, so the latest command's hold for all its jobs.
_LATEST = (
    *("name", "tag", "out", "metrics", "objective"),
    *("report", "compare", "cache", "shard", "shards"),
)


def make_plan(command: str, jobs: Sequence[Job], problems: list[str], notes: list[str]) -> Plan:
    entries = {digest([c.key, c.entry.rows]): c.entry for job in jobs for c in job.contenders}
    keys = list(dict.fromkeys(key for job in jobs for key in job.run.metrics))
    lower = [key for key in keys if not find_metric(key).higher_is_better]
    problems = list(dict.fromkeys([*problems, *(line for job in jobs for line in job.problems)]))
    settings = {digest(_identity(job.run)): _stored(job.run) for job in jobs}
    report, stored = jobs[0].run.report, [*settings.values()]
    return Plan(command, keys, report, [*entries.values()], problems, lower, stored, notes)


def without_untried(plan: Plan, folder: Path) -> Plan:
    """A search starts from the entries that earlier commands have worked on."""
    begun = [e for e in plan.entries if any(read_row(folder, id) for id in e.rows.values())]
    return replace(plan, entries=begun, jobs=plan.jobs if begun else [])


def add_trial(folder: Path, job: Job) -> None:
    """Each trial enters itself, so that a report after a kill has them all."""
    with FileLock(folder / ".plan.lock"):
        plan, own = read_plan(folder), make_plan("", [job], [], [])
        assert plan
        known = [entry.rows for entry in plan.entries]
        plan.entries += [entry for entry in own.entries if entry.rows not in known]
        plan.jobs += [settings for settings in own.jobs if settings not in plan.jobs]
        write_plan(folder, plan)


def trial_score(folder: Path, job: Job) -> float:
    """The mean of the objective. A trial that lacks a pair could win by that, so it fails."""
    (entry,) = (c.entry for c in job.contenders if c.entry.kind == "method")
    found = [read_row(folder, row_id) for row_id in entry.rows.values()]
    require(all(found), "not every pair was scored")
    return fmean(
        row["scores"][job.run.aim] for row in found if row and job.run.aim in row["scores"]
    )


def with_earlier_jobs(
    jobs: list[Job], earlier: Plan, folder: Path, named: Collection[str], is_sweep: bool
) -> tuple[list[Job], list[Job]]:
    """All the jobs in the order of the tables, and those among them that this command lacks.

    An earlier job stays if it differs from one of these only in keys that this command names, and
    that one of the two sweeps. It is planned anew, so nothing of it is trusted unchecked.
    """
    runs = list(_parsed(earlier.jobs or released.jobs_of(folder, earlier), jobs[0].run))
    swept = {key for run in runs for key in _differences(run, runs[0])}
    free = set(named) if is_sweep else swept.intersection(named)
    shards = dict.fromkeys((job.run.shard, job.run.shards) for job in jobs)
    ordered: list[Job] = []
    kept: list[Job] = []
    for run in runs:
        differences = [_differences(run, job.run) for job in jobs]
        ordered += [job for job, keys in zip(jobs, differences, strict=True) if not keys]
        if all(differences) and any(keys <= free for keys in differences):
            with suppress(InputError, OSError):
                planned = [plan_job(replace(run, shard=n, shards=of), folder) for n, of in shards]
                if _was_begun(run, earlier, folder):
                    ordered, kept = ordered + planned, kept + planned
    return (ordered + jobs if kept else jobs), kept


def collect_legacy_entries(jobs: Sequence[Job], earlier: Plan, directory: Path) -> list[Entry]:
    """Return the finished results of the hand-tuned rule, which every later plan keeps.

    No job can compute them again, so dropping them from the plan would lose them.

    Args:
        jobs: The jobs of the new plan.
        earlier: The plan that the new one replaces.
        directory: The run's directory.

    Returns:
        The legacy entries, restricted to their stored rows. A data set that `jobs` do not use also
        keeps its unchanged sources, for the figures. If `jobs` use its name for other images, it
        is renamed, so that scores of different images are never compared.
    """
    entries = []
    legacy = [entry for entry in earlier.entries if is_legacy_entry(entry.method, entry.settings)]
    for data in dict.fromkeys(entry.settings["data"] for entry in legacy):
        kept = [entry for entry in legacy if entry.settings["data"] == data]
        rows = {id: row for e in kept for id in e.rows.values() if (row := read_row(directory, id))}
        pairs = {k: v for job in jobs if job.run.data.name == data for k, v in job.pairs.items()}
        matches = [
            [*row["inputs"].values()] == file_digests(pairs[row["pair"]])
            for row in rows.values()
            if row["pair"] in pairs
        ]
        has_same_images = bool(matches) and all(matches)
        if rows and not has_same_images:
            kept += [
                e for e in earlier.entries if e.kind == "source" and e.settings["data"] == data
            ]
        name = data + LEGACY_SUFFIX if pairs and not has_same_images else data
        for entry in kept:
            if row_ids := {pair: id for pair, id in entry.rows.items() if read_row(directory, id)}:
                entries.append(
                    replace(entry, settings=entry.settings | {"data": name}, rows=row_ids)
                )
    return entries


def _parsed(stored: Sequence[JobSettings], latest: Run) -> Iterator[Run]:
    shared = {key: value for key, value in asdict(latest).items() if key in _LATEST}
    for job in stored:
        with suppress(InputError):
            settings = job["settings"] | shared
            settings["output"] = settings["output"] | {"overwrite": latest.output.overwrite}
            yield parse(Run, settings, method_kind(job["method"]))


def _was_begun(run: Run, earlier: Plan, folder: Path) -> bool:
    """A value that only ever failed is not tried again and again."""
    settings = run.effective() | {"data": run.data.name}
    return any(
        read_row(folder, row_id)
        for entry in earlier.entries
        if entry.kind == "method"
        and all(entry.settings.get(k, v) == v for k, v in settings.items())
        for row_id in entry.rows.values()
    )


def _stored(run: Run) -> JobSettings:
    return {"method": run.method.kind, "settings": asdict(run)}


def _identity(run: Run) -> dict[str, object]:
    flat = flatten({key: value for key, value in vars(run).items() if key not in _LATEST})
    # These only help to find the files.
    flat = {k: v for k, v in flat.items() if not k.startswith(("data.aliases", "data.results"))}
    return flat | {"method": run.method.kind, "data": run.data.name, "output.overwrite": None}


def _differences(first: Run, second: Run) -> set[str]:
    """Another method or data set counts as one difference, with all the keys that come with it."""
    ours, theirs = _identity(first), _identity(second)
    keys = {key for key in ours | theirs if ours.get(key) != theirs.get(key)}
    if "method" in keys:
        keys = {key for key in keys if key in ours and key in theirs and key != "method.name"}
    return {
        key for key in keys if not ("data" in keys and key.startswith(("data.", "method.thermal")))
    }
