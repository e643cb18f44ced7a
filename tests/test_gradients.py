"""Derivatives, against finite differences of float64 solutions."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

import jaxfuse
from jaxfuse.core.gradients import sobel_magnitude
from jaxfuse.core.omp import omp
from tests.reference_solvers import exact_lasso, random_dictionary, whole_method

random = np.random.default_rng(0)
ATOMS = random_dictionary(16, 28)
PATCHES = np.float32(random.normal(0, 0.2, (12, 16)))


def slopes(function, point, step=1e-5):
    """A seeded direction for each argument, and the central difference along it."""
    for index, value in enumerate(point):
        direction = np.random.default_rng(index).normal(size=np.shape(value)) * np.std(
            [value, 0 * value]
        )
        ahead, behind = (
            function(
                *(
                    np.float64(x) + (n == index) * sign * direction if n == index else np.float64(x)
                    for n, x in enumerate(point)
                )
            )
            for sign in (step, -step)
        )
        yield direction, (ahead - behind) / (2 * step)


def assert_gradients(gradients, function, point, rel):
    for gradient, (direction, slope) in zip(gradients, slopes(function, point), strict=True):
        assert np.vdot(gradient, direction) == pytest.approx(slope, rel=rel)


@pytest.mark.parametrize("lam", [0.01, 0.1])
def test_sparse_code_at_its_default_tolerance(lam):
    weights = np.float32(random_dictionary(12, 28, 1))

    def ours(*point):
        return (jaxfuse.sparse_code(*point).codes * weights).sum()

    def exact(*point):
        return (exact_lasso(*point, polish=True) * weights).sum()

    point = PATCHES, ATOMS, lam
    assert_gradients(jax.grad(ours, (0, 1, 2))(*point), exact, point, rel=0.01)


def test_sparse_code_in_float64_and_in_forward_mode():
    def codes(lam):
        return jaxfuse.sparse_code(np.float64(PATCHES), ATOMS, lam, tolerance=1e-12).codes

    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
        _, change = jax.jvp(codes, (0.05,), (1.0,))
        np.testing.assert_allclose(change, (codes(0.050001) - codes(0.049999)) / 2e-6, atol=1e-3)


@pytest.mark.parametrize("weighting", ["patch", "pixel"])
@pytest.mark.parametrize("method", ["l1", "l2"])
def test_the_papers_method_in_its_images_dictionary_and_each_lambda(method, weighting):
    a, b = np.float32(np.random.default_rng(1).uniform(0.2, 0.8, (2, 8, 10)))
    weights = np.float32(np.random.default_rng(2).normal(size=a.shape))
    fixed = {"patch_size": 4, "patch_stride": 2, "input_window": [[0, 1], [0, 1]]}

    def ours(a, b, atoms, coding_lam, lam):
        options = {"dictionary": atoms, "coding_lam": coding_lam, "lam": lam, **fixed}
        fused = jaxfuse.fuse(
            a, b, method=method, weighting=weighting, coding_tolerance=1e-5, **options
        )
        return (fused * weights).sum()

    def exact(a, b, atoms, coding_lam, lam):
        fused = whole_method(np.stack([a, b]), atoms, method, coding_lam, lam, weighting == "pixel")
        return (fused * weights).sum()

    point = a, b, ATOMS, 0.03, 0.02
    assert_gradients(jax.jit(jax.grad(ours, range(5)))(*point), exact, point, rel=0.02)


@pytest.mark.parametrize("method", ["l1", "l2", "l0"])
def test_flat_areas_and_a_dictionary_with_equal_singular_values_give_finite_gradients(
    method, small_pair
):
    a, b = small_pair[:, :24, :32] / np.float32(255)
    a[:, :16] = b[:, :16] = 0.5
    cosines = jaxfuse.encode(a, b, dictionary_learner="dct", dictionary_atoms=63).dictionary

    def loss(a, atoms):
        window = [[0, 1], [0, 1]]
        return jaxfuse.fuse(a, b, method=method, dictionary=atoms, input_window=window).var()

    for gradient in jax.jit(jax.grad(loss, (0, 1)))(a, cosines):
        assert np.isfinite(gradient).all() and gradient.any()


def test_multiscale_in_its_thermal_weight():
    stack = 0.4 + 0.3 * ndimage.gaussian_filter(random.normal(size=(2, 24, 31)), (0, 1.5, 1.5))
    stack[0, 6:14, 8:15] += 0.3
    stack[1, :, 16:] *= 0.2
    pair = np.uint8(255 * stack)

    def compute_energy(weight):
        return (jaxfuse.fuse(*pair, thermal_weight=weight) ** 2).sum()

    expected = (compute_energy(0.81) - compute_energy(0.79)) / 0.02
    assert abs(expected) > 1
    assert jax.jit(jax.grad(compute_energy))(0.8) == pytest.approx(expected, rel=0.02)


def test_a_users_weighting_can_be_trained(small_pair):
    def score(power):
        def weighting(stack):
            return jnp.asarray(stack + 0.01) ** power

        return fuse(weighting=weighting).mean()

    fuse = functools.partial(
        jaxfuse.fuse, *small_pair[:, :16, :16], method="l2", dictionary_learner="dct"
    )
    assert jax.grad(score)(1.0) == pytest.approx((score(1.02) - score(0.98)) / 0.04, rel=0.02)


def test_sobel_magnitude_has_a_finite_gradient_on_a_flat_area():
    image = np.zeros((6, 9), np.float32)
    image[:, 6:] = 1
    gradient = jax.grad(lambda x: sobel_magnitude(x).sum())(image)
    assert not gradient[:, :4].any() and gradient[2, 6] == 4


def test_matching_pursuit_works_in_float64():
    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
        wide = omp(np.float64(PATCHES), np.float64(ATOMS), 5)
    assert wide.dtype == np.float64
    np.testing.assert_allclose(wide, omp(PATCHES, ATOMS, 5), atol=1e-5)
