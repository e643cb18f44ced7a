"""The plain pyramid operations, against SciPy and OpenCV."""

import cv2
import jax
import numpy as np
import pytest
from scipy import ndimage

from jaxfuse.ops.pyramid import (
    blur_image,
    build_gaussian_pyramid,
    downsample_image,
    expand_level,
    upsample_image,
)


@jax.jit
def apply_filters(images):
    return downsample_image(images), upsample_image(images), blur_image(images)


@pytest.mark.parametrize("shape", [(1, 1), (1, 6), (7, 2), (12, 15)])
def test_filters_match_scipy_and_opencv(shape):
    images = np.random.default_rng(0).random((2, *shape), np.float32)
    decimation, binomial = np.array([0, 1, 3, 3, 1]) / 8, np.array([1, 2, 1]) / 4
    for image, *results in zip(images, *apply_filters(images), strict=True):
        expected = (
            ndimage.correlate(image, np.outer(decimation, decimation), mode="nearest")[::2, ::2],
            cv2.resize(image, None, fx=2, fy=2, interpolation=cv2.INTER_LINEAR),
            ndimage.correlate(image, np.outer(binomial, binomial), mode="nearest"),
        )
        for result, reference in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, reference, atol=1e-6, strict=True)


def test_a_ramp_survives_the_round_trip_away_from_the_border():
    ramp = np.float32(np.add.outer(np.arange(45), 2 * np.arange(51)))
    *finer_levels, base = build_gaussian_pyramid(jax.numpy.asarray(ramp), 2)
    restored = expand_level(base, finer_levels)
    assert base.shape == (12, 13) and restored.shape == ramp.shape
    np.testing.assert_allclose(restored[8:-12, 8:-12], ramp[8:-12, 8:-12], atol=1e-4)
