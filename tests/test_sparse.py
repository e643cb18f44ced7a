import itertools
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from scipy import ndimage

import jaxfuse
from experiments.inputs import centred_patches
from jaxfuse import FusionWarning, InputError
from jaxfuse.core.basis import factorise
from jaxfuse.methods import method_kind
from jaxfuse.methods.paper.learning import cosine_atoms
from jaxfuse.methods.paper.model import Coder, Form, aim
from jaxfuse.metrics import qabf
from tests.reference_solvers import (
    equation_13,
    exact_lasso,
    quadratic_form,
    random_dictionary,
    whole_method,
)

PENALTIES = ["l1", "l2", "l0"]


def fuse_codes(penalty, coder, codes, magnitudes):
    return penalty(coder, aim(coder, codes, magnitudes)[0])


@pytest.fixture(scope="module")
def encoded(small_pair):
    return jaxfuse.encode(*small_pair)


@pytest.mark.parametrize("per_pixel", [False, True])
@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize("lam", [3e-4, 1e-2])
def test_fused_codes_agree_with_explicit_p_and_q(small_pair, encoded, penalty, per_pixel, lam):
    dictionary, patches = encoded.dictionary, centred_patches(small_pair)
    textured = patches[np.linalg.norm(patches, axis=1) > 0.1][:12]
    codes = jaxfuse.sparse_code(textured, dictionary).codes.reshape(2, 6, -1)
    magnitudes = np.float32(np.random.default_rng(0).exponential([[[0.1]], [[0.2]]], (2, 6, 64)))
    coder = Coder(Form(8, 4, per_pixel=per_pixel), factorise(dictionary), 0.003, 2e-5, 100_000)
    fused = jax.jit(fuse_codes)(method_kind(penalty)(lam=lam).penalty(), coder, codes, magnitudes)
    assert fused.converged.all()
    weights = magnitudes if per_pixel else magnitudes.mean(2, keepdims=True).repeat(64, 2)
    for index, ours in enumerate(np.float64(fused.codes)):
        p, q, c = quadratic_form(dictionary, codes[:, index], weights[:, index])
        if penalty == "l1":
            expected, optimum = equation_13(p, q, c, lam)
            cost = 0.5 * ours @ p @ ours - q @ ours + c / 2 + lam * np.abs(ours).sum()
            assert cost == pytest.approx(optimum, rel=3e-5)
        else:
            expected = np.linalg.solve(p + lam * np.eye(len(q)), q)
            np.testing.assert_allclose(ours, expected, atol=2e-4)
        tolerance = 1e-3 if penalty == "l1" else 2e-5
        np.testing.assert_allclose(dictionary @ ours, dictionary @ expected, atol=tolerance)


def test_the_whole_method_agrees_with_a_loop_over_patches():
    stack = np.random.default_rng(0).uniform([[[0.1]], [[0.4]], [[0.5]]], 0.7, (3, 10, 12))
    dictionary = np.float64(cosine_atoms(4, 24).T)
    edges = np.array([np.hypot(ndimage.sobel(x, 0), ndimage.sobel(x, 1)) for x in stack])
    total, count = np.zeros((2, 10, 12))
    for y, x in np.ndindex(4, 5):
        window = np.s_[..., 2 * y : 2 * y + 4, 2 * x : 2 * x + 4]
        patches, weights = stack[window].reshape(3, 16), edges[window].mean((1, 2))
        codes = exact_lasso(patches - patches.mean(1, keepdims=True), dictionary, 0.02)
        p, q, _ = quadratic_form(dictionary, codes, weights[:, None].repeat(16, 1))
        mean = np.average(patches.mean(1), weights=weights**2)
        total[window] += (dictionary @ np.linalg.solve(p + 0.1 * np.eye(24), q) + mean).reshape(
            4, 4
        )
        count[window] += 1
    options = {"patch_size": 4, "patch_stride": 2, "coding_lam": 0.02, "coding_tolerance": 1e-5}
    fused = jaxfuse.fuse(
        *stack, method="l2", lam=0.1, dictionary=dictionary, coding_chunk=6, **options
    )
    np.testing.assert_allclose(fused, total / count, atol=2e-4)


@pytest.mark.parametrize(
    ("method", "options"), [("l0", {"nonzeros": 3}), ("l1", {"coding_lam": 0.02, "lam": 0.02})]
)
def test_l0_and_l1_agree_with_a_loop_over_patches(method, options):
    stack = np.random.default_rng(1).uniform([[[0.1]], [[0.4]], [[0.5]]], 0.7, (3, 10, 12))
    dictionary, setting = np.float64(random_dictionary(16, 24)), next(iter(options.values()))
    options |= {"patch_size": 4, "patch_stride": 2, "coding_chunk": 6, "coding_tolerance": 1e-5}
    fused = jaxfuse.fuse(*stack, method=method, dictionary=dictionary, **options)
    expected = whole_method(stack, dictionary, method, setting, setting)
    np.testing.assert_allclose(fused, expected, atol=2e-4)


@pytest.mark.parametrize("method", ["l1", "l2"])
@pytest.mark.filterwarnings("error")
def test_every_frame_of_un_camp_scores_as_in_the_paper(camp, method):
    for pair in camp:
        score = qabf(*pair, jaxfuse.fuse(*pair, method=method))
        assert max(0.41, qabf(*pair, jaxfuse.fuse(*pair, method="wavelet"))) < score < 0.46


@pytest.mark.parametrize("method", PENALTIES)
def test_an_image_fused_with_itself_comes_back(small_pair, method):
    image = small_pair[1]
    error = 255 * jaxfuse.fuse(image, image, method=method) - image
    assert np.sqrt((error**2).mean()) < 1


@pytest.mark.parametrize("method", PENALTIES)
@pytest.mark.parametrize("level", [0, 77, 255])
def test_flat_regions_keep_their_level(small_pair, method, level):
    pair = small_pair.copy()
    pair[:, :, :40] = level
    assert np.abs(255 * jaxfuse.fuse(*pair, method=method)[:, :30] - level).max() < 0.01
    assert np.abs(255 * jaxfuse.fuse(*pair[:, :, :40], method=method) - level).max() < 0.01


def test_a_lone_dot_on_a_flat_image_survives():
    image = np.zeros((64, 64), np.uint8)
    image[30, 30] = 255
    assert np.abs(255 * jaxfuse.fuse(image, image * 0, method="l1") - image).max() < 3


def test_the_seed_decides_the_picture(small_pair):
    first, again, other = (jaxfuse.fuse(*small_pair, method="l1", seed=s) for s in (3, 3, 4))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("method", ["l1", "l2"])
def test_chunks_move_no_pixel_by_a_grey_level(small_pair, method):
    whole, pieces = (jaxfuse.fuse(*small_pair, method=method, coding_chunk=c) for c in (None, 11))
    assert 255 * np.abs(whole - pieces).max() < 1


def test_several_devices_give_the_same_picture(small_pair, tmp_path):
    script = (
        "import sys, jax, jaxfuse, numpy as np; assert jax.local_device_count() == 3;"
        "path = sys.argv[1]; pair = np.load(path);"
        "np.save(path, [jaxfuse.fuse(*pair, method=m, coding_chunk=100) for m in ('l1', 'l0')])"
    )
    np.save(path := tmp_path / "pair.npy", small_pair)
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script, path], env=environment, check=True, timeout=300)
    expected = [jaxfuse.fuse(*small_pair, method=method) for method in ("l1", "l0")]
    assert 255 * np.abs(np.load(path) - expected).max() < 1


def test_per_pixel_weights_finish_when_every_core_is_busy():
    """Batched LAPACK calls from several threads deadlock, so this runs where it can be stopped."""
    script = (
        "import jaxfuse, numpy as np; pair = np.random.default_rng(0).random((2, 200, 200));"
        "print(jaxfuse.fuse(*pair, method='l2', weighting='pixel', dictionary_learner='dct').std())"
    )
    assert float(subprocess.check_output([sys.executable, "-c", script], timeout=300)) > 0.1


def test_no_lambda_and_no_image_size_compiles_anything(small_pair, caplog):
    jax.clear_caches()
    with jax.log_compiles():
        jaxfuse.fuse(*small_pair, method="l1")
        assert "Compiling" in caplog.text
        caplog.clear()
        larger = np.tile(small_pair, (1, 3, 2))
        jaxfuse.fuse(*larger, method="l1", lam=0.01, coding_lam=0.02, dictionary_lam=1)
    assert "Compiling" not in caplog.text


def test_every_matrix_product_asks_for_full_precision(encoded):
    """A GPU would otherwise use TF32, which no result on a CPU can show."""
    codes, magnitudes = np.ones((2, 4, 256), np.float32), np.ones((2, 4, 64), np.float32)
    for name, per_pixel in itertools.product(PENALTIES, (False, True)):
        coder = Coder(Form(8, 4, 3, per_pixel), factorise(encoded.dictionary), 0.003, 0.01, 100)
        lowered = jax.jit(fuse_codes).lower(method_kind(name)().penalty(), coder, codes, magnitudes)
        products = [line for line in lowered.as_text().splitlines() if "dot_general" in line]
        assert products
        assert all("HIGHEST" in line for line in products)


def test_patches_that_fall_short_are_counted(small_pair):
    with pytest.warns(FusionWarning, match=r"\d+ of 340 patches fell short"):
        jaxfuse.fuse(*small_pair, method="l1", coding_max_steps=1)


@pytest.mark.parametrize("method", ["l1", "l2"])
def test_codes_are_reused(small_pair, encoded, method):
    reused = jaxfuse.fuse(*small_pair, method=method, lam=0.01, codes=encoded)
    np.testing.assert_allclose(
        reused, jaxfuse.fuse(*small_pair, method=method, lam=0.01), atol=1e-4
    )


def test_codes_of_other_sources_or_settings_are_refused(small_pair, encoded):
    with pytest.raises(InputError, match="other sources"):
        jaxfuse.fuse(*small_pair[::-1], method="l1", codes=encoded)
    with pytest.raises(InputError, match=r"other coding\.lam"):
        jaxfuse.fuse(*small_pair, method="l1", codes=encoded, coding_lam=0.1)
    with pytest.raises(InputError, match="other dictionary"):
        jaxfuse.fuse(*small_pair, method="l1", codes=encoded, dictionary=-encoded.dictionary)
