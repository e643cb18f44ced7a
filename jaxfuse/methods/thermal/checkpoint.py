"""Checkpoint files of the gain network. docs/training.md specifies the format."""

import functools
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfuse.errors import InputError, require
from jaxfuse.methods.shared.archives import ArchiveFormat, read_archive, write_archive
from jaxfuse.methods.thermal.network import PARAMETER_SHAPES, Parameters

SHIPPED_CHECKPOINT = Path(__file__).with_name("weights.npz")
FORMAT = ArchiveFormat("jaxfuse-checkpoint", version=1, max_bytes=2**24)
_PREFIX = "parameters/"


def save_checkpoint(
    path: str | Path, parameters: Parameters, config: Mapping[str, Any] | None = None
) -> None:
    """Write a checkpoint atomically.

    Args:
        path: The file to create or replace.
        parameters: Finite arrays with the names and shapes of `PARAMETER_SHAPES`.
        config: The training settings, which are stored as JSON text.
    """
    arrays = _validate_parameters(parameters, f"cannot write {path}")
    entries = {_PREFIX + name: array for name, array in arrays.items()}
    write_archive(path, FORMAT, {"config": json.dumps(config or {}, sort_keys=True), **entries})


def load_parameters(path: str | Path | None) -> Parameters:
    """Load the network's parameters. The file is read again only after it has changed.

    Args:
        path: A checkpoint, or None for the shipped weights.

    Returns:
        Concrete float32 arrays by name, even when the caller is being traced.

    Raises:
        InputError: The file is missing, unreadable or not a valid checkpoint.
    """
    path = SHIPPED_CHECKPOINT if path is None else path
    try:
        status = os.stat(path)  # noqa: PTH116  Constructing a Path would double a warm call's time.
        stamp = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return dict(_read_parameters(path, stamp))
    except OSError as error:
        raise InputError(f"cannot read the checkpoint {path}: {error.strerror}") from error


def load_training_config(path: str | Path) -> dict[str, Any]:
    """Read the settings that a checkpoint was trained with.

    Args:
        path: A checkpoint.

    Returns:
        The `config` that was passed to `save_checkpoint`.
    """
    entries = read_archive(path, FORMAT)
    try:
        return dict(json.loads(str(entries["config"])))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: its config entry is not a JSON object") from error


@functools.lru_cache(maxsize=32)
def _read_parameters(path: str | Path, stamp: tuple[int, ...]) -> Parameters:
    """`stamp` is part of the cache key only."""
    stored = {
        name.removeprefix(_PREFIX): array
        for name, array in read_archive(path, FORMAT).items()
        if name.startswith(_PREFIX)
    }
    arrays = _validate_parameters(stored, f"cannot use the checkpoint {path}")
    # Under a caller's jit, the cache would otherwise keep tracers.
    with jax.ensure_compile_time_eval():
        return {name: jnp.asarray(array) for name, array in arrays.items()}


def _validate_parameters(parameters: Mapping[str, Any], context: str) -> dict[str, np.ndarray]:
    """Return the parameters as NumPy arrays, or raise an error that starts with `context`."""
    for name in sorted(parameters.keys() ^ PARAMETER_SHAPES.keys()):
        problem = "missing" if name in PARAMETER_SHAPES else "unknown"
        raise InputError(f"{context}: parameter {name!r} is {problem}")
    arrays = {name: np.asarray(parameters[name]) for name in PARAMETER_SHAPES}
    for name, array in arrays.items():
        require(
            array.dtype == np.float32 and array.shape == PARAMETER_SHAPES[name],
            f"{context}: parameter {name!r} must be float32 of shape {PARAMETER_SHAPES[name]}, "
            f"not {array.dtype} of shape {array.shape}",
        )
        require(np.isfinite(array).all(), f"{context}: parameter {name!r} is not finite")
    return arrays
