import jax
import numpy as np
import optax
import pytest
from scipy import ndimage

from jaxfuse import InputError, losses, metrics
from tests.reference_metrics import textured_triple

TRIPLE = textured_triple((48, 60))
A, B, FUSED = (image / np.float32(255) for image in TRIPLE)
EVERY = [getattr(losses, name) for name in losses.__all__]
DISTORTIONS = {
    "darkening": lambda image: image - 0.3,
    "excess_edges": lambda image: 3 * image - 1,
    "overshoot": lambda image: 3 * image - 1,
}


def test_each_is_its_metric_or_its_equation():
    assert losses.ssim(A, B, FUSED) == pytest.approx(1 - metrics.ssim(*TRIPLE) / 2, abs=1e-5)
    assert losses.vif(A, B, FUSED) == pytest.approx(1 - metrics.vif(*TRIPLE) / 2, abs=1e-5)
    for fused in (FUSED, A, (A + B) / 2, 0 * A + 0.5):
        # It forgives the edges that the score loses where their angle wraps.
        assert -0.01 < 1 - losses.qabf(A, B, fused) - metrics.qabf(A, B, fused) < 0.06
    assert losses.intensity(A, B, FUSED) == pytest.approx(
        np.abs(FUSED - np.maximum(A, B)).mean(), rel=1e-5
    )
    a, b, fused = (np.hypot(ndimage.sobel(x, 0), ndimage.sobel(x, 1)) for x in (A, B, FUSED))
    assert losses.gradient(A, B, FUSED) == pytest.approx(
        np.abs(fused - np.maximum(a, b)).mean(), rel=1e-5
    )


def test_training_losses_track_their_metrics():
    candidates = [FUSED, A, B, (A + B) / 2, 0 * A + 0.5]
    for loss, score in (
        (losses.edge_transfer, metrics.qabf),
        (losses.exclusive_edges, lambda *x: metrics.exclusive_a(*x) + metrics.exclusive_b(*x)),
        (losses.information, metrics.vif),
    ):
        values = [[float(loss(A, B, fused)), score(A, B, fused)] for fused in candidates]
        assert np.corrcoef(np.transpose(values))[0, 1] < -0.9
    half_weighted = losses.edge_transfer(A, B, FUSED, weight=0 * A + 0.5)
    assert half_weighted == pytest.approx(float(losses.edge_transfer(A, B, FUSED)) / 2, rel=1e-5)


def test_training_losses_on_inputs_with_known_values():
    ones = np.ones_like(A)
    assert losses.darkening(A, 0.9 * ones, 0.6 * ones) == pytest.approx(0.26 / 1.15, rel=1e-4)
    assert losses.darkening(A, 0.4 * ones, 0 * ones) == 0
    assert losses.overshoot(A, 0.5 * ones, 1.2 * ones) == pytest.approx(0.235, rel=1e-4)
    assert losses.overshoot(A, B, B) == 0 and losses.excess_edges(A, B, B) == 0
    assert losses.level_difference(A, ones, A + 0.3) == pytest.approx(0.3 / 1.01, rel=1e-3)
    assert losses.level_difference(A, 0 * ones, B) == 0
    floor = 5 * 1e-5**0.5 / 1.02
    assert losses.detail_difference(A, ones, A + 0.3) == pytest.approx(floor, rel=1e-3)
    assert losses.detail_difference(A, ones, B) > 3 * floor
    disc = 0.3 + 0.4 * (np.hypot(*(np.indices(A.shape) - 24)) < 10).astype(np.float32)
    shortfalls = [losses.thermal_contrast(disc, ones / 2, x) for x in (disc, ones / 2, 1 - disc)]
    assert shortfalls[0] == 0 and 0.4 < shortfalls[1] <= 0.85 < shortfalls[2]


@pytest.mark.parametrize("loss", EVERY, ids=losses.__all__)
def test_batches_and_colour_give_what_single_grey_images_give(loss):
    colour = np.stack([np.dstack([FUSED, A, B]), np.dstack([A] * 3)])
    expected = [loss(A, B, image @ np.float32([0.299, 0.587, 0.114])) for image in colour]
    np.testing.assert_allclose(loss(A, B[..., None], colour), expected, atol=2e-5)


@pytest.mark.parametrize("loss", EVERY, ids=losses.__all__)
def test_gradients_are_right_finite_on_flat_images_and_lead_downhill(loss):
    gradient = jax.jit(jax.grad(loss, (0, 1, 2)))
    # A hinge loss is zero, with no slope, on a plain average.
    distort = DISTORTIONS.get(loss.__name__, lambda image: image)
    direction = np.float32(ndimage.gaussian_filter(A - FUSED, 0.5))
    ahead, behind = (loss(A, B, distort(FUSED) + step * direction) for step in (3e-4, -3e-4))
    slope = np.vdot(gradient(A, B, distort(FUSED))[2], direction)
    assert slope == pytest.approx(float(ahead - behind) / 6e-4, rel=0.03)
    for flat in ((0 * A, 0 * A, 0 * A), (A, B, 0 * A + 0.5), (0 * A + 1, B, B)):
        assert np.isfinite([*gradient(*flat)]).all() and np.isfinite(loss(*flat))

    fused, adam = distort((A + B) / 2), optax.adam(0.003)
    before, state = loss(A, B, fused), adam.init(fused)
    with jax.numpy_dtype_promotion("standard"):
        for _ in range(20):
            update, state = adam.update(gradient(A, B, fused)[2], state)
            fused += update
    assert loss(A, B, fused) < before - 0.02 * abs(before)


@pytest.mark.parametrize(
    ("images", "cause"),
    [(TRIPLE, "floats in 0–1"), ((A, B[1:], A), "do not match"), ((A, A[0], A), "shape")],
)
def test_bad_images_are_refused(images, cause):
    with pytest.raises(InputError, match=cause):
        losses.qabf(*images)
