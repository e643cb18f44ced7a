"""What a result keeps of its photo: the colour profile, the time and the place."""

import struct
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import PIL.Image

from jaxfuse.images import png
from jaxfuse.images.arrays import Mask, Pixels
from jaxfuse.images.decoding import EXIF_TAG
from jaxfuse.images.tiff import is_tiff

TIME_TAG, GPS_TAG, PROFILE_TAG = 306, 34853, 34675
# The version of EXIF; then when it was taken and digitised, with time zones and parts of a second.
KEPT_EXIF_TAGS = 36864, 36867, 36868, 36880, 36881, 36882, 37520, 37521, 37522
EXIF_PREFIX = b"Exif\0\0"


class Metadata(NamedTuple):
    profile: bytes | None = None
    exif: PIL.Image.Exif | None = None
    # For a map: its `Grid`, and where no source has data.
    grid: Any = None
    missing: Mask | None = None

    def profile_for(self, pixels: Pixels) -> bytes | None:
        """A profile is for grey, RGB or inks, and means nothing for the others."""
        space = b"RGB " if pixels.ndim == 3 else b"GRAY"
        return self.profile if self.profile and self.profile[16:20] == space else None


def read_metadata(path: Path) -> Metadata:
    """Whatever of it is sound. Damaged metadata is no reason to refuse a picture."""
    profile, found, kept = None, PIL.Image.Exif(), PIL.Image.Exif()
    kept.endian = "<"
    with suppress(Exception), path.open("rb") as file:
        if is_tiff(path):
            found.load_from_fp(file)
            profile = found.get(PROFILE_TAG)
        else:
            information = PIL.Image.open(file).info
            profile = information.get("icc_profile")
            found.load(information.get("exif", b""))
        times = {tag: x for tag, x in found.get_ifd(EXIF_TAG).items() if tag in KEPT_EXIF_TAGS}
        wanted = {TIME_TAG: found.get(TIME_TAG), EXIF_TAG: times, GPS_TAG: found.get_ifd(GPS_TAG)}
        kept.update({tag: value for tag, value in wanted.items() if value})
        kept.tobytes()
        return Metadata(profile, kept or None)
    return Metadata(profile)


def into_png(contents: bytes, profile: bytes | None, exif: PIL.Image.Exif | None) -> bytes:
    chunks = {b"iCCP": b"ICC profile\0\0" + zlib.compress(profile)} if profile else {}
    chunks |= {b"eXIf": exif.tobytes().removeprefix(EXIF_PREFIX)} if exif else {}
    return png.with_chunks(contents, chunks) if chunks else contents


def into_tiff(contents: bytes, exif: PIL.Image.Exif | None) -> bytes:
    """tifffile writes no EXIF. So that goes at the end, and a directory that lists both parts."""
    if not exif:
        return contents

    def entries(directory: bytes, start: int) -> list[bytes]:
        (count,) = struct.unpack_from("<H", directory, start)
        return [directory[at : at + 12] for at in range(start + 2, start + 2 + 12 * count, 12)]

    padding = bytes(len(contents) % 2)
    added = exif.tobytes(len(contents + padding))[len(EXIF_PREFIX) + 8 :]
    listed = entries(contents, *struct.unpack_from("<I", contents, 4)) + entries(added, 0)
    listed.sort(key=lambda entry: entry[1::-1])
    start = struct.pack("<I", len(contents) + len(padding + added))
    directory = struct.pack("<H", len(listed)), *listed, bytes(4)
    return b"".join([contents[:4], start, contents[8:], padding, added, *directory])
