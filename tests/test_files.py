import csv
import struct
import zlib

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import tifffile

from jaxfuse.atomic import atomic_path
from jaxfuse.errors import FusionWarning, InputError
from jaxfuse.images.files import read_image, write_image

RGB = np.random.default_rng(0).integers(0, 256, (40, 56, 3), np.uint8)
GREY = RGB[..., 0]


@pytest.mark.filterwarnings("ignore:.*several pages")
def test_real_files_read_as_expected(data, capfd):
    rows = list(csv.DictReader((data / "formats/expected.csv").read_text().splitlines()))
    assert len(rows) >= 20
    for row in rows:
        image = np.asarray(read_image(data / "formats" / row["file"]))
        assert image.shape[:2] == (int(row["height"]), int(row["width"])), row["file"]
        assert image.dtype == row["dtype"], row["file"]
        found = [np.nanmin(image), np.nanmax(image), np.nanmean(image, dtype=float)]
        expected = [float(row[key]) for key in ("min", "max", "mean")]
        assert found == pytest.approx(expected, rel=1e-4), row["file"]
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("pixels", [GREY, RGB, RGB[:3, :4], GREY[:5, :3]])
@pytest.mark.parametrize(
    ("suffix", "factor"),
    [
        (".png", np.uint8(1)),
        (".PNG", np.uint16(251)),
        (".bmp", np.uint8(1)),
        (".tif", np.uint8(1)),
        (".tif", np.uint16(251)),
        (".tiff", np.float32(1 / 255)),
    ],
)
def test_what_is_written_is_read_back(tmp_path, pixels, suffix, factor):
    path = tmp_path / f"é 图, [1] (a=b){suffix}"
    write_image(path, pixels * factor)
    np.testing.assert_array_equal(read_image(path), pixels * factor, strict=True)
    by_opencv = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(np.atleast_3d(by_opencv)[..., ::-1].squeeze(), pixels * factor)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("suffix", "error"), [(".jpg", 4), (".webp", 0)])
def test_compressed_formats_stay_close(tmp_path, suffix, error):
    write_image(tmp_path / f"a{suffix}", RGB)
    assert np.abs(read_image(tmp_path / f"a{suffix}") - RGB.astype(int)).mean() <= error


@pytest.mark.parametrize(
    ("name", "dtype"), [("a.jpg", "u2"), ("a.png", "f4"), ("a.xyz", "u1"), ("a.tif", "i8")]
)
def test_a_format_that_cannot_hold_the_pixels_is_refused(tmp_path, name, dtype):
    with pytest.raises(InputError, match="cannot write"):
        write_image(tmp_path / name, GREY.astype(dtype))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_agrees_with_pillow(tmp_path, suffix, orientation):
    exif = PIL.Image.Exif()
    exif[274] = orientation
    PIL.Image.fromarray(RGB).save(tmp_path / f"a{suffix}", exif=exif)
    with PIL.Image.open(tmp_path / f"a{suffix}") as picture:
        upright = np.asarray(PIL.ImageOps.exif_transpose(picture))
    np.testing.assert_array_equal(read_image(tmp_path / f"a{suffix}"), upright)


@pytest.mark.parametrize(("name", "pixels"), [("a.pgm", GREY), ("a.ppm", RGB)])
def test_deep_netpbm_keeps_its_values(tmp_path, name, pixels):
    deep = pixels * np.uint16(20)
    cv2.imwrite(str(tmp_path / name), np.atleast_3d(deep)[..., ::-1].copy())
    np.testing.assert_array_equal(read_image(tmp_path / name), deep, strict=True)


def test_transparent_and_no_data_pixels_are_masked(tmp_path):
    hole = GREY < 50
    PIL.Image.fromarray(np.dstack([RGB, ~hole * np.uint8(255)])).save(tmp_path / "a.png")
    values = np.where(hole, -9999, GREY.astype(np.float32))
    tifffile.imwrite(tmp_path / "a.tif", values, extratags=[(42113, "s", 0, "-9999")])
    np.testing.assert_array_equal(read_image(tmp_path / "a.png").mask[..., 0], hole)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif").mask, hole)


def test_dropping_pages_warns_and_bands_are_refused(tmp_path):
    tifffile.imwrite(tmp_path / "pages.tif", np.stack([GREY, GREY // 2]))
    with pytest.warns(FusionWarning, match="only the first"):
        np.testing.assert_array_equal(read_image(tmp_path / "pages.tif"), GREY)
    bands = np.stack([GREY] * 5)
    tifffile.imwrite(tmp_path / "bands.tif", bands, planarconfig="separate")
    with pytest.raises(InputError, match="5 bands"):
        read_image(tmp_path / "bands.tif")


@pytest.mark.parametrize(
    ("suffix", "factor"), [(".jpg", 1), (".png", 1), (".png", 9), (".bmp", 1), (".tif", 9)]
)
@pytest.mark.parametrize("fraction", [0, 0.002, 0.5, 0.95])
def test_a_truncated_file_is_refused_quietly(tmp_path, capfd, suffix, factor, fraction):
    path = tmp_path / f"cut{suffix}"
    write_image(path, RGB if factor == 1 else RGB * np.uint16(factor))
    contents = path.read_bytes()
    path.write_bytes(contents[: int(len(contents) * fraction)])
    with pytest.raises(InputError, match=r"cut.*(empty|truncated|not an image)"):
        read_image(path)
    assert capfd.readouterr().err == ""


def test_a_small_file_that_declares_a_huge_image_is_refused(tmp_path):
    png, tiff = tmp_path / "a.png", tmp_path / "a.tif"
    write_image(png, GREY)
    contents = png.read_bytes()
    header = b"IHDR" + struct.pack(">II", 60000, 60000) + contents[24:29]
    png.write_bytes(contents[:12] + header + struct.pack(">I", zlib.crc32(header)) + contents[33:])
    write_image(tiff, GREY)
    with tifffile.TiffFile(tiff, mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength"):
            file.pages.first.tags[tag].overwrite(60000)
    for path in (png, tiff):
        with pytest.raises(InputError, match="60000×60000, above the limit"):
            read_image(path)


def test_an_interrupted_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"
