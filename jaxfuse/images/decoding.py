"""What all readers share: one line for any failure, masks, bands and orientation."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import PIL.Image

from jaxfuse.errors import InputError, require
from jaxfuse.images.arrays import Mask, Pixels, check_size

ORIENTATION_TAG, EXIF_TAG = 274, 34665

# Numbered from 1. None leaves the choice to the file.
Bands = Sequence[int] | None


@contextmanager
def decoding(name: object) -> Iterator[None]:
    """Decoders raise all kinds of errors on damaged files."""
    try:
        yield
    except (InputError, MemoryError, Warning):
        raise
    except PIL.Image.DecompressionBombError as error:
        # Pillow's own limit, which a program may lower, strikes before it tells the size.
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        width, height = frame.f_locals.get("size", (1, 1))
        check_size(height, width, name)
        raise InputError(f"{name}: {error}") from error
    except PIL.UnidentifiedImageError as error:
        raise InputError(f"{name} is not an image in a known format") from error
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"cannot read {name}: {error.strerror}") from error
        detail = " ".join(str(error).split())
        raise InputError(f"{name} is damaged or truncated ({detail})") from error


def masked(pixels: Pixels, *gaps: Mask | None) -> Pixels:
    marks = [gap for gap in gaps if gap is not None and gap.any()]
    if not marks:
        return pixels
    missing = np.logical_or.reduce(marks)
    return np.ma.MaskedArray(pixels, np.dstack([missing] * 3) if pixels.ndim == 3 else missing)


def band_indices(bands: Bands, usual: Sequence[int], count: int, name: object) -> list[int]:
    """From 0: the bands that the user chose, or else the usual ones, if they make a picture."""
    if bands is None:
        require(
            len(usual) in (1, 3),
            f"{name} has {len(usual)} bands; choose one or three for each source, "
            "as in input.bands=[1,[3,2,1]]",
        )
        return list(usual)
    require(max(bands) <= count, f"input.bands asks for band {max(bands)}, but {name} has {count}")
    return [band - 1 for band in bands]


def picked(pixels: Pixels, indices: Sequence[int]) -> Pixels:
    planes = np.atleast_3d(pixels)
    if len(indices) == 1:
        return planes[..., indices[0]]
    return planes if list(indices) == list(range(planes.shape[2])) else planes[..., indices]


def upright(pixels: Pixels, orientation: Any) -> Pixels:
    """Undo the EXIF orientation, 1 to 8."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return pixels[::-1] if orientation in (3, 4, 7, 8) else pixels
