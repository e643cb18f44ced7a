import json

import numpy as np
import PIL.Image
import pytest
from scipy import ndimage

from jaxfuse.errors import InputError
from jaxfuse.images.files import read_image
from jaxfuse.images.levels import quantise
from jaxfuse.images.settings import Input, Output
from jaxfuse.images.sources import prepare

BT601 = np.array([0.299, 0.587, 0.114])
random = np.random.default_rng(0)
SMOOTH = ndimage.gaussian_filter(random.random((96, 128)), 3)
SMOOTH = (SMOOTH - SMOOTH.min()) / np.ptp(SMOOTH)
GREY = np.rint(SMOOTH * 255).astype(np.uint8)
RGB = random.integers(0, 256, (96, 128, 3), np.uint8)
RAW = np.rint(6743 + 334 * SMOOTH).astype(np.uint16)


def stack(*images, **options):
    return prepare(images, Input(**options)).stack


def averaged(*images, **options):
    sources = prepare(images, Input(**options))
    return sources.finish(sources.stack.mean(axis=0))


@pytest.mark.parametrize("picture", [GREY, GREY // 20, GREY // 9 + 100, RGB, RGB // 20])
def test_a_picture_is_the_same_in_every_type(picture):
    expected = averaged(picture, GREY)
    luma = picture @ BT601 if picture.ndim == 3 else picture
    np.testing.assert_allclose(stack(picture, GREY)[0], luma / 255, atol=1e-6)
    wide = picture * np.uint16(257)
    for same in (wide, wide.astype(">u2"), picture / 255, picture / np.float32(255)):
        np.testing.assert_array_equal(averaged(same, GREY), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.uint16])
@pytest.mark.parametrize("picture", [GREY // 3 * 2 + 40, RGB // 2])
def test_whole_numbers_up_to_255_are_a_picture(picture, dtype):
    np.testing.assert_array_equal(stack(picture.astype(dtype), GREY), stack(picture, GREY))


@pytest.mark.parametrize("deep", [RGB * np.uint16(16), RGB / 60, RGB * 0.999])
def test_deep_colour_is_neither_dark_nor_changed_in_hue(deep):
    np.testing.assert_allclose(averaged(deep, deep), RGB / 255, atol=0.015)


@pytest.mark.parametrize(
    "raw",
    [RAW, SMOOTH * 30 - 5, (SMOOTH * 9 + 290).astype("f4"), (SMOOTH * 900 - 400).astype("i2")],
)
def test_measurements_get_full_contrast(raw):
    np.testing.assert_allclose(stack(raw, GREY)[0], SMOOTH, atol=0.01)


def test_dead_pixels_do_not_flatten_the_frame():
    dead = RAW.copy()
    dead[0, 0], dead[40, 40], dead[50, 9] = 0, 65535, 16383
    np.testing.assert_allclose(stack(dead, GREY)[0][dead == RAW], SMOOTH[dead == RAW], atol=0.05)
    dead[:, 70] = 0
    assert stack(dead, GREY)[0][dead == RAW].std() > 0.6 * SMOOTH.std()


def test_small_hot_targets_stay_apart_from_the_scene_and_each_other():
    hot = RAW.copy()
    hot[10:12, 10:12], hot[50:53, 50:53] = 20000, 40000
    sources = prepare([hot, GREY], Input())
    plane = sources.stack[0]
    scene = plane[hot == RAW]
    assert scene.max() + 0.1 < plane[10, 10] < plane[50, 50] - 0.1
    assert scene.std() > 0.6 * SMOOTH.std()
    reported = json.loads(str(sources.windows[0]))
    np.testing.assert_allclose(stack(hot, GREY, window=reported), sources.stack, atol=1e-5)


def test_a_target_of_one_pixel_is_the_brightest():
    hot = RAW.copy()
    hot[20, 20] = 9000
    plane = stack(hot, GREY)[0]
    assert plane[20, 20] > plane[hot == RAW].max() + 0.02


def test_a_given_window_is_for_the_raw_source():
    expected = np.clip((RAW - 6800.0) / 200, 0, 1)
    photograph = RGB * np.uint16(256)
    for window in ((6800, 7000), [[6800, 7000], None]):
        planes = stack(RAW, photograph, window=window)
        np.testing.assert_allclose(planes[0], expected, atol=1e-6)
        np.testing.assert_allclose(planes[1], photograph @ BT601 / 65535, atol=1e-6)


def test_sources_from_one_sensor_share_a_window():
    blurred = ndimage.gaussian_filter(RAW, 2)
    planes = stack(RAW, blurred)
    np.testing.assert_allclose(planes[0] - planes[1], (RAW - 1.0 * blurred) / 334, atol=0.01)
    apart, shared = stack(RAW, RAW + 1000), stack(RAW, RAW + 1000, window="shared")
    np.testing.assert_allclose(apart[0], apart[1], atol=1e-6)
    np.testing.assert_allclose(shared[1] - shared[0], 1000 / 1334, atol=0.01)


def test_flat_images_keep_a_level():
    flat = np.ones((4, 4))
    planes = stack((flat * 30000).astype(np.uint16), flat * 293.15, flat * 0.25, flat * 0)
    np.testing.assert_allclose(planes[:, 0, 0], [30000 / 65535, 0.5, 0.25, 0], atol=1e-6)


@pytest.mark.parametrize("images", [(GREY, RGB), (RGB, GREY), (RGB, RGB[::-1], GREY)])
def test_the_luma_of_a_colour_result_is_the_fused_plane(images):
    plane = np.random.default_rng(1).random(GREY.shape).round(1)
    sources = prepare(images, Input())
    picture = sources.finish(plane)
    assert picture.dtype == np.float32 and picture.min() >= 0 and picture.max() <= 1
    np.testing.assert_allclose(picture @ BT601, plane, atol=1e-5)
    np.testing.assert_allclose(sources.finish(plane, 8) @ BT601, plane * 255, atol=0.51)
    np.testing.assert_array_equal(sources.finish(plane, 16), quantise(picture, 16))


def test_colour_comes_from_the_source_that_has_it_or_is_named():
    red, blue, pale = (
        np.full((4, 4, 3), rgb, np.uint8) for rgb in ((180, 90, 90), (90, 90, 180), (110, 120, 110))
    )

    def tint(*images, **options):
        pixel = averaged(*images, **options)[0, 0] * 255
        return pixel - pixel[1]

    assert tint(red, red[..., 1]) == pytest.approx([90, 0, 0], abs=0.01)
    assert tint(red, blue, colour=2) == pytest.approx([0, 0, 90], abs=0.01)
    assert tint(pale, red)[0] > 75
    assert averaged(red, blue, colour="none").ndim == 2


def test_grey_saved_as_rgb_acts_as_grey(data):
    np.testing.assert_array_equal(averaged(np.dstack([RAW] * 3), GREY), averaged(RAW, GREY))
    tinted = read_image(data / "formats/tno_tank_ir_grey_as_rgb.tif")
    assert averaged(tinted, tinted).ndim == 2


def test_a_pillow_palette_image_gives_its_colours():
    palette = PIL.Image.fromarray(RGB).convert("P")
    np.testing.assert_array_equal(stack(palette, GREY), stack(palette.convert("RGB"), GREY))


@pytest.mark.parametrize("mark", ["nan", "inf", "nodata", "mask", "alpha"])
def test_the_other_source_fills_a_gap_without_an_edge(mark):
    gap = np.zeros(GREY.shape, bool)
    gap[30:60, 40:80] = True
    bright, dark = np.full(GREY.shape, 0.9), np.full(GREY.shape, 0.2)
    marked = {
        "nan": np.where(gap, np.nan, bright),
        "inf": np.where(gap, -np.inf, bright),
        "nodata": np.where(gap, -9999, bright),
        "mask": np.ma.MaskedArray(bright, gap),
        "alpha": np.dstack([bright, ~gap]),
    }[mark]
    planes = stack(marked, dark, nodata=-9999)
    np.testing.assert_allclose(planes[:, gap], 0.2, atol=1e-6)
    np.testing.assert_allclose(planes[0, :15], 0.9, atol=1e-6)
    assert np.abs(np.diff(planes[0])).max() < 0.1


def test_a_target_beside_a_gap_keeps_its_contrast():
    thermal = np.full(GREY.shape, 0.3)
    thermal[:, :40], thermal[50:53, 43:46] = np.nan, 0.7
    plane = stack(thermal, np.full(GREY.shape, 0.5))[0]
    assert plane[51, 44] - plane[20, 44] > 0.35


def test_specks_are_mended_from_their_neighbours():
    speckled = SMOOTH.copy()
    speckled[5::9, 5::9] = speckled[:, 64] = np.nan
    np.testing.assert_allclose(stack(speckled, 1 - SMOOTH)[0], SMOOTH, atol=0.06)


def test_a_gap_in_every_source_is_black_and_spoils_nothing_else():
    a, b = SMOOTH.copy(), 1 - SMOOTH
    a[:20] = b[:20] = np.nan
    planes = stack(a, b)
    assert not planes[:, :19].any()
    np.testing.assert_allclose(planes[:, 20:], [a[20:], b[20:]], atol=1e-6)


def as_heat(*images, **options):
    return prepare(images, Input(**options), heat=True)


@pytest.mark.parametrize("wild", [0.0045, -9999, 65535, -3.4e38])
@pytest.mark.parametrize("columns", [1, 80])
def test_heat_is_linear_and_precise_beside_a_wild_value(wild, columns):
    radiance = 0.004 + 0.001 * SMOOTH
    radiance[50:53, 100:103], radiance[:, :columns] = 0.02, wild
    plane = as_heat(radiance, RAW).stack[0]
    scene, values = plane[:, columns:].ravel(), radiance[:, columns:].ravel()
    line = np.polyfit(scene.astype(float), values, 1)
    np.testing.assert_allclose(np.polyval(line, scene), values, atol=1e-8)
    assert line[0] > 0 and np.isfinite(plane**2).all()


def test_heat_keeps_8_bits_shares_no_window_and_obeys_a_given_one():
    np.testing.assert_array_equal(as_heat(GREY // 9, RGB).stack, stack(GREY // 9, RGB))
    for window in ("auto", "shared"):
        planes = as_heat(RAW, RAW + 20, window=window).stack
        np.testing.assert_allclose(planes, [SMOOTH, SMOOTH], atol=0.01)
    given = as_heat(RAW, GREY, window=[6800, 7000]).stack[0]
    np.testing.assert_allclose(given, np.clip((RAW - 6800.0) / 200, 0, 1), atol=1e-6)


@pytest.mark.parametrize("zoom", [1, 9])
def test_a_gap_in_heat_continues_its_background_and_not_its_target(zoom):
    ground = np.tile(np.linspace(290, 292, 96 * zoom)[:, None], 128 * zoom)
    thermal = ground.copy()
    thermal[40 * zoom : 56 * zoom, 40 * zoom : 52 * zoom] = 310
    thermal[:, : 40 * zoom] = np.nan
    kelvin = 290 + 20 * as_heat(thermal, np.ones(ground.shape)).stack[0]
    gap, seam = kelvin[:, : 40 * zoom], 40 * zoom - 1
    assert gap.min() > 289.99 and gap.max() < 292.01
    np.testing.assert_allclose(kelvin[:, seam], ground[:, seam], atol=0.2)
    assert max(np.abs(np.diff(gap, axis=axis)).max() for axis in (0, 1)) < 0.2


def test_the_result_is_the_photo_where_there_is_no_heat():
    sources = as_heat(RAW[:, 40:], RGB, homography=[1, 0, 40, 0, 1, 0, 0, 0, 1])
    fused = sources.stack[1] * 0.5
    np.testing.assert_array_equal(sources.finish(fused, 8)[:, :40], RGB[:, :40])
    np.testing.assert_allclose((sources.finish(fused) @ BT601)[:, 55:], fused[:, 55:], atol=1e-5)

    sources = as_heat(np.where(np.arange(128) < 40, np.nan, RAW), np.full(RAW.shape, 0.5))
    fused = np.full(RAW.shape, 0.3)
    fused[50:53, 43:46] = 0.7
    result = sources.finish(fused)
    assert result[51, 44] - result[20, 44] > 0.35 and np.abs(np.diff(result[20])).max() < 0.03


def test_a_gap_in_the_photo_shows_the_thermal_picture():
    dead, photo = RAW.copy(), SMOOTH[::-1].copy()
    dead[90, 5], photo[:30] = 65535, np.nan
    planes = as_heat(dead, photo).stack
    np.testing.assert_allclose(planes[1, :30], SMOOTH[:30], atol=0.06)
    np.testing.assert_array_equal(planes[0], as_heat(dead, GREY).stack[0])


def test_resampling_to_a_chosen_source():
    half = SMOOTH.reshape(48, 2, 64, 2).mean(axis=(1, 3))
    np.testing.assert_allclose(stack(half, SMOOTH, align_to=2)[0], SMOOTH, atol=0.05)
    np.testing.assert_allclose(stack(half, SMOOTH, align_to=1)[1], half, atol=1e-6)


def test_a_homography_places_a_source_and_leaves_the_other_outside():
    shift = [[1, 0, 30], [0, 1, 10], [0, 0, 1]]
    fused = averaged(1 - SMOOTH[10:80, 30:110], RGB, homography=shift)
    planes = stack(1 - SMOOTH[10:80, 30:110], RGB, homography=np.ravel(shift))
    np.testing.assert_allclose(planes[0, 22:68, 42:98], 1 - SMOOTH[22:68, 42:98], atol=1e-5)
    np.testing.assert_allclose(fused[:, :30], RGB[:, :30] / 255, atol=1e-5)


@pytest.mark.parametrize(
    ("images", "options", "cause"),
    [
        ((GREY,), {}, "at least two"),
        ((GREY, GREY[:50]), {"align": False}, "128×96.*128×50.*align_to.*homography"),
        ((GREY, GREY[:50] * 0), {}, "128×96.*128×50.*align_to.*homography"),
        ((GREY, np.moveaxis(RGB, 2, 0)), {}, "source 2.*channel-first"),
        ((GREY, GREY[0]), {}, "shape"),
        ((GREY[:0], GREY[:0]), {}, "no pixels"),
        ((GREY, GREY * np.nan), {}, "no data"),
        ((GREY, GREY * 1j), {}, "real numbers"),
        (("a.png", "b.png"), {}, "real numbers"),
        ((GREY, np.broadcast_to(0, (20000, 20000))), {}, "limit"),
        ((GREY, GREY), {"colour": 3}, "input.colour"),
        ((GREY, GREY), {"colour": 0}, "input.colour"),
        ((GREY, GREY), {"align_to": 3}, "input.align_to"),
        ((GREY, GREY), {"window": [5, 5]}, "input.window"),
        ((GREY, GREY), {"window": "wide"}, "input.window"),
        ((GREY, GREY), {"window": 7}, "input.window"),
        ((GREY, GREY), {"window": [[0, 9]]}, "input.window"),
        ((GREY, GREY), {"homography": [1, 2]}, "3×3"),
        ((GREY, GREY), {"homography": np.ones((3, 3))}, "inverted"),
        ((GREY, GREY), {"homography": [1, 0, 999, 0, 1, 0, 0, 0, 1]}, "outside"),
        ((GREY, GREY, GREY), {"homography": np.eye(3)}, "each source"),
    ],
)
def test_refusals_name_the_cause(images, options, cause):
    with pytest.raises(InputError, match=cause):
        stack(*images, **options)


def test_an_unknown_depth_is_refused():
    with pytest.raises(InputError, match="depth"):
        Output(depth=12)
