import json
from pathlib import Path

import cv2
import numpy as np
import pytest

import jaxfuse
from experiments import warped_pairs
from experiments.warped_pairs import RECIPES, Warped, error
from jaxfuse.errors import InputError
from jaxfuse.images.files import read_image, write_image
from jaxfuse.images.pairing import pair_collections
from jaxfuse.images.registration import matching
from jaxfuse.images.registration.views import shift
from jaxfuse.images.settings import Input
from jaxfuse.pipeline.rigs import folder_rigs
from jaxfuse.pipeline.shots import aligned, read_shot
from jaxfuse.scene import THERMAL_VIEW, generate_scene, thermal_camera

THERMAL, PHOTO, _ = generate_scene()
NARROW = thermal_camera(THERMAL)
QUICK = "method=average"


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def moved(image, across, down):
    matrix = shift(across, down)[:2]
    return cv2.warpAffine(image, matrix, image.shape[1::-1], borderMode=cv2.BORDER_REFLECT)


def write_folders(**pairs):
    for index, folder in enumerate(("ir", "vis")):
        Path(folder).mkdir(exist_ok=True)
        for name, pair in pairs.items():
            write_image(f"{folder}/{name}.png", pair[index])


def close(path, expected, levels):
    return np.abs(read_image(path) - 255 * expected)[90:-90, 110:-110].mean() < levels


@pytest.mark.parametrize(
    "thermal",
    [
        NARROW,
        255 - NARROW,
        NARROW * 1e-6 + 0.004,
        np.where(np.indices(NARROW.shape).sum(0) % 97 == 0, np.nan, NARROW),
        np.where(np.arange(400) < 3, -3e38, NARROW).astype("f4"),
        cv2.applyColorMap(NARROW, cv2.COLORMAP_INFERNO),
    ],
    ids=["plain", "black-hot", "radiance", "gaps", "marker", "palette"],
)
def test_the_values_do_not_matter(thermal):
    found = jaxfuse.align(thermal, PHOTO)
    assert error(Warped(NARROW, PHOTO, THERMAL_VIEW), found.homography) < 1
    assert 0.5 <= found.confidence <= 1


def test_a_photo_is_placed_on_itself_within_a_pixel():
    truth = np.array([[1.01, 0.01, -3], [0, 0.99, 2], [3e-5, 0, 1]])
    warped = cv2.warpPerspective(PHOTO, truth, (640, 480))
    assert error(Warped(PHOTO, warped, truth), jaxfuse.align(PHOTO, warped).homography) < 1


def test_the_other_way_round_gives_the_inverse():
    back = jaxfuse.align(PHOTO, NARROW).homography
    assert error(Warped(NARROW, PHOTO, THERMAL_VIEW), np.linalg.inv(back)) < 1


@pytest.mark.parametrize("number", [1, 3, 5, 7, 9])
def test_real_pairs(data, number):
    root = data / "unregistered/jiang"
    pair = [read_image(root / f"{folder}/{number}.png") for folder in ("ir", "vi")]
    case = Warped(*pair, np.loadtxt(root / f"homography/{number}.txt"))
    assert error(case, jaxfuse.align(*pair).homography) < 3
    assert aligned(read_shot([root / f"{x}/{number}.png" for x in ("ir", "vi")], Input())).placement


def test_warped_pairs_are_found_or_refused(data):
    random, errors = np.random.default_rng(1), []
    pairs = list(warped_pairs.registered(warped_pairs.TUNING, 8))
    for pair, recipe in zip(pairs, [*RECIPES.values()] * len(pairs), strict=False):
        case = warped_pairs.warp(pair, recipe, random)
        try:
            errors.append(error(case, jaxfuse.align(*case[:2]).homography))
        except InputError:
            errors.append(np.nan)
    assert np.nanmax(errors) < 10 and np.mean(np.less(errors, 5)) >= 0.75


@pytest.mark.parametrize(
    "thermal",
    [
        np.zeros((240, 320)),
        np.random.default_rng(0).normal(7000, 3, (240, 320)),
        np.add.outer(np.arange(240), np.zeros(320)),
        NARROW[::-1],
        NARROW[:9, :9],
        NARROW[:1],
    ],
    ids=["flat", "noise", "ramp", "mirrored", "tiny", "one row"],
)
def test_no_match_is_refused_with_the_remedies(thermal):
    with pytest.raises(InputError, match=r"no alignment was found.*align_to.*homography"):
        jaxfuse.fuse(thermal, PHOTO)


@pytest.mark.parametrize("noise", [0, 3])
def test_two_blank_frames_of_one_size_do_not_match(noise):
    with pytest.raises(InputError, match="no alignment was found"):
        jaxfuse.align(*np.random.default_rng(0).normal(100, noise, (2, 240, 320)))


def test_arrays_are_aligned_if_their_sizes_differ_or_on_request():
    def fuse(thermal, **options):
        return jaxfuse.fuse(thermal, PHOTO, method="average", **options)

    assert np.abs(fuse(NARROW) - fuse(NARROW, input_homography=THERMAL_VIEW)).mean() < 0.002
    apart = moved(THERMAL, 30, 0)
    np.testing.assert_array_equal(fuse(apart), fuse(apart, input_align=False))
    assert np.abs(fuse(apart, input_align=True) - fuse(THERMAL))[:, 40:-70].mean() < 0.002
    assert fuse(NARROW, input_align=True, input_align_to=1).shape[:2] == NARROW.shape
    with pytest.raises(InputError, match=r"input\.align=true"):
        fuse(NARROW, input_align=False)


@pytest.mark.parametrize(("across", "is_aligned"), [(0, False), (8, False), (20, True), (30, True)])
def test_files_of_equal_size_are_aligned_only_if_well_apart(command, across, is_aligned):
    write_folders(a=(thermal := moved(THERMAL, across, 0), PHOTO))
    files = "ir/a.png", "vis/a.png"
    outcome = command("fuse", *files, "-o", "o.png", QUICK)
    assert ("aligned" in outcome.out) == is_aligned
    assert close(
        "o.png", jaxfuse.fuse(THERMAL if is_aligned else thermal, PHOTO, method="average"), 0.6
    )
    assert "aligned" not in command("fuse", *files, "-o", "p.png", QUICK, "input.align=false").out

    # Each is scored as it was fused.
    def score(*words):
        return json.loads(command("score", *files, *words, "--json", "--metric", "qabf_a").out)

    assert score("p.png") == score("p.png", "input.align=false")
    assert (score("o.png") == score("o.png", "input.align=false")) != is_aligned


def test_registered_data_sets_stay_untouched(data):
    sets = [
        *(warped_pairs.TUNING | warped_pairs.REPORTING).values(),
        ("lytro/*-A.jpg", "lytro/*-B.jpg"),
        ("harvard/MRI_PET/PET", "harvard/MRI_PET/MRI"),
    ]
    for patterns in sets:
        pairs = pair_collections([data / pattern for pattern in patterns]).matched
        pairs = dict([*pairs.items()][:21])
        for name, rig in folder_rigs(pairs, Input()).items():
            assert rig.place(read_shot(pairs[name], Input())).placement is None, pairs[name]


def test_a_registered_folder_is_checked_once_and_never_searched(command, monkeypatch):
    write_folders(**{f"n{number}": (THERMAL, PHOTO) for number in range(5)})
    calls, support = [], matching.support
    monkeypatch.setattr(matching, "support", lambda *x: calls.append(1) or support(*x))
    monkeypatch.delattr(matching, "search")
    assert command("fuse", "ir", "vis", "-o", "o", QUICK).status == 0 and len(calls) == 2


def test_a_folder_shares_one_homography_and_its_blank_frame_takes_it(command):
    scenes = {f"n{seed}": generate_scene(seed) for seed in range(3)}
    pairs = {name: (thermal_camera(x.thermal), x.visible) for name, x in scenes.items()}
    write_folders(**pairs, night=(NARROW, PHOTO * 0), turned=(NARROW, PHOTO[::-1, ::-1]))
    outcome = command("fuse", "ir", "vis", "-o", "o", QUICK)
    assert outcome.status == 0 and "aligned 4 of 5" in outcome.out and "1 of 5" in outcome.out

    def truth(photo):
        return jaxfuse.fuse(NARROW, photo, method="average", input_homography=THERMAL_VIEW)

    assert close("o/night.png", truth(PHOTO * 0), 0.5)
    assert close("o/turned.png", truth(PHOTO)[::-1, ::-1], 0.5)
    assert "5 already done" in command("fuse", "ir", "vis", "-o", "o", QUICK).out


def test_a_folder_from_many_cameras_is_no_rig(command):
    shifts = {"a": (40, 0), "b": (-40, 20), "c": (0, -45)}
    write_folders(**{name: (moved(THERMAL, *by)[:, :600], PHOTO) for name, by in shifts.items()})
    write_folders(blank=(THERMAL[:, :600] * 0, PHOTO))
    outcome = command("fuse", "ir", "vis", "-o", "o", QUICK)
    assert "each by its own" in outcome.out and "blank: the sources differ" in outcome.err
    for name in shifts:
        assert close(f"o/{name}.png", jaxfuse.fuse(THERMAL, PHOTO, method="average"), 1.5)


def test_a_real_rig(data):
    root = data / "unregistered/rig"
    pairs = pair_collections([root / "thermal", root / "visual"]).matched
    rigs = folder_rigs(pairs, Input())
    placement = rigs["7"].place(read_shot(pairs["7"], Input())).placement
    assert placement is rigs["1"].placement
    for name in "134":
        images = [read_image(path) for path in pairs[name]]
        assert (
            error(Warped(*images, jaxfuse.align(*images).homography), placement.homographies[0])
            < 12
        )


def test_an_alignment_is_saved_checked_and_reused(command):
    write_folders(a=(NARROW, PHOTO), b=(NARROW * 0, PHOTO))
    assert command("align", "ir", "vis").status == 0
    assert command("align", "ir", "vis").refused("--overwrite")
    stored = json.loads(Path("alignment.json").read_text())
    assert error(Warped(NARROW, PHOTO, THERMAL_VIEW), np.array(stored["homography"][0])) < 1
    assert stored["version"] == 1 and read_image("alignment.png").shape[2] == 3

    words = "fuse", "ir/b.png", "vis/b.png", "-o", "o.png", QUICK, "--overwrite"
    assert command(*words).refused("no alignment was found")
    assert command(*words, "--alignment", "alignment.json").status == 0
    assert close(
        "o.png",
        jaxfuse.fuse(NARROW * 0, PHOTO, method="average", input_homography="alignment.json"),
        0.3,
    )
    write_image("vis/b.png", PHOTO[::2, ::2])
    assert command(*words, "--alignment", "alignment.json").refused("400×300, 640×480, not")
    for change, cause in (({"version": 2}, "upgrade"), ({"format": "other"}, "not a jaxfuse")):
        Path("other.json").write_text(json.dumps(stored | change))
        assert command(*words, "input.homography=other.json").refused(cause)
    assert command(*words, "--alignment", "gone.json").refused("gone.json: No such file")


def test_an_alignment_of_version_1_opens():
    stored = Input(homography=Path(__file__).parent / "stored/alignment-v1.json")
    assert stored.sizes == [[400, 300], [640, 480]] and stored.align_to == 2
    assert error(Warped(NARROW, PHOTO, THERMAL_VIEW), np.array(stored.homography[0])) < 1


def test_a_run_aligns_only_on_request(command):
    write_folders(a=(NARROW, PHOTO))
    words = "run", "--sources", "ir", "vis", QUICK, "metrics=[qabf]", "-o"
    assert "input.align=true" in command(*words, "plain").err
    assert command(*words, "out", "input.align=true").status == 0
    (picture,) = Path("out/fused").glob("average*/a.png")
    assert close(picture, jaxfuse.fuse(NARROW, PHOTO, method="average"), 0.3)


def test_homographies_can_be_swept(command):
    write_folders(a=(NARROW, PHOTO))
    swept = "input.homography=[[1,0,3],[0,1,2],[0,0,1]],[[1, 0, 9], [0, 1, 2], [0, 0, 1]]"
    words = "run", "-m", "--sources", "ir", "vis", QUICK, "metrics=[sd]", "-o", "out", swept
    assert command(*words).status == 0 and len(list(Path("out/fused").glob("average*"))) == 2


@pytest.mark.parametrize("shape", ["narrow", "diagonal"])
def test_what_the_thermal_view_leaves_out_does_not_raise_its_contrast(shape):
    raw, photo = THERMAL * 3.0 + 7000, PHOTO[..., 1]
    rows, columns = np.indices(raw.shape)
    seen = abs(rows - 0.75 * columns) < 90 if shape == "diagonal" else np.ones(raw.shape, bool)
    if shape == "narrow":
        wide = np.pad(photo, ((480, 480), (640, 640)), "symmetric")
        fused = jaxfuse.fuse(raw, wide, input_homography=shift(640, 480))[480:-480, 640:-640]
    else:
        fused = jaxfuse.fuse(np.where(seen, raw, np.nan), photo)
    ground = seen & (cv2.dilate(THERMAL, np.ones((15, 15))) < 150)
    changes, tolerance = [255 * x - photo for x in (fused, jaxfuse.fuse(raw, photo))], 2.5
    if shape == "narrow":
        # The widest bands follow the larger photo, so contrast is measured without them.
        changes, tolerance = [x - cv2.GaussianBlur(x, (0, 0), 8) for x in changes], 0.4
    added, usual = (abs(change)[ground].mean() for change in changes)
    assert added < usual + tolerance


def test_a_homography_that_shrinks_does_not_alias():
    stripes = np.resize(np.uint8([0, 255, 0]), (300, 300))
    fused = jaxfuse.fuse(
        stripes,
        np.zeros((50, 50)),
        method="average",
        input_homography=np.diag([1 / 6.1, 1 / 6.1, 1]),
    )
    assert np.ptp(fused[15:35, 15:35]) < 0.02 and fused[25, 25] == pytest.approx(1 / 6, abs=0.02)


@pytest.mark.parametrize("matrix", [THERMAL_VIEW, shift(12, -5), shift(0.5, 0)])
def test_a_transposed_homography_is_told(matrix):
    with pytest.raises(InputError, match="transposed"):
        jaxfuse.fuse(NARROW, PHOTO, method="average", input_homography=matrix.T)


def test_a_steep_view_is_not_taken_for_a_transposed_one():
    steep = np.array([[1, 2, 40], [0, 4, 10], [0, 0.02, 1]])
    assert (
        jaxfuse.fuse(NARROW, PHOTO, method="average", input_homography=steep).shape == PHOTO.shape
    )


@pytest.mark.parametrize(
    "words",
    [
        [f"input.homography={THERMAL_VIEW}"],
        [f"input.homography={THERMAL_VIEW!r}"],
        f"input.homography={THERMAL_VIEW}".split(),
        ["input.homography=[1.4 -0.085 50; 0.085 1.4 16; 0 0 1]"],
        ["input.homography=matrix.txt"],
    ],
)
def test_a_homography_may_be_pasted(command, words):
    write_folders(a=(NARROW, PHOTO))
    np.savetxt("matrix.txt", THERMAL_VIEW)
    assert command("fuse", "ir/a.png", "vis/a.png", "-o", "o.png", QUICK, *words).status == 0
    expected = jaxfuse.fuse(NARROW, PHOTO, method="average", input_homography=THERMAL_VIEW)
    np.testing.assert_allclose(read_image("o.png"), 255 * expected, atol=0.51)
