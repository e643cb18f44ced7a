import random
from pathlib import Path

import pytest

from jaxfuse.images.pairing import list_images, pair_by_name, pair_collections


def pair(*groups):
    paths = [[Path(f"{n}/{name}") for name in group.split()] for n, group in enumerate(groups)]
    matched, problems = pair_by_name(paths)
    return {name: " ".join(path.name for path in row) for name, row in matched.items()}, problems


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("1800i.bmp 1800v.bmp", "1800"),
        ("IR3.png VIS3.png 3.png", "3"),
        ("lytro-01-A.jpg lytro-01-B.jpg lytro-01-C.jpg", "lytro-01"),
        ("Street_ir.TIF street_vis.jpg", "Street"),
        ("carIR.png car-RGB.png", "car"),
        ("thermal_007.png visible_7.png", "007"),
        ("DJI_0001_T.JPG DJI_0001_W.JPG", "DJI_0001"),
        ("00004N.png 00004N.jpg", "00004N"),
        ("caf\u00e9_ir.png cafe\u0301_vi.png", "caf\u00e9"),
        ("夜1_ir.png 夜1_vis.png", "夜1"),
        ("ir.png vis.png", "ir"),
    ],
)
def test_the_usual_markers(names, expected):
    assert pair(*names.split()) == ({expected: names}, [])


@pytest.mark.parametrize(
    ("first", "second"),
    [("wall_W", "wall_E"), ("pan_-10", "pan_10"), ("x_ir", "x_vis"), ("a-1", "a_1"), ("5i", "5v")],
)
def test_leftovers_beside_equal_names_are_not_guessed_at(first, second):
    matched, problems = pair(f"y.png {first}.png", f"y.png {second}.png")
    assert list(matched) == ["y"] and len(problems) == 2


@pytest.mark.parametrize("stray", ["calib_t", "calib_ir", "a_1", "readme"])
@pytest.mark.parametrize("count", [1, 3])
def test_a_stray_is_listed_and_spoils_nothing(stray, count):
    first, second = (" ".join(f"{1800 + n}{mark}.png" for n in range(count)) for mark in "iv")
    matched, problems = pair(f"{first} {stray}.png", second)
    assert len(matched) == count and problems == [f"no partner for 0/{stray}.png"]


def test_one_convention_holds_for_the_whole_folder():
    matched, problems = pair("pet_ir.png car_ir.png 1i.png", "pet_vis.png car_vis.png 1v.png")
    assert list(matched) == ["car", "pet"] and len(problems) == 2


@pytest.mark.parametrize(
    ("files", "patterns"),
    [
        ("DJI_1638_%_T.JPG DJI_1639_%_Z.JPG", "DJI_*_{name}_T.JPG DJI_*_{name}_[WZ].*"),
        ("%/heat.png %/photo.png", "{name}/heat.png {name}/photo.png"),
        ("a/b/left%.png c/%.png", "a/**/left{name}.png c"),
    ],
)
def test_a_pattern_marks_the_name(tmp_path, files, patterns):
    names = ["0003", "0010"]
    paths = {n: tuple(tmp_path / file.replace("%", n) for file in files.split()) for n in names}
    for path in sum(paths.values(), ()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert pair_collections([tmp_path / pattern for pattern in patterns.split()]) == (paths, [])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("1_12.png", "11_2.png"),
        ("1.05.png", "1.5.png"),
        ("10.png", "100.png"),
        ("00004N.png", "00004D.png"),
        ("taxi.png", "taxv.png"),
        ("chair.png", "cha.png"),
        ("夜1.png", "昼1.png"),
        ("x_a.png x_b.png", "x_c.png x_d.png"),
        ("1a.png 2b.png", "2c.png"),
        ("seq1_001.png seq1_002.png", "seq2_001.png seq2_002.png"),
    ],
)
def test_different_names_are_never_paired(first, second):
    matched, problems = pair(first, second)
    assert not matched and problems


def test_unmatched_and_ambiguous_names_are_reported():
    matched, problems = pair("1.png 2.png 2.jpg 3.png", "1.png 2.png 4.png")
    assert list(matched) == ["1"]
    assert [line.split()[0] for line in problems] == ["ambiguous", "no", "no"]
    assert "3.png" in problems[1] and "4.png" in problems[2]


def test_order_and_gaps_do_not_matter():
    shuffle = random.Random(0)
    for _ in range(20):
        a, b = shuffle.sample(range(120), 60), shuffle.sample(range(120), 60)
        matched, problems = pair(
            *(" ".join(f"{m}{n}.png" for n in s) for m, s in zip("iv", (a, b), strict=True))
        )
        assert list(matched.values()) == [f"i{n}.png v{n}.png" for n in sorted({*a} & {*b})]
        assert len(problems) == len({*a} ^ {*b})


def test_listing_ignores_strays_and_takes_folder_names_literally(tmp_path):
    folder = tmp_path / "set [1]"
    (folder / "sub.png").mkdir(parents=True)
    for name in ("a10.PNG", "a2.jpg", "b1.tif", "Thumbs.db", "._a2.jpg", "notes.txt"):
        (folder / name).touch()
    assert [path.name for path in list_images(folder)] == ["a2.jpg", "a10.PNG", "b1.tif"]
    assert [path.name for path in list_images(folder / "a*")] == ["a2.jpg", "a10.PNG"]
    assert list_images(tmp_path / "nowhere") == []


@pytest.mark.parametrize(
    ("patterns", "count"),
    [
        ("TNO*/*/*/thermal/* TNO*/*/*/visual/*", 32),
        ("tno21/IR* tno21/VIS*", 21),
        ("roadscene/cropinfrared roadscene/crop_LR_visible", 20),
        ("vifb/input/IR vifb/input/VI vifb/fused_images/*_LP_SR.jpg", 21),
        ("lytro/*-A.jpg lytro/*-B.jpg", 5),
        ("lytro/triple/*A.jpg lytro/triple/*B.jpg lytro/triple/*C.jpg", 1),
        ("harvard/MRI_PET/PET harvard/MRI_PET/MRI", 3),
    ],
)
def test_real_data_sets(data, patterns, count):
    matched, problems = pair_collections([data / pattern for pattern in patterns.split()])
    assert (len(matched), problems) == (count, [])
    assert all(name in path.stem for name, paths in matched.items() for path in paths)


@pytest.mark.parametrize("letter", "ZWV")
def test_one_shots_time_stamps_may_differ_a_little(letter):
    thermal = "DJI_20250101121659_0003_T.JPG DJI_20250101121702_0004_T.JPG"
    photos = f"DJI_20250101121700_0003_{letter}.JPG DJI_20250101150000_0004_{letter}.JPG"
    matched, problems = pair(thermal, photos)
    assert list(matched) == ["DJI_20250101121659_0003"] and len(problems) == 2


def test_time_stamps_that_are_the_names_must_be_equal():
    first, second = (
        "cam1_20250101_120000_ir.png cam1_20250101_120001_ir.png",
        "cam1_20250101_120001_vis.png cam1_20250101_120002_vis.png",
    )
    assert list(pair(first, second)[0]) == ["cam1_20250101_120001"]
