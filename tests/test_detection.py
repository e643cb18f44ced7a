import contextlib
import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from jaxfuse import FusionWarning, InputError
from jaxfuse.images.files import write_image
from jaxfuse.pipeline.detection import detr
from jaxfuse.pipeline.detection.detectors import detect
from jaxfuse.pipeline.detection.labels import find_people, read_boxes
from jaxfuse.pipeline.detection.precision import average_precision, difference_interval, match
from jaxfuse.settings.run import Data, Detection
from tests.test_run import stamps, stored_rows, table

STAND_IN = "detection.detector=tests.plugins.bright_spots"
PERSON, ELSEWHERE = [0, 0, 100, 100], [200, 200, 300, 300]


def coco(scenes):
    """AP and AP50 by pycocotools, of scenes given as (boxes, scores, people)."""

    def note(image, box):
        size = (box[2:] - box[:2]).tolist()
        bbox = [*box[:2].tolist(), *size]
        return {"image_id": image, "category_id": 1, "bbox": bbox, "area": np.prod(size)}

    people = [note(n, box) for n, scene in enumerate(scenes) for box in scene[2]]
    found = [
        note(n, box) | {"score": score}
        for n, (boxes, scores, _) in enumerate(scenes)
        for box, score in zip(boxes, scores, strict=True)
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {
            "info": {},
            "images": [{"id": n} for n in range(len(scenes))],
            "categories": [{"id": 1}],
            "annotations": [one | {"id": n, "iscrowd": 0} for n, one in enumerate(people, 1)],
        }
        truth.createIndex()
        judge = COCOeval(truth, truth.loadRes(found), "bbox")
        judge.evaluate()
        judge.accumulate()
        judge.summarize()
    return judge.stats[:2]


def random_scene(rng, detections, *, coarse=False):
    """A crowd, and near misses of it. Coarse numbers make ties of overlaps and of scores."""
    corners = rng.uniform(0, 8, (5, 2))
    crowd = np.hstack([corners, corners + rng.uniform(8, 12, (5, 2))])
    boxes = crowd[rng.integers(5, size=detections)] + rng.normal(0, 0.8, (detections, 4))
    scores, people = rng.random(detections), crowd[: rng.integers(6)]
    return (boxes.round(), scores.round(1), people.round()) if coarse else (boxes, scores, people)


@pytest.mark.parametrize("coarse", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_average_precision_agrees_with_pycocotools(seed, coarse):
    rng = np.random.default_rng(seed)
    scenes = [random_scene(rng, count, coarse=coarse) for count in (0, 1, 3, 5, 8, 8, 20, 130)]
    ours = average_precision([match(*scene) for scene in scenes])[0]
    assert ours == pytest.approx(coco(scenes), abs=1e-12)
    assert 0 < ours[0] < ours[1] < 1


def test_a_resample_scores_as_its_copied_pictures_do():
    rng = np.random.default_rng(0)
    scenes = [random_scene(rng, count) for count in range(10)]
    draws = rng.integers(10, size=(8, 10))
    counts = np.array([np.bincount(draw, minlength=10) for draw in draws])
    expected = np.array([coco([scenes[n] for n in draw]) for draw in draws])
    ours = average_precision([match(*scene) for scene in scenes], counts)
    assert ours == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    ("boxes", "people", "expected"),
    [
        ([PERSON], [PERSON], (1, 1)),
        ([PERSON, PERSON, ELSEWHERE], [PERSON], (1, 1)),
        ([ELSEWHERE, PERSON], [PERSON], (0.5, 0.5)),
        ([PERSON, PERSON], [PERSON, ELSEWHERE], (51 / 101, 51 / 101)),
        ([[0, 0, 100, 72]], [PERSON], (0.5, 1)),
        ([[0, 0, 100, 50]], [PERSON], (0.1, 1)),
        ([ELSEWHERE], [PERSON], (0, 0)),
        ([], [PERSON], (0, 0)),
        ([PERSON], [], (np.nan, np.nan)),
    ],
)
def test_closed_forms(boxes, people, expected):
    found = average_precision([match(boxes, -np.arange(len(boxes)), people)])[0]
    assert found == pytest.approx(expected, nan_ok=True)


def test_the_interval_is_paired_seeded_and_as_wide_as_a_binomial():
    hit, miss = match([PERSON], [1], [PERSON]), match([], [], [PERSON])
    half, every = [hit, miss] * 50, [hit] * 100
    assert not difference_interval(half, half, 200).any()
    # AP is then the share of pictures hit, whose 95% range is 40 to 60 of 100.
    interval = difference_interval(every, half, 1000)
    assert interval == pytest.approx(np.array([[0.4, 0.6]] * 2), abs=0.02)
    assert np.array_equal(interval, difference_interval(every, half, 1000))


@pytest.mark.parametrize(
    "text",
    [
        "0 0.5 0.25 0.5 0.25",
        "\ufeff0 0.5 0.25 0.5 0.25\r\n\r\n \r\n",
        "\n  0\t.5\t0.25  5e-1 0.25 \r1 0.1 0.1 0.1 0.1",
        "0.0 0.5 0.25 0.5 0.25 0.87\n0 0.5 0.25 0.5 0.25\n",
        "0 0.25 0.125 0.75 0.2 0.5 0.375",
        "0 0.25 0.125 0.75 0.125 0.75 0.375 0.25 0.375 0.99",
    ],
)
def test_labels_as_people_save_them(tmp_path, text):
    (tmp_path / "a.txt").write_bytes(text.encode())
    assert read_boxes(tmp_path / "a.txt", 0) == [(0.25, 0.125, 0.75, 0.375)]


@pytest.mark.parametrize(
    "line",
    [
        *("0 0.5 0.5 0.2", "person 0.5 0.5 0.2 0.2", "0 0,5 0,5 0,2 0,2", "0 320 240 20 60"),
        *("0.5 0.5 0.2 0.2 0.9", "0 0.5 nan 0.2 0.2", "0 0.5 0.5 -0.2 0.2", "inf 0 0 0 0"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line):
    (tmp_path / "a.txt").write_text(f"0 0.5 0.5 0.2 0.2\n\n{line}")
    with pytest.raises(InputError, match=rf"a\.txt, line 3: expected .* not '{line}'"):
        read_boxes(tmp_path / "a.txt", 0)


def test_labels_pair_by_name_and_a_missing_file_means_nobody(tmp_path):
    pairs = {n: (Path(f"IR{n}.png"), Path(f"VIS{n}.png")) for n in "123"}

    def count(person=0):
        data = Data(root=str(tmp_path), a="a", b="b", labels=".", person=person)
        return [len(boxes) for boxes in find_people(data, pairs).values()]

    (tmp_path / "classes.txt").write_text("person\ncar\n")
    with pytest.raises(InputError, match="is named after a pair"):
        count()
    (tmp_path / "1.txt").write_text("")
    (tmp_path / "3.TXT").write_text("0 .5 .5 .1 .1\n2 .5 .5 .1 .1\n2 .2 .2 .1 .1\n")
    assert (count(), count(person=2)) == ([0, 0, 1], [0, 0, 2])
    with pytest.raises(InputError, match="no box of class 1"):
        count(person=1)
    (tmp_path / "two.txt").write_text("")
    with pytest.warns(FusionWarning, match=r"two\.txt fits no pair, while 2 has no labels"):
        count()


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535), ("f4", 1)])
@pytest.mark.parametrize("channels", [(), (3,)])
def test_a_detector_sees_8_bit_rgb_whatever_the_picture(dtype, white, channels):
    picture = np.full((20, 40, *channels), 0.3 * white, dtype)
    picture[5:10, 10:30] = 0.5 * white
    found = detect(Detection("tests.plugins.bright_spots"), picture, [(0.25, 0.25, 0.75, 0.5)])
    assert found["boxes"] == found["people"] == [[10, 5, 30, 10]]


@pytest.mark.parametrize(
    "found", [None, ([PERSON], []), ([PERSON], [np.nan]), ([[50, 50, 10, 20]], [1]), (PERSON, [1])]
)
def test_what_a_detector_returns_is_checked(monkeypatch, found):
    monkeypatch.setattr("tests.plugins.bright_spots", lambda picture: found)
    with pytest.raises(InputError, match=r"must return \(boxes, scores\)"):
        detect(Detection("tests.plugins.bright_spots"), np.zeros((9, 9), np.uint8), [])


@pytest.mark.parametrize(
    ("shape", "resized"),
    [((480, 640), (560, 746)), ((1280, 1024), (700, 560)), ((100, 300), (300, 900))],
)
def test_detrs_input(shape, resized):
    pixels = detr.network_input(np.full((*shape, 3), [255, 0, 0], np.uint8))
    assert (pixels.shape, pixels.dtype) == ((3, *resized), np.float32)
    assert pixels[:, 0, 0] == pytest.approx([2.2489, -2.0357, -1.8044], abs=1e-4)


@pytest.fixture
def run(command, monkeypatch):
    """Two data sets of four pairs, each pair with one warm person.

    In `msrs_tune` the photo is black in two pairs, where the average is too dim for the stand-in.
    """
    for name, dark in (("msrs_tune", 2), ("llvip_report", 0)):
        root = Path("people", name)
        for folder in ("ir", "vi", "labels"):
            (root / folder).mkdir(parents=True)
        for n in range(4):
            thermal = np.zeros((70, 83), np.uint8)
            thermal[14:42, 10 * n : 10 * n + 20] = 180
            write_image(root / f"ir/{n}.png", thermal)
            write_image(root / f"vi/{n}.png", np.full_like(thermal, 0 if n < dark else 60))
            (root / f"labels/{n}.txt").write_text(f"0 {(10 * n + 10) / 83} 0.4 {20 / 83} 0.4\n")
    common = "data=msrs_tune", "data.root=.", "method=average", "metrics=[sd]", "-o", "out"
    common += ("report.figures=false",)
    return lambda *words: command("run", "-m", *common, "report.resamples=200", *words)


def column(name):
    return [float(row[name]) if row[name] else None for row in table("detection")]


def averages():
    """The AP of each job's fusion, from the earliest to the latest."""
    return [float(row["AP"]) for row in table("detection") if row["method"] == "average"]


def test_every_contender_of_several_data_sets_is_judged(run, command, monkeypatch):
    published = "data.published=people/msrs_tune"
    outcome = run(STAND_IN, "data=msrs_tune,llvip_report", published)
    assert outcome.status == 0, outcome.err
    assert "AP50" in outcome.out
    lines = {(row["data"], row["method"]): row for row in table("detection")}
    names = "average", "ir", "vi", "infrared unchanged", "visible unchanged"
    for data, average in (("msrs_tune", 51 / 101), ("llvip_report", 1)):
        expected = np.array([average, 1, 0, 1, 0])
        ours = [lines[data, name] for name in names]
        assert [float(row["AP"]) for row in ours] == pytest.approx(expected)
        differences = [float(row["AP50 difference"]) for row in ours[1:]]
        assert differences == pytest.approx(expected[1:] - average)
        assert [row["AP mark"] == "best" for row in ours] == [average == 1, True, *[False] * 3]
        assert {(row["pairs"], row["people"]) for row in ours} == {("4", "4")}
    gain = lines["msrs_tune", "ir"]
    assert float(gain["AP difference low"]) < 0.3 < 0.7 < float(gain["AP difference high"])

    made = {path: path.read_bytes() for path in Path("out").glob("detection.*")}
    for path in made:
        path.unlink()
    monkeypatch.delattr("tests.plugins.bright_spots")
    Path("people").rename("gone")
    assert command("report", "out").status == 0
    assert [path.read_bytes() for path in made] == list(made.values())
    assert len(made) == 3


def test_detection_is_opt_in_and_leaves_no_old_table(run):
    run(STAND_IN)
    assert run().status == 0
    assert not list(Path("out").glob("detection.*"))
    assert sum("detection" in row for row in stored_rows()) == len(stored_rows()) / 2


def test_shards_and_missing_pairs(run):
    assert run(STAND_IN, "shards=2", "shard=0").status == 1
    assert (column("pairs"), column("missing")) == ([2] * 3, [2] * 3)
    assert run(STAND_IN, "shards=2", "shard=1").status == 0
    assert column("AP") == pytest.approx([51 / 101, 1, 0])

    Path("theirs/lucky").mkdir(parents=True)
    Path("theirs/lucky/3.png").write_bytes(Path("people/msrs_tune/ir/3.png").read_bytes())
    assert run(STAND_IN, "data.published=theirs").status == 1
    lucky = next(row for row in table("detection") if row["method"] == "lucky")
    assert (lucky["missing"], lucky["AP"], lucky["AP difference"]) == ("3", "1", "0")
    assert not lucky.get("AP mark")
    assert "lucky has no fused image for 0" in Path("out/detection.md").read_text()


def test_changed_labels_options_or_weights_are_judged_again(run, monkeypatch):
    run(STAND_IN)
    before = stamps()
    run(STAND_IN)
    assert stamps() == before
    Path("people/msrs_tune/labels/0.txt").unlink()
    run(STAND_IN)
    assert len(stamps()) == len(before) + 3
    assert column("AP")[0] == pytest.approx(67 / 101)
    run(STAND_IN, "+detection.options.least=200,50")
    assert averages()[-2] == 0 < averages()[-1]

    monkeypatch.setattr(sys, "path", sys.path.copy())
    source = "import json\ndef find(picture, weights):\n    return json.load(open(weights))\n"
    Path("my_detector.py").write_text(source)
    scores = []
    for boxes in ([[10, 14, 30, 42]], []):
        Path("w.json").write_text(json.dumps([boxes, [1] * len(boxes)]))
        assert not run("detection.detector=my_detector.find", "+detection.options.weights=w.json")[
            0
        ]
        scores.append(averages()[-1])
    assert scores[0] > scores[1] == 0
    monkeypatch.setattr("my_detector.find", lambda picture, weights: ([[10, 14, 30, 42]], [1]))
    run("detection.detector=my_detector.find", "+detection.options.weights=w.json")
    assert averages()[-1] == scores[0]


def test_mistakes_are_refused_before_any_work(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert run("detection.detector=detr").refused("pip install '.[detect]'")
    assert run("detection.detector=yolo").refused("detr or module.function")
    assert run("detection.detector=tests.plugins.absent").refused("absent")
    assert run(STAND_IN, "+detection.options.lest=1").refused("lest")
    assert run(STAND_IN, "data.labels=null").refused("set data.labels")
    assert run(STAND_IN, "data.labels=nowhere").refused("nowhere is not a folder")
    Path("people/llvip_report/labels/2.txt").write_text("0 0.5 0.5\n")
    assert run(STAND_IN, "data=msrs_tune,llvip_report").refused("2.txt, line 1")
    assert not Path("out").exists()
