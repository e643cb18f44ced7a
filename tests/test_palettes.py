"""False-colour and black-hot thermal pictures become heat, and nothing else is taken for one."""

import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest
from matplotlib import colormaps

import jaxfuse
from jaxfuse.images.files import read_image, write_image
from jaxfuse.images.settings import Input
from jaxfuse.images.sources import prepare

random = np.random.default_rng(0)
SCENE = cv2.GaussianBlur(random.random((96, 128)), (0, 0), 5)
HEAT = np.rint(255 * (SCENE - SCENE.min()) / np.ptp(SCENE)).astype(np.uint8)
PHOTO = random.integers(100, 200, HEAT.shape, np.uint8)
MAPS = ["jet", "turbo", "inferno", "magma", "plasma", "viridis", "hot", "rainbow", "nipy_spectral"]


def painted(name, heat=HEAT):
    return colormaps[name](heat, bytes=True)[..., :3].copy()


def read(image, heat=True, **options):
    return prepare([image, np.resize(PHOTO, image.shape[:2])], Input(**options), heat=heat)


def correlation(a, b):
    return np.corrcoef(np.ravel(a), np.ravel(b))[0, 1]


def jpeg(rgb):
    encoded = cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 75])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR)[..., ::-1]


@pytest.mark.parametrize("name", MAPS)
def test_a_map_is_recognised_and_undone(name):
    for image in (painted(name), colormaps[name](HEAT)):
        sources = read(image)
        assert sources.palette == name and sources.finish(sources.stack[1]).ndim == 2
        np.testing.assert_allclose(255 * sources.stack[0], HEAT, atol=3.01 if name == "jet" else 9)


@pytest.mark.parametrize("name", ["JET", "HOT", "RAINBOW", "PARULA", "OCEAN"])
def test_opencv_maps_too(name):
    image = cv2.applyColorMap(HEAT, getattr(cv2, f"COLORMAP_{name}"))[..., ::-1]
    assert read(image).palette == name.lower()
    assert correlation(read(image).stack[0], HEAT) > 0.999


@pytest.mark.parametrize("name", MAPS)
@pytest.mark.parametrize("ends", [(0, 255), (10, 110), (100, 170), (150, 255)])
def test_part_of_a_palette_survives_resizing_overlays_and_jpeg(name, ends):
    heat = np.rint(np.interp(HEAT, (0, 255), ends)).astype(np.uint8)
    image = cv2.resize(painted(name, heat), (320, 240))
    image[:, 305:] = painted(name, np.linspace(1, 0, 240)[:, None])
    cv2.putText(image, "23.4 C", (5, 25), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255, 255, 255), 2)
    cv2.drawMarker(image, (160, 20), (0, 0, 0))
    plane = read(jpeg(image)).stack[0]
    assert correlation(plane[40:, :300], cv2.resize(heat, (320, 240))[40:, :300]) > 0.97


def test_an_overlay_takes_the_heat_around_it():
    image = painted("jet")
    image[48, :], image[:, 63:65] = 255, 0
    np.testing.assert_allclose(255 * read(image).stack[0], HEAT, atol=20)


@pytest.mark.parametrize("options", [{}, {"input_colour": 2}])
def test_a_target_that_is_darker_in_jet_comes_out_warm(options):
    hot = np.hypot(*np.mgrid[-48:48, -64:64]) < 15
    heat = (128 + 127 * hot).astype(np.uint8)
    fused = jaxfuse.fuse(painted("jet", heat), PHOTO, **options)
    np.testing.assert_array_equal(fused, jaxfuse.fuse(heat, PHOTO))
    assert 255 * (fused[hot].mean() - fused[:, 100:].mean()) > 40


def test_real_files_give_what_their_sensors_measured(data):
    sources = read(read_image(data / "formats/falsecolour_palette.png"))
    assert correlation(sources.stack[0], read_image(data / "formats/f32_celsius.tif")) > 0.999

    with PIL.Image.open(data / "cameras/DJI_H20T.jpg") as file:
        counts = np.frombuffer(
            b"".join(part for kind, part in file.applist if kind == "APP3"), "<u2"
        )
        sources = read(np.asarray(file))
    assert sources.palette == "rainbow" and correlation(sources.stack[0], counts) > 0.9
    for name in ("FLIR_B60", "FLIR_E40", "FLIR_T640"):
        preview = np.asarray(PIL.Image.open(data / f"cameras/{name}.jpg"))
        assert read(preview).palette in ("iron", "inferno")


@pytest.mark.filterwarnings("ignore:.*vividly")
def test_photos_tints_and_scans_are_no_palette(data):
    photos = [
        *sorted((data / "people/msrs_tune/vi").iterdir())[::10],
        *(data / "lytro").glob("*A*"),
    ]
    for path in photos:
        assert read(read_image(path)).palette is None, path
    for tint in ((1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 0.8, 0.5), (1, 0.5, 0), (0.7, 0.8, 1)):
        assert read((HEAT[..., None] * np.array(tint)).astype(np.uint8)).palette is None
    for image in (painted("bone"), painted("copper"), painted("pink")):
        assert read(image).palette is None
    assert read(painted("hot"), heat=False).palette is None


@pytest.mark.parametrize("name", ["turbo_r", "gist_rainbow", "Spectral", "ironbow"])
def test_a_named_palette_serves_every_method(name):
    iron = [(0, 0, 0), (32, 0, 140), (204, 0, 119), (255, 215, 0), (255, 255, 255)]
    image = (
        np.dstack([np.interp(HEAT, np.linspace(0, 255, 5), one) for one in np.transpose(iron)])
        if name == "ironbow"
        else painted(name)
    )
    fused = jaxfuse.fuse(image, PHOTO, method="average", input_palette=name)
    np.testing.assert_allclose(255 * fused, (1.0 * HEAT + PHOTO) / 2, atol=1.01)


def test_the_palette_keeps_its_colour_when_asked():
    assert read(painted("jet"), palette="none").finish(SCENE).ndim == 3
    sources = read(painted("jet"), colour=1)
    assert sources.finish(SCENE).ndim == 3 and correlation(sources.stack[0], HEAT) > 0.999


@pytest.mark.parametrize("heat", [True, False])
def test_black_hot_is_exactly_white_hot(heat):
    raw = 7000 + 3 * HEAT.astype(np.uint16)
    for white, black in ((HEAT // 2, 255 - HEAT // 2), (raw, 16383 - raw)):
        sources, expected = read(black, heat, palette="black_hot"), read(white, heat)
        np.testing.assert_array_equal(sources.stack, expected.stack)
    given = read(16383 - raw, heat, palette="black_hot", window=[9000, 9200]).stack[0]
    np.testing.assert_allclose(given, ((raw - 7183.0) / 200).clip(0, 1), atol=1e-6)


@pytest.mark.filterwarnings("default")
def test_the_command_reports_once_warns_once_and_refuses_a_wrong_name(command):
    for folder, image in (
        ("ir", painted("turbo")),
        ("odd", painted("Set1", HEAT / 255)),
        ("vis", PHOTO),
    ):
        Path(folder).mkdir()
        for number in range(3):
            write_image(f"{folder}/{number}.png", image)
    assert "ir/0.png: palette turbo" in command("fuse", "ir/0.png", "vis/0.png", "-o", "o.png").out
    assert command("fuse", "ir", "vis", "-o", "out").out.count("palette turbo") == 1
    assert command("fuse", "odd", "vis", "-o", "odds").err.count("name its palette") == 1
    assert command("fuse", "ir", "vis", "-o", "no", "input.palette=irn").refused("input.palette")


def test_grey_thermal_does_not_load_matplotlib():
    code = """if True:
        import sys, numpy as np
        from jaxfuse.images.sources import Input, prepare
        tinted = np.arange(48, dtype="u1").reshape(4, 4, 3)
        prepare([tinted, tinted], Input(), heat=True)
        sys.exit("matplotlib" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
