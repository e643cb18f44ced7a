"""The sources of one picture: reading their files, and aligning them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxfuse.core.curves import ramp
from jaxfuse.errors import InputError
from jaxfuse.images.arrays import Image, Pixels, as_image, check_size
from jaxfuse.images.files import read_capture
from jaxfuse.images.levels import blend
from jaxfuse.images.measuring import measure, stretch
from jaxfuse.images.metadata import Metadata, read_metadata
from jaxfuse.images.placement import Placement, find_placement, is_registered, is_wanted
from jaxfuse.images.radiometric import Capture
from jaxfuse.images.registration.views import Homography, View, carry, zoom
from jaxfuse.images.settings import Input, Output
from jaxfuse.images.tiff import is_map

# A band whose top is this part of a picture's range is stretched, and one at the second is not.
DARK_MAP = 0.25, 0.5


class Shot(NamedTuple):
    images: list[Pixels]
    names: Sequence[object]
    # As it applies to these images: once they are aligned, it holds their homographies.
    input: Input
    # That of the first source, and from it to the photo, where the file tells.
    unit: str | None = None
    stored: Homography | None = None
    # That of maps, which are on it already.
    grid: Any = None
    placement: Placement | None = None
    # How sure it is that the first source is not noise, where that is known.
    texture: float = 0

    @property
    def wants_alignment(self) -> bool:
        return is_wanted([image.shape for image in self.images], self.input, checks_equal=True)

    def views(self) -> list[View]:
        named = zip(self.images, map(str, self.names), strict=True)
        return [View.of(as_image(image, name, self.input.nodata)) for image, name in named]

    def placed(self, placement: Placement | None) -> "Shot":
        input = placement.applied(self.input) if placement else replace(self.input, align=False)
        return self._replace(input=input, placement=placement)

    def moves(self) -> list[str]:
        """What was done to each source that was moved, in words."""
        if not self.placement:
            return []
        homographies, confidence = self.placement
        sure = f"confidence {confidence:.2f}" if confidence else "by the camera's own offsets"
        target = self.images[self.input.reference(len(self.images))]
        return [
            f"source {number} {_in_words(homography, image, target)} ({sure})"
            for number, (homography, image) in enumerate(
                zip(homographies, self.images, strict=True), 1
            )
            if not np.array_equal(homography, np.eye(3))
        ]


def _in_words(homography: Homography, image: Pixels, target: Pixels) -> str:
    middle, goal = ((np.array(x.shape[1::-1]) - 1) / 2 for x in (image, target))
    centre, beside = carry(homography, np.array([middle, middle + np.array([1, 0])]))
    turn = math.degrees(math.atan2(*(beside - centre)[::-1]))
    across, down = centre - goal
    return (
        f"scaled by {zoom(homography, middle):.3f}, turned by {turn:z.1f}°, "
        f"and moved by {across:z.0f}, {down:z.0f} pixels from the centre"
    )


def read_source(path: Path, index: int, input: Input) -> Capture:
    """A radiometric file that is not the first source stands for its photo, if it has one."""
    capture = read_capture(path, input.bands_of(index))
    return Capture(capture.photo) if index and capture.photo is not None else capture


def are_maps(paths: Sequence[Path], input: Input) -> bool:
    """Whether to place them by their coordinates."""
    return len(paths) > 1 and input.homography is None and all(map(is_map, paths))


def on_grid(maps: Any, step: int = 1) -> Shot:
    """The whole of open `Maps`, thinned by that step."""
    images, input = maps.whole(step), replace(maps.input, align=bool(maps.input.align))
    if input.window == "auto":
        windows = [None, *(_reflectance_window(image, images[0]) for image in images[1:])]
        input = replace(input, window=windows) if any(windows) else input
    return Shot(images, maps.paths, input, grid=maps.grid, texture=maps.texture())


def _reflectance_window(band: Pixels, first: Pixels) -> list[float] | None:
    """A photo that is dark stays so, but a map's lone band of low values is stretched.

    It is measured where the first source has data, since its own surround is often not marked.
    """
    if band.ndim == 3 or band.dtype == np.uint8:
        return None
    missing = np.ma.getmaskarray(band) | np.atleast_3d(np.ma.getmaskarray(first))[..., 0]
    image = Image(np.ma.getdata(band), missing)
    if missing.all() or not (usual := measure(image, photo=True)).nominal:
        return None
    own = stretch(image)
    brightness = ramp((own.high - usual.low) / usual.span, *DARK_MAP)
    return None if brightness == 1 or own.blank else list(blend(own, usual, brightness)[:4])


def read_shot(paths: Sequence[Path], input: Input) -> Shot:
    if len(paths) == 1:
        return _read_alone(paths[0], input)
    if are_maps(paths, input):
        from jaxfuse.images.maps import open_maps

        with open_maps(paths, input) as maps:
            check_size(maps.grid.height, maps.grid.width, paths[input.reference(len(paths))])
            return on_grid(maps)
    captures = [read_source(path, index, input) for index, path in enumerate(paths)]
    return Shot([capture.pixels for capture in captures], paths, input, captures[0].unit)


def _read_alone(path: Path, input: Input) -> Shot:
    thermal, unit, photo, stored = read_capture(path, alone=True)
    if photo is None:
        raise InputError(
            f"fusion needs at least two sources, and {path} holds no photo beside thermal data; "
            "give the photo as the second source"
        )
    names = [f"the thermal image in {path}", f"the photo in {path}"]
    shot = Shot([thermal, photo], names, input, unit)
    if stored is None or input.homography is not None or np.array_equal(stored, np.eye(3)):
        return shot
    is_reversed = input.reference(2) == 0
    matrices = [np.eye(3), np.linalg.inv(stored)] if is_reversed else [stored, np.eye(3)]
    if input.align is False:
        return shot.placed(Placement(matrices, 0))
    return shot._replace(input=replace(input, align=True), stored=matrices[is_reversed])


def aligned(shot: Shot) -> Shot:
    """On its own evidence."""
    if not shot.wants_alignment:
        return shot
    views = shot.views()
    if is_registered(views, shot.input):
        return shot.placed(None)
    return shot.placed(find_placement(views, shot.input, shot.names, shot.stored))


def kept_metadata(shot: Shot, paths: Sequence[Path], output: Output) -> Metadata:
    """The photo's, and the place on the map of a source whose grid the result has."""
    kept = read_metadata(paths[-1]) if output.metadata else Metadata()
    if output.palette:
        kept = kept._replace(profile=None)
    reference = min(shot.input.reference(len(shot.images)), len(paths) - 1)
    is_still = len({x.shape[:2] for x in shot.images}) == 1 and shot.input.homography is None
    mapped = next(filter(is_map, [paths[reference], *paths[: len(paths) * is_still]]), None)
    if mapped is None:
        return kept
    from jaxfuse.images.maps import nowhere, read_grid

    return kept._replace(grid=read_grid(mapped), missing=nowhere(shot.images) if is_still else None)
