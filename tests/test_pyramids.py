import cv2
import jax
import numpy as np
import pytest
from scipy import ndimage

from jaxfuse.core.pyramids import join_bands, pyramid_steps, split_bands
from jaxfuse.execute.host import Host

canvas_shape = Host().canvas


@jax.jit
def filtered(step, canvas):
    half = step.halve(canvas)
    return half, step.blur(half), step.double(half, canvas.shape)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 2), (3, 4), (12, 7), (20, 23), (21, 24)])
def test_filters_match_opencv_and_scipy_whatever_lies_beyond_the_image(shape):
    canvas = np.random.default_rng(0).random((2, 21, 24), np.float32)
    (step,) = pyramid_steps(shape, (21, 24), 1)
    for plane, *results in zip(canvas, *filtered(step, canvas), strict=True):
        half = cv2.pyrDown(plane[: shape[0], : shape[1]].astype(float))
        binomial = np.array([1, 4, 6, 4, 1]) / 16
        blurred = ndimage.correlate(half, np.outer(binomial, binomial), mode="mirror")
        doubled = cv2.pyrUp(half, dstsize=shape[::-1])
        for result, expected in zip(results, (half, blurred, doubled), strict=True):
            beyond = [(0, extra) for extra in np.subtract(result.shape, expected.shape)]
            np.testing.assert_allclose(result, np.pad(expected, beyond), atol=1e-6)


def test_a_canvas_holds_its_image_and_wastes_little():
    for shape in np.random.default_rng(0).integers(1025, 9000, (200, 2)):
        growth = np.divide(canvas_shape(tuple(shape.tolist())), shape)
        assert ((growth >= 1) & (growth < 1.125)).all()
    assert canvas_shape((3, 100_000))[0] == 4


def test_mounting_mirrors_the_border_of_any_memory_layout():
    stack = np.random.default_rng(0).random((9, 6, 2)).T[:, ::-1]
    mirrored = np.pad(stack, ((0, 0), (1, 1), (1, 1)), "reflect")
    np.testing.assert_allclose(Host().mount(stack, border=1)[:, :8, :11], mirrored, atol=1e-7)


@pytest.mark.parametrize("shape", [(1, 1), (5, 300), (37, 50)])
def test_bands_join_up_to_their_image(shape):
    image = np.random.default_rng(0).random(shape, np.float32)
    steps = pyramid_steps(shape, shape, 4)
    joined = jax.jit(lambda x: join_bands(split_bands(x, steps), steps))(image)
    np.testing.assert_allclose(joined, image, atol=1e-6)
