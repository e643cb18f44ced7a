"""From Hydra's config of a sweep to its jobs, written down before the first one starts."""

import itertools
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf, open_dict

from jaxfuse.commands.config import check_names, keep_names, to_settings
from jaxfuse.commands.launching import forget_endings
from jaxfuse.errors import InputError, require
from jaxfuse.metrics.registry import find_metric
from jaxfuse.pipeline.datasets import AbsentError
from jaxfuse.pipeline.jobs import DetectionError, Job, plan_job
from jaxfuse.pipeline.rows import Plan, mark_outdated, write_plan
from jaxfuse.pipeline.runner import describe
from jaxfuse.pipeline.store import Store
from jaxfuse.pipeline.sweeps import (
    collect_legacy_entries,
    make_plan,
    with_earlier_jobs,
    without_untried,
)
from jaxfuse.reports.build import claim_report, open_run
from jaxfuse.settings.run import Run


class Command(NamedTuple):
    text: str
    is_sweep: bool
    # The keys that the user gave.
    named: set[str]


class Planned(NamedTuple):
    store: Store
    plan: Plan
    # By Hydra's number. A search chooses its jobs as it goes, so it has None.
    jobs: dict[int, Job] | None
    # Those of earlier commands, which Hydra does not launch.
    kept: list[Job]


def is_search(hydra: DictConfig) -> bool:
    name = hydra.sweeper._target_.rpartition(".")[2]
    require(
        name in ("BasicSweeper", "OptunaSweeper"), "hydra/sweeper must be either basic or optuna"
    )
    return name == "OptunaSweeper"


def _foreign_keys(config: DictConfig) -> set[str]:
    """The `method.` keys that were given, but that this job's method does not have."""
    kind: Any = OmegaConf.get_type(config.method)
    return set(config.method) - {field.name for field in fields(kind)}


def job_settings(config: DictConfig, mistaken: set[str] | None = None) -> Run:
    """Keys of other methods are dropped. `mistaken` ones stay, to be refused."""
    with open_dict(config), open_dict(config.method):
        config.pop("hydra", None)
        for key in _foreign_keys(config) - (mistaken or set()):
            del config.method[key]
    return to_settings(config)


def plan_sweep(config: DictConfig, command: Command) -> Planned:
    folder, params = Path(config.hydra.sweep.dir), config.hydra.sweeper.get("params") or {}
    searches = is_search(config.hydra)
    own, problems, notes = _plan_jobs(config, folder, searches)
    jobs, kept = list(own.values()), list[Job]()
    store = Store(folder, overwrite=jobs[0].run.output.overwrite)
    if searches:
        notes += _aim(config.hydra.sweeper, jobs[0].run, command)
    if earlier := open_run(folder):
        named, is_sweep = command.named.union(params), command.is_sweep or bool(params) or searches
        jobs, kept = with_earlier_jobs(jobs, earlier, folder, named, is_sweep)
    else:
        # Hydra writes the last two.
        for name in ("plan.json", "multirun.yaml", *["optimization_results.yaml"] * searches):
            store.claim(name)
    plan = make_plan(command.text, jobs, problems, notes)
    if earlier:
        plan.entries += collect_legacy_entries(jobs, earlier, folder)
    if searches:
        shown = plan.report.show.replace("auto", "comparison")
        plan.report = replace(plan.report, show=shown, sort=plan.report.sort or jobs[0].run.aim)
    claim_report(store, {folder: plan})
    plan = without_untried(plan, folder) if searches else plan
    for row_id in {row_id for job in jobs for row_id in job.rows_with_plugins()}:
        mark_outdated(folder, row_id)
    forget_endings(folder)
    write_plan(folder, plan)
    return Planned(store, plan, None if searches else own, kept)


def _aim(sweeper: DictConfig, run: Run, command: Command) -> list[str]:
    """Point the search the way in which its objective is better, and seed it."""
    require(run.shards == 1, "a trial of a search needs all its pairs, so it takes no shards")
    metric = find_metric(run.aim)
    direction = "maximize" if metric.higher_is_better else "minimize"
    require(
        "hydra.sweeper.direction" not in command.named
        or getattr(sweeper.direction, "name", sweeper.direction) == direction,
        f"a search will {direction} {run.aim}: leave hydra.sweeper.direction out",
    )
    sweeper.direction = direction
    if sweeper.sampler.get("seed", 0) is None:
        sweeper.sampler.seed = run.seed
    return [f"The settings were searched for {metric.label} on these pairs, which flatters it."]


def _combinations(overrides: Sequence[Override], searches: bool) -> list[list[str]]:
    """The words of each job. A search is only tried out, at each key's first and last value."""
    choices: dict[str, list[str]] = {}
    for override in overrides:
        key = override.get_key_element()
        if override.is_interval_sweep():
            require(searches, f"{override.input_line} needs hydra/sweeper=optuna")
            interval: Any = override.value()
            values = [interval.start, interval.end]
        elif override.is_sweep_override():
            values = list(override.sweep_string_iterator())
        else:
            values = [override.get_value_element_as_str()]
        choices[key] = [f"{key}={value}" for value in values]
    if searches:
        return [[words[end] for words in choices.values()] for end in (0, -1)]
    return list(map(list, itertools.product(*choices.values())))


def _plan_jobs(
    config: DictConfig, folder: Path, searches: bool
) -> tuple[dict[int, Job], list[str], list[str]]:
    """The jobs that can be done, a line for each of the others, and a note of absent data."""
    loader = GlobalHydra.instance().config_loader()
    # As they were typed: each job resolves an interpolation in its own config.
    typed: Any = OmegaConf.to_container(
        OmegaConf.masked_copy(config.hydra, ["sweeper", "overrides"])
    )
    words = [
        keep_names(f"{key}={value}") for key, value in (typed["sweeper"]["params"] or {}).items()
    ]
    overrides = OverridesParser.create(loader).parse_overrides(words + typed["overrides"]["task"])
    swept = _combinations(overrides, searches)
    configs = [loader.load_sweep_config(config, words) for words in swept]
    for path in {path for composed in configs for path in _users_files(composed.hydra)}:
        check_names(path)
    mistaken = set.intersection(*map(_foreign_keys, configs))
    jobs, problems, refusals, absent = {}, [], [], {}
    for number, (words, composed) in enumerate(zip(swept, configs, strict=True)):
        try:
            jobs[number] = plan_job(job_settings(composed, mistaken), folder)
        except DetectionError:
            raise
        except AbsentError as error:
            absent[composed.data.name] = error
        except (InputError, OSError) as error:
            refusals.append(error)
            own = [word for word in words if not all(word in other for other in swept)]
            problems.append(f"{' '.join(own)}: {describe(error)}")
    if not jobs or (searches and refusals):
        raise [*refusals, *absent.values()][0]
    return jobs, problems, [f"Not found, and so left out: {', '.join(absent)}."] * bool(absent)


def _users_files(hydra: DictConfig) -> list[Path]:
    """The YAML files that went into a job's config."""
    names = [hydra.job.config_name, *(f"{k}/{v}" for k, v in hydra.runtime.choices.items())]
    folders = [source.path for source in hydra.runtime.config_sources if source.schema == "file"]
    paths = (Path(folder, f"{name}.yaml") for folder in folders for name in names)
    return [path for path in paths if path.is_file()]
