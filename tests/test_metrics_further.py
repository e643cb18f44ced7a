"""The metrics outside the usual set, and what a scorer may be given beyond a pair."""

import logging

import jax
import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from jaxfuse import metrics
from jaxfuse.errors import InputError
from jaxfuse.execute.tiling import Tiling
from jaxfuse.metrics import METRICS, Scorer
from jaxfuse.metrics.planes import TILE
from jaxfuse.pipeline import scoring
from tests import reference_metrics as plain
from tests.reference_metrics import FURTHER, plain_scores, textured_triple
from tests.test_metrics import PERFECT_QABF, flat, scores

A, B, FUSED = TRIPLE = textured_triple((70, TILE + 23))
C = textured_triple(A.shape, seed=1)[0]
OTHERS = [key for key in METRICS if key not in METRICS.usual]
EXCLUSIVE = ["exclusive_a", "exclusive_b"]


def others(a, b, fused):
    scorer = Scorer(a, b, truth=a)
    return scorer.score(fused, OTHERS, previous=(scorer, b))


@pytest.mark.parametrize("shape", [(41, 43), (TILE + 1, TILE + 7), (2 * TILE + 11, TILE + 2)])
def test_each_matches_its_plain_version(shape):
    assert set(OTHERS) - set(FURTHER) == {"truth_psnr", "truth_ssim", "flicker"}
    images = textured_triple(shape, seed=sum(shape))
    assert scores(*images, FURTHER) == pytest.approx(plain_scores(*images, FURTHER), rel=1e-4)


def test_fmi_matches_its_plain_version_among_flat_windows_and_lone_dots():
    images = [
        (image > 140).astype(np.uint8) * n for image, n in zip(TRIPLE, (9, 5, 9), strict=True)
    ]
    assert scores(*images, "fmi") == pytest.approx(plain_scores(*images, ["fmi"]), rel=1e-4)


def test_identical_images_score_perfectly():
    perfect = {"qmi": 2, "qg": PERFECT_QABF, "qe": 1, "qy": 1, "ce": 0, "rmse": 0, "nabf": 0}
    perfect |= {"ms_ssim": 2, "viff": 1, "fmi": 1, "truth_psnr": 100, "truth_ssim": 1}
    assert scores(A, A, A, perfect, truth=A) == pytest.approx(perfect, abs=1e-5)
    every_level = np.arange(256, dtype=np.uint8).reshape(16, 16)
    assert metrics.qncie(*[every_level] * 3) == pytest.approx(1)


@pytest.mark.parametrize("level", [0, 77, 255])
def test_flat_images_get_the_documented_values(level):
    expected = dict.fromkeys(["qmi", "qp", "ei", "ce", "rmse", "nabf", "flicker", *EXCLUSIVE], 0)
    expected |= dict.fromkeys(["qe", "qy", "viff", "fmi", "truth_ssim"], 1)
    expected |= {"qncie": 1 - np.log(3) / np.log(256), "ms_ssim": 2, "truth_psnr": 100}
    expected["qg"] = PERFECT_QABF if level else 0
    assert others(*[flat(level)] * 3) == pytest.approx(expected, abs=1e-5)


def test_one_source_alone_cannot_win_both_exclusive_scores():
    first, second = scores(A, B, A, EXCLUSIVE), scores(A, B, B, EXCLUSIVE)
    assert first["exclusive_a"] == pytest.approx(PERFECT_QABF, abs=1e-5)
    assert second["exclusive_b"] == pytest.approx(PERFECT_QABF, abs=1e-5)
    assert max(first["exclusive_b"], second["exclusive_a"]) < 0.05


def test_exclusive_edges_replicate_the_border_and_compare_angles_modulo_pi():
    assert metrics.exclusive_a(flat(200), flat(0), flat(200)) == 0
    y, x = np.indices((12, 20))
    # The gradients' angles are +84° and -84°, which are 11° apart modulo π.
    a, fused = np.uint8(30 + 10 * y + x), np.uint8(30 + 10 * y - x)
    assert metrics.exclusive_a(a, 0 * a, fused) > 0.7


def test_closed_forms():
    ramp = np.tile(np.arange(0, 120, 4, dtype=np.uint8), (20, 1))
    assert metrics.ei(ramp, ramp, ramp) == pytest.approx(8 * 4 * 29 / 30)
    assert metrics.rmse(ramp + 10, ramp + 20, ramp) == pytest.approx(15)
    # Half of the source is black, and a quarter of the fused image.
    half, quarter = (np.uint8(ramp.T[:, :20] * 0 + np.arange(20) >= n) for n in (10, 5))
    assert metrics.ce(half, half, quarter) == pytest.approx((1 + np.log2(2 / 3)) / 2)
    # Every edge is doubled, so the strengths' sigmoid is at half its height.
    kept = np.sqrt(0.9999 / 2 * 0.9995 / (1 + np.exp(-11)))
    assert metrics.nabf(ramp, ramp, 2 * ramp) == pytest.approx(1 - kept, rel=1e-4)
    assert metrics.nabf(2 * ramp, ramp, ramp) == 0
    # Flat images differ only in brightness, which counts at the coarsest scale alone.
    brightness = (2 * 100 * 50 + 2.55**2) / (100**2 + 50**2 + 2.55**2)
    found = metrics.ms_ssim(flat(100), flat(100), flat(50))
    assert found == pytest.approx(2 * brightness**0.1333, rel=1e-4)
    # Both look only at contrast, and FMI only at its shape.
    assert metrics.viff(A // 2, A // 2, A // 2 + 50) == pytest.approx(1, abs=1e-5)
    assert metrics.fmi(ramp, ramp, 2 * ramp + 1) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (7, 1), (2, 2), (10, 40), (3, 400)])
def test_small_and_degenerate_images_score_within_range(shape):
    rng = np.random.default_rng(1)
    dot = flat(0, shape)
    dot[0, 0] = 255
    kinds = [flat(0, shape), flat(255, shape), dot, *rng.integers(0, 256, (2, *shape), np.uint8)]
    ranges = dict.fromkeys(["qe", "qy", "qp", "truth_ssim"], (-1, 1)) | {"ce": (-1, 20)}
    ranges |= dict.fromkeys(["qncie", "qg", "nabf", *EXCLUSIVE], (0, 1))
    ranges |= {"qmi": (0, 2), "ms_ssim": (0, 2)}
    for picks in rng.integers(len(kinds), size=(8, 3)):
        images = [kinds[pick] for pick in picks]
        for key, value in others(*images).items():
            low, high = ranges.get(key, (0, 1e9))
            assert low - 1e-4 <= value <= high + 1e-4, (key, picks)
        for convention in ("cddfuse", "vifb"):
            found = scores(*images, ["ssim", "psnr", "sf", "ag"], convention=convention)
            assert np.isfinite(list(found.values())).all()


def test_noise_makes_each_worse_in_the_stated_direction():
    noise, keys = np.random.default_rng(2).normal(size=A.shape), [k for k in OTHERS if k != "ei"]
    noisy_images = [np.clip(A / 255 + sigma * noise, 0, 1) for sigma in (0.02, 0.08, 0.3)]
    # Identical sources have no exclusive edges, so those two metrics get a different second source.
    rows = [
        others(A, A, image)
        | {"exclusive_a": metrics.exclusive_a(A, B, image)}
        | {"exclusive_b": metrics.exclusive_b(B, A, image)}
        for image in noisy_images
    ]
    for key in keys:
        values = [row[key] for row in rows]
        assert values == sorted(set(values), reverse=METRICS[key].higher_is_better), key


def test_functions_agree_with_a_scorer_that_is_reused():
    scorer = Scorer(A, B, truth=C)
    for image in (FUSED, A):
        found = scorer.score(image, OTHERS)
        assert set(OTHERS) - set(found) == {"flicker"}
        assert found == {key: getattr(metrics, key)(A, B, image, truth=C) for key in found}


def test_new_sizes_compile_nothing(caplog):
    others(*TRIPLE)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        for shape in [(5, 3), (218, 417)]:
            others(*textured_triple(shape))
        assert not caplog.messages
        jax.jit(lambda x: x + 1)(1)
    assert caplog.messages


def test_three_sources_match_the_plain_versions_or_are_refused():
    only_two = {"qabf_a", "qabf_b", "scd", "qp", "qy", *EXCLUSIVE}
    keys = [key for key in plain.PLAIN | FURTHER if key not in only_two]
    expected = plain_scores(*TRIPLE, keys, more=[C])
    assert scores(*TRIPLE, keys, more=[C]) == pytest.approx(expected, rel=1e-4)
    for key in [*only_two, lambda a, b, fused: 0]:
        with pytest.raises(InputError, match="is defined for two sources, not 3"):
            scores(*TRIPLE, key, more=[C])


def test_the_truth_metrics_match_scikit_image():
    options = {"gaussian_weights": True, "use_sample_covariance": False}
    expected = {
        "truth_psnr": peak_signal_noise_ratio(C, FUSED),
        "truth_ssim": structural_similarity(C, FUSED, **options),
    }
    assert scores(*TRIPLE, expected, truth=C / 255) == pytest.approx(expected, abs=1e-6)


def test_flicker_is_the_change_that_no_source_has():
    def frames(*steps):
        return np.stack([A // 2 + step for step in steps])

    still, fused = frames(0, 0, 0), frames(0, 10, 4)
    assert metrics.flicker(still, still, fused) == pytest.approx((10 + 6) / 2)
    assert metrics.flicker(frames(7, 0, 0), frames(0, 2, 9), fused) == pytest.approx(3 / 2)
    assert metrics.flicker(still, still, fused, more=[fused]) == 0
    clips = np.stack([textured_triple((50, 90), seed) for seed in range(3)], axis=1)
    expected = pytest.approx(plain.flicker(*clips.astype(float)), rel=1e-4)
    assert metrics.flicker(*map(list, clips)) == expected
    assert float(jax.jit(metrics.flicker)(*clips)) == expected


def test_cddfuses_convention():
    a8, b8, fused8 = A, B, FUSED // 2
    a, b, fused = (image.astype(float) for image in (a8, b8, fused8))
    expected = scores(a8, b8, fused8)
    expected["ssim"] = sum(structural_similarity(x, fused, data_range=2) for x in (a, b))
    expected["psnr"] += 20 * np.log10(fused.max() / 255)
    *kept, strength = plain.edge_terms(
        a, b, fused, ratio=lambda x, y: np.where(x == y, x, plain.ratio(x, y))
    )
    shares = [part.sum() / strength.sum() for part in kept]
    expected |= {"qabf": sum(shares), "qabf_a": shares[0], "qabf_b": shares[1]}
    assert scores(a8, b8, fused8, convention="cddfuse") == pytest.approx(expected, rel=1e-5)


def test_vifbs_convention():
    colour = np.dstack([FUSED, A, C])
    channels, (height, width) = np.moveaxis(colour, 2, 0).astype(float), A.shape
    errors = np.mean([np.linalg.norm(channels - x, axis=(1, 2)) / A.size for x in (A, B)], axis=0)
    # MATLAB sees a colour image as one matrix with three times the columns.
    wide = colour.reshape(height, -1, order="F").astype(float)
    slopes = np.hypot(*np.gradient(channels, axis=(1, 2))) / np.sqrt(2)
    expected = scores(A, B, colour, ["mi", "ce", "ei", "ssim"], channels="mean") | {
        "rmse": errors.mean(),
        "psnr": np.mean(20 * np.log10(255 / np.sqrt(errors))),
        "sf": np.sqrt(sum((np.diff(wide, axis=n) ** 2).sum() for n in (0, 1)) / wide.size),
        "ag": slopes.sum() / 3 / (height - 1) / (width - 1),
    }
    assert scores(A, B, colour, expected, convention="vifb") == pytest.approx(expected, rel=1e-5)
    on_luma = scores(A, B, colour, "mi", convention="vifb", channels="luma")
    assert on_luma == scores(A, B, colour, "mi")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: metrics.truth_ssim(*TRIPLE), "truth_ssim needs a ground truth"),
        (lambda: Scorer(A, B, truth=C[1:]), "the truth is 183×69"),
        (lambda: Scorer(A, B, convention="mine"), "jaxfuse, cddfuse, vifb"),
        (lambda: Scorer(A, B, more=C), "list of further sources"),
        (lambda: Scorer(A, B, more=["c.png"]), "source 3"),
        (lambda: metrics.flicker([A], [B], [C]), "at least 2"),
        (lambda: metrics.flicker([A, A], [B, B], [C]), r"\[2, 2, 1\]"),
        (lambda: metrics.flicker(*([x, x[1:]] for x in TRIPLE)), "frame before is 183×70"),
        (lambda: Scorer(A, B).score(C, previous=(Scorer(A, B, more=[C]), C)), "has 2 sources"),
    ],
)
def test_what_cannot_be_scored_is_refused_in_one_line(call, cause):
    with pytest.raises(InputError, match=cause) as error:
        call()
    assert "\n" not in str(error.value)


def test_on_an_accelerator_all_but_qcb_take_one_call(monkeypatch):
    def mine(a, b, fused):
        return float(fused.mean())

    def score():
        scorer, calls[:] = Scorer(A, B, truth=C), []
        return scorer.score(FUSED, [*METRICS.usual, "truth_psnr", "flicker", mine], "", (scorer, A))

    def counted(function):
        return lambda *arguments: calls.append(function) or function(*arguments)

    calls, compiled, whole = [], Tiling.compiled, scoring._whole_scores
    monkeypatch.setattr(Tiling, "compiled", lambda *arguments: counted(compiled(*arguments)))
    monkeypatch.setattr(scoring, "_whole_scores", counted(whole))
    expected = score()
    assert len(calls) > 50 and whole not in calls
    monkeypatch.setattr("jaxfuse.execute.has_accelerator", lambda: True)
    found = score()
    assert list(found) == list(expected) and found == pytest.approx(expected, rel=1e-4)
    assert found["qcb"] == pytest.approx(expected["qcb"], abs=2e-7)
    # Qcb has one for each image's contrast, and one to compare them.
    assert calls.count(whole) == 1 and len(calls) == 1 + 4
