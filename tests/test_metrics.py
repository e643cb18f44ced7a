"""The metrics on generated images: plain versions, closed forms, properties and bad input."""

import logging
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from jaxfuse import metrics
from jaxfuse.errors import InputError
from jaxfuse.metrics import METRICS, Scorer, spectrum
from jaxfuse.metrics.edges import edge_angle
from jaxfuse.metrics.planes import TILE
from tests.reference_metrics import edge_terms, plain_scores, textured_triple

PERFECT_QABF = 0.9994 / (1 + np.exp(-7.5)) * 0.9879 / (1 + np.exp(-4.4))


def scores(a, b, fused, keys=None, **options):
    return Scorer(a, b, **options).score(fused, keys)


def flat(level, shape=(50, 60)):
    return np.full(shape, level, np.uint8)


@pytest.fixture(scope="module")
def triple():
    return textured_triple((70, TILE + 23))


@pytest.fixture(scope="module")
def colour_triple():
    channels = [textured_triple((45, 52), seed) for seed in range(3)]
    return [np.dstack(planes) for planes in zip(*channels, strict=True)]


# Sizes at which an image, or the positions of a window in it, just fill a tile or just spill over.
@pytest.mark.parametrize(
    "shape",
    [
        (41, 43),
        (TILE, TILE + 1),
        (TILE - 1, TILE + 10),
        (TILE + 11, TILE + 16),
        (TILE + 17, 2 * TILE + 9),
        (2 * TILE + 26, 97),
    ],
)
def test_every_metric_matches_its_plain_version(shape):
    images = textured_triple(shape, seed=sum(shape))
    expected = plain_scores(*images)
    assert set(METRICS.usual) - set(expected) == {"qabf_a", "qabf_b"}
    assert scores(*images, expected) == pytest.approx(expected, rel=1e-4)


def test_shares_and_map_match_the_plain_version(triple):
    from_a, from_b, strength = edge_terms(*(image.astype(float) for image in triple))
    found = scores(*triple)
    assert found["qabf_a"] == pytest.approx(from_a.sum() / strength.sum(), abs=1e-6)
    assert found["qabf_b"] == pytest.approx(from_b.sum() / strength.sum(), abs=1e-6)
    assert found["qabf_a"] + found["qabf_b"] == pytest.approx(found["qabf"], abs=1e-12)
    expected_map = (from_a + from_b) / np.maximum(strength, 1)
    np.testing.assert_allclose(metrics.qabf_map(*triple), expected_map, atol=1e-5)
    np.testing.assert_allclose(Scorer(*triple[:2]).qabf_map(triple[2]), expected_map, atol=1e-5)


def test_edge_angle_is_the_arctangent_for_every_8_bit_gradient():
    across, down = np.mgrid[-1020:1021, -1020:1021].astype(np.float32)
    slope = np.divide(down, across, out=np.full(down.shape, np.inf), where=across != 0)
    np.testing.assert_allclose(jax.jit(edge_angle)(across, down), np.arctan(slope), atol=5e-7)


def test_ssim_and_psnr_match_scikit_image(triple):
    a, b, fused = triple
    options = {"gaussian_weights": True, "use_sample_covariance": False}
    expected = sum(structural_similarity(source, fused, **options) for source in (a, b))
    assert metrics.ssim(a, b, fused) == pytest.approx(expected, rel=1e-5)
    assert metrics.psnr(a, a, fused) == pytest.approx(peak_signal_noise_ratio(a, fused))


def test_closed_forms_on_a_ramp():
    rows, columns = np.mgrid[:20, :30]
    ramp = (3 * rows + 4 * columns).astype(np.uint8)
    found = scores(ramp + 10, ramp + 20, ramp)
    assert found["ag"] == pytest.approx(5 / np.sqrt(2))
    assert found["sf"] == pytest.approx(5)
    assert found["psnr"] == pytest.approx(10 * np.log10(255**2 / 250))
    assert found["cc"] == pytest.approx(1)
    assert found["scd"] == 0


def test_closed_forms_on_two_halves():
    halves = np.repeat([[0, 200]], 8, axis=1).repeat(6, axis=0).astype(np.uint8)
    found = scores(halves, flat(7, halves.shape), halves)
    assert (found["entropy"], found["sd"], found["mi"]) == pytest.approx((1, 100, np.log(2)))
    assert found["ag"] == pytest.approx(2 / 16 * 100 / np.sqrt(2))


def test_target_is_the_part_of_a_hot_spot_that_is_kept():
    spot = flat(0, (90, 120))
    spot[40:50, 60:70] = 200
    kept = [metrics.target(spot, spot * 0, f) for f in (spot // 4 + 30, 255 - spot)]
    assert kept == pytest.approx([0.25, 0], abs=1e-5)
    assert metrics.target(spot // 2, spot, spot) == 1


def test_identical_images_score_perfectly(triple):
    image = triple[0]
    perfect = {"qabf": PERFECT_QABF, "qcb": 1, "qcv": 0, "vif": 2, "ssim": 2}
    perfect |= {"cc": 1, "scd": 0, "psnr": 100, "target": 1}
    assert scores(image, image, image, perfect) == pytest.approx(perfect, abs=1e-4)


@pytest.mark.parametrize("level", [0, 1, 77, 254, 255])
def test_flat_images_get_the_documented_values(level):
    expected = dict.fromkeys(["qcv", "mi", "scd", "cc", "entropy", "sd", "sf", "ag"], 0)
    expected |= {"qcb": 1, "vif": 2, "ssim": 2, "psnr": 100, "target": 1}
    expected["qabf"] = PERFECT_QABF if level else 0
    image = flat(level)
    assert scores(image, image, image, expected) == pytest.approx(expected, abs=1e-4)


def test_a_flat_source_counts_one_towards_vif_at_every_level(triple):
    textured = triple[0][:50, :60]
    for level in range(256):
        assert metrics.vif(flat(level), flat(level), textured) == 2, level


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (7, 1), (2, 2), (10, 40), (17, 17), (3, 400)])
def test_small_and_degenerate_images_score_within_range(shape):
    rng = np.random.default_rng(1)
    dot = flat(0, shape)
    dot[0, 0] = 255
    kinds = [flat(0, shape), flat(255, shape), dot, *rng.integers(0, 256, (2, *shape), np.uint8)]
    ranges = {"qabf": (0, 1), "qcb": (0, 1), "target": (0, 1), "cc": (-1, 1), "entropy": (0, 8)}
    ranges |= {"ssim": (-2, 2), "scd": (-2, 2)}
    for picks in rng.integers(len(kinds), size=(20, 3)):
        images = [kinds[pick] for pick in picks]
        assert np.isfinite(metrics.qabf_map(*images)).all()
        for key, value in scores(*images).items():
            low, high = ranges.get(key, (0, 1e9))
            assert low - 1e-4 <= value <= high + 1e-4, (key, picks)


@pytest.mark.parametrize("seed", range(3))
def test_swapping_the_sources_swaps_only_the_shares(seed):
    a, b, fused = textured_triple((60 + seed, 75), seed)
    expected, swapped = scores(a, b, fused), scores(b, a, fused)
    swapped["qabf_a"], swapped["qabf_b"] = swapped["qabf_b"], swapped["qabf_a"]
    assert swapped.pop("target") < expected.pop("target")
    assert swapped == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("key", ["qabf", "qcb", "qcv", "vif", "ssim", "mi", "cc", "psnr"])
def test_noise_makes_the_score_worse_in_the_stated_direction(triple, key):
    image = triple[0]
    noise = np.random.default_rng(2).normal(size=image.shape)
    noisy = [np.clip(image / 255 + sigma * noise, 0, 1) for sigma in (0.01, 0.05, 0.2)]
    values = [getattr(metrics, key)(image, image, fused) for fused in noisy]
    assert values == sorted(set(values), reverse=METRICS[key].higher_is_better)


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: image / 255,
        lambda image: (image / 255).astype(np.float32),
        lambda image: (image / 255).astype(np.float16),
        lambda image: jnp.asarray(image, jnp.float32) / 255,
        lambda image: (image + 0.4) / 255,
        lambda image: image.astype(np.uint16) * 257,
        lambda image: (image.astype(np.uint16) * 257).astype(">u2"),
        np.asfortranarray,
    ],
)
def test_one_picture_gets_one_score_however_it_is_stored(triple, colour_triple, convert):
    for images in (triple, colour_triple):
        assert scores(*map(convert, images)) == scores(*images)


def test_a_slight_overshoot_is_clipped(triple):
    a, b, fused = triple
    overshot = fused / 255 * 1.2 - 0.1
    assert scores(a, b, overshot) == scores(a, b, overshot.clip(0, 1))


def test_luma_is_pillows():
    rgba = np.random.default_rng(3).integers(0, 256, (500, 500, 4), np.uint8)
    for image in (rgba, rgba[..., :3]):
        expected = Image.fromarray(image).convert("L")
        assert metrics.psnr(expected, expected, image) == 100


def test_a_pillow_palette_image_is_scored_by_its_colours(colour_triple):
    palettes = [Image.fromarray(image).convert("P") for image in colour_triple]
    assert scores(*palettes) == scores(*(image.convert("RGB") for image in palettes))


@pytest.mark.parametrize("grey", [(), (0,), (2,), (0, 1)])
def test_mean_over_channels_lets_a_grey_image_serve_all_three(colour_triple, grey):
    images = [image[..., 0] if at in grey else image for at, image in enumerate(colour_triple)]
    by_channel = [[x if x.ndim == 2 else x[..., c] for x in images] for c in range(3)]
    each = [scores(*planes) for planes in by_channel]
    expected = {key: np.mean([found[key] for found in each]) for key in METRICS.usual}
    assert scores(*images, channels="mean") == pytest.approx(expected)
    assert metrics.qabf(*images, channels="mean") == pytest.approx(expected["qabf"])
    expected_map = np.mean([metrics.qabf_map(*planes) for planes in by_channel], axis=0)
    np.testing.assert_allclose(metrics.qabf_map(*images, channels="mean"), expected_map)


def test_functions_agree_with_a_scorer_that_is_reused(triple):
    a, b, fused = triple
    scorer = Scorer(a, b)
    for image in (fused, a, fused):
        found = scorer.score(image)
        assert list(found) == list(METRICS.usual)
        assert {type(value) for value in found.values()} == {float}
        assert found == {key: getattr(metrics, key)(a, b, image) for key in METRICS.usual}


def test_a_scorer_works_on_its_sources_once_and_only_when_asked(triple, monkeypatch):
    filtered, stretch = [], spectrum.stretched
    monkeypatch.setattr(
        spectrum, "stretched", lambda plane: filtered.append(plane) or stretch(plane)
    )
    scorer = Scorer(*triple[:2])
    scorer.score(triple[2], ["qabf"])
    assert not filtered
    for _ in range(4):
        scorer.score(triple[2], ["qcb"])
    assert len(filtered) == 2 + 4


def test_a_scorer_of_images_too_large_to_store_can_still_be_reused(triple, monkeypatch):
    expected = scores(*triple)
    monkeypatch.setattr(Scorer, "_most_pixels_stored", triple[0].size - 1)
    scorer = Scorer(*triple[:2])
    assert [scorer.score(triple[2]) for _ in range(2)] == [expected, expected]


def test_a_scorer_keeps_its_own_copy_of_the_sources(triple):
    a = triple[0].copy()
    scorer = Scorer(a, triple[1])
    a[:] = 0
    assert scorer.score(triple[2]) == scores(*triple)


def test_new_sizes_compile_nothing(triple, caplog):
    def compilations(images):
        caplog.clear()
        with jax.log_compiles(), caplog.at_level(logging.WARNING):
            scores(*images)
        return sum("Compiling" in message for message in caplog.messages)

    jax.clear_caches()
    assert compilations(triple) > 0
    for shape in [(5, 3), (218, 417), (371, 534)]:
        assert compilations(textured_triple(shape)) == 0


def test_qabf_under_jit_and_vmap(triple):
    a, b, fused = triple
    candidates = np.stack([fused, a, b, a * 0]) / np.float32(255)
    expected = [metrics.qabf(a, b, candidate) for candidate in candidates]
    batched = jax.jit(jax.vmap(metrics.qabf, (None, None, 0)))(a, b / np.float32(255), candidates)
    np.testing.assert_allclose(batched, expected, atol=1e-6)
    closed_over = jax.vmap(lambda candidate: metrics.qabf(a, b, candidate))(candidates)
    np.testing.assert_allclose(closed_over, expected, atol=1e-6)


def test_unequal_sizes_are_refused_under_jit(triple):
    with pytest.raises(InputError, match="differ in size"):
        jax.jit(metrics.qabf)(*triple[:2], triple[2][:1])


@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (np.zeros((8, 7)), "differ in size.*7×8"),
        (np.full((8, 9), np.nan), "NaN"),
        (np.full((8, 9), np.inf), "infinite"),
        (np.zeros((3, 8, 9)), r"shape \(3, 8, 9\)"),
        (np.zeros((0, 9)), "no pixels"),
        (np.zeros(9), "shape"),
        (np.zeros((8, 9), complex), "complex"),
        ("ir.png", "real numbers, not str"),
    ],
)
def test_bad_images_get_one_line_naming_the_cause(bad, cause, position):
    images = [np.zeros((8, 9))] * 3
    images[position] = bad
    with pytest.raises(InputError, match=cause) as error:
        metrics.qabf(*images)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("convert", "cause"),
    [
        (lambda image: image.astype(float), "0–1"),
        (lambda image: image / 127.5 - 1, "0–1"),
        (lambda image: image.astype(np.int64), "int64"),
        (
            lambda image: np.where(
                np.eye(*image.shape) * (np.arange(len(image.T)) == 0), np.nan, image / 255
            ),
            "NaN",
        ),
    ],
)
def test_a_source_is_read_as_fusion_reads_it_but_a_result_must_be_a_picture(triple, convert, cause):
    a, b, fused = triple
    assert scores(convert(a), b, fused) == pytest.approx(scores(*triple), rel=2e-3)
    with pytest.raises(InputError, match=cause):
        metrics.qabf(a, b, convert(fused))


def test_bad_options_are_named(triple):
    with pytest.raises(InputError, match="'qabff'"):
        scores(*triple, ["qabff"])
    with pytest.raises(InputError, match="'rgb'"):
        scores(*triple, channels="rgb")


def test_functions_can_be_sent_to_other_processes():
    assert pickle.loads(pickle.dumps(metrics.vif)) is metrics.vif


def test_the_catalogue_loads_without_jax():
    code = "import sys; from jaxfuse.metrics import CONVENTIONS, METRICS; list(CONVENTIONS);"
    code += "sys.exit(bool({'jax', 'numpy'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
