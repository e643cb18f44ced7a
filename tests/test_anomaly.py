"""The anomaly test, as a function and in a run."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxfuse
from jaxfuse.errors import InputError
from jaxfuse.evaluation import work
from jaxfuse.evaluation.anomaly import measure_anomaly_responses
from jaxfuse.images.files import read_image
from jaxfuse.keys import digest
from tests.conftest import FIGURES
from tests.test_run import stored_rows, table

THERMAL, VISIBLE = np.random.default_rng(0).integers(80, 160, (2, 300, 400), np.uint8)
ANOMALY_SETTING = "metrics=[qabf,sd,anomaly_p10,anomaly_median]"


def record_changes(thermal, **options):
    """Return each retained trial's change to the thermal image."""
    inputs = []
    measure_anomaly_responses(lambda a, b: inputs.append(a) or a, thermal, VISIBLE, **options)
    return [image.astype(int) - thermal for image in inputs[1:]]


@pytest.mark.parametrize(
    ("fuse", "expected"),
    [
        (lambda a, b: a, 1),
        (lambda a, b: b, 0),
        (lambda a, b: 255 - a, -1),
        (lambda a, b: 0.3 * a / 255 + 0.7 * b / 255, 0.3),
        (lambda a, b: a.astype(np.uint16) * 257, 1),
        (lambda a, b: np.dstack([a, b, b]), 0.299),
        # A change of the global level is not contrast.
        (lambda a, b: b + np.uint8(a.max() - 159), 0),
    ],
)
def test_the_response_of_a_linear_fusion_is_its_thermal_gain(fuse, expected):
    responses = measure_anomaly_responses(fuse, THERMAL, VISIBLE)
    assert responses == pytest.approx([expected] * 6, abs=0.005)


def test_discs_have_both_signs_three_radii_and_a_soft_edge():
    changes = record_changes(THERMAL, trial_count=60)
    assert [change.max() + change.min() for change in changes] == [50, -50] * 30
    # The image's border cuts some discs, so the largest area of each type is the whole disc.
    areas = np.abs(changes).sum((1, 2)).reshape(10, 6).max(0) / 50
    assert np.sqrt(areas / np.pi) == pytest.approx([8, 8, 24, 24, 70, 70], rel=0.02)
    assert all(len(np.unique(change)) > 5 for change in changes)


def test_the_seed_determines_the_discs_and_more_trials_only_append():
    changes = record_changes(THERMAL, seed=3)
    np.testing.assert_array_equal(record_changes(THERMAL, seed=3, trial_count=9)[:6], changes)
    assert not np.array_equal(record_changes(THERMAL, seed=4), changes)


@pytest.mark.parametrize(("level", "expected"), [(225, [30, -50]), (226, [-50]), (29, [50])])
def test_trials_that_clipping_leaves_under_30_levels_are_discarded(level, expected):
    thermal = np.full_like(THERMAL, level)
    changes = record_changes(thermal)
    assert [change.max() + change.min() for change in changes] == expected * 3
    responses = measure_anomaly_responses(lambda a, b: a, thermal, VISIBLE)
    assert responses == pytest.approx([1] * len(changes))


def test_rgb_thermal_images_work_and_tiny_images_have_no_trials():
    responses = measure_anomaly_responses(lambda a, b: a, np.dstack([THERMAL] * 3), VISIBLE)
    assert responses == pytest.approx([1] * 6)
    assert measure_anomaly_responses(lambda a, b: a, THERMAL[:5, :5], VISIBLE).shape == (0,)


@pytest.mark.parametrize(
    ("fuse", "thermal", "trial_count", "message"),
    [
        (lambda a, b: a, THERMAL / 255, 6, "thermal must be uint8"),
        (lambda a, b: a, THERMAL, 0, "trial_count must be at least 1"),
        (lambda a, b: a[1:], THERMAL, 6, r"shape \(300, 400\); got \(299, 400\)"),
        (lambda a, b: a * 1.0, THERMAL, 6, "floats must lie in 0–1"),
    ],
)
def test_invalid_arguments_are_rejected(fuse, thermal, trial_count, message):
    with pytest.raises(InputError, match=message):
        measure_anomaly_responses(fuse, thermal, VISIBLE, trial_count=trial_count)


def test_the_module_imports_without_hydra_pyav_or_rasterio():
    code = "import sys, jaxfuse.evaluation.anomaly;"
    code += "sys.exit(bool({'hydra', 'omegaconf', 'av', 'rasterio'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_run_pools_the_trials_and_still_ranks_published_results(run, command, folders):
    words = "method=laplacian", "+compare={average:{}}", "--published", folders[1]
    assert run(ANOMALY_SETTING, *words, FIGURES).status == 0
    rows = {row["pair"]: row for row in stored_rows() if row["method"] == "laplacian"}
    expected = measure_anomaly_responses(
        lambda a, b: jaxfuse.fuse(a, b, method="laplacian"),
        *(read_image(directory / "one.png") for directory in folders),
        trial_count=18,
        seed=int(digest("one"), 16),
    )
    assert rows["one"]["anomaly_responses"] == pytest.approx(expected, abs=0.01)
    responses = [value for row in rows.values() for value in row["anomaly_responses"]]
    lines = {line["method"]: line for line in table("comparison")}
    for label, percent in (("p10", 10), ("median", 50)):
        column = f"folders Anomaly {label}"
        assert float(lines["laplacian"][column]) == pytest.approx(np.percentile(responses, percent))
        assert float(lines["average"][column]) == pytest.approx(0.5, abs=0.02)
        assert lines[folders[1].name][column] == lines["A unchanged"][column] == ""
    assert all(lines[name]["mean rank"] for name in ("laplacian", "average", folders[1].name))
    assert f"pooled over {len(responses)} trials" in Path("out/summary.md").read_text()
    outcome = command("report", "out", "report.sort=anomaly_p10", "report.figures=false")
    assert outcome.status == 0


def test_a_run_bounds_its_trials_and_reuses_them(command, write_pairs, monkeypatch):
    calls = []

    def record_call(fuse, thermal, visible, *, trial_count, seed):
        calls.append((seed, trial_count))
        return np.ones(trial_count)

    monkeypatch.setattr(work, "measure_anomaly_responses", record_call)
    directories = write_pairs(Path("a"), Path("b"), [str(index) for index in range(12)])

    def run_method(*words):
        calls.clear()
        common = "metrics=[anomaly_median]", "report.figures=false", "-o", "out"
        assert command("run", "--sources", *directories, *common, *words).status == 0
        return list(calls)

    fast_calls = run_method("method=average")
    assert [trial_count for _, trial_count in fast_calls] == [6] * 10
    assert run_method("method=average") == []
    slow_calls = run_method("method=l2", "dictionary.atoms=8", "dictionary.batches=1")
    assert len(slow_calls) == 3 and set(slow_calls) < set(fast_calls)
    assert run_method("method=wavelet", "data.thermal=false") == []


def test_scoring_a_file_rejects_the_anomaly_metrics(command, folders):
    paths = [directory / "one.png" for directory in (*folders, folders[0])]
    assert command("score", *paths, "--metric", "anomaly_p10").refused("use `jaxfuse run`")
