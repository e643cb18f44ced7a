import json
from pathlib import Path

import numpy as np
import pytest

from jaxfuse import metrics
from jaxfuse.cli import main
from jaxfuse.images.files import read_image, write_image

random = np.random.default_rng(0)
GREY = random.integers(0, 256, (48, 64), np.uint8)
RGB, FUSED = random.integers(0, 256, (2, 48, 64, 3), np.uint8)
# Spares a search for the alignment of noise.
AS_THEY_ARE = " input.align=false"


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder, marker, image in (("a", "i", GREY), ("b", "v", RGB), ("f", "", FUSED)):
        Path(folder).mkdir()
        for number in (1, 2):
            write_image(f"{folder}/{number}{marker}.png", image // number)


def score(arguments, capsys, status=0):
    assert main(["score", *arguments.split(), "--json"]) == status
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("channels", ["luma", "mean"])
def test_one_triple_gives_each_metric(channels, capsys):
    expected = metrics.Scorer(GREY, RGB, channels=channels).score(FUSED)
    assert score(f"a/1i.png b/1v.png f/1.png --channels {channels}", capsys) == expected


@pytest.mark.parametrize("channels", ["luma", "mean"])
def test_raw_and_deep_files_score_as_their_pictures(channels, capsys):
    levels = GREY.copy()
    levels[0, :4] = 0, 0, 255, 255
    write_image("raw.tif", levels + np.float32(273.15))
    write_image("b.png", RGB * np.uint16(257))
    write_image("f.tif", FUSED / np.float32(255))
    expected = metrics.Scorer(levels, RGB, channels=channels).score(FUSED)
    assert score(f"raw.tif b.png f.tif --channels {channels}", capsys) == pytest.approx(expected)


def test_folders_are_scored_by_name_past_a_bad_file(capsys):
    rows = score("a b f", capsys)
    assert rows["2"] == score("a/2i.png b/2v.png f/2.png", capsys) != rows["1"]
    assert main(["score", "a", "b", "f"]) == 0
    mean = (rows["1"]["qabf"] + rows["2"]["qabf"]) / 2
    assert f"{mean:.4f}" in capsys.readouterr().out.splitlines()[-1]
    Path("f/1.png").write_bytes(b"")
    assert score("a b f", capsys, status=1) == {"2": rows["2"]}


def test_unequal_sizes_are_named(capsys):
    write_image("small.png", GREY[:20])
    assert main(["score", "a/1i.png", "b/1v.png", "small.png"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "64×48" in line and "small.png is 64×20" in line


def test_a_convention_is_followed_and_named(command, capsys):
    expected = metrics.Scorer(GREY, RGB, "mean", convention="vifb").score(FUSED)
    assert score("a/1i.png b/1v.png f/1.png --convention vifb" + AS_THEY_ARE, capsys) == expected
    for paths in (["a/1i.png", "b/1v.png", "f/1.png"], ["a", "b", "f"]):
        named = command("score", *paths, AS_THEY_ARE.strip(), "--convention", "cddfuse").out
        assert named.splitlines()[0] == "Scores follow CDDFuse's conventions."
        assert "conventions" not in command("score", *paths, AS_THEY_ARE.strip()).out


def test_a_truth_adds_its_two_scores(capsys):
    expected = metrics.Scorer(GREY, RGB, truth=RGB).score(FUSED)
    assert list(expected) == [*metrics.METRICS.usual, "truth_psnr", "truth_ssim"]
    assert score("a/1i.png b/1v.png f/1.png --truth b/1v.png" + AS_THEY_ARE, capsys) == expected
    Path("t").mkdir()
    write_image("t/1.png", RGB)
    assert score("a b f --truth t" + AS_THEY_ARE, capsys, status=1) == {"1": expected}


def test_three_sources_get_the_usual_metrics_that_allow_them(capsys):
    Path("c").mkdir()
    for number in (1, 2):
        write_image(f"c/{number}.png", GREY[::-1] // number)
    found = score("a/1i.png b/1v.png c/1.png f/1.png", capsys)
    assert set(metrics.METRICS.usual) - set(found) == {"qabf_a", "qabf_b", "scd"}
    assert found == metrics.Scorer(GREY, RGB, more=[GREY[::-1]]).score(FUSED)
    assert score("a b c f" + AS_THEY_ARE, capsys)["1"] == found


def test_frames_get_flicker_unless_the_one_before_is_missing(command, capsys):
    for number in (3, 4, 5):
        for name, image in ((f"a/{number}i", GREY), (f"b/{number}v", RGB)):
            write_image(f"{name}.png", image)
        write_image(f"f/{number}.png", FUSED // 2 + number**2)
    rows = score("a b f --sequence" + AS_THEY_ARE, capsys)
    assert list(rows["1"]) == list(metrics.METRICS.usual)
    assert [rows[name]["flicker"] for name in "45"] == pytest.approx([7, 9])
    mean = np.mean([rows[name]["flicker"] for name in "2345"])
    lines = command(
        "score", "a", "b", "f", "--metric", "flicker", AS_THEY_ARE.strip()
    ).out.splitlines()
    assert (lines[1].split()[-1], lines[-1].split()[-1]) == ("–", f"{mean:.4f}")
    Path("f/3.png").write_bytes(b"")
    rows = score("a b f --metric flicker" + AS_THEY_ARE, capsys, status=1)
    assert [name for name, row in rows.items() if row] == ["2", "5"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("a b f --metric truth_psnr", "truth_psnr needs a ground truth"),
        ("a b a f --metric scd", "scd is defined for two sources, not 3"),
        ("a/1i.png b/1v.png f/1.png --sequence", "flicker needs folders"),
        ("a/1* b/1* f/1* --sequence", "at least two frames"),
        ("a b f --truth f/1.png", "not a folder"),
        ("a/1i.png b/1v.png f/1.png --truth f", "not a file"),
        ("a/1i.png b/1v.png f/1.png --truth none.png", "none.png"),
        ("a b f --convention mine", "mine"),
        ("f/1.png", "two or more sources"),
    ],
)
def test_what_cannot_be_scored_is_refused_in_one_line(command, words, cause):
    outcome = command("score", *words.split())
    assert outcome.refused(cause), outcome


def test_three_sources_that_need_aligning(data, capsys):
    slices = sorted((data / "stacks/breathing").iterdir())[::2]
    for number, path in enumerate(slices):
        write_image(f"{number}.png", read_image(path)[::4, ::4])
    assert main(["fuse", "0.png", "1.png", "2.png", "-o", "sharp.png", "method=average"]) == 0
    assert "aligned" in capsys.readouterr().out
    words = "0.png 1.png 2.png sharp.png --metric cc"
    assert score(words, capsys)["cc"] > score(words + AS_THEY_ARE, capsys)["cc"]
