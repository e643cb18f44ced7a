"""The training loop, its data and `jaxfuse train`.

One test uses the real objective. The others use a quadratic one, which compiles quickly.
"""

import functools
import itertools
import json
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import yaml
from jax.flatten_util import ravel_pytree

from jaxfuse import FusionWarning, InputError
from jaxfuse.images.files import read_image, write_image
from jaxfuse.images.settings import Input
from jaxfuse.methods.thermal import checkpoint
from jaxfuse.methods.thermal.checkpoint import (
    load_parameters,
    load_training_config,
    save_checkpoint,
)
from jaxfuse.methods.thermal.network import init_parameters
from jaxfuse.reports.loss_curves import plot_losses
from jaxfuse.scene import generate_scene
from jaxfuse.settings.parsing import flatten
from jaxfuse.settings.run import Data
from jaxfuse.training import datasets, loop
from jaxfuse.training.augmentation import prepare_pair
from jaxfuse.training.config import Train, TrainingConfig
from jaxfuse.training.objective import compute_loss_terms

ROOT = Path(__file__).parents[1]
FINE_TUNING = ["--sources", "ir", "vis", "input.align=false"]
SHORT_RUN = ["train.steps=4", "train.batch_size=2"]
CONFIG = TrainingConfig(train=Train(steps=4, batch_size=2), sampling={"scene": 1})


def compute_quadratic_terms(parameters, example):
    """Pull every parameter towards a multiple of the example's mean value."""
    mean = sum(jnp.mean(leaf.astype(jnp.float32)) for leaf in jax.tree.leaves(example))
    vector = ravel_pytree(parameters)[0]
    return {name: jnp.mean((vector - i * mean) ** 2) for i, name in enumerate(loop.TERM_NAMES, 1)}


def to_vector(parameters):
    return np.asarray(ravel_pytree(parameters)[0])


@functools.cache
def get_initial_parameters():
    return init_parameters(jax.random.key(5))


def train_network(config, pairs, **options):
    state = loop.init_state(get_initial_parameters(), config.train.steps)
    return list(loop.iterate_steps(config, {"scene": pairs}, state, **options))[-1]


@pytest.fixture(autouse=True)
def _use_quadratic_objective(monkeypatch):
    monkeypatch.setattr(loop, "compute_loss_terms", compute_quadratic_terms)


@pytest.fixture(scope="module")
def pairs():
    thermal, visible, _ = generate_scene()
    planes = np.stack([thermal, visible[..., 1]]).astype(np.float32) / 255
    return [prepare_pair(*planes, np.array([[440, 240, 470, 290]], np.float32))]


@pytest.fixture
def train(command, write_pairs, tmp_path, monkeypatch):
    """Fine-tune for four steps on three pairs, from stand-in shipped weights."""
    write_pairs(tmp_path / "ir", tmp_path / "vis")
    save_checkpoint(tmp_path / "shipped.npz", get_initial_parameters())
    monkeypatch.setattr(checkpoint, "SHIPPED_CHECKPOINT", tmp_path / "shipped.npz")
    # One panel draws in a tenth of the time.
    monkeypatch.setattr("jaxfuse.commands.train.plot_losses", plot_first_term)
    return lambda *words: command("train", *FINE_TUNING, *SHORT_RUN, *words)


def plot_first_term(losses, weights):
    return plot_losses(losses[:, :1], dict(itertools.islice(weights.items(), 1)))


@pytest.fixture
def interrupt(monkeypatch):
    """Make the update with this zero-based index raise an error, once."""

    def schedule_error(update_index, error=KeyboardInterrupt):
        apply_gradients, counter = loop._apply_gradients, itertools.count()

        def apply_or_raise(*arguments):
            if next(counter) == update_index:
                raise error
            return apply_gradients(*arguments)

        monkeypatch.setattr(loop, "_apply_gradients", apply_or_raise)

    return schedule_error


def test_the_real_objective_decreases_on_a_fixed_batch(pairs, monkeypatch):
    batch = loop.sample_batch(CONFIG, {"scene": pairs}, 0)
    monkeypatch.setattr(loop, "compute_loss_terms", compute_loss_terms)
    monkeypatch.setattr(loop, "sample_batch", lambda *_: batch)
    state = train_network(replace(CONFIG, train=replace(CONFIG.train, learning_rate=1e-3)), pairs)
    totals = state.losses @ np.array([*vars(CONFIG.loss).values()])
    assert state.dropped_count == 0 and totals[-1] < totals[0]


def test_the_seed_determines_the_result(pairs):
    first, again, other = (
        to_vector(train_network(replace(CONFIG, seed=seed), pairs).parameters) for seed in (0, 0, 1)
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_vmap_agrees_with_threads(pairs):
    threaded, vectorized = (train_network(CONFIG, pairs, vectorize=x) for x in (False, True))
    np.testing.assert_allclose(vectorized.losses, threaded.losses, rtol=1e-4)
    np.testing.assert_allclose(
        to_vector(vectorized.parameters), to_vector(threaded.parameters), atol=1e-5
    )


def test_data_sets_are_sampled_with_their_probabilities(monkeypatch):
    monkeypatch.setattr(loop, "sample_example", lambda pair, rng: pair)
    config = TrainingConfig(train=Train(batch_size=100), sampling={"a": 3, "b": 1, "c": 0})
    pairs = {"a": ["a1", "a2", "a3"], "b": ["b1"]}
    drawn = [pair for step in range(20) for pair in loop.sample_batch(config, pairs, step)]
    names, counts = np.unique(drawn, return_counts=True)
    assert list(names) == ["a1", "a2", "a3", "b1"]
    np.testing.assert_allclose(counts / len(drawn), 0.25, atol=0.04)


@pytest.mark.parametrize(("steps", "warmup_steps"), [(1, 50), (2, 50), (9, 0), (3000, 50)])
def test_the_learning_rate_peaks_after_the_warm_up(steps, warmup_steps):
    train = Train(steps=steps, warmup_steps=warmup_steps, learning_rate=1)
    rates = loop.compute_learning_rates(train)
    assert len(rates) == steps and rates.min() >= 0 and rates[: steps // 2 + 1].min() > 0
    assert rates.argmax() == max(0, min(warmup_steps, steps // 2) - 1) and rates[-1] < 1


def replace_with_nan(example):
    return jax.tree.map(lambda x: x * np.float32("nan") if x.dtype.kind == "f" else x, example)


def test_a_non_finite_example_is_dropped_from_its_batch(pairs, monkeypatch):
    example = loop.sample_batch(CONFIG, {"scene": pairs}, 0)[0]
    monkeypatch.setattr(loop, "sample_batch", lambda *_: [example, example])
    expected = train_network(CONFIG, pairs)
    monkeypatch.setattr(loop, "sample_batch", lambda *_: [example, replace_with_nan(example)])
    with pytest.warns(FusionWarning, match="dropped 4 of 8 examples"):
        state = train_network(CONFIG, pairs)
    np.testing.assert_array_equal(to_vector(state.parameters), to_vector(expected.parameters))
    np.testing.assert_array_equal(state.losses, expected.losses)


def test_training_without_a_finite_gradient_fails_and_keeps_the_weights(pairs, monkeypatch):
    batch = [*map(replace_with_nan, loop.sample_batch(CONFIG, {"scene": pairs}, 0))]
    monkeypatch.setattr(loop, "sample_batch", lambda *_: batch)
    initial = loop.init_state(get_initial_parameters(), CONFIG.train.steps)
    states = loop.iterate_steps(CONFIG, {"scene": pairs}, initial)
    np.testing.assert_array_equal(to_vector(next(states).parameters), to_vector(initial.parameters))
    with pytest.raises(InputError, match="training diverged"):
        list(states)


def test_the_package_imports_without_hydra_pyav_or_rasterio():
    script = (
        "import sys; sys.modules.update(hydra=None, omegaconf=None, av=None, rasterio=None);"
        "from jaxfuse.training import config, datasets, loop, resuming; print('imported')"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert output == "imported\n"


def test_large_pairs_are_aligned_cropped_and_downscaled_with_their_boxes(tmp_path, monkeypatch):
    photo = np.full((1200, 1600), 60, np.uint8)
    photo[500:700, 600:700] = 220
    thermal = cv2.resize(photo[200:1000, 400:1200], (200, 200), interpolation=cv2.INTER_AREA)
    for name, image in (("ir", thermal), ("vis", photo)):
        (tmp_path / name).mkdir()
        write_image(tmp_path / name / "one.png", image)
    (tmp_path / "one.txt").write_text(f"0 {650 / 1600} 0.5 {100 / 1600} {1 / 6}\n1 .5 .5 .1 .1")
    data = Data(root=str(tmp_path), a="ir", b="vis", labels=".")
    files = datasets.find_dataset(replace(CONFIG, data={"scene": data}), "scene")
    monkeypatch.setattr(datasets, "prepare_pair", lambda *arguments: arguments[:3])
    input = Input(homography=[[4, 0, 401.5], [0, 4, 201.5], [0, 0, 1]])
    [(thermal, visible, boxes)] = datasets.load_dataset(files, input, max_pixels=400 * 400)
    assert thermal.shape == visible.shape and 395**2 < thermal.size <= 400**2
    np.testing.assert_allclose(boxes, [[100, 150, 150, 250]], atol=1.5)
    for plane in (thermal, visible):
        mask = (plane > (plane.min() + plane.max()) / 2).astype(np.uint8)
        np.testing.assert_allclose(cv2.boundingRect(mask), [100, 150, 50, 100], atol=1.5)


def test_the_default_data_sets_are_found_and_recorded_without_paths(command, write_pairs, tmp_path):
    root = tmp_path / "data"
    write_pairs(root / "people/msrs_tune/ir", root / "people/msrs_tune/vi")
    write_pairs(root / "roadscene_train/ir", root / "roadscene_train/vi", ["one"])
    (root / "people/msrs_tune/labels").mkdir()
    (root / "people/msrs_tune/labels/one.txt").write_text("0 0.5 0.5 0.3 0.6")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXFUSE_DATA", str(root))
        missing = command("train", *SHORT_RUN, "-o", "model.npz")
        assert missing.refused(str(root / "tno21")) and "published at https://" in missing.err
        outcome = command("train", *SHORT_RUN, "sampling.tno21=0", "-o", "model.npz")
    assert outcome.status == 0 and "4/4" in outcome.err
    record = load_training_config("model.npz")
    counts = {name: data["pair_count"] for name, data in record["data"].items()}
    assert counts == {"msrs_tune": 3, "roadscene_train": 1} and record["train"]["init"] == "random"
    assert "/" not in json.dumps(record)
    assert {path.name for path in tmp_path.iterdir()} == {"data", "model.npz", "model.losses.png"}
    assert read_image("model.losses.png").std() > 0


@pytest.mark.parametrize("init", ["shipped", "other.npz", "random"])
def test_fine_tuning_starts_from_the_chosen_weights(train, init):
    save_checkpoint("other.npz", jax.tree.map(lambda x: x + 1, get_initial_parameters()))
    words = [] if init == "shipped" else [f"train.init={init}"]
    assert train(*words, "-o", "model.npz").status == 0
    expected = {
        "shipped": get_initial_parameters(),
        "other.npz": load_parameters("other.npz"),
        "random": init_parameters(jax.random.key(0)),
    }[init]
    assert 0 < abs(to_vector(load_parameters("model.npz")) - to_vector(expected)).max() < 0.01
    settings = load_training_config("model.npz")["train"]
    assert settings["learning_rate"] < Train.learning_rate and ".npz" not in settings["init"]


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (KeyboardInterrupt, []),
        (KeyboardInterrupt, ["--overwrite"]),
        # Like a kill, this error leaves only the last periodic state.
        (MemoryError, ["train.save_seconds=0"]),
    ],
)
def test_a_resumed_run_equals_an_uninterrupted_one(train, interrupt, error, words):
    assert train("-o", "whole.npz").status == 0
    interrupt(2, error)
    assert train(*words, "-o", "resumed.npz").status != 0 and not Path("resumed.npz").exists()
    assert "resuming after step 2" in train(*words, "-o", "resumed.npz").out
    for suffix in ("npz", "losses.png"):
        assert Path(f"resumed.{suffix}").read_bytes() == Path(f"whole.{suffix}").read_bytes()
    assert not Path("resumed.state").exists()


def test_another_run_is_not_resumed(train, interrupt):
    interrupt(2)
    assert train("-o", "model.npz").status == 130
    assert train("loss.darkening=7", "-o", "model.npz").refused(
        "is from a run with loss.darkening="
    )
    shutil.copy("ir/one.png", "ir/two.png")
    assert train("-o", "model.npz").refused("data.folders.digest")
    Path("model.state").write_bytes(Path("model.state").read_bytes()[:200])
    assert train("-o", "model.npz").refused("model.state is damaged")
    restarted = train("-o", "model.npz", "--overwrite")
    assert restarted.status == 0 and "resuming" not in restarted.out


@pytest.mark.parametrize("name", ["model.npz", "model.losses.png"])
def test_an_existing_file_needs_overwrite(train, name):
    Path(name).write_bytes(b"existing")
    assert train("-o", "model.npz").refused(f"{name} already exists; pass --overwrite")
    assert Path(name).read_bytes() == b"existing"
    assert train("-o", "model.npz", "--overwrite").status == 0
    assert Path(name).read_bytes() != b"existing"


def test_skipped_pairs_are_reported(train):
    shutil.copy("ir/one.png", "ir/four.png")
    outcome = train("train.max_pairs=2", "-o", "model.npz")
    assert "four.png" in outcome.err and "using 2 of 3 pairs" in outcome.err
    assert load_training_config("model.npz")["data"]["folders"]["pair_count"] == 2


def test_a_sweep_resumes_and_prints_the_comparison_command(train, interrupt):
    words = "-m", "loss.darkening=0.5,1", "-o", "sweep"
    interrupt(5)
    assert train(*words).status == 130
    outcome = train(*words)
    assert "is already trained" in outcome.out and "resuming after step 1" in outcome.out
    paths = sorted(Path("sweep").glob("*.npz"))
    assert [re.search(r"loss\.darkening-([\d.]+)", path.name)[1] for path in paths] == ["0.5", "1"]
    assert [load_training_config(path)["loss"]["darkening"] for path in paths] == [0.5, 1]
    assert not np.array_equal(*(to_vector(load_parameters(path)) for path in paths))
    assert shlex.split(outcome.out.splitlines()[-1]) == [
        *("jaxfuse", "run", "-m", "method=multiscale", f"method.checkpoint={paths[0]},{paths[1]}"),
        *("--sources", "ir", "vis"),
    ]
    shutil.copy("ir/one.png", "ir/two.png")
    assert train(*words).refused("data.folders.digest")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "name the output with -o"),
        ("-o model.png", "must name a .npz file"),
        ("-o absent/model.npz", "cannot write in"),
        ("-o model.npz stray", "unrecognised arguments: stray"),
        ("-o model.npz train.steps=0", "train.steps must be from 1"),
        ("-o model.npz train.steps=many", "train.steps"),
        ("-o model.npz train.step=3", "no setting 'train.step'; `jaxfuse train --cfg job"),
        ("-o model.npz +train.step=3", "no setting 'train.step'; did you mean steps?"),
        ("-o model.npz train.learning_rate=-1", "train.learning_rate must be positive"),
        ("-o model.npz train.init=absent.npz", "cannot read the checkpoint absent.npz"),
        ("-o shipped.npz train.init=shipped.npz --overwrite", "is an input"),
        ("-o model.npz seed=-1", "seed must be from 0"),
        ("-o model.npz loss.darkening=nan", "loss.darkening must be from 0"),
        ("-o model.npz loss.darkening=1,2", "pass -m"),
        ("-o model.npz sampling.folders=0", "at least one sampling weight"),
        ("-o model.npz +sampling.vifb=1", "sampling.vifb has no data set"),
        ("-o model.npz +data@data.vifb=vifb", "add +sampling.vifb=1"),
        ("-o model.npz data.folders.only=[four]", "there is no pair 'four'"),
        ("-o model.npz data.folders.a=absent", "no images in absent"),
        ("-m -o model.npz seed=0,1", "must name a directory"),
        ("-m -o sweep seed=0,0", "repeats a combination"),
        ("-m -o sweep seed=0,-1", "seed must be from 0"),
        ("-m -o sweep loss.darkening=interval(0,1)", "list the values"),
    ],
)
def test_invalid_arguments_fail_before_training(train, tmp_path, arguments, cause):
    outcome = train(*arguments.split())
    assert outcome.refused(cause), outcome.err
    assert {path.name for path in tmp_path.iterdir()} == {"ir", "vis", "shipped.npz"}


def test_the_listed_settings_match_the_manual(command):
    settings = flatten(yaml.safe_load(command("train", "--cfg", "job").out))
    manual = (ROOT / "docs/training.md").read_text(encoding="utf-8")
    documented = dict(re.findall(r"^\| `((?:train|sampling)\.\w+|seed)` \| (\S+) \|", manual, re.M))
    keys = [key for key in settings if key.startswith(("train.", "sampling.", "seed"))]
    assert {key: yaml.safe_load(documented[key]) for key in documented} == {
        key: settings[key] for key in keys
    }
    assert {f"loss.{name}" for name in loop.TERM_NAMES} < settings.keys()
