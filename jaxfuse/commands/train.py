"""`jaxfuse train`: validate every job of a run or sweep, then train those that are unfinished."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf

from jaxfuse.atomic import atomic_path, check_destination, identities
from jaxfuse.commands.config import compose_config, expand_sweep, one_line_errors, quoted
from jaxfuse.errors import InputError, require
from jaxfuse.keys import digest
from jaxfuse.methods.thermal.checkpoint import (
    load_parameters,
    load_training_config,
    save_checkpoint,
)
from jaxfuse.reports.loss_curves import plot_losses
from jaxfuse.settings.parsing import parse
from jaxfuse.settings.run import Data
from jaxfuse.training.augmentation import TrainingPair
from jaxfuse.training.config import TrainingConfig
from jaxfuse.training.datasets import DatasetFiles, find_dataset, load_dataset
from jaxfuse.training.loop import Datasets, TrainingState, init_state
from jaxfuse.training.resuming import (
    describe_run,
    load_initial_parameters,
    load_state,
    require_same_run,
    train_resumably,
)

ConfigStore.instance().store("training", TrainingConfig, group="settings", package="_global_")
_MAX_NAME_LENGTH = 120


class _Job(NamedTuple):
    config: TrainingConfig
    files: dict[str, DatasetFiles]
    record: dict[str, Any]
    output: Path

    @property
    def state_path(self) -> Path:
        return self.output.with_suffix(".state")

    @property
    def plot_path(self) -> Path:
        return self.output.with_suffix(".losses.png")


def run_training(
    overrides: Sequence[str],
    output: Path | None,
    *,
    sources: Sequence[str] | None,
    is_sweep: bool,
    overwrite: bool,
    print_config: bool,
) -> int:
    """Train one checkpoint, or one for each combination of a sweep.

    Args:
        overrides: Hydra's key=value overrides.
        output: The checkpoint, or the directory of a sweep.
        sources: The thermal and visible directories to fine-tune on, if any.
        is_sweep: Whether comma-separated values are swept.
        overwrite: Whether to replace existing outputs and the state files of other runs.
        print_config: Whether to print the settings instead of training.

    Returns:
        The exit status.
    """
    combinations = expand_sweep(overrides)
    require(is_sweep or len(combinations) == 1, "to sweep over several values, pass -m")
    composed = [_compose_training(words, sources) for words in combinations]
    if print_config:
        print("---\n".join(map(OmegaConf.to_yaml, composed)), end="")
        return 0
    if output is None:
        raise InputError("name the output with -o: a .npz file, or with -m a directory")
    configs = [_parse_training(config) for config in composed]
    if is_sweep:
        require(output.suffix != ".npz", f"with -m, -o must name a directory, not {output}")
        outputs = [output / _name_checkpoint(words) for words in combinations]
        require(len(set(outputs)) == len(outputs), "the sweep repeats a combination of values")
    else:
        require(output.suffix == ".npz", f"-o must name a .npz file, not {output}")
        outputs = [output]
    jobs = [_plan_job(config, path) for config, path in zip(configs, outputs, strict=True)]
    if is_sweep:
        output.mkdir(parents=True, exist_ok=True)
    _run_jobs(jobs, is_sweep, overwrite)
    if is_sweep:
        print(f"compare them with:\n  {_format_comparison(jobs, sources)}")
    return 0


def _compose_training(overrides: list[str], sources: Sequence[str] | None) -> DictConfig:
    listing = "jaxfuse train --cfg job"
    if not sources:
        return compose_config("train", overrides, listing)
    a, b = (quoted(Path(source).absolute()) for source in sources)
    directories = [f"data.folders.a={a}", f"data.folders.b={b}"]
    return compose_config("finetune", [*directories, *overrides], f"{listing} --sources A B")


def _parse_training(config: DictConfig) -> TrainingConfig:
    with one_line_errors():
        values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    data = {name: parse(Data, x, prefix=f"data.{name}.") for name, x in values.pop("data").items()}
    return replace(parse(TrainingConfig, values), data=data)


def _name_checkpoint(overrides: Sequence[str]) -> str:
    """Return a file name that needs no quoting in a shell or in a Hydra override.

    >>> _name_checkpoint(["seed=1", "loss.darkening=0.5", "train.init='a/b.npz'"])
    'loss.darkening-0.5_seed-1_train.init-a-b.npz.npz'
    """
    words = sorted(word for word in overrides if not word.startswith("train.save_seconds="))
    name = "_".join(re.sub(r"[^\w.]+", "-", word, flags=re.ASCII).strip("-") for word in words)
    if len(name) > _MAX_NAME_LENGTH:
        name = f"{name[:_MAX_NAME_LENGTH]}-{digest(words)[:8]}"
    return f"{name or 'default'}.npz"


def _plan_job(config: TrainingConfig, output: Path) -> _Job:
    files = {name: find_dataset(config, name) for name in config.probabilities}
    return _Job(config, files, describe_run(config, files), output)


def _run_jobs(jobs: Sequence[_Job], is_sweep: bool, overwrite: bool) -> None:
    pending = []
    for job in jobs:
        if is_sweep and job.output.is_file() and not overwrite:
            load_parameters(job.output)
            require_same_run(job.output, load_training_config(job.output), job.record)
            print(f"{job.output} is already trained")
        else:
            _check_outputs(job, overwrite)
            pending.append((job, _restore_state(job, overwrite)))

    loaded_key = ""
    datasets: dict[str, list[TrainingPair]] = {}
    for job, state in pending:
        input, max_pixels = job.config.input, job.config.train.max_pixels
        # Consecutive jobs with the same data share one copy of it.
        if (key := digest([job.record["data"], input, max_pixels])) != loaded_key:
            loaded_key, datasets = key, {}
            for name, files in job.files.items():
                datasets[name] = load_dataset(files, input, max_pixels)
        _train_job(job, datasets, state, overwrite)


def _check_outputs(job: _Job, overwrite: bool) -> None:
    paths = [path for files in job.files.values() for pair in files.paths.values() for path in pair]
    inputs = identities([*paths, Path(job.config.train.init)])
    check_destination(job.output, inputs, overwrite=overwrite)
    check_destination(job.state_path, inputs, overwrite=True)
    # A run that was killed between writing its plot and its checkpoint left a state file.
    check_destination(job.plot_path, inputs, overwrite=overwrite or job.state_path.exists())


def _restore_state(job: _Job, overwrite: bool) -> TrainingState:
    """A matching state file is resumed even with `overwrite`, so the same command continues."""
    initial = init_state(load_initial_parameters(job.config), job.config.train.steps)
    try:
        return load_state(job.state_path, initial, job.record)
    except FileNotFoundError:
        return initial
    except InputError:
        if not overwrite:
            raise
        return initial


def _train_job(job: _Job, datasets: Datasets, state: TrainingState, overwrite: bool) -> None:
    counts = ", ".join(f"{name}: {len(pairs)}" for name, pairs in datasets.items())
    action = f"resuming after step {state.step}" if state.step else "training"
    print(f"{job.output}: {action} (pairs of {counts})", flush=True)
    state = train_resumably(job.config, datasets, state, job.state_path, job.record)
    _check_outputs(job, overwrite)  # The checkpoint may have been created during training.
    with atomic_path(job.plot_path) as partial:
        plot_losses(state.losses, vars(job.config.loss)).savefig(partial)
    save_checkpoint(job.output, state.parameters, job.record)
    job.state_path.unlink()
    print(f"wrote {job.output} and {job.plot_path}")


def _format_comparison(jobs: Sequence[_Job], sources: Sequence[str] | None) -> str:
    """Return the command that scores the checkpoints on their training data."""
    paths = [str(job.output) for job in jobs]
    values = ",".join(x if re.fullmatch(r"[\w./-]+", x, re.ASCII) else quoted(x) for x in paths)
    names = dict.fromkeys(job.config.data[name].name for job in jobs for name in job.files)
    data = ["--sources", *sources] if sources else [f"data={','.join(names)}"]
    return shlex.join(
        ["jaxfuse", "run", "-m", "method=multiscale", f"method.checkpoint={values}", *data]
    )
