"""Reading TIFF, on tifffile. docs/files.md says which pages and bands count."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from jaxfuse.errors import require
from jaxfuse.images.arrays import Mask, Pixels, check_size, equals_nodata
from jaxfuse.images.decoding import (
    ORIENTATION_TAG,
    Bands,
    band_indices,
    decoding,
    masked,
    picked,
    upright,
)

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
NODATA_TAG, EXTRA_SAMPLES_TAG, PHOTOMETRIC_TAG = 42113, 338, 262
# The size of a pixel on the ground, or the whole transformation.
MAP_TAGS = 33550, 34264
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, PALETTE, INKS, YCBCR, MOSAIC = 0, 1, 2, 3, 5, 6, 32803
PREMULTIPLIED, JPEG = 1, 7
FAX_COMPRESSIONS = 2, 3, 4

Page = Any


def is_tiff(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(4) in SIGNATURES
    return False


@contextmanager
def open_pages(path: Path) -> Iterator[list[Page]]:
    """The pages of the largest size. The others are thumbnails, overviews and masks."""
    import tifffile

    with decoding(path):
        tiff = tifffile.TiffFile(path)
    with tiff:
        with decoding(path):
            pages = [page for page in _every_page(tiff) if not page.is_mask]
            require(pages, f"{path} is damaged or truncated")
        most = max(map(_size, pages), key=np.prod)
        yield [page for page in pages if _size(page) == most]


def page_count(path: Path) -> int:
    """1 for any other file, and for one that cannot be read: reading it says why."""
    if is_tiff(path):
        with suppress(ValueError), open_pages(path) as pages:
            return len(pages)
    return 1


def is_map(path: Path) -> bool:
    if is_tiff(path):
        import tifffile

        with suppress(Exception), tifffile.TiffFile(path) as tiff:
            return any(tag in tiff.pages.first.tags for tag in MAP_TAGS)
    return False


def can_read(page: Page) -> bool:
    """Other colour spaces are left to Pillow."""
    usual = WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, PALETTE, INKS, MOSAIC
    return page.photometric in usual or (page.photometric, page.compression) == (YCBCR, JPEG)


def read_page(page: Page, name: object, bands: Bands = None) -> Pixels:
    with decoding(name):
        check_size(page.imagelength * page.imagedepth, page.imagewidth, name)
        check_size(page.tilelength or 1, page.tilewidth or 1, f"a tile of {name}")
        end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)))
        require(end <= page.parent.filehandle.size, f"{name} is truncated")
        require(can_read(page), f"{name} is in a colour space that is read only from single pages")
        samples = page.asarray()
        samples = np.atleast_3d(np.moveaxis(samples, 0, 2) if page.axes == "SYX" else samples)
        require(samples.ndim == 3 and page.imagedepth == 1, f"{name} is a volume, not a picture")
        pixels, alpha = _visible(page, samples, name, bands)
        gaps = [_mask_page(page), alpha == 0 if alpha is not None and alpha.any() else None]
        if NODATA_TAG in page.tags:
            is_remapped = _get_photometric(page) in (WHITE_IS_ZERO, PALETTE)
            values = samples[..., 0] if is_remapped else pixels
            gaps.append(equals_nodata(values, float(page.tags[NODATA_TAG].value)))
        orientation = page.tags.valueof(ORIENTATION_TAG)
        orientation = orientation or page.parent.pages.first.tags.valueof(ORIENTATION_TAG)
        return upright(masked(pixels, *gaps), orientation)


def _get_photometric(page: Page) -> int:
    """Return the page's PhotometricInterpretation, inferred from other tags if it has none.

    tifffile defaults to white-is-zero, which is the convention only for fax images.
    """
    if PHOTOMETRIC_TAG in page.tags or page.compression in FAX_COMPRESSIONS:
        return int(page.photometric)
    if page.colormap is not None:
        return PALETTE
    return RGB if page.samplesperpixel - len(page.extrasamples) in (3, 4) else BLACK_IS_ZERO


def _visible(page: Page, samples: Pixels, name: object, bands: Bands) -> tuple[Pixels, Any]:
    """Grey or RGB, and the alpha if there is one."""
    count, kind = samples.shape[2], _get_photometric(page)
    colours = {RGB: 3, YCBCR: 3, INKS: 4}.get(kind, 1)
    # OpenCV writes an alpha without declaring it.
    undeclared = EXTRA_SAMPLES_TAG not in page.tags and count == colours + 1
    has_alpha = (undeclared or any(page.extrasamples[-1:])) and count not in (bands or ())
    alpha = samples[..., -1] if has_alpha else None
    white = 1.0 if samples.dtype.kind == "f" else 2**page.bitspersample - 1

    if kind == PALETTE:
        table = page.colormap.T
        samples = (table >> 8 if table.max() > 255 else table).astype("u1")[
            samples[..., 0].astype(int)
        ]
    elif kind == INKS:
        light = 1 - samples[..., :4] / np.float32(white)
        samples = _like(samples, light[..., :3] * light[..., 3:] * white)
    elif kind == WHITE_IS_ZERO:
        samples = _inverted(samples, white)
    usual = range(3) if kind in (PALETTE, INKS, RGB, YCBCR) else range(count - has_alpha)
    pixels = picked(samples, band_indices(bands, usual, samples.shape[2], name))

    if has_alpha and PREMULTIPLIED in page.extrasamples[-1:]:
        opacity = np.where(alpha > 0, alpha / np.float32(white), 1)  # type: ignore[operator]
        straight = pixels / (opacity[..., None] if pixels.ndim == 3 else opacity)
        pixels = _like(pixels, straight)
    if page.bitspersample < 8 and kind != PALETTE:
        pixels = pixels.astype(np.uint8) * np.uint8(255 // white)
    return pixels, alpha


def _like(original: Pixels, values: Pixels) -> Pixels:
    if original.dtype.kind != "f":
        values = np.rint(values).clip(None, np.iinfo(original.dtype).max)
    return values.astype(original.dtype)


def _inverted(samples: Pixels, white: float) -> Pixels:
    if samples.dtype.kind in "bi":
        return ~samples
    if samples.dtype.kind == "f":
        peak = samples.max(where=np.isfinite(samples), initial=0)
        white = next((usual for usual in (1, 255, 65535) if peak <= usual), peak)
    return samples.dtype.type(white) - samples


def _every_page(tiff: Any) -> Iterator[Page]:
    for page in tiff.pages:
        yield page
        yield from page.pages or ()


def _size(page: Page) -> tuple[int, int]:
    return page.imagelength, page.imagewidth


def _mask_page(page: Page) -> Mask | None:
    """GDAL's, which follows the image that it belongs to."""
    pages = page.parent.pages
    if page.is_subifd or page.index + 1 >= len(pages):
        return None
    following = pages[page.index + 1]
    return (
        following.asarray() == 0 if following.is_mask and _size(following) == _size(page) else None
    )
