"""What every method and every metric must do under JAX's transformations."""

import functools

import cv2
import jax
import numpy as np
import pytest
from matplotlib import colormaps

import jaxfuse
from experiments.inputs import read_pairs
from jaxfuse import InputError, metrics
from jaxfuse.methods import NAMES
from jaxfuse.scene import generate_scene
from tests import plugins

THERMAL, PHOTO = (image[232:296, 420:500].copy() for image in generate_scene()[:2])
GREY = PHOTO[..., 1].copy()
# Methods, and the settings that take another path through one.
CASES = {name: {"method": name} for name in NAMES} | {
    "custom": {"method": plugins.blend, "share": 0.3},
    "denoise": {"denoise": True},
    "alike": {"thermal": False},
    "per pixel": {"method": "l2", "weighting": "pixel", "dictionary_learner": "dct"},
    "db3": {"method": "wavelet", "wavelet": "db3", "levels": 2},
}
# The mean and the largest difference in grey levels. Where rounding can tip a choice, such as that
# of an atom or of a solver's last step, single pixels move further.
EXACT, LEEWAY = (0.01, 0.1), {"l1": (0.1, 2), "l2": (0.1, 2), "l0": (0.5, 8), "refined": (0.5, 16)}
LEEWAY |= {"guided": (0.02, 1), "denoise": (0.02, 1), "per pixel": (0.02, 1)}


def assert_alike(found, expected, leeway=EXACT):
    difference = 255 * np.abs(np.asarray(found) - expected)
    assert difference.mean() < leeway[0] and difference.max() < leeway[1]


@pytest.mark.parametrize("photo", [GREY, PHOTO], ids=["grey", "colour"])
@pytest.mark.parametrize("case", CASES)
def test_a_method_gives_under_jit_and_vmap_what_the_plain_call_gives(case, photo):
    fuse = functools.partial(jaxfuse.fuse, parts=True, **CASES[case])
    pairs = [(THERMAL, photo), (THERMAL[::-1], photo[:, ::-1] // 3)]
    batched = jax.jit(jax.vmap(fuse))(*map(np.stack, zip(*pairs, strict=True)))
    for number, pair in enumerate(pairs):
        plain = fuse(*pair)
        assert plain.picture.shape == photo.shape and plain.picture.dtype == np.float32
        assert jax.tree.map(np.shape, plain) == jax.tree.map(lambda x: x.shape[1:], batched)
        assert_alike(batched.picture[number], plain.picture, LEEWAY.get(case, EXACT))
        assert_alike(jaxfuse.fuse(*pair, **CASES[case]), plain.picture)
        if plain.shares is not None:
            np.testing.assert_allclose(plain.shares.sum(0), np.ones(THERMAL.shape), atol=1e-4)
            assert plain.shares.min() > -1e-6
            assert np.abs(batched.shares[number] - plain.shares).mean() < 1e-3


@pytest.mark.parametrize("name", ["multiscale", "focus", "medical", "l2", "guided"])
def test_the_source_that_holds_the_detail_has_the_share(name):
    left = np.arange(80) < 40
    texture = np.random.default_rng(0).uniform(0.3, 0.7, (64, 80))
    first, second = np.where(left, texture, 0), np.where(left, 0, texture)
    if name == "multiscale":
        first = THERMAL[:, ::-1] * left
    shares = jaxfuse.fuse(first, second, method=name, parts=True).shares
    assert shares[0, :, :30].mean() > 0.8 > 0.2 > shares[0, :, 50:].mean()


SMOOTH = cv2.GaussianBlur(THERMAL.astype("f4"), (0, 0), 0.7)
COUNTS = 7000 + 3 * SMOOTH
COUNTS[5:8, 5:8] = 20000
GREYS = {
    "0–1": SMOOTH / 255,
    "dim 0–1": (THERMAL // 20) / np.float32(255),
    "0–255": THERMAL.astype("f4"),
    "resampled 0–255": SMOOTH,
    "−1–1": THERMAL / np.float32(127.5) - 1,
    "counts with an engine": COUNTS,
    "radiance": 0.004 + SMOOTH * np.float32(4e-6),
    "celsius": SMOOTH / 12 + 15,
    "blank": np.float32(7000 + np.random.default_rng(0).normal(0, 3, SMOOTH.shape)),
    "flat": np.full_like(SMOOTH, 293.15),
}


@functools.cache
def compiled(**options):
    return jax.jit(functools.partial(jaxfuse.fuse, **options))


@pytest.mark.parametrize("kind", GREYS)
@pytest.mark.parametrize("method", ["average", "multiscale"])
def test_values_are_scaled_under_jit_as_they_are_outside(method, kind):
    pair = GREYS[kind], PHOTO.astype("f4") if method == "average" else GREY
    assert_alike(compiled(method=method)(*pair), jaxfuse.fuse(*pair, method=method), (0.05, 0.5))


@pytest.mark.parametrize(
    ("pair", "options"),
    [
        ((COUNTS.astype("u2"), COUNTS.astype("u2")[:, ::-1] - 200), {"input_window": "shared"}),
        ((COUNTS, GREY), {"input_window": (7100, 7500), "input_palette": "black_hot"}),
        ((PHOTO, cv2.blur(PHOTO, (5, 5))), {}),
        ((np.dstack([THERMAL] * 3), np.dstack([PHOTO, THERMAL | 1])), {"input_colour": "auto"}),
    ],
    ids=["shared", "window", "colour stack", "grey as RGB"],
)
def test_input_options_and_colour_hold_under_jit(pair, options):
    options = {"method": "average", **options}
    assert_alike(compiled(**options)(*pair), jaxfuse.fuse(*pair, **options), (0.05, 0.5))


@pytest.mark.parametrize("palette", ["jet", "inferno", "gray", None])
def test_false_colour_is_recognised_under_jit(palette):
    first = colormaps[palette](THERMAL, bytes=True)[..., :3] if palette else PHOTO[::-1]
    assert_alike(compiled()(first, PHOTO), jaxfuse.fuse(first, PHOTO), (0.05, 1))


def test_what_cannot_be_traced_is_loud():
    gap = GREYS["0–1"].copy()
    gap[3, 3] = np.nan
    assert np.isnan(compiled(method="average")(gap, PHOTO.astype("f4"))).all()
    with pytest.raises(InputError, match="must be aligned already"):
        compiled(input_align_to=2)(THERMAL[::2, ::2], GREY)
    with pytest.raises(InputError, match=r"method\.neighbourhood shapes the program"):
        jax.grad(lambda x: jaxfuse.fuse(GREY, GREY, method="focus", neighbourhood=x).sum())(1.0)
    with pytest.raises(InputError, match="no gradient in dictionary_lam"):
        jax.grad(lambda x: jaxfuse.fuse(GREY, GREY, method="l2", dictionary_lam=x).sum())(0.1)


@pytest.mark.parametrize("method", ["laplacian", "l2"])
def test_constants_work_inside_a_callers_jit(method):
    def scored(gain):
        fused = jaxfuse.fuse(THERMAL, PHOTO, method=method, **options)
        return gain * fused, metrics.qabf(THERMAL, PHOTO, GREY)

    options = {"dictionary_learner": "dct"} if method == "l2" else {}
    (found, score), expected = jax.jit(scored)(1.0), scored(1)
    assert_alike(found, expected[0], (0.02, 1))
    assert score == pytest.approx(expected[1], abs=1e-6)


def test_a_dictionary_and_codes_are_used_under_jit():
    atoms = jaxfuse.encode(THERMAL, GREY, dictionary_atoms=9, dictionary_learner="dct").dictionary
    expected = jaxfuse.fuse(THERMAL, GREY, method="l1", dictionary=atoms)
    assert 255 * np.abs(expected - jaxfuse.fuse(THERMAL, GREY, method="l1")).max() > 10
    coded = jax.jit(lambda a, d: jaxfuse.encode(a, GREY, dictionary=d))(THERMAL, atoms)
    for given in ({"dictionary": atoms}, {"codes": coded}):
        assert_alike(compiled(method="l1")(THERMAL, GREY, **given), expected, (0.02, 1))


def test_64_bit_mode_changes_nothing():
    expected = jaxfuse.fuse(COUNTS, PHOTO, method="l2", dictionary_learner="dct")
    fuse = functools.partial(jaxfuse.fuse, method="l2", dictionary_learner="dct")
    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
        found = jax.jit(fuse)(np.float64(COUNTS), PHOTO)
    assert found.dtype == np.float32
    assert_alike(found, expected, (0.05, 1))


@functools.cache
def traced_scores(channels):
    def every(ir, vis, fused):
        scorer = metrics.Scorer(ir, vis, channels)
        return scorer.score(fused), scorer.qabf_map(fused)

    candidates = np.stack([PHOTO // 2 + THERMAL[..., None] // 2, PHOTO, 0 * PHOTO]) / np.float32(
        255
    )
    return candidates, jax.jit(jax.vmap(every, (None, None, 0)))(THERMAL, PHOTO, candidates)


@pytest.mark.parametrize("channels", ["luma", "mean"])
@pytest.mark.parametrize("key", [*metrics.METRICS.usual, "qabf_map"])
def test_a_metric_gives_under_jit_and_vmap_what_the_plain_call_gives(key, channels):
    candidates, (scores, maps) = traced_scores(channels)
    expected = [getattr(metrics, key)(THERMAL, PHOTO, fused, channels) for fused in candidates]
    np.testing.assert_allclose(scores.get(key, maps), expected, rtol=2e-4, atol=2e-5)


@pytest.mark.parametrize("convention", metrics.CONVENTIONS)
def test_every_other_metric_and_convention_holds_under_jit_and_vmap(convention):
    keys = {
        "jaxfuse": [key for key in metrics.METRICS if key not in metrics.METRICS.usual],
        "cddfuse": ["qabf", "ssim", "psnr"],
        "vifb": ["sf", "ag", "psnr", "rmse"],
    }[convention]

    def every(ir, vis, fused):
        scorer = metrics.Scorer(ir, vis, convention=convention, truth=vis)
        return scorer.score(fused, keys, previous=(scorer, vis))

    candidates = np.stack([PHOTO // 2 + THERMAL[..., None] // 2, PHOTO, 0 * PHOTO])
    found = jax.jit(jax.vmap(every, (None, None, 0)))(THERMAL, PHOTO, candidates)
    for number, fused in enumerate(candidates):
        expected = pytest.approx(every(THERMAL, PHOTO, fused), rel=2e-4, abs=2e-5)
        assert {key: float(found[key][number]) for key in keys} == expected


@pytest.mark.parametrize(("kind", "rel"), [("CT", 1e-3), ("PET", 0.015)])
def test_qcb_under_jit_holds_on_the_black_ground_of_scans(data, kind, rel):
    """Around PET, more of the ground is so far from any light that only rounding error is left."""
    a, b = read_pairs(data, (f"harvard/MRI_{kind}/{kind}/*", f"harvard/MRI_{kind}/MRI/*"))[0]
    images = a, b, a // 2 + b // 2
    assert jax.jit(metrics.qcb)(*images) == pytest.approx(metrics.qcb(*images), rel=rel)


def test_a_traced_picture_that_would_be_refused_scores_nan():
    score, good = jax.jit(metrics.sd), GREY / np.float32(255)
    assert score(COUNTS, GREY, good) == pytest.approx(GREY.std(), rel=1e-5)
    assert score(COUNTS, GREY, COUNTS) == pytest.approx(metrics.sd(COUNTS, GREY, COUNTS), rel=1e-3)
    assert np.isnan([score(COUNTS, GREY, 255 * good), score(COUNTS * np.nan, GREY, good)]).all()
