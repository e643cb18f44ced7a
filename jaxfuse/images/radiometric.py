"""The thermal data within FLIR's and DJI's JPEGs, whose visible picture is only a preview."""

import io
import struct
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from jaxtyping import Float

from jaxfuse.errors import FusionWarning
from jaxfuse.images.arrays import Pixels
from jaxfuse.images.decoding import EXIF_TAG, ORIENTATION_TAG, upright

MAKE_TAG, ZOOM_TAG = 271, 41988
# Of the first segment, and of its directory of records: each is a type, an offset and a length.
FLIR_START, FLIR_HEADER, FLIR_ENTRY = b"FLIR\0\1\0", "20s3I", "2H7I"
PHOTO_RECORD, PHOTO_START = 0x0E, 32


class Capture(NamedTuple):
    """All that one file holds."""

    pixels: Pixels
    unit: str | None = None
    photo: Pixels | None = None
    # From `pixels` to the photo, as the camera was calibrated.
    homography: Float[np.ndarray, "3 3"] | None = None


def is_radiometric(picture: Any) -> bool:
    return bool(_flir_data(picture) or _dji_counts(picture))


def read_radiometric(picture: Any, path: Path) -> Capture | None:
    """None, with a warning, if there is thermal data that cannot be read."""
    try:
        capture = _read_flir(picture, path) if _flir_data(picture) else _read_dji(picture)
    except Exception as error:
        message = (
            f"cannot read the thermal data in {path} ({type(error).__name__}: {error}), "
            "so its preview is used"
        )
        warnings.warn(message, FusionWarning, stacklevel=2)
        return None
    turn = picture.getexif().get(ORIENTATION_TAG)
    pixels, unit, photo, homography = capture
    if photo is not None and homography is not None:
        homography = np.linalg.inv(_stored(photo, turn)) @ homography @ _stored(pixels, turn)
    photo = None if photo is None else upright(photo, turn)
    return Capture(upright(pixels, turn), unit, photo, homography)


def _stored(pixels: Pixels, orientation: Any) -> Float[np.ndarray, "3 3"]:
    """From the pixels of the upright image to those of the file."""
    places = [upright(axis, orientation) for axis in np.indices(pixels.shape[:2], np.int32)[::-1]]
    return np.array(
        [*([x[0, 1] - x[0, 0], x[1, 0] - x[0, 0], x[0, 0]] for x in places), [0, 0, 1.0]]
    )


def _segments(picture: Any, marker: str) -> list[bytes]:
    return [contents for name, contents in getattr(picture, "applist", ()) if name == marker]


def _dji_counts(picture: Any) -> bytes:
    joined = b"".join(_segments(picture, "APP3"))
    return joined if joined and "DJI" in str(picture.getexif().get(MAKE_TAG)) else b""


def _read_dji(picture: Any) -> Capture:
    """Temperatures would need DJI's closed library. The preview may be enlarged."""
    counts = np.frombuffer(_dji_counts(picture), "<u2")
    width = round((counts.size * picture.width / picture.height) ** 0.5)
    return Capture(counts.reshape(-1, width))


def _flir_data(picture: Any) -> bytes:
    return b"".join(x[8:] for x in _segments(picture, "APP1") if x.startswith(b"FLIR\0"))


def _read_flir(picture: Any, path: Path) -> Capture:
    import flyr

    data, contents = _flir_data(picture), bytearray(path.read_bytes())
    order = ">" if data[20] == 0 else "<"
    name, version, offset, count = struct.unpack_from(order + FLIR_HEADER, data)
    places = range(offset, offset + 32 * count, 32)
    entries = {at: struct.unpack_from(order + FLIR_ENTRY, data, at) for at in places}
    # flyr takes the directory for big-endian, and counts its entries from the start of the header.
    # Either would lose the records of DJI's XT cameras.
    start = contents.index(FLIR_START) + 8
    struct.pack_into(">" + FLIR_HEADER, contents, start, name, version, offset, places.stop // 32)
    for at, entry in entries.items():
        struct.pack_into(">" + FLIR_ENTRY, contents, start + at, *entry)
    with np.errstate(all="ignore"):
        thermogram = flyr.unpack(io.BytesIO(contents))
        celsius, photo = thermogram.celsius.astype(np.float32), thermogram.optical
    if photo is None:
        return Capture(celsius, "°C")
    photos = (entry[4] + PHOTO_START for entry in entries.values() if entry[0] == PHOTO_RECORD)
    if data.startswith(b"\x89PNG", next(photos)) and photo.ndim == 3:  # which holds Y, Cb and Cr
        photo = cv2.cvtColor(photo[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB)
    zoom = float(picture.getexif().get_ifd(EXIF_TAG).get(ZOOM_TAG, 1))
    return Capture(celsius, "°C", photo, _calibration(thermogram.pip_info, zoom, celsius, photo))


def _calibration(
    inset: Any, zoom: float, celsius: Pixels, photo: Pixels
) -> Float[np.ndarray, "3 3"] | None:
    """The stored ratio is that of the preview, which alone is zoomed."""
    if inset is None or not inset.real_to_ir > 0:
        return None
    small, large = ((np.array(image.shape[1::-1]) - 1) / 2 for image in (celsius, photo))
    scale = photo.shape[1] / celsius.shape[1] / inset.real_to_ir * (zoom if zoom > 1 else 1)
    homography = np.diag([scale, scale, 1])
    homography[:2, 2] = large + np.array([inset.offset_x, inset.offset_y]) - scale * small
    return homography
