"""Encoding a picture in the format that its name asks for."""

import io
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from jaxfuse.atomic import atomic_path
from jaxfuse.errors import require
from jaxfuse.images.arrays import SAMPLE_TYPES, Pixels
from jaxfuse.images.metadata import Metadata, into_png, into_tiff

TIFF_SUFFIXES = ".tif", ".tiff"
DEPTHS_BY_SUFFIX: dict[str, tuple[int | str, ...]] = {
    ".png": (8, 16),
    **dict.fromkeys(TIFF_SUFFIXES, (8, 16, "float")),
    **dict.fromkeys((".jpg", ".jpeg", ".bmp", ".webp"), (8,)),
}


def check_format(path: Path, depth: int | str) -> None:
    """Refuse an extension that is unknown or cannot hold the depth."""
    able = [suffix for suffix, depths in DEPTHS_BY_SUFFIX.items() if depth in depths]
    require(
        path.suffix.lower() in able,
        f"cannot write {path} with output.depth={depth}: its name must end in {', '.join(able)}",
    )


def encode_image(path: Path, pixels: Pixels, metadata: Metadata = Metadata()) -> bytes:
    """The contents of a file at `path` that holds uint8, uint16 or float32 pixels."""
    depths = [depth for depth, kind in SAMPLE_TYPES.items() if pixels.dtype == kind]
    require(
        depths and pixels.ndim >= 2 and pixels.shape[2:] in ((), (3,)),
        f"cannot write {pixels.dtype} of shape {pixels.shape} to {path}",
    )
    check_format(path, depths[0])
    suffix, profile, exif = path.suffix.lower(), metadata.profile_for(pixels), metadata.exif
    if suffix == ".png":  # Pillow cannot write 16-bit colour.
        swapped = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if pixels.ndim == 3 else pixels
        encoded, contents = cv2.imencode(suffix, swapped)
        require(encoded, f"cannot write {path}: the image is too large for the format")
        return into_png(contents.tobytes(), profile, exif)
    if suffix in TIFF_SUFFIXES:
        return _encode_tiff(pixels, metadata)

    import imageio.v3 as iio

    options: dict[str, Any] = {"icc_profile": profile, "exif": exif.tobytes() if exif else b""}
    if suffix in (".jpg", ".jpeg"):
        require(max(pixels.shape) <= 65500, f"{path}: JPEG holds at most 65500 pixels a side")
        options |= {"quality": 95, "subsampling": 0}
    elif suffix == ".webp":
        require(max(pixels.shape) <= 16383, f"{path}: WebP holds at most 16383 pixels a side")
        options |= {"lossless": True}
    return iio.imwrite(
        "<bytes>", pixels, extension=suffix, plugin="pillow", is_batch=False, **options
    )


def photometric(pixels: Pixels) -> str:
    return "rgb" if pixels.ndim == 3 else "minisblack"


def _encode_tiff(pixels: Pixels, metadata: Metadata) -> bytes:
    if metadata.grid:
        from jaxfuse.images.maps import encode_map

        return encode_map(pixels, metadata.grid, metadata.missing)
    import tifffile

    file, profile = io.BytesIO(), metadata.profile_for(pixels)
    options: dict[str, Any] = {"photometric": photometric(pixels), "iccprofile": profile}
    tifffile.imwrite(file, pixels, byteorder="<", **options)
    return into_tiff(file.getvalue(), metadata.exif)


def write_image(path: Path | str, pixels: Pixels, metadata: Metadata = Metadata()) -> None:
    """Write grey or RGB atomically, in the format that the extension names."""
    contents = encode_image(Path(path), np.asarray(pixels), metadata)
    with atomic_path(path) as partial:
        partial.write_bytes(contents)
