"""Checkpoint files: round trips, caching and invalid files."""

import json
import re

import jax
import numpy as np
import pytest

from jaxfuse import InputError, save_dictionary
from jaxfuse.methods.thermal import checkpoint
from jaxfuse.methods.thermal.checkpoint import (
    load_parameters,
    load_training_config,
    save_checkpoint,
)
from jaxfuse.methods.thermal.network import PARAMETER_SHAPES

NAME = min(PARAMETER_SHAPES)
ENTRY, SHAPE = f"parameters/{NAME}", PARAMETER_SHAPES[NAME]


def make_parameters(seed):
    rng = np.random.default_rng(seed)
    return {name: rng.random(shape, np.float32) for name, shape in PARAMETER_SHAPES.items()}


@pytest.fixture
def path(tmp_path):
    save_checkpoint(tmp_path / "model.npz", make_parameters(0), {"seed": 3})
    return tmp_path / "model.npz"


def test_parameters_and_config_round_trip(path):
    np.testing.assert_equal(jax.device_get(load_parameters(str(path))), make_parameters(0))
    assert load_training_config(path) == {"seed": 3}


def test_the_file_has_the_documented_entries(path):
    with np.load(path, allow_pickle=False) as archive:
        parameter_entries = {f"parameters/{name}" for name in PARAMETER_SHAPES}
        assert set(archive) == {"format", "version", "config", *parameter_entries}
        assert (archive["format"], archive["version"]) == ("jaxfuse-checkpoint", 1)
        assert json.loads(str(archive["config"])) == {"seed": 3}


def test_none_loads_the_shipped_checkpoint(path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SHIPPED_CHECKPOINT", path)
    np.testing.assert_equal(jax.device_get(load_parameters(None)), make_parameters(0))


def test_a_file_is_cached_until_it_changes(path):
    cached = load_parameters(path).pop(NAME)
    assert load_parameters(path)[NAME] is cached
    save_checkpoint(path, make_parameters(1))
    np.testing.assert_equal(jax.device_get(load_parameters(path)), make_parameters(1))


def test_a_first_load_under_jit_caches_concrete_arrays(path):
    traced = jax.jit(lambda gain: gain * load_parameters(path)[NAME])(2.0)
    np.testing.assert_array_equal(traced, 2 * np.asarray(load_parameters(path)[NAME]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "has format version 2: upgrade jaxfuse"),
        ({"version": 0}, "is damaged"),
        ({"version": "one"}, "is damaged"),
        ({"format": None}, "is not a jaxfuse checkpoint"),
        ({ENTRY: None}, f"{NAME!r} is missing"),
        ({"parameters/extra": np.float32(1)}, "'extra' is unknown"),
        ({ENTRY: np.zeros((2, *SHAPE), np.float32)}, f"must be float32 of shape {SHAPE}"),
        ({ENTRY: np.full(SHAPE, "text")}, "must be float32"),
        ({ENTRY: np.full(SHAPE, np.nan, np.float32)}, f"{NAME!r} is not finite"),
        ({ENTRY: np.array([{}])}, "is damaged"),
        ({"padding": np.zeros(2**24, np.uint8)}, "is damaged"),
    ],
)
def test_invalid_entries_are_rejected(path, changes, message):
    with np.load(path) as archive:
        entries = {**archive, **changes}
    np.savez(path, **{name: value for name, value in entries.items() if value is not None})
    with pytest.raises(InputError, match=re.escape(message)) as raised:
        load_parameters(path)
    assert str(path) in str(raised.value) and "\n" not in str(raised.value)


@pytest.mark.parametrize("fraction", [0, 0.01, 0.5, 0.999])
def test_a_truncated_file_is_rejected(path, fraction):
    contents = path.read_bytes()
    path.write_bytes(contents[: int(fraction * len(contents))])
    with pytest.raises(InputError, match="is damaged"):
        load_parameters(path)


def test_a_dictionary_is_rejected(path):
    save_dictionary(path, np.eye(4))
    with pytest.raises(InputError, match="is not a jaxfuse checkpoint"):
        load_parameters(path)


@pytest.mark.parametrize("name", ["absent.npz", "."])
def test_a_missing_file_or_a_directory_is_rejected(tmp_path, name):
    with pytest.raises(InputError, match="cannot read the checkpoint"):
        load_parameters(tmp_path / name)


def test_non_finite_parameters_do_not_replace_a_checkpoint(path):
    contents = path.read_bytes()
    with pytest.raises(InputError, match="is not finite"):
        save_checkpoint(path, make_parameters(0) | {NAME: np.full(SHAPE, np.inf, np.float32)})
    assert path.read_bytes() == contents
