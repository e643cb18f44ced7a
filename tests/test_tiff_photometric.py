"""TIFFs that lack the PhotometricInterpretation tag."""

import struct

import numpy as np
import PIL.Image
import pytest
import tifffile
from numpy.testing import assert_array_equal

from jaxfuse.images.clips import open_clip
from jaxfuse.images.files import read_image
from jaxfuse.images.maps import open_maps
from jaxfuse.images.settings import Input
from tests.test_maps import write_map

SAMPLES = np.random.default_rng(0).integers(1, 256, (40, 56, 5), np.uint8)
GREY, RGB = SAMPLES[..., 0], SAMPLES[..., :3]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "image.tif"


def remove_photometric_tags(path):
    """Renumber tag 262 of every page as 263, Threshholding, which readers ignore."""
    contents = bytearray(path.read_bytes())
    with tifffile.TiffFile(path) as tiff:
        for page in tiff.pages:
            struct.pack_into(f"{tiff.byteorder}H", contents, page.tags[262].offset, 263)
    path.write_bytes(contents)


def test_a_wiris_frame_keeps_its_counts(data):
    counts = read_image(data / "field/wiris/ir.tiff")
    assert (counts.min(), counts.max()) == (4524, 4947)
    assert counts[236:276, 300:340].mean() < np.median(counts)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32", "bool"])
def test_one_band_is_black_is_zero(path, dtype):
    pixels = GREY > 128 if dtype == "bool" else GREY.astype(dtype)
    tifffile.imwrite(path, pixels, photometric="minisblack")
    remove_photometric_tags(path)
    assert_array_equal(read_image(path), pixels * 255 if dtype == "bool" else pixels)


@pytest.mark.parametrize(
    ("pixels", "options", "bands"),
    [
        (RGB, {"photometric": "rgb"}, None),
        (RGB, {"photometric": "rgb", "compression": "jpeg"}, None),
        (SAMPLES[..., :4], {"photometric": "rgb"}, None),
        (SAMPLES, {"photometric": "minisblack", "planarconfig": "contig"}, [2]),
        (GREY, {"colormap": np.arange(768, dtype=np.uint16).reshape(3, 256) * 85}, None),
    ],
    ids=["rgb", "jpeg", "rgba", "multiband", "palette"],
)
def test_the_colour_space_is_inferred(path, pixels, options, bands):
    tifffile.imwrite(path, pixels, **options)
    expected = read_image(path, bands)
    remove_photometric_tags(path)
    assert_array_equal(read_image(path, bands), expected)


def test_a_fax_is_white_is_zero(path):
    PIL.Image.fromarray(GREY > 128).save(path, compression="group4")
    remove_photometric_tags(path)
    assert_array_equal(read_image(path), (GREY <= 128) * 255)


def test_no_page_of_a_clip_is_inverted(path):
    pages = np.moveaxis(SAMPLES, 2, 0)
    tifffile.imwrite(path, pages, photometric="minisblack")
    remove_photometric_tags(path)
    with open_clip(path) as clip:
        assert_array_equal([read_frame() for _, read_frame in clip.frames()], pages)


def test_both_geotiff_readers_keep_the_values_and_the_mask(path):
    write_map(path, GREY, nodata=GREY[0, 0])
    remove_photometric_tags(path)
    with open_maps([path], Input()) as maps:
        for image in (*maps.whole(), read_image(path)):
            assert_array_equal(image.data, GREY)
            assert_array_equal(image.mask, GREY[0, 0] == GREY)
