"""What must hold for every method, whatever the size, type and channels of its sources."""

import numpy as np
import pytest

import jaxfuse
from jaxfuse import methods
from jaxfuse.methods.paper.settings import Patch

NAMES = [name for name in methods.NAMES if name != "custom"]
SHAPES = [(1, 1), (3, 2), (37, 29), (9, 301)]
# A type, and the lowest and highest values that it holds.
KINDS = [
    ("u1", 0, 255),
    ("u1", 7, 7),
    ("u2", 0, 65535),
    ("u2", 6743, 7077),
    ("i2", -900, 2000),
    ("i8", 0, 255),
    ("f2", 0, 1),
    ("f4", 0, 1),
    ("f4", 280, 310),
    ("f4", -1e30, 1e30),
    ("f8", -12, 35),
    ("?", 0, 1),
]


def is_sparse(method):
    return methods.method_kind(method).uses_dictionary


def fuse(method, *images):
    quick = {"dictionary_atoms": 32, "dictionary_batches": 3} if is_sparse(method) else {}
    return jaxfuse.fuse(*images, method=method, **quick)


def random_image(random, shape):
    dtype, low, high = KINDS[random.integers(len(KINDS))]
    channels = [(), (1,), (2,), (3,), (4,)][random.integers(5)]
    values = random.uniform(low, high, shape + channels)
    if dtype[0] != "f":
        return values.round().astype(dtype)
    if shape[0] > 8 and random.random() < 0.5:
        values[2:6, :9] = random.choice([np.nan, np.inf])
    return values.astype(dtype)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("method", NAMES)
def test_finite_in_range_and_of_the_right_shape(method, shape):
    random = np.random.default_rng([NAMES.index(method), *shape])
    for _ in range(6):
        images = [random_image(random, shape) for _ in range(3 if shape == (37, 29) else 2)]
        if is_sparse(method) and min(shape) < Patch.size:
            with pytest.raises(jaxfuse.InputError, match="patch"):
                fuse(method, *images)
            continue
        originals = [image.copy() for image in images]
        fused = fuse(method, *images)
        may_have_colour = any(image.shape[2:] in ((3,), (4,)) for image in images)
        assert fused.shape == shape or (may_have_colour and fused.shape == (*shape, 3))
        assert fused.dtype == np.float32 and fused.min() >= 0 and fused.max() <= 1
        np.testing.assert_equal(images, originals)


@pytest.mark.parametrize("method", NAMES)
def test_the_type_of_a_picture_does_not_matter(method):
    random = np.random.default_rng(0)
    grey, rgb = random.integers(0, 90, (9, 301), "u1"), random.integers(0, 256, (9, 301, 3), "u1")
    expected = fuse(method, grey, rgb)
    assert expected.shape == rgb.shape
    np.testing.assert_array_equal(fuse(method, grey * np.uint16(257), rgb / 255), expected)
    np.testing.assert_array_equal(fuse(method, np.dstack([grey] * 3) / 255, rgb), expected)
