from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile

import jaxfuse
from jaxfuse.images.files import read_image, write_image
from jaxfuse.images.registration.views import shift
from jaxfuse.pipeline import stacks
from jaxfuse.scene import generate_scene

SHARP = generate_scene().visible
COUNT = 5


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def slices(growth=0.0, shake=0):
    """Each is sharp in one upright band. The last has the narrowest view, that of `SHARP`."""
    blurred = cv2.GaussianBlur(SHARP, (0, 0), 2.5)
    for number in range(COUNT):
        is_sharp = (np.arange(640) * COUNT // 640 == number)[:, None]
        scale = 1 - growth * (COUNT - 1 - number)
        across = shake * (number % 2)
        matrix = shift(319.5 + across, 239.5) @ np.diag([scale, scale, 1]) @ shift(-319.5, -239.5)
        options = {"flags": cv2.INTER_LANCZOS4, "borderMode": cv2.BORDER_REFLECT}
        yield cv2.warpPerspective(np.where(is_sharp, SHARP, blurred), matrix, (640, 480), **options)


def write_stack(images, suffix="png"):
    Path("stack").mkdir()
    for number, image in enumerate(images):
        write_image(f"stack/{8 + number}.{suffix}", image)


def psnr(name, white=255):
    return cv2.PSNR(read_image(name)[20:-20, 40:-40] * (255 / white), SHARP[20:-20, 40:-40] * 1.0)


def test_a_folder_or_a_tiff_gives_what_its_slices_give_in_python(command):
    write_stack(slices())
    tifffile.imwrite("stack.tif", np.stack(list(slices())))
    for source, output in (("stack", "a.png"), ("stack.tif", "b.png")):
        outcome = command("fuse", source, "-o", output)
        assert "5 slices, by method=focus" in outcome.out and "aligned" not in outcome.out
    np.testing.assert_array_equal(read_image("a.png"), read_image("b.png"))
    expected = 255 * jaxfuse.fuse(*slices(), method="focus")
    assert np.abs(read_image("a.png") - expected).mean() < 0.3 and psnr("a.png") > 38


@pytest.mark.parametrize(("growth", "shake"), [(0.01, 0), (0.004, 25)])
def test_slices_that_breathe_or_shake_are_aligned(command, growth, shake):
    write_stack(slices(growth, shake))
    assert "aligned" in command("fuse", "stack", "-o", "o.png").out
    assert (
        command("fuse", "stack", "-o", "raw.png", "input.align=false", "method=focus").status == 0
    )
    files = sorted(Path("stack").iterdir(), key=lambda path: int(path.stem))
    assert "aligned" in command("fuse", *files, "-o", "files.png", "method=focus").out
    assert min(psnr("o.png"), psnr("files.png")) > 33 > psnr("raw.png") + 6


def test_steps_too_small_to_see_still_add_up(command):
    middle = (319.5, 239.5)
    zooms = (cv2.getRotationMatrix2D(middle, 0, x) for x in np.linspace(0.98, 1, 30))
    options = {"flags": cv2.INTER_LANCZOS4, "borderMode": cv2.BORDER_REFLECT}
    write_stack(cv2.warpAffine(SHARP, zoom, (640, 480), **options) for zoom in zooms)
    assert "differ by 2.0%" in command("fuse", "stack", "-o", "o.png").out and psnr("o.png") > 36


def test_deep_slices_with_gaps(command):
    deep = [image / np.float32(255) for image in slices()]
    deep[2][100:200, 250:330] = np.nan
    write_stack(deep, "tif")
    assert command("fuse", "stack", "-o", "o.tif", "output.depth=16").status == 0
    assert psnr("o.tif", 65535) > 36


@pytest.mark.parametrize("method", ["average", "laplacian", "l2"])
def test_other_methods_take_the_slices_in_groups(command, monkeypatch, method):
    write_stack(slices())
    assert command("fuse", "stack", "-o", "whole.png", f"method={method}").status == 0
    whole = read_image("whole.png")
    np.testing.assert_allclose(whole, 255 * jaxfuse.fuse(*slices(), method=method), atol=0.6)
    monkeypatch.setattr(stacks, "GROUP_PIXELS", 3 * 640 * 480)
    assert command("fuse", "stack", "-o", "groups.png", f"method={method}").status == 0
    assert psnr("groups.png") > psnr("whole.png") - 2


def test_what_is_no_stack_is_refused(command):
    write_stack([SHARP])
    assert command("fuse", "stack", "-o", "o.png").refused("at least two slices")
    for other, cause in ((SHARP[:99], "is no focus stack"), (SHARP[::-1], "does not look like")):
        write_image("stack/9.png", other)
        outcome = command("fuse", "stack", "-o", "o.png")
        assert outcome.status == 1 and cause in outcome.err.splitlines()[-1]
    assert command("fuse", "stack", "-o", "stack/9.png", "--overwrite").refused("is an input")


def test_a_real_stack_that_breathes(command, data):
    outcome = command("fuse", data / "stacks/breathing", "-o", "o.jpg")
    assert outcome.status == 0 and "aligned" in outcome.out
    # SIFT, which jaxfuse does not use, finds the result in the narrowest slice's place.
    sift, fused = cv2.SIFT_create(3000), cv2.imread("o.jpg", 0)
    scales = []
    for path in sorted((data / "stacks/breathing").iterdir())[1:4]:
        (a, from_a), (b, from_b) = (
            sift.detectAndCompute(x, None) for x in (cv2.imread(path, 0), fused)
        )
        matches = cv2.BFMatcher(crossCheck=True).match(from_a, from_b)
        points = np.float32([(a[x.queryIdx].pt, b[x.trainIdx].pt) for x in matches])
        scales.append(cv2.estimateAffinePartial2D(*points.swapaxes(0, 1).copy())[0][0, 0])
    assert min(scales) > 1 and np.ptp(scales) > 0.01
