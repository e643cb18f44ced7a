import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from jaxfuse.core.executor import WHOLE, Windows, inside
from jaxfuse.core.gradients import sobel_magnitude
from jaxfuse.core.patches import extract, overlap_add
from jaxfuse.execute.host import Host


def test_sobel_magnitude_agrees_with_scipy():
    image = np.random.default_rng(0).random((9, 13), np.float32)
    expected = np.hypot(ndimage.sobel(image, 0), ndimage.sobel(image, 1))
    np.testing.assert_allclose(sobel_magnitude(jnp.pad(image, 1, "symmetric")), expected, atol=1e-5)


@pytest.mark.parametrize(("size", "stride"), [(8, 4), (5, 3), (3, 3), (4, 1)])
def test_extract_and_overlap_add_agree_with_loops(size, stride):
    image = np.random.default_rng(0).random((size + 2 * stride, size + 3 * stride), np.float32)
    patches, total = np.asarray(extract(image, size, stride)), np.zeros_like(image)
    assert patches.shape == (3, 4, size * size)
    for row, column in np.ndindex(3, 4):
        window = np.s_[row * stride : row * stride + size, column * stride : column * stride + size]
        assert (patches[row, column] == image[window].ravel()).all()
        total[window] += image[window] * (row + 2 * column)
    scaled = patches * np.add.outer(np.arange(3), 2 * np.arange(4))[..., None]
    np.testing.assert_allclose(overlap_add(scaled, size, stride), total, rtol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_tiles_cover_every_pixel_of_any_image(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(2, 10))
    stride, windows = int(rng.integers(1, size + 1)), int(rng.integers(1, 40))
    stack = rng.random((1, *(size + rng.choice([0, 1, 7, 40], 2))), np.float32)
    cuts = Windows(size, stride, border=1, mode="symmetric")

    def kernel(pixels, extent):
        patches = extract(pixels[0, 1:-1, 1:-1], size, stride)
        kept = np.asarray(patches) * np.asarray(inside(extent, patches.shape[:2]))[..., None]
        return np.array(overlap_add(kept, size, stride)), kept

    tiled, whole = (on.tiles(stack.shape[1:], cuts, windows) for on in (Host(), WHOLE))
    sums, patches = tiled._assemble(map(kernel, tiled.cut(stack), tiled.extents()))
    np.testing.assert_allclose(tiled._averaged(sums), stack[0], atol=1e-5)
    np.testing.assert_array_equal(patches, kernel(*whole.cut(stack), *whole.extents())[1])
