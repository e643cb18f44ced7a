"""Files as cameras and other programs write them, and what results keep of them."""

import struct
import zlib
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import PIL.Image
import PIL.ImageCms
import PIL.ImageOps
import PIL.PngImagePlugin
import pytest
import rasterio
import tifffile

import jaxfuse
from jaxfuse.errors import FusionWarning
from jaxfuse.images import png
from jaxfuse.images.files import read_capture, read_image, write_image
from jaxfuse.images.palettes import curves
from jaxfuse.images.registration.views import carry
from jaxfuse.scene import generate_scene

RGB = np.random.default_rng(0).integers(0, 256, (40, 56, 3), np.uint8)
GREY, HOLE = RGB[..., 0], RGB[..., 1] < 50
same = np.testing.assert_array_equal


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("subifds", [1, None])
@pytest.mark.parametrize("flag", [0, 1])
def test_a_thumbnail_is_not_the_image(subifds, flag):
    with tifffile.TiffWriter("a.tif") as tiff:
        tiff.write(RGB[::8, ::8], subfiletype=flag, subifds=subifds)
        tiff.write(RGB)
    same(read_image("a.tif"), RGB)


@pytest.mark.parametrize("mode", ["P", "CMYK", "YCbCr", "1"])
@pytest.mark.parametrize("orientation", [1, 5, 6, 7, 8])
def test_a_turned_tiff_in_any_colour_space(mode, orientation):
    picture, exif = PIL.Image.fromarray(RGB).convert(mode), PIL.Image.Exif()
    exif[274] = orientation
    picture.save("a.tif", exif=exif)
    picture.convert("L" if mode == "1" else "RGB").save("a.png", exif=exif)
    expected = np.asarray(PIL.ImageOps.exif_transpose(PIL.Image.open("a.png")), int)
    np.testing.assert_allclose(read_image("a.tif"), expected, atol=1)


@pytest.mark.parametrize("factor", [np.uint8(1), np.uint16(257)])
def test_a_tiffs_alpha_may_be_undeclared_or_premultiplied(factor):
    cv2.imwrite("a.tif", np.dstack([RGB[..., ::-1], ~HOLE * np.uint8(255)]) * factor)
    same(read_image("a.tif").data, RGB * factor)
    same(read_image("a.tif").mask[..., 0], HOLE)
    half = np.dstack([RGB // 2, np.full_like(GREY, 128)]) * factor
    tifffile.imwrite("b.tif", half, photometric="rgb", extrasamples=["assocalpha"])
    np.testing.assert_allclose(read_image("b.tif") / factor, RGB, atol=2)


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (GREY / np.float32(255), {}, 1 - GREY / np.float32(255)),
        (GREY.astype("f4"), {}, 255 - GREY),
        (GREY.astype("i2"), {}, -1 - GREY.astype("i2")),
        (GREY * np.uint16(16), {"bitspersample": 12}, 4095 - GREY * np.uint16(16)),
        (GREY // 16, {"bitspersample": 4}, 255 - GREY // 16 * 17),
    ],
)
def test_white_is_zero(stored, options, expected):
    tifffile.imwrite("a.tif", stored, photometric="miniswhite", **options)
    same(read_image("a.tif"), expected)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_every_way_to_mark_a_gap():
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
        rasterio.open("mask.tif", "w", "GTiff", 56, 40, 1, dtype="uint8") as raster,
    ):
        raster.write(GREY, 1)
        raster.write_mask(~HOLE)
    values = np.where(HOLE, np.finfo("f4").min, GREY.astype("f4"))
    tifffile.imwrite("lowest.tif", values, extratags=[(42113, "s", 0, "-3.402823e+38")])
    write_image("deep.png", np.where(HOLE, 77, GREY * np.uint16(2)).astype("u2"))
    deep = png.with_chunks(Path("deep.png").read_bytes(), {b"tRNS": struct.pack(">H", 77)})
    Path("deep.png").write_bytes(deep)
    for name in ("mask.tif", "lowest.tif", "deep.png"):
        same(read_image(name).mask, HOLE, name)


def test_an_unusual_maximum_is_white():
    Path("a.ppm").write_bytes(b"P6 56 40 15\n" + (RGB // 16).tobytes())
    same(read_image("a.ppm"), RGB // 16 * 17)
    for bits in (10, 12):
        deep = np.random.default_rng(0).integers(0, 2**bits, RGB.shape, np.uint16)
        Path("a.avif").write_bytes(imagecodecs.avif_encode(deep, level=100, bitspersample=bits))
        np.testing.assert_allclose(read_image("a.avif") / 65535, deep / (2**bits - 1), atol=1e-5)


@pytest.mark.parametrize("after_pixels", [False, True])
def test_a_png_with_a_long_history(after_pixels):
    write_image("a.png", RGB)
    contents = Path("a.png").read_bytes()
    text = b"iTXt" + b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(b"<x/>" * 500_000)
    chunk = struct.pack(">I", len(text) - 4) + text + struct.pack(">I", zlib.crc32(text))
    at = -12 if after_pixels else 33
    Path("a.png").write_bytes(contents[:at] + chunk + contents[at:])
    same(read_image("a.png"), RGB)


@pytest.mark.parametrize(
    ("start", "name"),
    [(bytes(128) + b"DICM\2\0", "DICOM"), (b"\0\0\0\x18ftypheic", "HEIC"), (b"%PDF-1.5", "PDF")],
)
def test_a_format_that_we_do_not_read_is_named(command, start, name):
    Path("scan.png").write_bytes(start + bytes(999))
    outcome = command("fuse", "scan.png", "scan.png", "-o", "o.png")
    assert outcome.refused(f"is in {name} format") and "damaged" not in outcome.err


def test_bands_can_be_chosen(command):
    cube = np.dstack([RGB, GREY[::-1], GREY // 2])
    tifffile.imwrite("cube.tif", cube, photometric="minisblack", planarconfig="contig")
    words = "fuse", "cube.tif", "cube.tif", "-o", "o.png", "method=average"
    assert command(*words).refused("5 bands; choose")
    assert command(*words, "input.bands=[6,1]").refused("band 6")
    assert command(*words, "input.bands=[[1,2],1]").refused("one band, three")
    assert command(*words, "input.bands=[4,[3,2,1]]").status == 0
    expected = jaxfuse.fuse(GREY[::-1], RGB[..., ::-1], method="average")
    np.testing.assert_allclose(read_image("o.png"), 255 * expected, atol=0.51)


def tagged_photo(name):
    exif = PIL.Image.Exif()
    exif[271], exif[274], exif[306] = "a maker", 6, "2024:05:06 07:08:09"
    exif[0x8769] = {36867: "2024:05:06 07:08:01", 36881: "+02:00", 42033: "a serial number"}
    exif[0x8825] = {1: "N", 2: (52.0, 13.0, 4.5), 3: "E", 4: (0.0, 5.0, 6.25)}
    profile = PIL.ImageCms.ImageCmsProfile(PIL.ImageCms.createProfile("sRGB")).tobytes()
    PIL.Image.fromarray(np.rot90(RGB)).save(name, exif=exif.tobytes(), icc_profile=profile)
    return profile


@pytest.mark.parametrize(
    ("photo", "output", "depth"),
    [
        *((".jpg", suffix, 8) for suffix in (".jpg", ".png", ".tif", ".webp")),
        (".png", ".png", 16),
        (".tif", ".tif", 16),
        (".webp", ".jpg", 8),
    ],
)
def test_a_result_keeps_the_photos_profile_time_and_place(command, photo, output, depth):
    profile = tagged_photo(f"photo{photo}")
    write_image("ir.png", GREY)
    words = "fuse", "ir.png", f"photo{photo}", "method=average", f"output.depth={depth}", "-o"
    assert command(*words, f"o{output}").status == 0
    assert command(*words, f"bare{output}", "output.metadata=false").status == 0
    with PIL.Image.open(f"o{output}") as kept, PIL.Image.open(f"bare{output}") as bare:
        exif = kept.getexif()
        assert kept.info["icc_profile"] == profile and kept.size == (56, 40)
        assert exif.get_ifd(0x8769) == {36867: "2024:05:06 07:08:01", 36881: "+02:00"}
        assert exif.get_ifd(0x8825)[2] == (52, 13, 4.5) and exif.get(274, 1) == 1
        assert not bare.info.get("icc_profile") and not {306, 0x8769, 0x8825} & set(bare.getexif())
    same(read_image(f"o{output}"), read_image(f"bare{output}"))


def test_a_folder_keeps_them_too_and_grey_takes_no_colour_profile(command):
    for folder in ("ir", "vis"):
        Path(folder).mkdir()
    tagged_photo("vis/1.jpg")
    write_image("ir/1.png", GREY)
    assert (
        command("fuse", "ir", "vis", "-o", "o", "method=average", "input.colour=none").status == 0
    )
    with PIL.Image.open("o/1.png") as kept:
        assert kept.getexif().get_ifd(0x8825)[1] == "N" and "icc_profile" not in kept.info


# As flyr gives them for the untouched files.
@pytest.mark.parametrize(
    ("name", "shape", "unit", "low", "high"),
    [
        ("FLIR_E40.jpg", (120, 160), "°C", 17.9, 24.7),
        ("FLIR_T640.jpg", (480, 640), "°C", 25.5, 97.9),
    ],
)
def test_flir_files_give_temperatures(data, name, shape, unit, low, high):
    capture = read_capture(data / "cameras" / name)
    assert (capture.pixels.shape, capture.unit) == (shape, unit)
    assert [capture.pixels.min(), capture.pixels.max()] == pytest.approx([low, high], abs=0.1)


@pytest.mark.parametrize("name", ["DJI_M30T.JPG", "DJI_XT2.jpg", "DJI_H20T.jpg"])
def test_dji_files_give_their_data_and_not_the_preview(data, name):
    values = read_image(data / "cameras" / name)
    assert values.shape == (512, 640) and values.dtype != np.uint8
    if "H20T" not in name:  # whose preview is a rainbow
        preview = PIL.Image.open(data / "cameras" / name).convert("L").resize((640, 512))
        assert np.corrcoef(values.ravel(), np.ravel(preview))[0, 1] > 0.9


def test_thermal_data_that_cannot_be_read_is_told(data):
    contents = (data / "cameras/FLIR_E40.jpg").read_bytes()
    start = contents.index(b"FFF\0") + 64
    Path("a.jpg").write_bytes(contents[:start] + bytes(448) + contents[start + 448 :])
    with pytest.warns(FusionWarning, match="cannot read the thermal data.*preview"):
        assert read_image("a.jpg").shape == (240, 320, 3)


def test_a_flir_file_alone_is_fused_with_its_own_photo(command, data):
    assert command("fuse", data / "cameras/FLIR_E40.jpg", "-o", "o.png").refused("holds no photo")
    flir = data / "cameras/FLIR_B60.jpg"
    outcome = command("fuse", flir, "-o", "o.png")
    assert outcome.status == 0 and "aligned" in outcome.out
    fused, photo = read_image("o.png"), read_capture(flir).photo
    same(fused[:60], photo[:60])
    # The file holds Y, Cb and Cr, in which the sky would be orange.
    red, _, blue = photo[5:40, 5:40].mean((0, 1))
    assert blue > red
    assert command("score", flir, "o.png", "--metric", "qabf").status == 0


def test_the_hot_parts_of_a_flir_file_show(command, data):
    flir = data / "cameras/FLIR_T640.jpg"
    assert "confidence" in command("fuse", flir, "-o", "o.png").out
    celsius, _, photo, homography = read_capture(flir)
    heat = cv2.warpPerspective(celsius, homography, photo.shape[1::-1])
    lift = (read_image("o.png").astype(int) - photo).mean(2)
    assert lift[heat > 50].mean() > 15 and np.abs(lift[(heat > 0) & (heat < 35)]).mean() < 5


def test_the_offsets_allow_for_a_zoomed_preview(data):
    capture = read_capture(data / "cameras/FLIR_T640.jpg")
    # ExifTool gives the ratio 3.496, the digital zoom 1.6, and the offsets −144 and −27.
    found = carry(capture.homography, np.array([[319.5, 239.5]]))
    assert capture.homography[0, 0] == pytest.approx(2592 / 640 / 3.496 * 1.6, rel=1e-3)
    np.testing.assert_allclose(found, [[1295.5 - 144, 971.5 - 27]])


def test_a_folder_of_flir_files(command, data):
    Path("site").mkdir()
    for name in ("FLIR_B60.jpg", "FLIR_E40.jpg"):
        Path("site", name).write_bytes((data / "cameras" / name).read_bytes())
    outcome = command("fuse", "site", "-o", "o", "output.palette=iron")
    assert "FLIR_E40.jpg holds no photo" in outcome.err
    assert read_image("o/FLIR_B60.png").shape == (480, 480, 3)


@pytest.mark.parametrize("orientation", [3, 6, 7])
def test_a_turned_flir_file_keeps_its_offsets(data, orientation):
    contents = (data / "cameras/FLIR_B60.jpg").read_bytes()
    for order in "<>":
        entries = (struct.pack(f"{order}HHIH", 274, 3, 1, value) for value in (1, orientation))
        contents = contents.replace(*entries, 1)
    Path("a.jpg").write_bytes(contents)

    def under_the_warmest(capture):
        place = np.array(
            [np.unravel_index(capture.pixels.argmax(), capture.pixels.shape)[::-1]], float
        )
        column, row = carry(capture.homography, place)[0].round().astype(int)
        return capture.photo[row, column]

    plain, turned = read_capture(data / "cameras/FLIR_B60.jpg"), read_capture(Path("a.jpg"))
    assert not np.array_equal(plain.photo, turned.photo)
    same(under_the_warmest(turned), under_the_warmest(plain))


def test_thermal_in_an_alpha_channel(command, data):
    path = data / "cameras/thermal_in_alpha.png"
    samples = np.asarray(PIL.Image.open(path))
    assert command("fuse", path, "-o", "o.png").status == 0
    expected = jaxfuse.fuse(samples[..., 3], samples[..., :3])
    np.testing.assert_allclose(read_image("o.png"), 255 * expected, atol=0.51)
    with pytest.warns(FusionWarning, match="alpha channel.*only source"):
        assert not np.ma.is_masked(read_image(path))


@pytest.mark.parametrize("method", ["multiscale", "laplacian"])
def test_a_palette_shows_the_heat_and_keeps_the_photos_detail(method):
    heat = np.broadcast_to(np.linspace(20, 60, 640), (480, 640))
    photo = generate_scene().visible
    flat, textured = (
        jaxfuse.fuse(heat, x, method=method, output_palette="iron") for x in (photo * 0 + 99, photo)
    )
    np.testing.assert_allclose(
        255 * flat[240, 32::64],
        curves("iron")[0][np.rint(np.arange(32, 640, 64) / 639 * 255).astype(int)],
        atol=5,
    )
    detail = photo.mean(2) - cv2.blur(photo.mean(2), (5, 5))
    assert np.corrcoef((textured - flat).mean(2).ravel(), detail.ravel())[0, 1] > 0.6


def test_temperatures_get_a_scale(command, data):
    flir = data / "cameras/FLIR_B60.jpg"
    outcome = command("fuse", flir, "-o", "o.png", "output.palette=iron")
    assert outcome.status == 0 and "°C" in outcome.out
    bar = read_image("o.png")[150:345, -15]
    np.testing.assert_allclose(bar[[0, -1]], curves("iron")[0][[-1, 0]], atol=1)
    assert command("fuse", flir, "-o", "p.png", "output.palette=steel").refused("output.palette")
