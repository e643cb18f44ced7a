"""The rule that turns values into levels: what it gives, and that it has no cliffs."""

import functools
import itertools
import json

import cv2
import numpy as np
import pytest

from jaxfuse.images.files import holds_8_bits, read_image, write_image
from jaxfuse.images.settings import Input
from jaxfuse.images.sources import prepare


def blur(image, sigma):
    return cv2.GaussianBlur(np.asarray(image, float), (0, 0), sigma)


def scene(seed, *channels):
    smooth = blur(np.random.default_rng(seed).random((96, 128, *channels)), 3)
    return (smooth - smooth.min()) / np.ptp(smooth)


SCENE, COLOUR = scene(0), scene(1, 3)
NOISE = np.random.default_rng(2).normal(size=SCENE.shape)
OTHER = np.rint(255 * scene(3)).astype(np.uint8)


def levels(image, **options):
    """The first source's plane, in levels of 255."""
    return 255.0 * prepare([image, OTHER], Input(**options)).stack[0]


def as_photo(image):
    return 255.0 * prepare([OTHER, image], Input(), heat=True).stack[1]


@pytest.mark.parametrize("content", [SCENE, COLOUR, SCENE > 0.5, NOISE > 2], ids="1234")
@pytest.mark.parametrize("ends", [(0, 255), (140, 155), (0, 12), (250, 255), (67, 69), (90, 90)])
def test_8_bits_are_the_same_picture_in_any_type_and_range(content, ends):
    picture = np.rint(ends[0] + (ends[1] - ends[0]) * content).astype(np.uint8)
    casts = [picture.astype(kind) for kind in ("i2", "u2", "i8", "f4", "f8")]
    for same in [*casts, picture / 255, picture / np.float32(255), picture * np.uint16(257)]:
        np.testing.assert_array_equal(levels(same), levels(picture))
    if ends[0] < 120:
        np.testing.assert_allclose(levels(picture / 127.5 - 1), levels(picture), atol=1e-4)


@pytest.mark.parametrize(
    ("low", "high"), [(0.004, 0.005), (0, 1e-9), (0.4, 0.401), (18, 37), (-30, -5), (7000, 7030)]
)
def test_a_measurement_is_the_same_in_any_unit(low, high):
    np.testing.assert_allclose(levels(low + (high - low) * SCENE), 255 * SCENE, atol=2)


def test_the_whole_range_of_float32_does_not_overflow():
    np.testing.assert_allclose(levels((6e38 * SCENE - 3e38).astype("f4")), 255 * SCENE, atol=2)


@pytest.mark.parametrize("white", [255, 60, 25])
@pytest.mark.parametrize("content", [SCENE, COLOUR], ids=["grey", "colour"])
def test_a_resampled_photo_keeps_its_brightness(content, white):
    photo = white * content
    expected = photo @ [0.299, 0.587, 0.114] if photo.ndim == 3 else photo
    for held in (photo, photo / 255, photo / 127.5 - 1):
        np.testing.assert_allclose(as_photo(held), expected, atol=0.01)
        if photo.ndim == 3 or white == 255:
            np.testing.assert_allclose(levels(held), expected, atol=0.01)


@pytest.mark.parametrize("wild", [16400, 65535])
def test_one_pixel_does_not_set_the_white_of_colour(wild):
    deep = np.rint(16000 * COLOUR).astype(np.uint16)
    spotted = deep.copy()
    spotted[0, 0] = wild
    np.testing.assert_array_equal(levels(spotted)[1:], levels(deep)[1:])
    np.testing.assert_allclose(levels(deep), 255 * COLOUR @ [0.299, 0.587, 0.114], atol=3)


def test_highlights_do_not_blacken_an_hdr_photo():
    hdr = COLOUR.copy()
    hdr[:4, :4] = 80
    assert levels(hdr)[4:].mean() > 0.6 * levels(COLOUR).mean()


def test_an_engine_does_not_crush_a_person_in_the_same_tail():
    raw = 7000 + 100 * SCENE
    raw[10:16, 10:14], raw[50:56, 50:56] = 7160, 20000
    plane = levels(raw)
    assert plane[raw <= 7100].max() + 15 < plane[10, 10] < plane[50, 50] - 30
    assert (np.diff(plane.ravel()[np.argsort(raw, axis=None)]) >= 0).all()
    printed = json.loads(str(prepare([raw, OTHER], Input()).windows[0]))
    np.testing.assert_allclose(levels(raw, window=printed), plane, atol=0.01)


@pytest.mark.parametrize(("level", "noise"), [(0.5, 1e-4), (20, 0.05), (293, 0.05), (7000, 3)])
def test_a_blank_frame_stays_blank(level, noise):
    plane = levels(level + noise * NOISE)
    assert plane.std() < 2 and abs(plane.mean() - levels(level + 0 * NOISE).mean()) < 1


@pytest.mark.parametrize("window", ["auto", "shared"])
def test_sparse_spots_stay_on_a_black_ground(window):
    spots, random = np.zeros((240, 320)), np.random.default_rng(0)
    spots[20::40, 20::40] = 4e4
    slices = [random.poisson(100 + blur(spots, sigma)).astype("u2") for sigma in (1.5, 5, 9)]
    stack = 255 * prepare(slices, Input(window=window)).stack
    assert np.median(stack) < 10 and stack[:, :5, :5].std() < 2 and stack[0].max() > 250


@pytest.mark.parametrize("peak", [400, 2000, 4000])
def test_ct_keeps_black_air_whatever_the_mri(data, peak):
    ct, mri = (
        np.atleast_3d(read_image(min((data / "harvard/MRI_CT" / kind).iterdir())))[..., 0]
        for kind in ("CT", "MRI")
    )
    ct, mri = np.rint(ct * 9.0 - 1000).astype("i2"), np.rint(mri * (peak / 255)).astype("i2")
    stack = prepare([ct, mri], Input()).stack
    assert not stack[0][ct == -1000].any() and not stack[1][mri == 0].any()
    assert (stack.max(axis=(1, 2)) > 0.95).all()


def with_hot_pixels(count):
    raw = 7000 + 100 * SCENE
    raw.flat[: int(count)] = 12000
    return raw


def shifted_partner(shift):
    raw = 7000 + 300 * SCENE
    return 255.0 * prepare([raw, blur(raw, 2) + shift], Input()).stack[1]


WHOLE = np.rint(100 + 20 * SCENE)
OCTAVES = np.arange(-10, 18, 0.25)
SWEEPS = {
    "gain": (lambda by: levels(2**by * SCENE), OCTAVES),
    "gain of signed values": (lambda by: levels(2**by * (SCENE - 0.6)), OCTAVES),
    "gain of colour": (lambda by: levels(2**by * COLOUR), OCTAVES),
    "gain of a photo": (lambda by: as_photo(2**by * SCENE), OCTAVES),
    "offset around 1": (lambda by: levels(by + 0.5 * SCENE), np.linspace(-2, 2, 40)),
    "offset around 255": (lambda by: levels(by + 130 * SCENE), np.linspace(-60, 200, 40)),
    "offset off the levels": (lambda by: levels(WHOLE + by), np.linspace(0, 1, 20)),
    "noise on the levels": (lambda by: levels(WHOLE + by * NOISE), np.linspace(0, 0.5, 20)),
    "signal in noise": (lambda by: levels(7000 + by * SCENE + NOISE), np.linspace(0, 30, 30)),
    "noise on a flat ground": (
        lambda by: levels(7000 + 300 * SCENE * (SCENE > 0.9) + by * NOISE),
        [0, *np.geomspace(1e-6, 50, 30)],
    ),
    "size of a hot target": (lambda by: levels(with_hot_pixels(by)), range(4, 500, 16)),
    "likeness": (shifted_partner, np.linspace(0, 60, 20)),
}


@pytest.mark.parametrize("sweep", SWEEPS)
def test_a_small_step_makes_a_small_change(sweep):
    """A 32nd of a step, such as 0.5% of gain or one pixel, moves the mean pixel under 3 levels."""
    result, values = functools.cache(SWEEPS[sweep][0]), SWEEPS[sweep][1]

    def check(start, end, halvings):
        if abs(result(end) - result(start)).mean() > 3:
            assert halvings, f"a jump between {start} and {end}"
            check(start, (start + end) / 2, halvings - 1)
            check((start + end) / 2, end, halvings - 1)

    for start, end in itertools.pairwise(values):
        check(start, end, 5)


@pytest.mark.parametrize(
    "image",
    [WHOLE, WHOLE / 255, WHOLE * 257, 7000 + 300 * SCENE, 0.004 + SCENE / 1000, 4000 * COLOUR],
    ids="123456",
)
def test_one_pixel_or_faint_noise_flips_nothing(image):
    random, expected = np.random.default_rng(4), levels(image)
    for value in (-9999, -0.3, 0, 0.37, 1.6, 100.5, 256, 300, 65535, 1e30):
        changed = image.copy()
        changed[random.integers(96), random.integers(128)] = value
        assert np.quantile(abs(levels(changed) - expected), 0.999) < 0.05 * 255
    noisy = image + 1e-3 * np.ptp(image) * random.normal(size=image.shape)
    assert abs(levels(noisy) - expected).max() < 2


def fused_frames(command, folder, frames, *options):
    for number, frame in enumerate(frames):
        for name, image in (("ir", frame), ("vis", OTHER)):
            (folder / name).mkdir(exist_ok=True)
            write_image(folder / name / f"{number}.tif", image)
    assert command("fuse", "ir", "vis", "-o", "out", "method=average", *options).status == 0
    return np.array([read_image(f"out/{number}.png") for number in range(len(frames))], float)


@pytest.mark.parametrize(
    ("first", "options"), [("f4", []), ("f4", ["--sequence"]), ("u1", ["--sequence"])]
)
def test_a_clip_has_one_mapping_as_its_peak_passes_255(command, tmp_path, first, options):
    frames = [np.rint(40 + 60 * SCENE).astype(kind) for kind in (first, "u2", "u2", "f4", "u2")]
    for frame, peak in zip(frames, (200, 250, 270, 400, 600), strict=True):
        frame[:20] = peak
    fused = fused_frames(command, tmp_path, frames, *options)
    assert np.ptp(fused[:, 20:], axis=0).max() == 0 and (np.diff(fused[:, 0, 0]) > 0).all()


def test_a_preview_and_a_closed_shutter_do_not_flatten_a_raw_clip(command, tmp_path):
    raw, shutter = np.rint(7000 + 300 * SCENE).astype("u2"), np.rint(7100 + NOISE).astype("u2")
    warmer = np.where(SCENE > 0.9, raw + 20, raw)
    fused = fused_frames(command, tmp_path, [OTHER, raw, shutter, warmer], "--sequence")
    thermal = 2 * fused - OTHER
    np.testing.assert_array_equal(thermal[0], OTHER)
    np.testing.assert_array_equal(thermal[1][SCENE <= 0.9], thermal[3][SCENE <= 0.9])
    assert np.ptp(thermal[1]) > 220 and thermal[2].std() < 2


@pytest.mark.filterwarnings("ignore:.*several pages")
def test_a_header_tells_8_bits_from_more(data):
    for path in (data / "formats").iterdir():
        if path.suffix != ".csv":
            assert holds_8_bits(path) == (read_image(path).dtype == np.uint8), path
