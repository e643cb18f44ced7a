import numpy as np
import pytest

from experiments.inputs import read_pairs
from jaxfuse.execute import executor_for
from jaxfuse.methods.multiscale import multiscale
from jaxfuse.methods.thermal import denoise as denoising
from jaxfuse.methods.thermal.denoise import estimate_noise
from jaxfuse.scene import generate_scene


@pytest.fixture(scope="module")
def clean():
    thermal, visible, _ = generate_scene()
    return np.stack([thermal, visible[..., 1]])[:, 100:340, 260:580] / np.float32(255)


def denoise(source, strength=1):
    return denoising.denoise(source, strength, executor_for())


def noisy(images, sigma):
    return np.random.default_rng(0).normal(images, sigma / 255).clip(0, 1).astype(np.float32)


def gain_in_decibels(clean, sigma):
    ideal, stack = multiscale(clean), noisy(clean, sigma)
    plain, denoised = (
        np.mean((multiscale(stack, denoise=on) - ideal) ** 2) for on in (False, True)
    )
    return 10 * np.log10(plain / denoised)


@pytest.mark.parametrize("sigma", [5, 10, 20])
def test_the_noise_is_measured_beside_a_blank_area(clean, sigma):
    source = noisy(0.25 + clean[0] / 2, sigma)
    assert 255 * estimate_noise(source) == pytest.approx(sigma, rel=0.05)
    assert 255 * estimate_noise(np.pad(source, ((0, 0), (0, 400)))) == pytest.approx(
        sigma, rel=0.07
    )


@pytest.mark.parametrize("sigma", [10, 20])
def test_the_scene_comes_three_decibels_nearer(clean, sigma):
    assert gain_in_decibels(clean, sigma) >= 3


@pytest.mark.parametrize("sigma", [10, 20])
def test_real_pairs_come_three_decibels_nearer(data, sigma):
    pairs = read_pairs(data, ("tno21/IR*.png", "tno21/VIS*.png"))[1::4]
    assert np.mean([gain_in_decibels(pair / np.float32(255), sigma) for pair in pairs]) >= 3


def test_a_clean_source_is_left_almost_alone(clean):
    assert 255 * (denoise(clean[0]) - clean[0]).std() < 1.5


def test_more_strength_takes_more_away(clean):
    source = noisy(clean[1], 10)
    taken = [(denoise(source, strength) - source).std() for strength in (0.5, 1, 2)]
    assert taken[0] < taken[1] < taken[2]


@pytest.mark.parametrize("shape", [(1, 1), (7, 500), (12, 12)])
def test_a_source_too_small_to_judge_is_unchanged(shape):
    source = noisy(np.full(shape, 0.5), 20)
    np.testing.assert_array_equal(denoise(source), source)


def test_thin_and_flat_sources():
    assert denoise(noisy(np.full((9, 601), 0.5), 20)).std() < 8 / 255
    np.testing.assert_array_equal(denoise(np.ones((64, 64), np.float32)), 1)
