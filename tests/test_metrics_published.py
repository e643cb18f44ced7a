"""The metrics against every value that other people's code computed on real images."""

import csv
from collections import defaultdict

import numpy as np
import pytest
from PIL import Image

from jaxfuse.metrics import Scorer
from tests.reference_metrics import FURTHER, exact_moments, plain_scores, qy

VIFB_KEYS = {
    "Edge_intensity": "ei",
    "Entropy": "entropy",
    "Qabf": "qabf",
    "Qcb": "qcb",
    "Qcv": "qcv",
    "Ssim": "ssim",
    "Variance": "sd",
}


def read(path):
    with Image.open(path) as image:
        return np.asarray(image)


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def within_tolerance(expected):
    return {
        key: pytest.approx(value, abs=5e-4) if key == "qabf" else pytest.approx(value, rel=1e-3)
        for key, value in expected.items()
    }


def vifb_sources(data, pair):
    return [read(data / "vifb" / "input" / sensor / f"{pair}.jpg") for sensor in ("IR", "VI")]


def vifb_fused(data, pair, method):
    return read(data / "vifb" / "fused_images" / f"{pair}_{method}.jpg")


def test_every_value_of_vifb(data):
    published = defaultdict(lambda: defaultdict(dict))
    for row in read_rows(data / "vifb" / "matlab_values.csv"):
        published[row["image"]][row["method"]][VIFB_KEYS[row["metric"]]] = float(row["value"])
    checked = 0
    for pair, methods in published.items():
        sources = vifb_sources(data, pair)
        ours, theirs = Scorer(*sources, channels="mean"), Scorer(*sources, convention="vifb")
        for method, expected in methods.items():
            fused = vifb_fused(data, pair, method)
            scores = ours.score(fused, expected)
            assert scores == within_tolerance(expected), (pair, method)
            # Of these, it is the only one that their convention changes.
            found = theirs.score(fused, "qabf")["qabf"]
            assert found == pytest.approx(expected["qabf"], abs=1e-5), (pair, method)
            checked += len(scores)
    assert checked == 21 * 23 * 7


def test_every_value_of_cddfuse(data):
    rows = read_rows(data / "tno21" / "python_values.csv")
    assert len(rows) == 12
    for row in rows:
        pair, rule = row.pop("pair"), row.pop("fused")
        a, b = (read(data / "tno21" / f"{sensor}{pair}.png") for sensor in ("IR", "VIS"))
        fused = {"maximum": np.maximum(a, b), "floor_mean": (a.astype(int) + b) // 2}[rule]
        expected = {key.removesuffix("_nats"): float(value) for key, value in row.items()}
        scores = Scorer(a, b).score(fused.astype(np.uint8), expected)
        assert scores == within_tolerance(expected), (pair, rule)
        theirs = Scorer(a, b, convention="cddfuse").score(fused.astype(np.uint8), expected)
        assert theirs == pytest.approx(expected, rel=2e-5), (pair, rule)


def test_cddfuses_convention_gives_the_figures_in_its_paper(data):
    printed = {"entropy": 7.44, "sd": 54.67, "sf": 16.36, "mi": 2.30}
    printed |= {"scd": 1.81, "vif": 0.69, "qabf": 0.52, "ssim": 0.98}
    folder, rows = data / "cddfuse_roadscene", []
    for path in (folder / "fused").iterdir():
        sources = (read(folder / sensor / f"{path.stem}.jpg") for sensor in ("ir", "vi"))
        rows.append(Scorer(*sources, convention="cddfuse").score(read(path), printed))
    assert len(rows) == 50
    assert {key: round(np.mean([row[key] for row in rows]), 2) for key in printed} == printed


def mfif_sources(data, pair):
    return [read(data / "mfif" / "sources" / f"{pair}-{side}.png") for side in "AB"]


@pytest.mark.parametrize("pair", [f"g{number:02}" for number in range(1, 11)])
def test_every_value_of_the_multi_focus_survey(data, pair):
    published = defaultdict(dict)
    for row in read_rows(data / "mfif" / "matlab_values.csv"):
        if row["image"] == pair:
            published[row["method"]][row["metric"].lower()] = float(row["value"])
    assert [len(values) for values in published.values()] == [8] * 18
    scorer = Scorer(*mfif_sources(data, pair))
    for method, expected in published.items():
        found = scorer.score(read(data / "mfif" / "fused" / method / f"{pair}.png"), expected)
        # In flat windows, MATLAB's QY is a ratio of rounding errors. A ninth of g03's are flat.
        leeway = 5e-3 if pair == "g03" else 1e-3
        assert found.pop("qy") == pytest.approx(expected.pop("qy"), abs=leeway), method
        assert found == pytest.approx(expected, rel=1e-4), method


def test_qy_is_exact_where_matlabs_is_rounding_error(data):
    images = [*mfif_sources(data, "g03"), read(data / "mfif" / "fused" / "srcf" / "g03.png")]
    expected = qy(*(image.astype(float) for image in images), window_moments=exact_moments)
    assert Scorer(*images[:2]).score(images[2], "qy")["qy"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("pair", ["carLight", "elecbike", "kettle", "labMan"])
def test_float32_is_enough_on_saturated_photographs(data, pair):
    images = [*vifb_sources(data, pair), vifb_fused(data, pair, "LP_SR")]
    expected = plain_scores(*(Image.fromarray(image).convert("L") for image in images))
    assert Scorer(*images[:2]).score(images[2], expected) == within_tolerance(expected)


def test_float32_is_enough_for_the_further_metrics(data):
    images = [*vifb_sources(data, "carLight"), vifb_fused(data, "carLight", "LP_SR")]
    # The headlights, which are burnt out.
    images = [np.asarray(Image.fromarray(image).convert("L"))[100:340, 150:470] for image in images]
    assert (images[1] >= 254).mean() > 0.01
    expected = plain_scores(*images, [key for key in FURTHER if key != "qy"])
    assert Scorer(*images[:2]).score(images[2], expected) == pytest.approx(expected, rel=1e-3)
