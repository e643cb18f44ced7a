import numpy as np
import pytest
from scipy import ndimage

from jaxfuse.scene import generate_scene


def test_a_seed_fixes_the_scene():
    first, again, other = generate_scene(1), generate_scene(1), generate_scene(2)
    assert all(np.array_equal(a, b) for a, b in zip(first, again, strict=True))
    assert not np.array_equal(first.visible, other.visible)


@pytest.mark.parametrize("seed", range(3))
def test_people_are_warm_and_hidden_against_dark_and_bright(seed):
    thermal, visible, targets = generate_scene(seed)
    grey = visible.mean(axis=2)
    backgrounds = []
    for number in range(1, targets.max() + 1):
        body = targets == number
        around = ndimage.binary_dilation(body, iterations=4) & ~body
        assert thermal[body].mean() - thermal[around].mean() > 70
        assert abs(grey[body].mean() - grey[around].mean()) < 6
        backgrounds.append(grey[around].mean())
    assert min(backgrounds) < 40 and max(backgrounds) > 160


def test_texture_is_only_in_the_visible_image():
    thermal, visible, _ = generate_scene()
    grain = [
        np.median(np.abs(ndimage.laplace(ndimage.gaussian_filter(image, 1))))
        for image in (thermal.astype(float), visible.mean(axis=2))
    ]
    assert grain[1] > 2 * grain[0]
