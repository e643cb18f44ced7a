import cv2
import numpy as np
import pytest
import pywt
from scipy import ndimage

from jaxfuse.errors import InputError
from tests.stacks import on_stack

BASELINES = [on_stack(name) for name in ("average", "wavelet", "laplacian", "guided")]
average, wavelet, laplacian, guided = BASELINES


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@pytest.mark.parametrize("method", BASELINES)
@pytest.mark.parametrize("shape", [(2, 1, 1), (3, 7, 1), (2, 2, 301), (4, 33, 50)])
def test_any_stack_gives_a_plane_in_range_and_copies_give_themselves(method, shape):
    stack = noise(*shape)
    fused = method(stack)
    assert fused.shape == shape[1:] and fused.dtype == np.float32
    assert 0 <= fused.min() <= fused.max() <= 1
    np.testing.assert_allclose(method(stack[[0, 0]]), stack[0], atol=1e-5)


@pytest.mark.parametrize("method", BASELINES)
def test_the_order_of_sources_does_not_matter(method):
    stack = noise(3, 32, 48)
    np.testing.assert_allclose(method(stack), method(stack[[2, 0, 1]]), atol=1e-5)


def test_haar_takes_the_mean_approximation_and_the_larger_of_each_detail():
    across, down = np.array([[1, -1], [1, -1]]), np.array([[1, 1], [-1, -1]])
    stack = np.stack([0.4 + 0.2 * across + 0.05 * down, 0.6 - 0.1 * across - 0.15 * down])
    np.testing.assert_allclose(wavelet(stack), 0.5 + 0.2 * across - 0.15 * down, atol=1e-6)


@pytest.mark.parametrize(("name", "levels"), [("db2", 3), ("sym4", 2), ("bior2.2", 9)])
def test_any_wavelet_keeps_all_the_detail_beside_a_flat_source(name, levels):
    detail = 0.2 * (np.indices((64, 65)).sum(0) % 2 - 0.5)
    fused = wavelet(
        np.stack([0.5 + detail, np.full_like(detail, 0.5)]), wavelet=name, levels=levels
    )
    np.testing.assert_allclose((fused - 0.5)[24:40, 24:40], detail[24:40, 24:40], atol=0.01)


def largest(coefficients):
    return np.take_along_axis(coefficients, np.abs(coefficients).argmax(0)[None], 0)[0]


@pytest.mark.filterwarnings("ignore:Level value")
@pytest.mark.parametrize(("name", "levels"), [("haar", 1), ("db2", 3), ("sym5", 2), ("bior2.2", 6)])
def test_the_wavelet_transform_is_that_of_pywavelets(name, levels):
    stack = noise(3, 37, 50)
    coarse, *details = pywt.wavedec2(np.float64(stack), name, level=levels)
    fused = pywt.waverec2([coarse.mean(0), *(tuple(map(largest, x)) for x in details)], name)
    expected = fused[:37, :50].clip(0, 1)
    np.testing.assert_allclose(wavelet(stack, wavelet=name, levels=levels), expected, atol=1e-5)


def test_laplacian_matches_its_equations_on_opencv():
    def fuse(planes, levels):
        if not levels:
            return planes.mean(0)
        coarse, size = np.stack([cv2.pyrDown(x) for x in planes]), planes.shape[:0:-1]
        bands = planes - np.stack([cv2.pyrUp(x, dstsize=size) for x in coarse])
        return largest(bands) + cv2.pyrUp(fuse(coarse, levels - 1), dstsize=size)

    stack = noise(3, 37, 50)
    np.testing.assert_allclose(laplacian(stack), fuse(np.float64(stack), 4).clip(0, 1), atol=1e-5)


@pytest.mark.parametrize("method", [laplacian, guided])
def test_two_half_blurred_copies_give_the_sharp_image(method):
    sharp = ndimage.gaussian_filter(noise(96, 128), 0.7)
    blurred, left = ndimage.gaussian_filter(sharp, 3), np.arange(128) < 64
    stack = np.stack([np.where(left, sharp, blurred), np.where(left, blurred, sharp)])
    assert (method(stack) - sharp).std() < 0.25 * (average(stack) - sharp).std()


def test_guided_matches_its_equations_on_scipy():
    stack = ndimage.gaussian_filter(noise(2, 60, 70), (0, 1, 1)).astype(float)

    def box(images, radius):
        return ndimage.uniform_filter(images, 2 * radius + 1, mode="mirror", axes=(1, 2))

    edges = np.abs([ndimage.laplace(source, mode="mirror") for source in stack])
    saliency = ndimage.gaussian_filter(edges, 5, radius=5, mode="mirror", axes=(1, 2))
    wins = np.eye(2)[:, saliency.argmax(0)]
    expected, base = 0, box(stack, 15)
    for layer, radius, eps in ((base, 45, 0.3), (stack - base, 7, 1e-6)):
        mean, won = box(stack, radius), box(wins, radius)
        a = (box(stack * wins, radius) - mean * won) / (box(stack**2, radius) - mean**2 + eps)
        weights = (box(a, radius) * stack + box(won - a * mean, radius)).clip(1e-12, 1)
        expected += (weights * layer).sum(0) / weights.sum(0)
    np.testing.assert_allclose(guided(stack), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("method", "option", "value"),
    [
        (wavelet, "wavelet", "morl"),
        (wavelet, "wavelet", "nonsense"),
        (wavelet, "levels", 0),
        (laplacian, "levels", 10**9),
        (guided, "base_radius", -1),
        (guided, "detail_eps", float("nan")),
    ],
)
def test_bad_settings_are_refused_by_name(method, option, value):
    with pytest.raises(InputError, match=f"method.{option}"):
        method(noise(2, 8, 8), **{option: value})
