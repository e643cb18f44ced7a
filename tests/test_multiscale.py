import logging
from dataclasses import fields

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage
from scipy.special import expit

import jaxfuse
from experiments.inputs import VIFB, read_pairs
from jaxfuse.errors import InputError
from jaxfuse.evaluation.anomaly import measure_anomaly_responses
from jaxfuse.methods.multiscale import Multiscale, multiscale
from jaxfuse.methods.thermal import network
from jaxfuse.methods.thermal.checkpoint import load_parameters, save_checkpoint
from jaxfuse.methods.thermal.fusion import fuse_heat, fuse_pair
from jaxfuse.scene import generate_scene
from tests.real_pairs import mean_scores
from tests.stacks import on_stack

NUMBERS = [field.name for field in fields(Multiscale) if field.type in (int, float)]


def textures(*shape, seed=0):
    """Sources with detail at every scale, and a hot spot in the first."""
    random = np.random.default_rng(seed)
    stack = 0.45 + sum(
        0.08 * size * ndimage.gaussian_filter(random.normal(size=shape), (0, size, size))
        for size in (1, 3, 9)
    )
    stack[0, 4:12, 6:14] += 0.5
    return stack.clip(0, 1).astype(np.float32)


@pytest.fixture(scope="module")
def scene():
    thermal, visible, targets = generate_scene()
    stack = np.stack([thermal, cv2.cvtColor(visible, cv2.COLOR_RGB2GRAY)]) / np.float32(255)
    return stack, targets


@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 40), (2, 3), (300, 5), (97, 130), (480, 640), (21, 701)]
)
def test_any_size_is_fused_and_copies_are_unchanged(shape):
    stack = textures(2, *shape)
    fused = multiscale(stack)
    assert fused.dtype == np.float32 and fused.shape == shape
    assert fused.min() >= 0 and fused.max() <= 1
    np.testing.assert_allclose(multiscale(stack[[0, 0]]), stack[0], atol=1e-5)


def test_the_network_is_small():
    assert sum(array.size for array in load_parameters(None).values()) <= 20_000


def test_constant_gains_give_a_linear_combination_of_the_sources():
    """With zero parameters, every band has the same two gains, and the pyramid must collapse."""
    zeros = {name: jnp.zeros(shape) for name, shape in network.PARAMETER_SHAPES.items()}
    heat, photo = 0.7 * textures(2, 45, 70)  # Nothing is cold, and nothing is a highlight.
    zeros["contrast_exponents"] = jnp.log(2.5 / jnp.array(network.MAX_THERMAL_GAINS))
    fused = jax.jit(fuse_heat)(zeros, heat, photo, 1.0).image
    expected = 2.5 * expit(-1) * heat + 1.5 * expit(0.5) * photo
    np.testing.assert_allclose(fused, expected, atol=1e-5)


def test_gains_are_non_negative_for_any_parameters():
    rng = np.random.default_rng(0)
    parameters = {"contrast_exponents": jnp.asarray(rng.normal(0, 3, 7), jnp.float32)}
    logits = jnp.asarray(rng.normal(0, 50, (2, 30, 30)), jnp.float32)
    for level in range(7):
        assert np.min(network.compute_gains(parameters, level, logits, -1.0)) >= 0


@pytest.mark.parametrize("levels", [(0, 0.1), (293.15, 0.5), (-40, 0.9)])
def test_no_detail_appears_in_constant_sources(levels):
    fused = multiscale(np.full((2, 90, 120), np.reshape(levels, (2, 1, 1)), np.float32))
    assert np.ptp(fused) < 1e-5 and abs(fused.mean() - levels[1]) < 0.03


def test_different_photos_are_averaged():
    stack = textures(3, 90, 120)
    expected = multiscale(np.stack([stack[0], stack[1:].mean(0)]))
    np.testing.assert_allclose(multiscale(stack), expected, atol=1e-4)


def test_without_thermal_the_sources_are_treated_alike():
    stack = textures(3, 60, 70)
    np.testing.assert_array_equal(multiscale(stack, thermal=False), on_stack("medical")(stack))


def test_thermal_weight_trades_the_photo_against_the_heat(scene):
    stack, targets = scene
    results = [multiscale(stack, thermal_weight=weight) for weight in (0, 0.5, 1, 2)]
    np.testing.assert_allclose(results[0], stack[1], atol=1e-6)
    lifts = [(fused - stack[1])[targets > 0].mean() for fused in results]
    assert np.diff(lifts).min() > 0.03


def test_a_checkpoint_replaces_the_shipped_weights(tmp_path):
    stack, parameters = textures(2, 90, 120), network.init_parameters(jax.random.key(1))
    save_checkpoint(tmp_path / "random.npz", parameters)
    fused = multiscale(stack, checkpoint=tmp_path / "random.npz")
    np.testing.assert_allclose(fused, jax.jit(fuse_pair)(parameters, *stack), atol=1e-4)
    assert np.abs(fused - multiscale(stack)).mean() > 0.01
    for checkpoint in (tmp_path / "missing.npz", 5):
        with pytest.raises(InputError, match="checkpoint"):
            multiscale(stack, checkpoint=checkpoint)


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -1000, 10**6])
@pytest.mark.parametrize("name", NUMBERS)
def test_absurd_settings_are_refused_by_name(name, value):
    with pytest.raises(InputError, match=f"method.{name} "):
        multiscale(textures(2, 4, 4), **{name: value})


def test_new_settings_and_sizes_within_a_bucket_compile_nothing(caplog):
    multiscale(textures(2, 8, 8))
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        for shape in ((18, 117), (75, 48), (128, 128)):
            multiscale(np.zeros((2, *shape), np.float32), thermal_weight=shape[0] / 100)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0)
        assert "Compiling" in caplog.text


def test_jit_and_vmap_give_the_same_picture():
    batch = np.stack([textures(2, 37, 50, seed=seed) for seed in range(2)])
    fused = jax.jit(jax.vmap(multiscale))(batch)
    np.testing.assert_allclose(fused, [multiscale(stack) for stack in batch], atol=1e-4)


def test_a_constant_stack_works_inside_a_jit():
    stack = textures(2, 9, 11)
    fused = jax.jit(lambda gain: gain * multiscale(stack))(2)
    np.testing.assert_allclose(fused, 2 * multiscale(stack), atol=1e-4)


def test_gradients_are_right_and_finite_even_on_flat_images():
    stack, direction = 0.1 + 0.8 * textures(2, 24, 31), textures(2, 24, 31, seed=1) - 0.45
    gradient = jax.jit(jax.grad(lambda x: jnp.sum(multiscale(x) ** 2)))
    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
        parameters, fuse = jax.tree.map(np.float64, load_parameters(None)), jax.jit(fuse_pair)
        parameters = jax.tree.map(jnp.asarray, parameters)
        ahead, behind = (
            float(jnp.sum(fuse(parameters, *(stack + step * direction.astype(float))) ** 2))
            for step in (1e-6, -1e-6)
        )
    assert np.vdot(gradient(stack), direction) == pytest.approx((ahead - behind) / 2e-6, rel=0.01)
    for greys in ((0, 0), (1, 1), (0, 1), (0.5, 0.5)):
        flat = np.ones_like(stack) * np.float32(greys)[:, None, None]
        assert np.isfinite(gradient(flat)).all()


def test_people_stand_out_against_dark_and_bright_backgrounds(scene):
    stack, targets = scene
    fused, backgrounds = multiscale(stack), []
    for number in range(1, targets.max() + 1):
        distance = ndimage.distance_transform_edt(targets != number)
        person, around = distance == 0, (distance > 3) & (distance < 12)
        assert fused[person].mean() - fused[around].mean() > 0.25
        assert (fused[person] > 254 / 255).mean() < 0.2
        backgrounds.append(stack[1][around].mean())
    assert min(backgrounds) < 0.1 and max(backgrounds) > 0.6


def test_people_bring_little_halo(scene):
    stack, targets = scene
    distance = ndimage.distance_transform_edt(targets == 0)
    nearest = ndimage.distance_transform_edt(distance < 5, False, False, return_indices=True)
    empty = np.stack([stack[0][tuple(nearest)], stack[1]])
    change = np.abs(multiscale(stack) - multiscale(empty))
    assert change[(distance > 5) & (distance < 16)].mean() < 0.15 * change[targets > 0].mean()


@pytest.mark.parametrize("grey", [0.02, 0.98])
def test_detail_is_not_clipped_near_black_or_white(grey):
    rows, columns = np.indices((256, 256))
    window = np.exp(-((rows - 128) ** 2 + (columns - 128) ** 2) / 800)
    thermal = 0.5 + 0.1 * window * np.sin(columns * np.pi / 4)
    visible = np.where(np.hypot(rows - 128, columns - 128) < 100, grey, 1 - grey)

    middle = multiscale(np.stack([thermal, visible]))[108:148, 108:148]
    assert np.mean((middle == 0) | (middle == 1)) < 0.01
    assert np.ptp(middle) > 0.05


# Regression floors. On MSRS the aim for qabf is 0.705, and the aim for the anomaly response's
# 10th percentile is 0.3; the shipped weights reach neither.
MINIMUM_SCORES = {
    VIFB: {"qabf": 0.70, "vif": 0.93, "target": 0.55, "exclusive_a": 0.6, "exclusive_b": 0.85},
    ("people/msrs_report/ir/*", "people/msrs_report/vi/*"): {
        "qabf": 0.68,
        "vif": 1.06,
        "target": 0.7,
    },
    ("cddfuse_roadscene/ir/*", "cddfuse_roadscene/vi/*"): {
        "qabf": 0.635,
        "vif": 0.84,
        "target": 0.7,
        "exclusive_a": 0.7,
        "exclusive_b": 0.7,
    },
}


@pytest.mark.parametrize("patterns", MINIMUM_SCORES, ids=["vifb", "msrs", "roadscene"])
def test_scores_on_held_out_pairs_do_not_fall(data, patterns):
    minimums, pairs = MINIMUM_SCORES[patterns], read_pairs(data, patterns)
    scores = mean_scores(multiscale, pairs, list(minimums))
    assert {key: score for key, score in scores.items() if score < minimums[key]} == {}
    trials = [measure_anomaly_responses(jaxfuse.fuse, *x, seed=n) for n, x in enumerate(pairs[:21])]
    tenth_percentile, median = np.percentile(np.concatenate(trials), [10, 50])
    assert tenth_percentile >= 0.15 and median >= 0.6
