"""State files, which let an interrupted run continue, and the record that identifies a run."""

import json
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxfuse.errors import InputError, require
from jaxfuse.keys import digest
from jaxfuse.methods.shared.archives import ArchiveFormat, read_archive, write_archive
from jaxfuse.methods.thermal.checkpoint import load_parameters
from jaxfuse.methods.thermal.network import Parameters, init_parameters
from jaxfuse.pipeline.runner import shown
from jaxfuse.settings.parsing import flatten
from jaxfuse.training.config import TrainingConfig
from jaxfuse.training.datasets import DatasetFiles
from jaxfuse.training.loop import TERM_NAMES, Datasets, TrainingState, iterate_steps

FORMAT = ArchiveFormat("jaxfuse-training-state", version=1, max_bytes=2**28)


def load_initial_parameters(config: TrainingConfig) -> Parameters:
    """Create or load the parameters that `train.init` names.

    Args:
        config: The settings.

    Returns:
        Random parameters for `seed`, the shipped weights, or those of a checkpoint.
    """
    if config.train.init == "random":
        return init_parameters(jax.random.key(config.seed))
    return load_parameters(None if config.train.init == "shipped" else config.train.init)


def describe_run(config: TrainingConfig, files: Mapping[str, DatasetFiles]) -> dict[str, Any]:
    """Record everything that determines the trained weights, with hashes instead of paths.

    Args:
        config: The settings.
        files: The files of each data set that has a positive weight.

    Returns:
        Nested JSON values, which are stored in the state file and in the checkpoint.
    """
    record = asdict(config)
    del record["train"]["save_seconds"]
    if config.train.init != "random":
        record["train"]["init"] = digest(jax.device_get(load_initial_parameters(config)))
    record["data"] = {
        name: {"pair_count": len(dataset.paths), "digest": dataset.compute_digest()}
        for name, dataset in files.items()
    }
    return record


def require_same_run(path: Path, stored: dict[str, Any], record: dict[str, Any]) -> None:
    """Raise an InputError that names the first key in which two records differ.

    Args:
        path: The file that holds `stored`.
        stored: The record of an earlier run.
        record: The record of this run.
    """
    old, new = flatten(stored), flatten(record)
    for key in new | old:
        require(
            old.get(key) == new.get(key),
            f"{path} is from a run with {key}={old.get(key)}, not {new.get(key)}; restore the "
            "settings and data, or pass --overwrite to start again",
        )


def save_state(path: Path, state: TrainingState, record: dict[str, Any]) -> None:
    """Write a state file atomically.

    Args:
        path: The file to create or replace.
        state: The state to store.
        record: The result of `describe_run`.
    """
    leaves = {str(index): leaf for index, leaf in enumerate(jax.tree.leaves(state))}
    write_archive(path, FORMAT, {"config": json.dumps(record), **leaves})


def load_state(path: Path, initial: TrainingState, record: dict[str, Any]) -> TrainingState:
    """Read the state file of the same run.

    Args:
        path: The state file.
        initial: The run's state before its first step, which gives the structure.
        record: The result of `describe_run`.

    Returns:
        The stored state.

    Raises:
        InputError: The file is invalid, or its run had other settings or data.
    """
    advice = "pass --overwrite to start again"
    try:
        entries = read_archive(path, FORMAT)
    except InputError as error:
        raise InputError(f"{error}; {advice}") from error
    require_same_run(path, json.loads(str(entries.pop("config", {}))), record)
    leaves, structure = jax.tree.flatten(initial)
    require(
        [entry.shape for entry in entries.values()] == [np.shape(leaf) for leaf in leaves],
        f"{path} holds the state of another network; {advice}",
    )
    state = jax.tree.unflatten(structure, entries.values())
    return state._replace(step=int(state.step), dropped_count=int(state.dropped_count))


def train_resumably(
    config: TrainingConfig,
    datasets: Datasets,
    state: TrainingState,
    state_path: Path,
    record: dict[str, Any],
) -> TrainingState:
    """Train with a progress bar, and save the state periodically, at the end and on Ctrl-C.

    Args:
        config: The settings.
        datasets: The pairs of each data set that has a positive weight.
        state: The state to continue from.
        state_path: The state file to write.
        record: The result of `describe_run`.

    Returns:
        The state after the last step.
    """
    weights = np.array([getattr(config.loss, name) for name in TERM_NAMES])
    states, saved_at = iterate_steps(config, datasets, state), time.monotonic()
    progress = shown(states, "training", "step", initial=state.step, total=config.train.steps)
    try:
        with closing(states), progress:
            for state in progress:
                loss = np.ma.masked_invalid(state.losses[: state.step][-50:] @ weights).mean()
                progress.set_postfix(loss=loss, refresh=False)
                if time.monotonic() - saved_at >= config.train.save_seconds:
                    save_state(state_path, state, record)
                    saved_at = time.monotonic()
    except KeyboardInterrupt:
        save_state(state_path, state, record)
        raise
    save_state(state_path, state, record)
    return state
