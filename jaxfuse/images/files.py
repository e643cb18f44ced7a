"""Reading image files.

No one library reads everything correctly. tifffile reads TIFF, imagecodecs deep PNG and AVIF,
OpenCV a few rarer kinds, and Pillow the rest: it gives a file's size before decoding it, refuses
half a JPEG, and prints nothing of its own.
"""

import io
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
import PIL.Image
from PIL.ImageFile import ImageFile

from jaxfuse.errors import FusionWarning, InputError, require
from jaxfuse.images import png, tiff
from jaxfuse.images.arrays import Pixels, check_size, split_alpha
from jaxfuse.images.decoding import (
    ORIENTATION_TAG,
    Bands,
    band_indices,
    decoding,
    masked,
    picked,
    upright,
)
from jaxfuse.images.radiometric import Capture, is_radiometric, read_radiometric
from jaxfuse.images.writing import write_image

__all__ = ["holds_8_bits", "read_capture", "read_image", "stored_size", "write_image"]

BITS_TAG = 258
SAMPLE_FORMAT_TAG = 339
# Pillow would cut these to 8 bits, rescale them, or (CMYK) make them a level darker.
READ_BY_OPENCV = {("PPM", "RGB"), ("PPM", "I"), ("JPEG2000", "RGB"), ("JPEG", "CMYK")}
# What users bring and we do not read, by how it begins.
UNREAD = {
    "DICOM": rb".{128}DICM",
    "NIfTI": rb".{344}n[+i]1\0",
    "HEIC": rb"....ftyp(hei[cx]|hevc)",
    "Canon raw": rb"....ftypcrx|II\*\0....CR",
    "OpenEXR": rb"v/1\x01",
    "JPEG XL": rb"\xff\x0a|....JXL ",
    "FLIR's SEQ or FFF": rb"[AF]FF\0",
    "MATLAB's": rb"MATLAB ",
    "NumPy's": rb"\x93NUMPY",
    "HDF5": rb"\x89HDF",
    "PDF": rb"%PDF",
}


def read_image(path: Path | str, bands: Bands = None) -> Pixels:
    """The first page, upright, as grey or RGB in the file's own type and units.

    Of a radiometric JPEG, that is its °C or its counts. The result is a masked array if the file
    marks pixels as transparent or as having no data. `bands` picks one or three, counted from 1.
    """
    return read_capture(Path(path), bands).pixels


def read_capture(path: Path, bands: Bands = None, *, alone: bool = False) -> Capture:
    """`alone` is for a file that must hold both sources: an alpha channel is then the thermal."""
    with decoding(path), path.open("rb") as file:
        start = file.read(348)
    require(start, f"{path} is empty")
    try:
        with decoding(path):
            return _read(path, start, bands, alone)
    except InputError as error:
        for name in (name for name, sign in UNREAD.items() if re.match(sign, start, re.DOTALL)):
            message = f"{path} is in {name} format, which jaxfuse does not read; export it as TIFF"
            raise InputError(message) from error
        raise


def _read(path: Path, start: bytes, bands: Bands, alone: bool) -> Capture:
    if start[:4] in tiff.SIGNATURES:
        with tiff.open_pages(path) as pages:
            if len(pages) > 1:
                _warn_of_further_pages(path)
            if tiff.can_read(pages[0]):
                return Capture(tiff.read_page(pages[0], path, bands))
    try:
        return _read_picture(path.open("rb"), path, bands, alone)
    except ValueError as error:
        if isinstance(error, InputError) or not start.startswith(png.SIGNATURE):
            raise
        return _read_picture(io.BytesIO(png.without_text(path.read_bytes())), path, bands, alone)


def holds_8_bits(path: Path) -> bool:
    """True if the header alone shows that `read_image` gives uint8."""
    with suppress(Exception), PIL.Image.open(path) as picture:  # reading it reports any damage
        if picture.format == "TIFF":
            tags = picture.getexif()
            return bool(np.max(tags[BITS_TAG]) == 8 and np.max(tags.get(SAMPLE_FORMAT_TAG, 1)) == 1)
        deep = picture.mode.startswith(("I", "F")) or ";16" in str(picture.tile)
        return not (
            deep or picture.format in ("PPM", "JPEG2000", "AVIF") or is_radiometric(picture)
        )
    return False


def stored_size(path: Path) -> object:
    """Equal for the files of one camera, held one way up. It takes only the header."""
    with suppress(Exception):  # reading it reports any damage
        if tiff.is_tiff(path):
            with tiff.open_pages(path) as pages:
                return pages[0].shape, pages[0].tags.valueof(ORIENTATION_TAG, 1)
        with PIL.Image.open(path) as picture:
            exif = picture.getexif() if "exif" in picture.info else {}
            return picture.size, exif.get(ORIENTATION_TAG, 1)
    return None


def _read_picture(file: BinaryIO, path: Path, bands: Bands, alone: bool) -> Capture:
    # Given a name, Pillow would map the file, and scramble some that are turned.
    with file, PIL.Image.open(file) as picture:
        check_size(picture.height, picture.width, path)
        if is_radiometric(picture) and (capture := read_radiometric(picture, path)):
            return capture
        samples = upright(_decode(picture, path), picture.getexif().get(ORIENTATION_TAG))
        if picture.format != "MPO" and getattr(picture, "is_animated", False):
            _warn_of_further_pages(path)
        clear = picture.info.get("transparency") if picture.mode.startswith("I") else None
    pixels, transparent = split_alpha(samples)
    if _holds_a_picture_in_alpha(samples):
        transparent = None
        if alone:
            return Capture(samples[..., 3], photo=pixels, homography=np.eye(3))
        if bands is None:
            message = (
                f"the alpha channel of {path} looks like a picture, and is not used; "
                "if it is the thermal one, give this file as the only source"
            )
            warnings.warn(message, FusionWarning, stacklevel=3)
    if bands is not None:
        count = np.atleast_3d(samples).shape[2]
        pixels = picked(samples, band_indices(bands, (), count, path))
    return Capture(masked(pixels, transparent, None if clear is None else pixels == clear))


def _holds_a_picture_in_alpha(samples: Pixels) -> bool:
    """Transparency is mostly all or nothing, or else the same throughout."""
    if samples.shape[2:] != (4,):
        return False
    alpha = samples[::4, ::4, 3]
    partial = alpha[(alpha > 0) & (alpha < np.iinfo(alpha.dtype).max)]
    return partial.size > alpha.size / 2 and len(np.unique(partial)) > 8


def _decode(picture: ImageFile, path: Path) -> Pixels:
    if picture.format == "PNG" and picture.mode.startswith("RGB") and ";16" in str(picture.tile):
        import imagecodecs

        return imagecodecs.png_decode(path.read_bytes())
    # The third byte of that box says whether it has over 8 bits, and then whether 12.
    if picture.format == "AVIF" and (flags := path.read_bytes().partition(b"av1C")[2][2]) & 0x40:
        import imagecodecs

        white = 4095 if flags & 0x20 else 1023
        deep = imagecodecs.avif_decode(path.read_bytes(), index=0)
        return np.rint(deep * np.float32(65535 / white)).astype(np.uint16)
    picture.load()
    if (picture.format, picture.mode) in READ_BY_OPENCV:
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
        if pixels is None:
            raise InputError(f"{path} is damaged or truncated")
        # Only Pillow heeds a maximum under 255.
        if picture.format != "PPM" or pixels.dtype != np.uint8:
            return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    if picture.mode.startswith(("I", "F")):
        return np.asarray(picture)
    mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
    mode += "A" if picture.has_transparency_data else ""
    return np.asarray(picture if picture.mode == mode else picture.convert(mode))


def _warn_of_further_pages(path: Path) -> None:
    warnings.warn(f"{path} has several pages; only the first is used", FusionWarning, stacklevel=2)
