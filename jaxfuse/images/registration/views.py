"""One camera's frames at any resolution, and the edges by which they are matched.

A view's own coordinates have their origin at its centre, and give it an area of one.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Complex64, Float, Float32

from jaxfuse.core.luma import luma
from jaxfuse.images.arrays import Image, in_strips
from jaxfuse.images.colour import brightness
from jaxfuse.images.missing import spread

Homography = Float[np.ndarray, "3 3"]
Points = Float[np.ndarray, "_points 2"]
Edges = Complex64[np.ndarray, "_frames _rows _columns"]
Thumbnail = Float32[np.ndarray, "_rows _columns"]
Shape = tuple[int, ...]

# A side is the root of an area. No thumbnail needs one of more pixels than this.
LARGEST_SIDE = 1200
# In pixels: the neighbourhood of an edge's energy, and that of the mean edge.
NEIGHBOURHOOD, SURROUND = 3, 21
# An edge with this part of the frame's usual energy counts half.
FAINT = 0.3
# Values are cut off so many usual deviations from the middle one.
WILD = 100


def thumbnail(image: Image) -> Thumbnail:
    """Luma, with its gaps bridged. Wild values are cut off, and units do not matter."""
    pixels, missing = image
    step = math.ceil(math.sqrt(pixels.shape[0] * pixels.shape[1]) / LARGEST_SIDE)
    size = tuple(max(side // step, 1) for side in pixels.shape[1::-1])
    pixels = _in_deviations(image) if pixels.dtype != np.uint8 else pixels
    pixels = luma(pixels) if pixels.ndim == 3 else pixels

    def small(plane: np.ndarray) -> Thumbnail:
        return cv2.resize(plane, size, interpolation=cv2.INTER_AREA).astype(np.float32)

    if missing is None:
        return small(pixels)
    return spread(small(np.where(missing, 0, pixels).astype("f4")), small((~missing).astype("f4")))


def _in_deviations(image: Image) -> Float32[np.ndarray, "height width"]:
    pixels, missing = image
    present = pixels if missing is None else pixels[~missing]
    distinct = np.unique(present.ravel()[:: present.size // 20011 | 1]).astype(float)
    middle = np.median(distinct)
    deviation = np.median(abs(distinct - middle)) or 1

    def strip(rows: slice) -> Thumbnail:
        return brightness(((pixels[rows] - middle) / deviation).clip(-WILD, WILD).astype("f4"))

    return in_strips(strip, pixels)


class View:
    """Frames of one size, whose evidence is pooled."""

    def __init__(self, frames: Sequence[Thumbnail], shape: Shape) -> None:
        self.frames, self.shape = list(frames), shape[:2]
        # Its width and height in its own coordinates.
        self.extent = np.array(self.shape[::-1]) / math.sqrt(math.prod(self.shape))
        self.side = math.sqrt(frames[0].size)
        # Takes the pixels of the full image to its own coordinates.
        self.from_pixels = grid(self.shape, self.extent)
        self._levels = {0: self.frames}

    @classmethod
    def of(cls, image: Image) -> "View":
        return cls([thumbnail(image)], image.pixels.shape)

    @classmethod
    def pooled(cls, views: Sequence["View"]) -> "View":
        return cls([frame for view in views for frame in view.frames], views[0].shape)

    def split(self) -> list["View"]:
        return [View([frame], self.shape) for frame in self.frames]

    def edges(self, to_view: Homography, shape: Shape) -> Edges:
        """On a grid of that shape, whose pixels `to_view` places. Zero beyond the view."""
        pixel = zoom(to_view, np.array(shape[::-1]) / 2) * self.side
        depth = max(0, math.floor(math.log2(pixel) + 0.25))
        shrink = np.diag([0.5**depth, 0.5**depth, 1])
        matrix = shrink @ np.linalg.inv(grid(self.frames[0].shape, self.extent)) @ to_view
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        planes = (
            cv2.warpPerspective(frame, matrix, shape[::-1], flags=flags, borderValue=math.nan)
            for frame in self._level(depth)
        )
        return np.stack([_edges(plane) for plane in planes])

    def _level(self, depth: int) -> list[Thumbnail]:
        if depth not in self._levels:
            self._levels[depth] = [cv2.pyrDown(frame) for frame in self._level(depth - 1)]
        return self._levels[depth]

    def whole(self, side: float) -> tuple[Edges, Homography]:
        """The edges of all of it, at so many pixels to the unit, and their grid."""
        shape = tuple(np.ceil(self.extent[::-1] * side).astype(int).tolist())
        to_view = grid(shape, np.array(shape[::-1]) / side)
        return self.edges(to_view, shape), to_view

    def small(self) -> Thumbnail:
        """Its frames, one below another, at a size at which to tell what they show."""
        return np.vstack(
            [cv2.resize(x, (96, 96), interpolation=cv2.INTER_AREA) for x in self.frames]
        )

    def points(self) -> Points:
        """Evenly spread over it, in its own coordinates."""
        return (np.mgrid[:9, :9].reshape(2, -1).T / 8 - 0.5) * self.extent


def _edges(plane: Thumbnail) -> Complex64[np.ndarray, "rows columns"]:
    """The gradient as a complex number, squared, so that it has no polarity, over its energy.

    Less its local mean: a whole wall of upright lines says little of where it is.
    """
    across, down = (cv2.Sobel(plane, -1, dx, 1 - dx, ksize=1) for dx in (1, 0))
    squared = cv2.merge([across, down]).view(np.complex64)[..., 0] ** 2
    inside = np.isfinite(squared)
    squared[~inside] = 0
    energy = abs(squared)
    some = energy[::3, ::3][energy[::3, ::3] > 0]
    usual = np.partition(some, some.size // 2)[some.size // 2] if some.size else 0
    squared *= 1 / (cv2.blur(energy, (NEIGHBOURHOOD,) * 2) + np.float32(FAINT * usual + 1e-9))
    pairs = squared[..., None].view(np.float32)
    pairs -= cv2.blur(pairs, (SURROUND,) * 2)
    return squared * inside


def grid(shape: Shape, extent: Float[np.ndarray, "2"]) -> Homography:
    """From the pixels of an image to coordinates in which it is centred and has that extent."""
    steps = extent / np.array(shape[1::-1])
    matrix = np.diag([*steps, 1])
    matrix[:2, 2] = (steps - extent) / 2
    return matrix


def shift(across: float, down: float) -> Homography:
    return np.array([[1, 0, across], [0, 1, down], [0, 0, 1]], float)


def carry(homography: Homography, points: Points) -> Points:
    moved = points @ homography[:, :2].T + homography[:, 2]
    return moved[:, :2] / moved[:, 2:]


def zoom(homography: Homography, point: Float[np.ndarray, "2"]) -> float:
    """How much it enlarges lengths at that point."""
    depth = homography[2] @ [*point, 1]
    return math.sqrt(abs(np.linalg.det(homography) / depth**3))
