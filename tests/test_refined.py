import jax
import numpy as np
import pytest

from experiments.inputs import VIFB, read_pairs
from jaxfuse.errors import InputError
from jaxfuse.methods.multiscale import multiscale
from jaxfuse.methods.refined import OVERLAP, TILE
from jaxfuse.metrics import qabf
from jaxfuse.scene import generate_scene
from tests.real_pairs import mean_scores
from tests.stacks import on_stack

refined = on_stack("refined")


@pytest.fixture(scope="module")
def stack():
    thermal, visible, _ = generate_scene()
    return np.stack([thermal, visible[..., 1]])[:, 200:400, 30:330] / np.float32(255)


def test_it_raises_the_real_score_and_stays_near_its_start(stack):
    start, fused = multiscale(stack), refined(stack)
    assert qabf(*stack, fused) > qabf(*stack, start) + 0.02
    assert 255 * np.abs(fused - start).mean() < 4


def test_a_stronger_tie_keeps_it_nearer(stack):
    loose, tight = (np.std(refined(stack, tie=tie) - multiscale(stack)) for tie in (1e-4, 0.1))
    assert tight < loose / 4


def test_the_settings_of_multiscale_make_the_start(stack):
    fused = refined(stack, step_size=0, thermal_weight=0.5)
    np.testing.assert_allclose(fused, multiscale(stack, thermal_weight=0.5), atol=1e-6)


def test_tiles_leave_no_seams_and_agree_with_jit(stack):
    tiled = refined(stack)
    whole = np.asarray(jax.jit(lambda stack: refined(stack))(stack))
    assert qabf(*stack, tiled) == pytest.approx(qabf(*stack, whole), abs=0.004)
    assert 255 * np.abs(tiled - whole)[:, TILE - OVERLAP : TILE].mean() < 1.5


@pytest.mark.parametrize("shape", [(1, 1), (3, 300), (130, 125)])
def test_copies_and_flat_images_come_back_unchanged(shape):
    for image in (np.random.default_rng(0).random(shape, np.float32), np.zeros(shape, np.float32)):
        np.testing.assert_allclose(refined(np.stack([image, image])), image, atol=1e-3)


@pytest.mark.parametrize("option", [{"steps": 0}, {"tie": float("nan")}, {"thermal_weight": -1}])
def test_bad_settings_are_refused_by_name(stack, option):
    with pytest.raises(InputError, match=f"method.{next(iter(option))}"):
        refined(stack, **option)


@pytest.fixture(scope="module")
def vifb(data):
    return mean_scores(refined, read_pairs(data, VIFB), ["qabf", "vif", "target"])


def test_it_reaches_its_aim_on_vifb(vifb):
    assert vifb["qabf"] >= 0.74 and vifb["vif"] >= 0.86 and vifb["target"] >= 0.37
