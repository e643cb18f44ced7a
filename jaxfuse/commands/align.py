"""`jaxfuse align`: saving the alignment of two cameras, and a picture to check it by."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from jaxfuse.atomic import atomic_path
from jaxfuse.commands.fuse_clips import open_timeline
from jaxfuse.commands.outputs import check_outputs
from jaxfuse.errors import require
from jaxfuse.images.alignment import uncovered, warp
from jaxfuse.images.arrays import Image, Pixels
from jaxfuse.images.clips import is_video
from jaxfuse.images.homographies import encode_alignment
from jaxfuse.images.pairing import IMAGE_SUFFIXES, is_collection, pair_collections
from jaxfuse.images.placement import is_supported
from jaxfuse.images.registration.views import View, grid
from jaxfuse.images.settings import Input
from jaxfuse.images.tiff import page_count
from jaxfuse.images.writing import check_format, write_image
from jaxfuse.pipeline.rigs import pooled_rig, readable_shots, sampled
from jaxfuse.pipeline.shots import Shot, read_shot
from jaxfuse.settings.fusion import Fusion

PANEL_SIDE, SQUARES = 720, 8
# This part of the moved source's pixels, at most, is drawn as edges.
EDGES = 0.1


def align_paths(inputs: list[Path], output: Path, settings: Fusion) -> int:
    """Return the exit status."""
    is_picture = output.suffix.lower() in IMAGE_SUFFIXES
    saved = output.with_suffix(".json") if is_picture else output
    picture = output if is_picture else output.with_suffix(".png")
    check_format(picture, 8)
    for path in (saved, picture):
        check_outputs(path, inputs, settings)
    input = replace(settings.input, align=True, sequence=True, homography=None)
    shots, files = _samples(inputs, input)
    for path in (saved, picture):
        check_outputs(path, files, settings)
    for shot in shots[:1]:
        shot.views()  # says what is wrong with it
    placement = pooled_rig(shots).placement
    require(placement, f"no pair of {', '.join(map(str, inputs))} can be read")
    assert placement

    sizes = [image.shape[1::-1] for image in shots[0].images]
    alike = [shot for shot in shots if [x.shape[1::-1] for x in shot.images] == sizes]
    require(len(alike) == len(shots), "the pairs differ in size, so they are not from one rig")
    shot = next((x for x in shots if is_supported(x.views(), input, placement)), shots[0])
    shot = shot.placed(placement)
    write_image(picture, _check_picture(shot))
    with atomic_path(saved) as partial:
        number = input.reference(len(sizes)) + 1
        partial.write_bytes(
            encode_alignment(shot.input.homography, sizes, number, placement.confidence)
        )
    for move in shot.moves():
        print(f"aligned: {move}")
    print(f"wrote {picture}, to check it by, and {saved}, for `jaxfuse fuse --alignment {saved}`")
    return 0


def _samples(inputs: Sequence[Path], input: Input) -> tuple[list[Shot], list[Path]]:
    """And all the files that they stand for."""
    if all(map(is_collection, inputs)):
        pairs = pair_collections(inputs).matched
        shots = readable_shots((pairs[name] for name in sampled(list(pairs))), input)
        return list(shots), [path for paths in pairs.values() for path in paths]
    if len(inputs) > 1 and any(is_video(path) or page_count(path) > 1 for path in inputs):
        with open_timeline(inputs, input) as (timeline, _):
            return list(timeline.samples()), [x for clip in timeline.clips for x in clip.files]
    shot = read_shot(inputs, input)
    require(not shot.grid, "maps are placed by their coordinates, so there is nothing to save")
    return [shot], list(inputs)


def _check_picture(shot: Shot) -> Pixels:
    """For each moved source: squares of it and of the fixed one in turn, and its edges on that."""
    assert shot.placement
    views = shot.views()
    fixed = views[shot.input.reference(len(views))]
    shape = tuple(np.ceil(fixed.extent[::-1] * PANEL_SIDE).astype(int).tolist())
    to_panel = np.linalg.solve(grid(shape, fixed.extent), fixed.from_pixels)

    def placed(view: View, homography: np.ndarray) -> tuple[Pixels, Pixels]:
        (plane,) = view.frames
        matrix = (
            to_panel
            @ homography
            @ np.linalg.solve(view.from_pixels, grid(plane.shape, view.extent))
        )
        ranks = np.interp(plane, np.quantile(plane, np.linspace(0, 1, 33)), np.linspace(0, 255, 33))
        levels = (ranks + 255 * (plane - plane.min()) / (np.ptp(plane) or 1)) / 2
        beyond = uncovered(Image(plane, None), matrix, shape)
        return warp(levels.astype(np.uint8), matrix, shape), beyond

    ground, rows = placed(fixed, np.eye(3))[0], []
    for view, homography in zip(views, shot.placement.homographies, strict=True):
        if view is not fixed:
            moved, beyond = placed(view, homography)
            square = math.ceil(math.sqrt((~beyond).sum() + 1) / SQUARES)
            is_odd = (np.indices(shape) // square).sum(0) % 2 == 1
            squares = np.dstack([np.where(is_odd & ~beyond, moved, ground)] * 3)
            outlined = np.dstack([ground] * 3)
            outlined[_edges(moved, beyond)] = 255, 60, 0
            rows.append(np.hstack([squares, outlined]))
    return np.vstack(rows)


def _edges(levels: Pixels, beyond: Pixels) -> Pixels:
    smooth = cv2.GaussianBlur(levels.astype(np.float32), (0, 0), 1.5)
    across, down = (16 * cv2.Sobel(smooth, -1, dx, 1 - dx) for dx in (1, 0))
    strong = float(np.quantile(np.hypot(across, down)[~beyond], 1 - EDGES))
    found = cv2.Canny(
        across.astype(np.int16), down.astype(np.int16), strong / 2, strong, L2gradient=True
    )
    return (found > 0) & ~beyond
