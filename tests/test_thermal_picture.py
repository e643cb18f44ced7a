"""What the default method promises about its picture, through `jaxfuse.fuse`, in 8-bit levels."""

import itertools

import cv2
import numpy as np
import pytest
from scipy import ndimage

import jaxfuse
from experiments.inputs import VIFB, read_pairs
from jaxfuse.images.colour import brightness
from jaxfuse.images.files import read_image
from jaxfuse.metrics import target
from jaxfuse.pipeline import stages
from jaxfuse.pipeline.shots import aligned, read_shot
from jaxfuse.settings.fusion import Fusion

Y, X = np.mgrid[:240, :320]
DISC = np.hypot(X - 160, Y - 120) < 30


def blur(image, sigma):
    return cv2.GaussianBlur(image, (0, 0), sigma)


def noise(sigma, shape=X.shape, seed=0):
    return np.random.default_rng(seed).normal(0, sigma, shape)


PHOTO = (150 + blur(noise(120), 2)).astype("u1")
COUNTS = 7000 + 300.0 * DISC + noise(3, seed=1)


def fuse(*sources, **options):
    return 255 * jaxfuse.fuse(*sources, **options)


def contrast(picture, body=DISC):
    distance = ndimage.distance_transform_edt(~body)
    return picture[body].mean() - picture[(distance > 3) & (distance < 20)].mean()


def painted(image, where, value):
    result = np.array(image, float)
    result[where] = value
    return result


@pytest.fixture(scope="module")
def pairs(data):
    """By day and night, from three cameras."""
    patterns = {
        ("people/msrs_tune/ir/*", "people/msrs_tune/vi/*"): 30,
        ("tno21/IR*", "tno21/VIS*"): 10,
        ("roadscene/cropinfrared/*", "roadscene/crop_LR_visible/*"): 10,
    }
    return [pair for names, step in patterns.items() for pair in read_pairs(data, names)[::step]]


@pytest.fixture(scope="module")
def scenes(pairs):
    """Each real pair in raw counts, with a warm figure that the photo does not show."""
    random, made = np.random.default_rng(0), []
    for thermal, photo in pairs:
        y, x = np.indices(thermal.shape) / len(thermal)
        across, down = random.uniform(0.75, 1.0), random.uniform(0.6, 0.8)
        body = np.hypot((x - across) / 0.025, (y - down) / 0.07) < 1
        low, high = np.percentile(thermal, [3, 97])
        warm = painted(thermal, body, high + 0.8 * (high - low))
        made.append((7000 + 4 * warm + random.normal(0, 1, body.shape), photo, body))
    return made


UNITS = {
    "kelvin": lambda counts: (counts * 0.04).astype("f4"),
    "celsius": lambda counts: counts * 0.04 - 273.15,
    "radiance": lambda counts: counts * 6e-7,
    "uint16": lambda counts: counts.round().astype("u2"),
    "int16 below zero": lambda counts: (counts - 9000).round().astype("i2"),
    "faint uint8": lambda counts: (
        (120 + 60 * (counts - 7000) / np.ptp(counts)).round().astype("u1")
    ),
}
CLUTTER = {
    "hot corner": lambda counts: painted(counts, np.s_[:30, :30], 60000),
    "engine": lambda counts: painted(counts, np.s_[20:70, 20:90], 15000 + noise(800, (50, 70))),
    "zero border": lambda counts: painted(counts, np.s_[:, : counts.shape[1] // 6], 0),
    "zero columns": lambda counts: painted(counts, np.s_[:, :6], 0),
    "dead pixels": lambda counts: painted(counts, np.s_[5::41, 7::37], 65535),
    "marker": lambda counts: painted(counts, np.s_[:9], -3.4e38),
    "gap": lambda counts: painted(counts, np.s_[:40], np.nan),
}


@pytest.mark.parametrize("change", [*UNITS, *CLUTTER])
def test_a_target_shows_in_any_units_and_any_company(scenes, change):
    for counts, photo, body in [(COUNTS, PHOTO, DISC), *scenes]:
        plain, changed = (
            contrast(fuse(thermal, photo), body)
            for thermal in (counts, (UNITS | CLUTTER)[change](counts))
        )
        assert changed == pytest.approx(plain, rel=0.15)
        assert abs(plain) > 25


@pytest.mark.parametrize(
    "thermal",
    [
        (140 + 15 * DISC).astype("u1"),
        20 + 40.0 * DISC,
        (295 + 10.0 * DISC) * (X > 60),
        0.004 + 0.001 * DISC,
        painted(COUNTS, np.s_[:30, :30], 12000),
        COUNTS * (np.abs(X - 160) < 70) * (np.abs(Y - 120) < 70),
        painted(COUNTS, np.s_[:60], 5000 + noise(3, (60, 320))),
    ],
)
def test_a_disc_shows_alike_on_a_photo_that_keeps_its_brightness(thermal):
    fused = fuse(thermal, PHOTO)
    assert contrast(fused) > 40
    assert contrast(fused) == pytest.approx(contrast(fuse(COUNTS, PHOTO)), rel=0.15)
    assert np.median(fused) == pytest.approx(150, abs=3)


def test_the_hand_under_the_bag_shows(data):
    thermal, photo = (read_image(data / f"cameras/hidden_hand_{n}") for n in ("ir.png", "vis.jpg"))
    hand = thermal.mean(2) > 150
    hand[:, :200] = False
    assert contrast(fuse(thermal, photo).mean(2) - photo.mean(2), hand) > 25


def test_zero_columns_change_nothing_else_in_a_raw_frame(data):
    raw, photo = (read_image(data / f"formats/seals_{n}") for n in ("ir_u16.PNG", "vis.jpg"))
    cut = raw.copy()
    cut[:, :6] = 0
    assert np.abs(fuse(cut, photo) - fuse(raw, photo))[:, 40:].mean() < 1


@pytest.mark.parametrize(
    "blank",
    [
        7000 + noise(3),
        20 + blur(noise(0.1), 1),
        cv2.resize(noise(1, (60, 80)), (320, 240), interpolation=cv2.INTER_CUBIC),
        (128 + noise(20)).clip(0, 255).astype("u1"),
        (140 + (noise(1) > 2)).astype("u1"),
        np.full(X.shape, 293.15),
    ],
)
@pytest.mark.parametrize("photo", [PHOTO, PHOTO // 10], ids=["day", "night"])
def test_noise_is_not_raised_into_targets(blank, photo):
    assert np.abs(fuse(blank, photo) - photo).max() < 10


@pytest.mark.parametrize("ground", [0, 40, 120, 200])
def test_a_target_shows_on_any_ground_unclipped_and_without_a_halo(ground):
    fused = fuse(COUNTS, np.full(X.shape, ground, "u1"))
    assert contrast(fused) > 40
    assert fused[ndimage.binary_erosion(DISC, iterations=3)].max() < 253
    assert np.abs(fused - ground)[ndimage.distance_transform_edt(~DISC) > 6].max() < 10


@pytest.mark.parametrize("ground", [230, 245, 255])
def test_a_target_shows_on_a_nearly_white_ground_that_is_dimmed_only_around_it(ground):
    fused = fuse(20 + 15 * DISC + noise(0.05), np.full(X.shape, ground, "u1"))
    assert contrast(fused) >= 30
    assert ground - fused.mean() <= 20


def test_a_target_shows_inside_the_glare_of_a_lamp():
    glare = (30 + 700 * np.exp(-((X - 160) ** 2 + (Y - 120) ** 2) / 900)).clip(0, 255)
    rider = np.hypot(X - 160, (Y - 120) / 2) < 6
    assert contrast(fuse(noise(3) + 60 * rider, glare.astype("u1")), rider) >= 30


@pytest.mark.parametrize("sky", [190, 225, 250])
def test_a_bright_cold_sky_darkens_by_at_most_20_levels(sky):
    roof = (np.abs(X - 160) < 50) & (Y >= 100) & (Y < 150)
    thermal = np.where(Y < 100, 20, 100) + 140 * roof + blur(noise(15), 1)
    photo = np.where(Y < 100, sky, PHOTO).astype("u1")
    change = fuse(thermal.clip(0, 255).astype("u1"), photo) - photo
    assert change[:100].mean() >= -20
    assert change[roof].mean() > 25


@pytest.mark.parametrize("clutter", ["zero border", "marker", "gap"])
def test_the_result_is_the_photo_where_the_thermal_image_has_no_data(clutter):
    thermal = CLUTTER[clutter](COUNTS)
    change = np.abs(fuse(thermal, PHOTO) - PHOTO)[~(thermal > 0)]
    assert change.max() < (1e-3 if clutter == "gap" else 10)


def test_the_response_does_not_depend_on_position():
    shape = 480, 640
    photo, lifts = (130 + blur(noise(120, shape), 2)).astype("u1"), []
    corners = [(0, 0), (0, 520), (360, 0), (360, 520), (180, 260)]
    for top, left in [*corners, *np.random.default_rng(0).integers((360, 520), size=(5, 2))]:
        square, thermal = np.s_[top : top + 120, left : left + 120], 20 + noise(0.05, shape, 1)
        thermal[square] += 60
        lifts.append((fuse(thermal, photo) - photo)[square].mean())
    assert min(lifts) > 60 and np.ptp(lifts) < 0.1 * np.mean(lifts)


@pytest.mark.parametrize("radius", [3, 10, 40, 100])
@pytest.mark.parametrize("sign", [1, -1], ids=["warm", "cold"])
def test_warm_cold_small_and_wide_anomalies_show(sign, radius):
    rng = np.random.default_rng(radius)
    for _ in range(3):
        disc = np.hypot(X - rng.uniform(110, 210), Y - rng.uniform(100, 140)) < radius
        thermal = 290 + blur(noise(8, seed=rng.integers(99)), 5) + sign * 8 * disc
        assert sign * contrast(fuse(thermal, PHOTO) - PHOTO, disc) > 30


def test_measurements_fuse_alike_under_any_gain_and_offset(scenes):
    rng = np.random.default_rng(0)
    for counts, photo, _ in scenes[::2]:
        gain = 10 ** rng.uniform(-3, 3)
        converted = gain * (counts - 9000) - rng.uniform(0, 1000) * gain - 300
        assert np.abs(fuse(converted, photo) - fuse(counts, photo)).mean() < 0.1


def fuse_field_files(data, *names):
    """Return the aligned thermal plane, the photo, the fusion, and the mask of thermal data."""
    settings = Fusion()
    shot = aligned(read_shot([data / "field" / name for name in names], settings.input))
    sources = stages.prepare_shot(shot, settings)
    fused = brightness(stages.fuse_sources(sources, settings, depth="float").picture)
    presence = np.ones_like(fused) if sources.heat_presence is None else sources.heat_presence
    low, _, _, high = sources.windows[0][:4]
    return low + (high - low) * sources.stack[0], 255 * sources.stack[1], 255 * fused, presence == 1


def test_the_hottest_parts_of_a_boiler_are_the_brightest(data):
    celsius, _, fused, has_data = fuse_field_files(data, "boiler/flir.jpg")
    ranges = (0, 60), (60, 150), (150, 200)
    levels = [fused[has_data & (celsius > low) & (celsius <= high)].mean() for low, high in ranges]
    assert levels[2] > levels[1] > levels[0] and levels[2] > levels[0] + 40


def test_a_cold_pipe_changes_more_than_the_wall_behind_it(data):
    celsius, photo, fused, has_data = fuse_field_files(data, "cold_pipe/flir.jpg")
    change, is_wall = fused - photo, has_data & (celsius > 24.85) & (photo > 60)
    pipe = change[has_data & (celsius < 24.55) & (photo > 60)].mean()
    assert pipe < -40 and np.percentile(np.abs(change[is_wall]), 99) < 0.75 * -pipe


def test_near_infrared_detail_shows_through_haze(data):
    infrared, photo, fused, _ = fuse_field_files(data, "nir_haze/nir.png", "nir_haze/vis.png")
    infrared_detail, photo_detail, detail = (x - blur(x, 4) for x in (infrared, photo, fused))
    assert np.polyfit(infrared_detail.ravel(), detail.ravel(), 1)[0] > 0.7
    assert detail.std() > 2 * photo_detail.std()


@pytest.mark.parametrize(("clothes", "wall"), [(20, 200), (60, 190), (90, 225), (40, 90)])
def test_a_warm_person_stays_distinct_with_the_photo_inside(clothes, wall):
    cloth = 12 * np.sin(X * 1.3) * np.sin(Y * 1.1)
    fused = fuse(COUNTS, np.where(DISC, clothes + cloth, wall).astype("u1"))
    inside = ndimage.binary_erosion(DISC, iterations=5)
    assert abs(contrast(fused)) > 40
    assert np.polyfit(cloth[inside], fused[inside], 1)[0] > 0.7


def test_real_photos_keep_their_bright_areas_and_gain_no_white(data, pairs):
    for thermal, photo in [*pairs, *read_pairs(data, VIFB)]:
        fused, is_bright = fuse(thermal, photo), blur(photo, 8) > 180
        if is_bright.mean() > 0.05:
            assert (photo - fused)[is_bright].mean() <= 20
    for thermal, photo in pairs:
        assert np.mean((fuse(thermal, photo) > 254.5) & (photo < 240)) < 5e-4


def test_a_white_square_does_not_move_the_far_corner(camp):
    for thermal, photo in camp[::10]:
        marked = painted(thermal, np.s_[:50, :50], 255).astype("u1")
        assert np.abs(fuse(marked, photo) - fuse(thermal, photo))[-50:, -50:].max() <= 2


def test_a_small_change_of_input_is_a_small_change_of_output(pairs):
    for thermal, photo in pairs:
        nudged = thermal + noise(0.3, thermal.shape), (photo + noise(0.3, photo.shape, 1)) / 255
        change = np.abs(fuse(*nudged) - fuse(thermal, photo))
        assert change.mean() < 0.8 and np.percentile(change, 99) < 5


@pytest.mark.parametrize("fading", ["the target", "the scene", "the photo"])
def test_nothing_jumps_as_something_fades_in(fading):
    scene = blur(noise(300, seed=2), 12)
    steps = {
        "the target": lambda part: (noise(1) + 30 * part * DISC, PHOTO),
        "the scene": lambda part: (noise(3) + scene * part + 40 * DISC, PHOTO),
        "the photo": lambda part: (COUNTS, PHOTO / 200 * part),
    }[fading]
    pictures = (fuse(*steps(part)) for part in np.linspace(0, 1, 201))
    assert max(np.abs(b - a)[DISC].mean() for a, b in itertools.pairwise(pictures)) < 6


def test_twelve_megapixels_fuse_as_a_third_of_one(pairs):
    for pair in pairs[:6:2]:
        small = [cv2.resize(image, (640, 480)) for image in pair]
        large = [cv2.resize(image, (4000, 3000), interpolation=cv2.INTER_CUBIC) for image in small]
        own = jaxfuse.fuse(*small)
        reduced = cv2.resize(jaxfuse.fuse(*large), (640, 480), interpolation=cv2.INTER_AREA)
        assert 255 * np.abs(reduced - own).mean() < 2.5
        assert target(*small, reduced) == pytest.approx(target(*small, own), rel=0.1)


@pytest.mark.parametrize("clip", ["0111_1716", "0117_1620"])
def test_clips_do_not_flicker(data, clip):
    cameras = [cv2.VideoCapture(str(data / f"video/{kind}/{clip}.mp4")) for kind in ("ir", "vi")]

    def blurred_frames():
        for _ in range(150):
            pair = [cv2.cvtColor(camera.read()[1], cv2.COLOR_BGR2GRAY) for camera in cameras]
            yield np.stack([blur(np.float32(image), 8) for image in (*pair, fuse(*pair))])

    changes = (np.abs(b - a) for a, b in itertools.pairwise(blurred_frames()))
    excess = [(change[2] - change[:2].max(0)).clip(0).mean() for change in changes]
    assert np.mean(excess) <= 0.15 and max(excess) <= 1


def test_the_ground_holds_still_while_a_target_heats_up():
    scene = 100 + blur(noise(60, seed=3), 4) + X / 10
    frames = [fuse((scene + peak * DISC).astype("i2"), PHOTO // 3) for peak in (60, 140, 900)]
    assert np.ptp([frame[~DISC].mean() for frame in frames]) < 1


def test_two_photos_of_one_scene_lend_their_sharp_halves():
    sharp = (128 + noise(25)).clip(0, 255).astype("u1")
    halves = np.where(X < 160, sharp, blur(sharp, 2)), np.where(X < 160, blur(sharp, 2), sharp)
    assert np.abs(fuse(COUNTS, *halves) - fuse(COUNTS, sharp)).mean() < 2
